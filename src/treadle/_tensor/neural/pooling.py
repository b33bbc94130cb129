"""Pooling over sliding windows, and over bins that adapt to the input's size."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import int64
from treadle._graph.indexing import Scatter
from treadle._graph.node import Shape
from treadle._graph.windows import Pool, PoolArgMax, Window
from treadle._storage import Array
from treadle._tensor import functions as xp
from treadle._tensor.autograd import custom_gradient
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import checked, filled, gathered, iota
from treadle._tensor.neural import windows
from treadle._tensor.neural.common import spatial_axes, widen
from treadle._tensor.neural.resize import blend
from treadle._tensor.tensor import Tensor


def max_pool(x: Tensor, window: Window) -> Tensor:
    return apply(Pool("maximum", window), x)


def sum_pool(x: Tensor, window: Window) -> Tensor:
    return apply(Pool("add", window), x)


def max_positions(x: Tensor, window: Window, column_major: bool = False) -> Tensor:
    """Where each maximum of `max_pool` lies, counted through the spatial axes of its own channel."""
    spatial = x.shape[2:]
    pitches = [math.prod(spatial[:i] if column_major else spatial[i + 1 :]) for i in range(window.rank)]
    reads = [table * pitch for table, pitch in zip(windows.reads(window, spatial), pitches, strict=True)]
    corners = functools.reduce(np.add.outer, [table[:, 0] for table in reads])
    offsets = functools.reduce(np.add.outer, [table[0] - table[0, 0] for table in reads])
    taps = cast(apply(PoolArgMax(window), x), int64)
    return asarray(corners) + gathered(asarray(offsets.ravel()), taps)


def average_pool(x: Tensor, window: Window, ceil: bool, count_padding: bool) -> Tensor:
    """With `ceil`, a last window may overhang the padding. What overhangs is never counted."""
    spatial = x.shape[2:]
    reaching = windows.round_up(window, spatial) if ceil else window
    sums = sum_pool(widen(x), reaching)
    counted = window.padding if count_padding else window.unpadded.padding
    per_axis = [
        ((reads >= -before) & (reads < size + after)).sum(axis=1)
        for reads, size, (before, after) in zip(
            windows.reads(reaching, spatial), spatial, counted, strict=True
        )
    ]
    counts = np.maximum(functools.reduce(np.multiply.outer, per_axis), 1)
    divisor = int(counts.max()) if counts.min() == counts.max() else asarray(counts, sums.dtype)
    return cast(sums / divisor, x.dtype)


def power_pool(x: Tensor, window: Window, power: float) -> Tensor:
    """The `power`-norm of each window."""
    if not power > 0:
        raise ArgumentError(f"p must be positive, not {power}")
    return cast(_raised(sum_pool(_raised(abs(widen(x)), power), window), 1 / power), x.dtype)


def _raised(x: Tensor, power: float) -> Tensor:
    """`x ** power`. Where that has no finite slope, at zero, its gradient is zero."""
    return x**power if power >= 1 else xp.where(x == 0, 0, xp.where(x == 0, 1, x) ** power)


def global_average_pool(x: Tensor) -> Tensor:
    return xp.mean(x, axis=spatial_axes(x), keepdims=True)


def first_maximum(x: Tensor) -> Tensor:
    """The maximum along the last axis. As in a window, the first of equal ones gets the gradient."""

    def with_pullback(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def pullback(gradient: Tensor) -> Tensor:
            return xp.where(iota(x.shape[-1]) == xp.argmax(x, axis=-1, keepdims=True), gradient[..., None], 0)

        return xp.max(x, axis=-1), pullback

    result: Tensor = custom_gradient(with_pullback)(x)
    return result


def unpool(name: str, values: Tensor, positions: Tensor, lead: int, size: int) -> Tensor:
    """A row of `size` zeros for each index of the `lead` first axes, with its `values` at its `positions`."""
    if values.shape != positions.shape:
        raise ShapeError(f"{name}: values {values.shape} and indices {positions.shape} differ in shape")
    count = math.prod(values.shape[:lead])
    rows = iota(count).reshape(values.shape[:lead] + (1,) * (values.ndim - lead))
    columns = checked(positions, size, wrap=False)
    return apply(Scatter("set"), filled((count, size), 0, values.dtype), values, rows, columns)


def _bins(size: int, count: int) -> tuple[Array, Array]:
    """The positions in each of `count` bins that cover `size`, and which of them are not just filler."""
    if not size:
        raise ShapeError("adaptive pooling: the input has an empty spatial axis")
    starts, ends = np.arange(count) * size // count, -(np.arange(1, count + 1) * -size // count)
    positions = np.add.outer(starts, np.arange((ends - starts).max(initial=1)))
    return np.minimum(positions, ends[:, None] - 1), positions < ends[:, None]


def _even_bins(spatial: Shape, counts: Sequence[int]) -> Window | None:
    if not all(size and count and size % count == 0 for size, count in zip(spatial, counts, strict=True)):
        return None
    return windows.tiles(tuple(size // count for size, count in zip(spatial, counts, strict=True)))


def adaptive_average_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    if set(counts) == {1}:
        return global_average_pool(x)
    if window := _even_bins(x.shape[2:], counts):
        return average_pool(x, window, ceil=False, count_padding=True)
    y = widen(x)
    for axis, count in enumerate(counts, 2):
        positions, inside = _bins(x.shape[axis], count)
        y = blend(y, axis, positions, inside / inside.sum(axis=1, keepdims=True))
    return cast(y, x.dtype)


def adaptive_max_pool(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The maxima, and their positions as `max_positions` counts them."""
    if window := _even_bins(x.shape[2:], counts):
        return max_pool(x, window), max_positions(x, window)
    table: Array = np.zeros((1, 1), np.int64)  # [bin, tap], over the axes so far
    for size, count in zip(x.shape[2:], counts, strict=True):
        table = table[:, None, :, None] * size + _bins(size, count)[0][:, None, :]
        table = table.reshape(table.shape[0] * count, table.shape[2] * table.shape[3])
    flat = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    taps = xp.argmax(flat[..., asarray(table)], axis=-1)
    positions = gathered(asarray(table), iota(len(table)), taps)
    shape = *x.shape[:2], *counts
    return xp.take_along_axis(flat, positions, axis=-1).reshape(shape), positions.reshape(shape)
