"""Spelling complex values in reals, so that no later pass and no kernel knows of them.

Arithmetic works on the two parts. Memory holds *pairs*, along a new last axis, which is NumPy's layout.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treadle._compiler.complex_formulas import FORMULAS, Pair
from treadle._graph.complex_numbers import Complex, OnComplex, Part
from treadle._graph.composite import Composite
from treadle._graph.dtypes import COMPLEX_OF, bool_, is_complex, real_of
from treadle._graph.elementwise import Cast, cast
from treadle._graph.graph import Graph
from treadle._graph.host import HostCall
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.loops import Draft, Loop, Result
from treadle._graph.matmul import Matmul
from treadle._graph.movement import After, Concat, Update, broadcast, full, narrow, reshape
from treadle._graph.node import LABEL, Node, Signature, labelled, placeholder, stored
from treadle._graph.walk import topological
from treadle._storage import Array, Buffer


@dataclass
class _Value:
    """It has one form at first, and the other once someone asks for that."""

    pairs: Node | None = None
    parts: Pair | None = None

    def as_pairs(self) -> Node:
        if self.pairs is None:
            self.pairs = Concat(self.as_parts()[0].ndim)(
                *[reshape(x, (*x.shape, 1)) for x in self.as_parts()]
            )
        return self.pairs

    def as_parts(self) -> Pair:
        if self.parts is None:
            pairs = self.as_pairs()
            re, im = (
                reshape(narrow(pairs, pairs.ndim - 1, range(n, n + 1)), pairs.shape[:-1]) for n in (0, 1)
            )
            self.parts = re, im
        return self.parts


def in_reals(graph: Graph) -> Graph:
    """Complex inputs and outputs become their pairs, which lie in the same memory."""
    if not any(map(_involves_complex, topological([*graph.outputs, *graph.inputs]))):
        return graph
    inputs = {x: _stand_in(x) for x in graph.inputs}
    return replace(graph, inputs=list(inputs.values()), outputs=_spelled(graph.outputs, inputs))


def _involves_complex(node: Node) -> bool:
    if isinstance(loop := node.operation, Loop):
        return any(map(_involves_complex, topological(loop.body.replay(loop.stand_ins(node.inputs)))))
    return is_complex(node.dtype)


def _signature(x: Node) -> Signature:
    return ((*x.shape, 2), real_of(x.dtype)) if is_complex(x.dtype) else (x.shape, x.dtype)


def _stand_in(x: Node) -> Node:
    return placeholder(*_signature(x)) if is_complex(x.dtype) else x


def _in_memory(value: Any) -> Node:
    return value.as_pairs() if isinstance(value, _Value) else value


def _held_by(memory: Node, like: Node) -> Any:
    return _Value(memory) if is_complex(like.dtype) else memory


def _spelled(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    return list(map(_in_memory, _values(outputs, {x: _held_by(new, x) for x, new in given.items()})))


def _values(outputs: Sequence[Node], known: dict[Node, Any]) -> list[Any]:
    with labelled(""):
        for node in topological(outputs, set(known)):
            if node not in known:
                LABEL.set(node.label)
                known[node] = _value(node, [known[x] for x in node.inputs])
    return [known[x] for x in outputs]


def _value(node: Node, operands: list[Any]) -> Any:
    """A real node, a `_Value`, or the list of a loop's results."""
    operation = node.operation
    if isinstance(operation, Loop):
        return _loop(node, list(map(_in_memory, operands)))
    if isinstance(operation, Result):
        return _held_by(operands[0][operation.number], node)
    if not any(is_complex(x.dtype) for x in (node, *node.inputs)):
        return node.with_inputs(operands)
    if node.buffer:
        pairs = node.buffer.array.reshape(-1).view(real_of(node.dtype)).reshape(*node.shape, 2)
        return _Value(stored(Buffer.borrow(pairs)))
    match operation:
        case Composite():
            stand_ins = [placeholder(x.shape, x.dtype) for x in node.inputs]
            return _values([operation.expand(*stand_ins)], dict(zip(stand_ins, operands, strict=True)))[0]
        case HostCall(function):
            paired = tuple([is_complex(x.dtype) for x in (node, *node.inputs)])
            call = HostCall(_OnPairs(function, paired), *_signature(node))
            return _held_by(call(*map(_in_memory, operands)), node)
        case After():
            return _held_by(operation(*map(_in_memory, operands)), node)
        case Update(region) if operands[0].pairs:  # so that a small write stays small
            return _Value(Update((*region, range(2)))(*map(_in_memory, operands)))
        case Gather() | Scatter() if operands[0].pairs:
            return _Value(operation(*map(_in_memory, operands)))
    result = _from_parts(node, operands)
    if isinstance(result, Node):
        return result
    return _Value(parts=(broadcast(result[0], node.shape), broadcast(result[1], node.shape)))


def _from_parts(node: Node, operands: list[Any]) -> Pair | Node:
    parts = [x.as_parts() if isinstance(x, _Value) else (x, x) for x in operands]
    match node.operation:
        case Complex():
            return operands[0], operands[1]
        case Part(imaginary):
            return parts[0][imaginary]
        case OnComplex(row):
            return FORMULAS[row.name](*[part for pair in parts for part in pair])
        case Cast(dtype) if dtype == bool_:
            return cast(parts[0][0], bool_) | cast(parts[0][1], bool_)
        case Cast(dtype):
            re, im = (cast(part, real_of(dtype)) for part in parts[0])
            if not is_complex(node.inputs[0].dtype):
                return re, full((), 0, re.dtype)
            return (re, im) if is_complex(dtype) else re
        case Matmul() as times:
            (a, b), (c, d) = parts
            return times(a, c) - times(b, d), times(a, d) + times(b, c)
    # What is left moves, chooses or adds elements, and so treats the parts alike.
    re, im = (node.operation(*[pair[n] for pair in parts]) for n in (0, 1))
    return re, im


def _loop(node: Node, inputs: list[Node]) -> list[Node]:
    loop = node.operation
    assert isinstance(loop, Loop)
    old, count = loop.stand_ins(node.inputs), loop.carried + loop.scanned
    new = [*map(_stand_in, old[:count]), *inputs[count:]]
    outputs = _spelled(loop.body.replay(old), dict(zip(old, new, strict=True)))
    carried = {new[n]: (inputs[n], outputs[n]) for n in range(loop.carried)}
    scanned = {new[n]: inputs[n] for n in range(loop.carried, count)}
    rows, outside = outputs[loop.carried :], {*inputs[count:]}
    return Draft(carried, scanned, rows, loop.turns, loop.reverse, loop.conditional, outside).close()


@dataclass(frozen=True)
class _OnPairs:
    """A host function of complex arrays. `paired` tells which those are, beginning with the result."""

    function: Callable[..., Any]
    paired: tuple[bool, ...]

    def __call__(self, *arrays: Array) -> Any:
        joined = [
            np.ascontiguousarray(x).view(COMPLEX_OF[x.dtype])[..., 0] if paired else x
            for x, paired in zip(arrays, self.paired[1:], strict=True)
        ]
        result = np.asarray(self.function(*joined))
        if not self.paired[0]:
            return result
        result = np.asarray(result, np.result_type(result, np.complex64))
        return result[..., None].view(real_of(result.dtype))
