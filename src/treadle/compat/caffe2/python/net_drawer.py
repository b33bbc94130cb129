"""Nets as Graphviz graphs. Drawing needs the `pydot` package."""

import importlib
import json
from collections.abc import Sequence
from typing import Any

from treadle.compat._gaps import explain_module

__all__ = ["GetPydotGraph", "GetPydotGraphMinimal"]


def _start(operators_or_net: Any, name: str | None, rankdir: str) -> tuple[Any, Any, Sequence[Any]]:
    """The library, a graph that has a node for each operator, and the operators."""
    pydot = importlib.import_module("pydot")
    net = operators_or_net.Proto() if hasattr(operators_or_net, "Proto") else operators_or_net
    graph, ops = (
        pydot.Dot(json.dumps(name or getattr(net, "name", "unnamed")), rankdir=rankdir),
        getattr(net, "op", net),
    )
    for number, op in enumerate(ops):
        label = json.dumps(f"{op.name}/{op.type} (op#{number})".removeprefix("/"))
        graph.add_node(pydot.Node(f"op{number}", label=label, shape="box", style="filled"))
    return pydot, graph, ops


def GetPydotGraph(operators_or_net: Any, name: str | None = None, rankdir: str = "LR") -> Any:
    """Operators, and a node for each value that a blob takes."""
    pydot, graph, ops = _start(operators_or_net, name, rankdir)
    latest: dict[str, str] = {}

    def value(blob: str, node: str) -> str:
        graph.add_node(pydot.Node(node, label=json.dumps(blob), shape="octagon"))
        latest[blob] = node
        return node

    for number, op in enumerate(ops):
        for place, blob in enumerate(op.input):
            graph.add_edge(pydot.Edge(latest.get(blob) or value(blob, f"in{number}_{place}"), f"op{number}"))
        for place, blob in enumerate(op.output):
            graph.add_edge(pydot.Edge(f"op{number}", value(blob, f"out{number}_{place}")))
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Any, name: str | None = None, rankdir: str = "LR", minimal_dependency: bool = False
) -> Any:
    """Operators alone. `minimal_dependency` leaves out each edge that a longer path implies."""
    pydot, graph, ops = _start(operators_or_net, name, rankdir)
    writers: dict[str, int] = {}
    ancestors: list[set[int]] = []
    for number, op in enumerate(ops):
        parents = {writers[blob] for blob in op.input if blob in writers}
        implied = set[int]().union(*[ancestors[parent] for parent in parents])
        for parent in sorted(parents - implied if minimal_dependency else parents):
            graph.add_edge(pydot.Edge(f"op{parent}", f"op{number}"))
        ancestors.append(parents | implied)
        writers |= dict.fromkeys(op.output, number)
    return graph


explain_module(__name__)
