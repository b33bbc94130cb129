"""Reading and tidying a GraphProto."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def kind(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


def operand(node: NodeProto, position: int) -> str:
    return node.input[position] if position < len(node.input) else ""


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def walk(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from walk(inner)


def definitions(graph: GraphProto) -> list[str]:
    names = [x.name for x in graph.input] + [x.name for x in graph.initializer]
    names += [x.values.name for x in graph.sparse_initializer]
    return list(dict.fromkeys(names + [name for node in graph.node for name in node.output if name]))


def reads(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *(name for inner in subgraphs(node) for name in uses(inner))]


def uses(graph: GraphProto) -> Counter[str]:
    """How many inputs of nodes, and outputs of the graph, have each name."""
    return Counter([name for node in graph.node for name in reads(node)] + [x.name for x in graph.output])


def retain(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field to items that may be its own."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def tidy(graph: GraphProto) -> None:
    """Put the nodes in order, and drop those that no output needs."""
    nodes = list(graph.node)
    for node in nodes:
        for inner in subgraphs(node):
            tidy(inner)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    sources = {n: [makers[name] for name in reads(node) if name in makers] for n, node in enumerate(nodes)}
    order = list(sources)
    if any(source > number for number in sources for source in sources[number]):
        order = list(graphlib.TopologicalSorter(sources).static_order())
    needed = {makers[x.name] for x in graph.output if x.name in makers}
    for number in reversed(order):
        if number in needed:
            needed.update(sources[number])
    retain(graph.node, (nodes[number] for number in order if number in needed))
    made = {name for node in graph.node for name in node.output}
    retain(graph.value_info, (x for x in graph.value_info if x.name in made))
