"""A graph as JSON, in every spelling that MXNet has used."""

import json
from collections.abc import Sequence
from typing import Any

from treadle import FormatError
from treadle.compat._engine import limits
from treadle.compat.mxnet._modes import is_np_shape
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, ancestry, marked

_MOST_DEPTH = 12
"""Inference may visit a body twice for each visit to the one around it."""


def read(text: str | bytes, source: str) -> list[Output]:
    """The heads of a graph."""
    try:
        graph = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        return _graph(graph, source, graph.get("attrs", {}).get("mxnet_version", ["int", 800])[1])
    except FormatError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"{source} is not the JSON of a whole MXNet symbol: {problem}") from None


def _graph(graph: Any, source: str, version: int, depth: int = 0) -> list[Output]:
    if depth > _MOST_DEPTH:
        raise ValueError(f"its loops and conditions are nested more than {_MOST_DEPTH} deep")
    limits.check_count(source, len(graph["nodes"]), "nodes", limits.MOST_NODES)
    nodes: list[Node] = []
    for entry in graph["nodes"]:
        nodes.append(_upgraded(_node(entry, nodes), version))
        nodes[-1].bodies = [_graph(body, source, version, depth + 1) for body in entry.get("subgraphs", ())]
    if not graph["heads"]:
        raise ValueError("it has no outputs")
    return [_output(head, nodes) for head in graph["heads"]]


def _node(entry: Any, earlier: list[Node]) -> Node:
    oldest = "param" in entry  # `attr` then holds only hints
    attributes = marked(entry.get("attr", {}) | entry.get("attrs", {}), oldest) | entry.get("param", {})
    if not all(isinstance(text, str) for text in (entry["op"], entry["name"], *attributes.values())):
        raise ValueError(f"the operator, name and attributes of node {len(earlier)} must be strings")
    return Node(entry["op"], entry["name"], attributes, [_output(x, earlier) for x in entry["inputs"]])


def _output(reference: Any, earlier: list[Node]) -> Output:
    position, number, *_ = reference
    if {type(position), type(number)} != {int} or not 0 <= position < len(earlier) or number < 0:
        raise ValueError(f"{reference} is not an output of an earlier node")
    return Output(earlier[position], number)


def _upgraded(node: Node, version: int) -> Node:
    if len(node.operands) == 3 and node.input_name(3) == "moving_mean":
        node.operands += [Output(Node(VARIABLE, f"{node.name}_moving_{x}")) for x in ("mean", "var")]
    if version < 905 and node.operator in ("argmax", "argmin") and node.attributes.get("axis") == "-1":
        del node.attributes["axis"]
    return node


def write(heads: Sequence[Output]) -> str:
    modes = {"mxnet_version": ["int", 10901]} | ({"is_np_shape": ["int", 1]} if is_np_shape() else {})
    return json.dumps(_written(heads) | {"attrs": modes}, indent=2)


def _written(heads: Sequence[Output]) -> dict[str, Any]:
    positions = {node: position for position, node in enumerate(ancestry(heads))}

    def references(outputs: Sequence[Output]) -> list[list[int]]:
        return [[positions[node], number, 0] for node, number in outputs]

    nodes = [
        {"op": x.operator, "name": x.name, "attrs": x.attributes, "inputs": references(x.operands)}
        | ({"subgraphs": list(map(_written, x.bodies))} if x.bodies else {})
        for x in positions
    ]
    inputs = [position for node, position in positions.items() if node.operator == VARIABLE]
    return {"nodes": nodes, "arg_nodes": inputs, "heads": references(heads)}
