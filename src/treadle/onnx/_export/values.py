"""A graph's nodes, in the form that idioms match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle._graph.graph import Graph
from treadle._graph.node import Node, Sizes
from treadle._graph.sizes import Size, bounds, sizes_in
from treadle._graph.walk import topological


def varies(thing: object) -> bool:
    return bool(sizes_in(thing))


def lowest(size: int) -> float:
    """What a size never falls below."""
    return bounds.lowest(size.expression) if type(size) is Size else size


class Value:
    __match_args__ = ("name", "inputs")

    def __init__(self, node: Node, inputs: Sequence[Value]) -> None:
        self.node, self.name, self.inputs = node, node.operation.name, inputs
        self.operation: Any = node.operation
        self.shape, self.ndim, self.dtype = node.shape, node.ndim, node.dtype
        self.readers = 0

    @property
    def number(self) -> Any:
        """The value of a stored scalar, or else None."""
        return self.node.buffer.array.item() if self.node.buffer and not self.shape else None

    @property
    def count(self) -> Any:
        """The same, or the size that a scalar holds."""
        if self.name == "cast":
            return self.inputs[0].count
        return (
            self.operation.values[0] if isinstance(self.operation, Sizes) and not self.shape else self.number
        )


def values_of(graph: Graph) -> list[Value]:
    """One for each of the inputs, and then for each of the outputs."""
    values: dict[Node, Value] = {}
    for node in topological([*graph.inputs, *graph.outputs]):
        values[node] = Value(node, [values[x] for x in node.inputs])
    for node in [*graph.outputs, *[x for reader in values for x in reader.inputs]]:
        values[node].readers += 1
    return [values[node] for node in [*graph.inputs, *graph.outputs]]
