"""Walks over graphs. None recurses, so depth is no limit."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from treadle._graph.node import LABEL, Node, labelled


class Vertex(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


V = TypeVar("V", bound=Vertex)


def topological(roots: Iterable[V], stop: Container[V] = ()) -> list[V]:
    """Everything under `roots`, inputs first. Members of `stop` are listed, but not looked into."""
    order: list[V] = []
    seen: set[V] = set()
    path: list[V] = []
    remaining = [iter(roots)]
    while remaining:
        for vertex in remaining[-1]:
            if vertex not in seen:
                seen.add(vertex)
                if vertex.inputs and vertex not in stop:
                    path.append(vertex)
                    remaining.append(iter(vertex.inputs))
                    break
                order.append(vertex)
        else:
            remaining.pop()
            if path:
                order.append(path.pop())
    return order


def rebuild(roots: Sequence[Node], rule: Callable[[Node], Node], stop: Collection[Node] = ()) -> list[Node]:
    """Apply `rule` to every node above `stop`. It sees each node with its inputs already replaced."""
    new = {node: node for node in stop}
    with labelled(""):
        for node in topological(roots, set(stop)):
            if node not in new:
                LABEL.set(node.label)
                new[node] = rule(node.with_inputs([new[source] for source in node.inputs]))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = dict(replacements)
    for node in topological(roots, replacements):
        if node not in new:
            new[node] = node.with_inputs([new[source] for source in node.inputs])
    return [new[root] for root in roots]


def consumers(order: Sequence[Node], stop: Container[Node] = ()) -> dict[Node, list[Node]]:
    """For each node of a topological order, the nodes that read it: once per operand."""
    readers: dict[Node, list[Node]] = {node: [] for node in order}
    for node in order:
        for source in () if node in stop else node.inputs:
            readers[source].append(node)
    return readers


def in_working_order(roots: Sequence[Node]) -> list[Node]:
    """A topological order that computes each value shortly before it is read.

    Shallow roots go first, so a weight's gradient follows its layer's. Deep inputs go first, so the short
    chains that join them, such as packing that weight, are still in cache.
    """
    vertices: dict[Node, _Ranked] = {}
    for node in topological(roots):
        inputs = sorted([vertices[source] for source in node.inputs], key=lambda x: -x.depth)
        vertices[node] = _Ranked(node, inputs, inputs[0].depth + 1 if inputs else 0)
    return [x.node for x in topological(sorted([vertices[root] for root in roots], key=lambda x: x.depth))]


@dataclass(eq=False, slots=True)
class _Ranked:
    node: Node
    inputs: list["_Ranked"]
    depth: int
