"""Borders around a tensor."""

import operator
from typing import Any

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.movement import Update
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import counted, greatest, same, surely
from treadle._tensor.conversion import asarray
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, as_axis, check_option, integer
from treadle._tensor.functions.elementwise import minimum
from treadle._tensor.functions.joining import joined
from treadle._tensor.functions.primitives import flipped, gathered, iota, moved, narrowed, stretched
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import read_sizes

__all__ = ["pad"]

Widths = list[tuple[int, int]]


def pad(x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Operand = 0) -> Tensor:
    """Add a border, as NumPy does. For `[1, 2, 3]`, two more at the end are:

    "constant" `0 0`, "edge" `3 3`, "reflect" `2 1`, "symmetric" `3 2`, "wrap" `1 2`.
    `pad_width` and `constant_values` are one number, one (before, after), or one such pair per axis.
    """
    check_option("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    x = asarray(x)
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        return _pad_constant(x, widths, asarray(constant_values, x.dtype))
    result = alias(x)
    for axis, (before, after) in enumerate(widths):
        if not x.shape[axis] and (before or after):
            raise ShapeError(f"pad: axis {axis} of shape {x.shape} is empty, so only mode 'constant' fits")
        head = [] if same(before, 0) else [flipped(_beyond(flipped(result, axis), axis, before, mode), axis)]
        tail = [] if same(after, 0) else [_beyond(result, axis, after, mode)]
        result = joined([*head, result, *tail], axis)
    return result


def _pairs(what: str, values: Tensor, ndim: int) -> Tensor:
    if values.shape not in ((), (1,), (2,), (1, 1), (1, 2), (ndim, 1), (ndim, 2)):
        raise ShapeError(
            f"pad: {what} has shape {values.shape}; give a number, (before, after), or {ndim} such pairs"
        )
    return values


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        chosen = {as_axis("pad", axis, ndim): _widths(pair, 1)[0] for axis, pair in pad_width.items()}
        return [chosen.get(axis, (0, 0)) for axis in range(ndim)]
    if not ndim:
        return []
    given = _pairs("pad_width", asarray(pad_width), ndim)
    values = [integer("pad", "a width", width) for width in read_sizes(given)]
    each = given.shape[-1] if given.ndim else 1
    widths = list(zip(values[::each], values[each - 1 :: each], strict=True))
    if any(width < 0 for width in values):
        raise ArgumentError(f"pad: pad_width {pad_width} has a negative width; to crop, use a slice")
    return widths * (ndim // len(widths))


def _pad_constant(x: Tensor, widths: Widths, values: Tensor) -> Tensor:
    if values.ndim:  # later axes take the corners
        values = stretched(_pairs("constant_values", values, x.ndim), (x.ndim, 2))
        for axis, pair in enumerate(widths):
            head, tail = (stretched(values[axis, end], with_axis(x.shape, axis, pair[end])) for end in (0, 1))
            x = joined([head, x, tail], axis)
        return alias(x)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    region = tuple(counted(before, size) for size, (before, _) in zip(x.shape, widths, strict=True))
    return alias(x) if same(shape, x.shape) else apply(Update(region), stretched(values, shape), x)


def _beyond(x: Tensor, axis: int, width: int, mode: str) -> Tensor:
    """The `width` elements that follow the end of `x`: the start of a pattern that repeats."""
    size, skip = x.shape[axis], int(mode == "reflect")
    if mode == "edge" or surely(operator.eq, size, 1):
        return stretched(narrowed(x, axis, -1, None), with_axis(x.shape, axis, width))
    if surely(operator.le, width, size - skip):
        return narrowed(x if mode == "wrap" else flipped(x, axis), axis, skip, skip + width)
    period = size if mode == "wrap" else greatest(2 * (size - skip), 1)
    places = (iota(width) + size) % period
    places = places if mode == "wrap" else minimum(places, period + skip - 1 - places)
    return moved(gathered(moved(x, [axis], 0), places), [0], axis)
