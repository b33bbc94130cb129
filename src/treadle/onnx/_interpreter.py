"""Applying a graph's nodes to tensors. It builds the lazy value graph, and computes nothing itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from treadle import _limits
from treadle._errors import (
    MISFITS,
    ArgumentError,
    ArgumentTypeError,
    FormatError,
    ShapeError,
    TreadleError,
    out_of_memory,
)
from treadle._graph.node import labelled
from treadle._recent import Recent
from treadle._tensor import trees
from treadle._tensor.tensor import Tensor
from treadle.onnx._loading import typed_body
from treadle.onnx._model import Declaration, Graph, Node, Value, Weight
from treadle.onnx._operators import moving, registry
from treadle.onnx._strings import Lexicon
from treadle.onnx._support import require_support
from treadle.onnx._values import Coded, coded

Weights = Callable[[Weight], Value]
"""Gives the value that stands for a weight."""


def cut(graph: Graph, outputs: Sequence[str] | None = None) -> Graph:
    """The part of a graph that computes `outputs`, which may be any of its values. It keeps every input."""
    declared = {x.name: x for x in graph.outputs}
    if isinstance(outputs, str):
        raise ArgumentTypeError(f"outputs must be a list of names, such as [{outputs!r}]")
    names = [x.name for x in graph.outputs] if outputs is None else list(outputs)
    needed, nodes = set(names), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.reads)
    inputs = {x.name for x in graph.inputs}
    made = {name for node in nodes for name in node.outputs if name}.union(inputs, graph.captures)
    if missing := [name for name in names if name not in made and name not in graph.weights]:
        raise ArgumentError(f"output not found: no node makes {missing}; the model gives {list(declared)}")
    return replace(
        graph,
        nodes=tuple(reversed(nodes)),
        outputs=tuple(declared.get(name) or Declaration(name) for name in names),
        weights={name: x for name, x in graph.weights.items() if name in needed or name in inputs},
    )


def inputs_read(graph: Graph) -> list[Declaration]:
    """The inputs without which the graph cannot be computed."""
    read = graph.reads
    return [declared for declared in graph.required_inputs if declared.name in read]


class Program:
    """A graph that is ready to be applied. It raises at once if anything in it is not supported.

    The nodes that it has in common with a `sibling` share their state: generators, and the tables of trees.
    """

    def __init__(self, graph: Graph, *, checked: bool = False, sibling: Program | None = None) -> None:
        if not checked:
            require_support(graph)
        self.graph, self.lexicon = graph, Lexicon(graph.strings)
        shared = {step.node: step for step, _ in sibling._steps} if sibling else {}
        self._steps: list[tuple[_Step, set[str]]] = []
        """Each with the names that it is the last to use."""
        live = {declared.name for declared in graph.outputs}
        with self.lexicon.run():  # for the nodes that are tried on a sample
            for node in reversed(graph.nodes):
                last = {name for name in (*node.reads, *node.outputs) if name and name not in live}
                live |= last
                self._steps.append((shared.get(node) or _Step(node), last))
        self._steps.reverse()

    def __call__(self, given: Mapping[str, Value], weights: Weights = Weight.value) -> list[Value]:
        values: dict[str, Value] = {name: weights(weight) for name, weight in self.graph.weights.items()}
        values.update(given)
        for step, last_uses in self._steps:
            step.apply(values, weights)
            # A value that nothing refers to any more is not stored when a segment ends.
            for name in last_uses:
                del values[name]
        return [values[declared.name] for declared in self.graph.outputs]

    def sites(self) -> Iterator[registry.Site]:
        """Of the nodes that have one, at any depth."""
        return (site for step, _ in self._steps for site in step.sites())

    def __reduce__(self) -> tuple[type[Program], tuple[Graph]]:
        return Program, (self.graph,)


@dataclass(frozen=True)
class _Closure:
    """A subgraph with the values that it captures: a `kinds.Subgraph`."""

    program: Program
    captured: Mapping[str, Value]
    weights: Weights

    @property
    def inputs(self) -> Sequence[Declaration]:
        return self.program.graph.inputs

    @property
    def outputs(self) -> Sequence[Declaration]:
        return self.program.graph.outputs

    def is_fixed(self, output: int, carried_by: int) -> bool:
        graph = self.program.graph
        part = cut(graph, [graph.outputs[output].name])
        others = [x.name for position, x in enumerate(graph.inputs) if position != carried_by]
        return part.reads.isdisjoint(others) and all(node.operator == "Identity" for node in part.nodes)

    def __call__(self, *inputs: Value) -> list[Value]:
        graph = self.program.graph
        names = [
            x.name for x in (graph.inputs if len(inputs) == len(graph.inputs) else graph.required_inputs)
        ]
        if len(inputs) != len(names):
            raise FormatError(f"its subgraph takes {len(names)} inputs, but is given {len(inputs)}")
        return self.program({**self.captured, **dict(zip(names, inputs, strict=True))}, self.weights)


class _Step:
    def __init__(self, node: Node) -> None:
        self.node = node
        self._body = node.body and Program(cut(node.body), checked=True)
        self._operator = None if node.body else registry.find(node.operator, node.opset)
        self._typed_bodies: Recent[Hashable, Program] | None = Recent(16) if node.serialized else None
        self._keywords: dict[str, Any] = {}
        self._late: dict[str, Program | Weight] = {}
        """The attributes that become a closure or a tensor each time."""
        self._count = len(node.inputs)
        """Of the inputs, without those that are left out at the end."""
        while self._count and not node.inputs[self._count - 1]:
            self._count -= 1
        if self._operator is None:
            return
        try:
            self._operator.signature.check_node(self._count, node.attributes)
        except FormatError as error:
            raise FormatError(f"{node} is malformed: {error}") from None
        for name, value in node.attributes.items():
            if isinstance(value, Graph):
                self._late[name] = Program(cut(value), checked=True)
            else:
                (self._late if isinstance(value, Weight) else self._keywords)[name] = value
        if self._operator.signature.wants_site:
            self._keywords["site"] = registry.Site(node.opset, len(node.outputs))
        if self._operator.sample:
            try:
                self._call([self._operator.sample()], {}, Weight.value)
            except (TreadleError, *MISFITS) as error:
                raise FormatError(f"{node} cannot be built: {error}") from None

    def apply(self, values: dict[str, Value], weights: Weights) -> None:
        node = self.node
        inputs = [values[name] if name else None for name in node.inputs]
        try:
            with labelled(node.name):
                results = self._call(inputs, values, weights)
            if any(node.outputs[len(results) :]):
                raise FormatError(f"it lists {len(node.outputs)} outputs, but has {len(results)}")
            for result in results:
                if isinstance(result, Tensor | Coded):
                    _limits.check_shape("its result", result.shape)
        except TreadleError as error:
            kind = "dimension mismatch at " if isinstance(error, ShapeError) else ""
            cause = str(error).removeprefix("dimension mismatch at ")
            error.args = (f"{kind}{node}: {cause}",)
            raise
        except MemoryError as error:
            raise out_of_memory(node, error) from None
        except MISFITS as error:
            raise FormatError(f"{node} is malformed, or does not fit its inputs: {error}") from error
        values.update(zip(node.outputs, results, strict=False))

    def sites(self) -> Iterator[registry.Site]:
        for inner in (self._body, *self._late.values()):
            if isinstance(inner, Program):
                yield from inner.sites()
        if "site" in self._keywords:
            yield self._keywords["site"]

    def _typed_body(self, inputs: list[Value]) -> Program:
        assert self._typed_bodies is not None
        types = tuple([(x.shape, x.dtype) for x in trees.flatten(inputs)[0] if isinstance(x, Tensor | Coded)])
        if (body := self._typed_bodies.get(types)) is None:
            self._typed_bodies.put(types, body := Program(cut(typed_body(self.node, inputs))))
        return body

    def _call(self, inputs: list[Value], values: Mapping[str, Value], weights: Weights) -> Sequence[Value]:
        if self._operator is None:
            body = self._body or self._typed_body(inputs)
            names = [declared.name for declared in body.graph.inputs]
            return body(dict.fromkeys(names) | dict(zip(names, inputs, strict=False)), weights)
        late = {
            name: x.value()
            if isinstance(x, Weight)
            else _Closure(x, {outer: values[outer] for outer in x.graph.captures}, weights)
            for name, x in self._late.items()
        }
        inputs, dtype = moving.as_codes(self.node.operator, inputs[: self._count], self._keywords)
        self._operator.signature.check_inputs(inputs)
        result = self._operator.function(*inputs, **self._keywords, **late)
        results = result if isinstance(result, tuple) else (result,)
        return results if dtype is None else trees.map_leaves(lambda x: coded(x, dtype), results)
