"""Calling a graph's operators on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from treadle import FormatError, Tensor
from treadle.compat._engine import ArgumentError, Shape, ShapeError
from treadle.compat.mxnet.symbol import _shapes
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, ancestry, labels, variables

Watcher = Callable[[Node, Sequence[Tensor], Sequence[Tensor]], None]
"""Sees each node with its inputs and results."""


def check(heads: Sequence[Output]) -> None:
    """Refuse an operator or an attribute that is not implemented."""
    for node in ancestry(heads):
        if node.operator != VARIABLE:
            node.implied_inputs()
        for body in node.bodies:
            check(body)


def run(
    heads: Sequence[Output], values: Mapping[str, Tensor], watcher: Watcher | None = None
) -> list[Tensor]:
    nodes = ancestry(heads, shortcuts=watcher is None)
    unread, completed = labels(nodes), _completed(heads, nodes, values)
    results = {x: [values[x.name]] for x in nodes if x.operator == VARIABLE and x.name in values}

    def value(output: Output) -> Tensor:
        node, number = output
        if node not in results:
            raise ArgumentError(f"the graph's variable {node.name!r} is neither an input nor a parameter")
        if number >= len(results[node]):
            raise FormatError(
                f"the graph reads output {number} of {node.name!r}, which has {len(results[node])}"
            )
        return results[node][number]

    for node in nodes:
        if node.shortcut and watcher is None:
            results[node] = [value(node.shortcut)]
        elif node.operator != VARIABLE:
            inputs = [value(x) for x in node.operands if x.node in results or x.node.name not in unread]
            more = completed.get(node, {})
            if node.bodies:
                more = {"bodies": [functools.partial(_run_body, *wired) for wired in node.wiring()]}
            results[node] = node.apply(inputs, **more)
            if watcher:
                watcher(node, inputs, results[node])
    return list(map(value, heads))


def _run_body(body: list[Output], places: Mapping[Node, int], inputs: Sequence[Tensor]) -> list[Tensor]:
    return run(body, {variable.name: inputs[place] for variable, place in places.items()})


def _completed(
    heads: Sequence[Output], nodes: list[Node], values: Mapping[str, Tensor]
) -> dict[Node, dict[str, Any]]:
    """Attributes for the constants whose sizes are left to inference. RNN completes its states by itself."""
    read = [*heads, *[x for node in nodes if node.operator != "RNN" for x in node.operands]]
    unsized = {x.node for x in read if not x.node.operands and _shapes.is_open(x.node)}
    if not unsized:
        return {}
    found = _shapes.solve(heads, {name: tuple(map(int, x.shape)) for name, x in values.items()})
    completed = {}
    for node in unsized:
        shape, given = _shapes.whole(found[Output(node)]), node.arguments
        if shape is None:
            raise ShapeError(f"the shape of {node.name!r} cannot be inferred; state it in full")
        if node.operator == "_arange":
            completed[node] = {"stop": given["start"] + given["step"] * (shape[0] // given["repeat"] - 0.5)}
        else:
            completed[node] = {"shape": shape}
    return completed


def infer(heads: Sequence[Output], known: Mapping[str, Shape]) -> tuple[dict[str, Shape], list[Shape | None]]:
    """The shapes of all variables, and of the heads, where None depends on data. Nothing is computed."""
    found, shapes = _shapes.solve(heads, {name: _shapes.read(x) for name, x in known.items()}), {}
    for node in variables(heads):
        if (shape := _shapes.whole(found[Output(node)])) is None:
            raise _shapes.undecided(node.name)
        shapes[node.name] = shape
    return shapes, [_shapes.whole(found[x]) for x in heads]
