"""A loaded model: ONNX's structure as small frozen classes, with no protobuf left in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from treadle._graph.dtypes import DType
from treadle._graph.node import stored
from treadle._storage import Array, Buffer
from treadle._tensor.devices import ANY
from treadle._tensor.tensor import Tensor
from treadle.onnx._values import NARROW, AnyTensor, Narrow, Strings, holder_of
from treadle.onnx._values import Value as Value


@dataclass(frozen=True, slots=True)
class Declaration:
    """What the file says about an input or an output. None stands for what it leaves open."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    containers: tuple[Literal["optional", "sequence", "map"], ...] = ()
    """What the tensors are wrapped in, outermost first."""
    key: DType | None = None
    """Of the map among those."""


class Weight:
    """A constant of the model. All plans share its one buffer."""

    __slots__ = ("_buffer", "dtype")

    def __init__(self, array: Array) -> None:
        self.dtype = array.dtype.newbyteorder("=")
        self._buffer = Buffer.borrow(array.view(holder_of(self.dtype)) if self.dtype in NARROW else array)

    @property
    def array(self) -> Array:
        return self._buffer.array.view(self.dtype) if self.dtype in NARROW else self._buffer.array

    def tensor(self) -> Tensor:
        return Tensor(stored(self._buffer), ANY)

    def value(self) -> AnyTensor:
        if self.dtype.hasobject:
            return Strings.constant(self.array.flat, self.array.shape)
        return Narrow(self.tensor(), self.dtype) if self.dtype in NARROW else self.tensor()

    def __reduce__(self) -> tuple[type[Weight], tuple[Array]]:
        return Weight, (self.array,)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    """The file's, or else that of the first output."""
    operator: str
    """With its domain in front, unless that is the default one."""
    opset: int
    inputs: tuple[str, ...]
    """An input that is left out is ""; likewise an output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Numbers, strings, Weights, Graphs, Declarations, and tuples of these."""
    body: Graph | None = None
    """The function that the node calls, with the attributes filled in."""
    serialized: bytes | None = None
    """The NodeProto, where the standard's function body cannot be had until the inputs' types are known."""

    @property
    def subgraphs(self) -> list[Graph]:
        if self.body:
            return [self.body]
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @property
    def reads(self) -> list[str]:
        """The names that it needs, whether as inputs or from inside a subgraph."""
        names = [name for name in self.inputs if name]
        for graph in self.subgraphs:
            names += graph.captures
        return names

    def __str__(self) -> str:
        return f"node {self.name!r} ({repr(self.operator)[1:-1]})"


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    """Each after those that it reads."""
    inputs: tuple[Declaration, ...]
    """One that has a weight of the same name need not be fed."""
    outputs: tuple[Declaration, ...]
    weights: Mapping[str, Weight]
    """The initializers, and the values of the Constant nodes."""
    constants: frozenset[str]
    """Which of the weights were Constant nodes."""
    captures: tuple[str, ...]
    """The names that it reads from enclosing graphs."""

    @property
    def required_inputs(self) -> list[Declaration]:
        return [declared for declared in self.inputs if declared.name not in self.weights]

    @property
    def reads(self) -> set[str]:
        """The names that its nodes and outputs need."""
        return {name for node in self.nodes for name in node.reads} | {x.name for x in self.outputs}

    def strings(self) -> Iterator[str]:
        """All those in weights and attributes, here and in the graphs inside."""
        for graph in self.walk():
            attributes = [value for node in graph.nodes for value in node.attributes.values()]
            for value in (*graph.weights.values(), *attributes):
                if isinstance(value, str):
                    yield value
                elif isinstance(value, tuple) and value and isinstance(value[0], str):
                    yield from value
                elif isinstance(value, Weight) and value.dtype.hasobject:
                    yield from value.array.flat

    def walk(self) -> Iterator[Graph]:
        """This graph, and every one inside it."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs:
                yield from graph.walk()


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    graph: Graph
    opsets: Mapping[str, int]
    ir_version: int
    producer: str
    name: str
    domain: str
    version: int
    description: str
    graph_description: str
    metadata: Mapping[str, str]
