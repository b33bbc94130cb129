"""Proving that two graphs give the same results throughout a domain."""

import contextlib
from collections.abc import Hashable, Sequence

import numpy as np

from treadle._backends.reference import compute
from treadle._graph.elementwise import Pointwise, Where
from treadle._graph.graph import SMALL_CONSTANT, Graph, resized
from treadle._graph.movement import Broadcast, Concat, Reshape, Slice, Transpose, Update
from treadle._graph.node import SMALL, Node, Sizes
from treadle._graph.reduction import Reduce, Scan, Sort
from treadle._graph.sizes import Symbols, sizes_in
from treadle._graph.walk import topological
from treadle._storage import Array
from treadle.onnx._export.domains import Domain
from treadle.onnx._export.paths import Walk, paths

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


def serves(general: Graph, special: Graph, domain: Domain) -> bool:
    """Whether the first graph can take the place of the second, which was traced in this domain."""
    names = _Names(domain)
    if names.of(general, simplify=False) == names.of(special, simplify=False):
        return True
    return names.of(general, simplify=True) == names.of(special, simplify=True) and _runs(general, domain)


def alike(a: Node, b: Node, symbols: int) -> bool:
    """Whether two values that follow from so many symbols are made in the same way."""
    names = _Names(Domain.of(symbols))
    return names.of(Graph([], [a]), simplify=False) == names.of(Graph([], [b]), simplify=False)


def _runs(graph: Graph, domain: Domain) -> bool:
    """Whether its shapes fit, even in the parts that have no effect here."""

    def fits(walk: Walk) -> bool:
        inputs, outputs = resized(graph.inputs, graph.outputs, lambda size: walk.size(size.expression))
        nodes = [x for x in topological(outputs) if x.buffer is None and x not in inputs]
        return all(x.operation.infer(*x.inputs)[0] == x.shape for x in nodes)

    return all(path.result is True for path in paths(fits, [high for _, high in domain.box], domain))


class _Names:
    """Numbers for values, which are equal if their elements are in row-major order."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._symbols = domain, Symbols([low for low, _ in domain.box], traced=False)
        self._numbers: dict[Hashable, int] = {}
        self._arrays: dict[int, Array] = {}

    def of(self, graph: Graph, simplify: bool) -> list[Hashable]:
        inputs, outputs = resized(
            graph.inputs, graph.outputs, lambda n: self._symbols.size(self._domain.simplified(n.expression))
        )
        names = {node: self._number(position) for position, node in enumerate(inputs)}
        for node in topological(outputs, names):
            if node not in names:
                names[node] = self._name(node, [names[x] for x in node.inputs], simplify)
        return [(names[x], x.shape, x.dtype) for x in outputs]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _name(self, node: Node, operands: Sequence[int], simplify: bool) -> int:
        if node.buffer is not None:
            return self._constant(node.buffer.array)
        if simplify and (name := self._simpler(node, operands)) is not None:
            return name
        return self._number((node.operation, node.shape, *operands, *[x.shape for x in node.inputs]))

    def _constant(self, array: Array) -> int:
        """Weights are told apart by a few elements, and read whole only if those agree."""
        key: tuple[Hashable, ...] = array.dtype, array.size, array.flat[:SMALL_CONSTANT].tobytes()
        while True:
            known = self._arrays.setdefault(name := self._number(key), array)
            if known is array or _same_bytes(known, array):
                return name
            key = (key,)

    def _simpler(self, node: Node, operands: Sequence[int]) -> int | None:
        if node.size == 0:
            return self._number(node.dtype)
        arrays = [self._arrays.get(name) for name in operands]
        if (position := _passed_on(node, arrays)) is not None:
            return operands[position]
        shapes = node.shape, *[x.shape for x in node.inputs]
        if any(x is None for x in arrays) or sizes_in((node.operation, shapes)) or node.size > SMALL:
            return None
        if isinstance(node.operation, Sizes):
            return self._constant(np.array(node.operation.values, np.int64))
        shaped = [np.reshape(array, x.shape) for array, x in zip(arrays, node.inputs, strict=True)]  # type: ignore[arg-type]
        with contextlib.suppress(Exception):  # it is then left as it is
            return self._constant(np.asarray(compute(node.operation, shaped, node.dtype)))
        return None


def _same_bytes(a: Array, b: Array) -> bool:
    a, b = (np.ravel(x).view(np.uint8) for x in (a, b))
    return a.ctypes.data == b.ctypes.data or np.array_equal(a, b)


def _passed_on(node: Node, arrays: Sequence[Array | None]) -> int | None:
    """The position of an input whose elements the node leaves as they are."""
    whole = [position for position, x in enumerate(node.inputs) if x.size == node.size]

    def is_all(position: int, value: float) -> bool:
        return arrays[position] is not None and bool(np.all(arrays[position] == value))

    match operation := node.operation:
        case Reshape() | Broadcast() | Reduce() | Concat():
            kept = whole
        case Slice(region):
            kept = whole * all(span.step == 1 or n == 1 for span, n in zip(region, node.shape, strict=True))
        case Update(region) if node.inputs[1].size != 0:
            kept = [1] * all(span.step == 1 for span in region)
        case Update():
            kept = [0]
        case Transpose(axes):
            moved = [axis for axis in axes if node.inputs[0].shape[axis] != 1]
            kept = [0] * (moved == sorted(moved))
        case Scan(axis=axis) | Sort(axis):
            kept = [0] * (node.shape[axis] == 1)
        case Where():
            kept = [1] * is_all(0, True) + [2] * is_all(0, False)
        case Pointwise() if (neutral := _NEUTRAL.get(operation.name)) is not None:
            kept = [0] * is_all(1, neutral) + [1] * (
                operation.name in ("add", "multiply") and is_all(0, neutral)
            )
        case _:
            kept = []
    return next((position for position in kept if position in whole), None)
