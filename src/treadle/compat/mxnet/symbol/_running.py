"""Calling a graph's operators on tensors: for values, or only for shapes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

import treadle as tr
from treadle import FormatError, Tensor, TreadleError
from treadle.compat._engine import (
    MISFITS,
    ArgumentError,
    Shape,
    ShapeError,
    limits,
    out_of_memory,
    placeholder,
    printable,
    without_values,
)
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet._operators import find
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.ndarray._files import DTYPES
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, ancestry, labels

Supply = Callable[[Node, Shape | None], Tensor]
"""Gives a variable's value, knowing the shape that its consumer implies, if it implies one."""


def check(heads: Sequence[Output]) -> None:
    """Refuse an operator or an attribute that is not implemented."""
    for node in ancestry(heads):
        if node.operator != VARIABLE:
            node.implied_inputs()


def _walk(heads: Sequence[Output], supply: Supply) -> list[Tensor]:
    results: dict[Node, list[Tensor]] = {}

    def value(output: Output, implied: Shape | None = None) -> Tensor:
        node, number = output
        if node not in results:
            results[node] = [supply(node, implied)]
        if number >= len(results[node]):
            raise FormatError(
                f"the graph reads output {number} of {node.name!r}, which has {len(results[node])}"
            )
        return results[node][number]

    for node in ancestry(heads):
        if node.operator != VARIABLE:
            inputs = [value(data) for data in node.operands[:1]]
            shapes = _implied_shapes(node, inputs[0].shape) if inputs else {}
            inputs += [value(x, shapes.get(position)) for position, x in enumerate(node.operands[1:])]
            results[node] = _apply(node, inputs)
    return list(map(value, heads))


def _apply(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    place = f"at {printable(node.name)}"
    try:
        results = find(node.operator)(*inputs, **node.attributes)
    except MXNetError as error:
        raise type(error)(f"{place}, {error}") from error
    except TreadleError:
        raise
    except MemoryError as error:
        raise out_of_memory(place, error) from None
    except MISFITS as error:
        raise MXNetError(
            f"{place}, {node.operator} does not fit its inputs or attributes: {error}"
        ) from error
    for result in results:
        limits.check_shape(f"{place}, the result", result.shape)
    return results


def _implied_shapes(node: Node, data: Shape) -> dict[int, Shape]:
    try:
        return {position: rule(data) for position, rule in enumerate(node.implied_inputs().values())}
    except (IndexError, ZeroDivisionError):
        raise ShapeError(
            f"{printable(node.name)}: {node.operator} cannot take an input of shape {data}"
        ) from None


def run(heads: Sequence[Output], values: Mapping[str, Tensor]) -> list[Tensor]:
    optional = labels(ancestry(heads))

    def supply(variable: Node, implied: Shape | None) -> Tensor:
        if variable.name in values:
            return values[variable.name]
        if variable.name in optional and implied is not None:
            return tr.zeros(implied)
        raise ArgumentError(f"the graph's variable {variable.name!r} is neither an input nor a parameter")

    return _walk(heads, supply)


def infer(heads: Sequence[Output], known: Mapping[str, Shape]) -> tuple[dict[str, Shape], list[Shape]]:
    """The shapes of all variables, and of the heads. Nothing is computed."""
    found: dict[str, Shape] = {}

    def supply(variable: Node, implied: Shape | None) -> Tensor:
        hints = variable.attributes
        declared = tuple(map(int, re.findall(r"-?\d{1,20}", hints.get("__shape__", ""))))
        shapes = (known.get(variable.name), implied, declared)
        shape = next((tuple(x) for x in shapes if x and min(x) > 0), None)
        if shape is None:
            raise ShapeError(f"the shape of {variable.name!r} cannot be inferred; state it in full")
        limits.check_shape(f"variable {variable.name!r}", shape)
        found[variable.name] = shape
        codes = {str(code): np.dtype(dtype) for code, dtype in enumerate(DTYPES)}
        return placeholder(shape, codes.get(hints.get("__dtype__", ""), tr.float32))

    with autograd.pause():
        outputs = without_values(lambda: _walk(heads, supply))
    return found, [x.shape for x in outputs]
