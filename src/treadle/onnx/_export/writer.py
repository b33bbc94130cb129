"""Writing a graph down as ONNX nodes and initializers."""

import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from treadle._graph.dtypes import int64
from treadle._graph.graph import SMALL_CONSTANT
from treadle._graph.node import Node
from treadle._graph.sizes import Size
from treadle._graph.sizes.bounds import lowest
from treadle._graph.sizes.expressions import Atom, Expression, Monomial, of_terms
from treadle._graph.walk import topological
from treadle._storage import Array
from treadle._tensor.shape_arithmetic import rounded_product
from treadle.onnx._export.calls import Call, LoopOutput, Operand, Output, Repetition, cast, values_in
from treadle.onnx._export.idioms import translate
from treadle.onnx._export.loops import OpenLoop, Variable
from treadle.onnx._export.operations import repetition
from treadle.onnx._export.paths import NotGeneralError
from treadle.onnx._export.values import Value, varies


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Those in bodies too."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from every_node(attribute.g.node)


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = [None if varies(size) else size for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class Writer:
    def __init__(
        self, inputs: Mapping[str, Value], weight_names: Mapping[Node, str], reserved: Sequence[str]
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self._names = {value: name for name, value in inputs.items()}
        self._weight_names = weight_names
        self._taken = {*inputs, *reserved}
        self._counters: dict[str, Iterator[int]] = {}
        self._written: dict[Any, list[str]] = {}
        """By what was asked for, so that nothing is written twice."""
        self._constants: dict[Any, str] = {}
        self._spellings: dict[Value, Operand | Repetition] = {}
        self._variables: dict[Value, set[Value]] = {}
        """Those that a value depends on, which say whose body it belongs in."""
        self._loops: dict[Value, list[str]] = {}
        self._sources: dict[Expression, tuple[Value, int]] = {}
        """For each size that varies, a tensor and an axis from which the model can read it."""
        self._inputs = set(inputs.values())
        for value in inputs.values():
            self._note_sizes(value)

    def write(self, outputs: Mapping[str, Value]) -> None:
        needed = set(outputs.values())
        for value in reversed(topological(outputs.values())):
            given = value in self._names or value.node.buffer or isinstance(value.operation, Variable)
            if value in needed and not given:
                spelling = repetition(value) if isinstance(value.operation, OpenLoop) else translate(value)
                self._spellings[value] = spelling
                # What depends on the inputs goes first, so that a mask or a range can read sizes from it.
                value.inputs = sorted(values_in(spelling), key=lambda x: not x.node.fed)
                needed.update(value.inputs)
        for value in topological(outputs.values()):
            variables = {value} if isinstance(value.operation, Variable) else set()
            self._variables[value] = variables.union(*[self._variables[x] for x in value.inputs])
            if isinstance(spelling := self._spellings.get(value), Repetition):
                self._variables[value].difference_update(spelling.variables)
        self._write_values(outputs.values())
        self._name_outputs({name: self._operand(value) for name, value in outputs.items()})

    def _write_values(self, roots: Iterable[Value]) -> None:
        """All that is under them, but for the bodies of loops that have not begun."""
        for value in topological(roots, self._names):
            if value in self._names or value not in self._spellings:
                continue
            if all(x in self._names for x in self._variables[value]):
                if isinstance(spelling := self._spellings[value], Repetition):
                    self._loops[value] = self._loop(spelling)
                    self._names[value] = self._loops[value][0]
                else:
                    self._names[value] = self._operand(spelling)
                    self._note_sizes(value)

    def _loop(self, loop: Repetition) -> list[str]:
        inputs = [self._operand(operand) for operand in loop.operands]
        outer = self.nodes, self._written, self._sources
        self.nodes, self._written, self._sources = [], dict(self._written), dict(self._sources)
        self._names |= {x: self._fresh("variable") for x in loop.variables}
        turn, *carried = [_declared(self._names[x], x) for x in loop.variables]
        going = helper.make_tensor_value_info(self._fresh("going"), onnx.TensorProto.BOOL, ())
        self._write_values(loop.outputs)
        again = self._operand(loop.condition) if loop.condition else going.name
        results = {self._fresh("next"): x for x in loop.outputs}
        flag = helper.make_value_info(self._fresh("going"), going.type)
        self._name_outputs({flag.name: again} | {name: self._operand(x) for name, x in results.items()})
        outputs = [flag, *itertools.starmap(_declared, results.items())]
        body = helper.make_graph(self.nodes, self._fresh("body"), [turn, going, *carried], outputs)
        self.nodes, self._written, self._sources = outer
        names = [self._fresh("Loop") for _ in loop.outputs]
        self.nodes.append(helper.make_node("Loop", inputs, names, names[0], body=body))
        return names

    def _note_sizes(self, value: Value) -> None:
        for axis, size in enumerate(value.shape):
            if type(size) is Size:
                known = self._sources.get(size.expression)
                if not (known and known[0] in self._inputs):
                    self._sources[size.expression] = value, axis

    def _name_outputs(self, outputs: Mapping[str, str]) -> None:
        made = {name for node in self.nodes for name in node.output}
        renamed = {}
        for name, source in outputs.items():
            if source in made and source not in renamed:
                renamed[source] = name
            else:
                self.nodes.append(helper.make_node("Identity", [source], [name], self._fresh("Identity")))
        for node in every_node(self.nodes):
            for names in node.input, node.output:
                names[:] = [renamed.get(name, name) for name in names]

    def _fresh(self, stem: str, bare: bool = False) -> str:
        numbered = (f"{stem}_{number}" for number in self._counters.setdefault(stem, itertools.count()))
        name = next(x for x in itertools.chain([stem] * bare, numbered) if x not in self._taken)
        self._taken.add(name)
        return name

    def _operand(self, operand: Operand) -> str:
        match operand:
            case Value():
                if operand not in self._names:
                    assert operand.node.buffer is not None
                    name = self._weight_names.get(operand.node)
                    self._names[operand] = self._constant(operand.node.buffer.array, name)
                return self._names[operand]
            case Call():
                return self._call(operand, 1)[0]
            case Output(call, position, count):
                return self._call(call, count)[position]
            case LoopOutput(loop, position):
                return self._loops[loop][position]
            case None:
                return ""
            case Size():
                return self._operand(Call("Squeeze", (operand,)))
            case tuple() if varies(operand):
                return self._operand(self._vector(operand))
            case np.ndarray():
                return self._constant(operand)
        return self._constant(np.array(operand, np.int64))

    def _call(self, call: Call, outputs: int) -> list[str]:
        if changing := [name for name, value in call.attributes.items() if varies(value)]:
            raise NotGeneralError(
                f"the {changing[0]} of a {call.operator} changes with them, which ONNX fixes"
            )
        inputs = [self._operand(operand) for operand in call.operands]
        key = call.operator, *inputs, *call.attributes.items()
        if key not in self._written:
            names = self._written[key] = [self._fresh(call.operator) for _ in range(outputs)]
            self.nodes.append(helper.make_node(call.operator, inputs, names, names[0], **call.attributes))
        return self._written[key]

    def _constant(self, array: Array, name: str | None = None) -> str:
        shared = name is None and array.nbytes <= SMALL_CONSTANT
        key = (array.dtype, array.shape, array.tobytes()) if shared else object()
        if key not in self._constants:
            self._constants[key] = self._fresh(name or "constant", bare=bool(name))
            self.initializers[self._constants[key]] = array
        return self._constants[key]

    def _vector(self, sizes: tuple[Any, ...]) -> Operand:
        parts: list[Operand] = []
        for varying, group in itertools.groupby(sizes, varies):
            run = tuple(group)
            parts += [self._size(size.expression) for size in run] if varying else [run]
        return parts[0] if len(parts) == 1 else Call("Concat", *parts, axis=0)

    def _size(self, a: Expression) -> Operand:
        """A vector of one element, read from a tensor if one has that size."""
        if isinstance(a, int):
            return (a,)
        if a in self._sources:
            source, axis = self._sources[a]
            return Call("Shape", source, start=axis, end=axis + 1)
        (monomial, factor), *others = sorted(a.terms.items(), key=lambda term: (term[1] < 0, not term[0]))
        total = self._product(monomial, factor)
        for monomial, factor in others:
            total = Call("Add" if factor > 0 else "Sub", total, self._product(monomial, abs(factor)))
        return total

    def _product(self, monomial: Monomial, factor: int) -> Operand:
        factors = [*map(self._atom, reversed(monomial)), *[(factor,)] * (factor != 1 or not monomial)]
        return functools.reduce(lambda a, b: Call("Mul", a, b), factors)

    def _atom(self, x: Atom) -> Operand:
        if (alone := of_terms({(x,): 1})) in self._sources:
            return self._size(alone)
        if x.kind == "positive":
            return Call("Max", self._size(x.operands[0]), (0,))
        if x.kind == "call" and x.operands[0] is inspect.unwrap(rounded_product):
            _, size, factor, dtype = x.operands
            return cast(Call("Mul", cast(self._size(size), dtype), np.array(factor, dtype)), int64)
        if x.kind != "quotient":
            raise NotGeneralError("one of its sizes is worked out in Python, by more than arithmetic")
        a, b = map(self._size, x.operands)
        least_a, least_b = map(lowest, x.operands)
        if least_b <= 0:  # a divisor is 0 only where nothing depends on the quotient, but it would trap
            b = Call("Where", Call("Equal", b, (0,)), (1,), b)
        # Div rounds toward zero, and Mod takes the divisor's sign as Python does.
        return Call("Div", a if min(least_a, least_b) >= 0 else Call("Sub", a, Call("Mod", a, b)), b)
