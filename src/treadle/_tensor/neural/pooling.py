"""Pooling over sliding windows, and over bins that adapt to the input's size."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import int64
from treadle._graph.indexing import Scatter
from treadle._graph.sizes import greatest, is_open, least, same, sizes_in
from treadle._graph.windows import Pool, PoolArgMax, Window
from treadle._tensor import functions as xp
from treadle._tensor.autograd import custom_gradient
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import checked, filled, flattened, gathered, iota
from treadle._tensor.neural import resize, tables, windows
from treadle._tensor.neural.common import spatial_axes, widen
from treadle._tensor.neural.tables import Table
from treadle._tensor.tensor import Tensor


def max_pool(x: Tensor, window: Window) -> Tensor:
    return apply(Pool("maximum", window), x)


def sum_pool(x: Tensor, window: Window) -> Tensor:
    return apply(Pool("add", window), x)


def max_positions(x: Tensor, window: Window, column_major: bool = False) -> Tensor:
    """Where each maximum of `max_pool` lies, counted through the spatial axes of its own channel."""
    spatial = x.shape[2:]
    pitches = [math.prod(spatial[:i] if column_major else spatial[i + 1 :]) for i in range(window.rank)]
    reads = [x * tables.integer(n) for x, n in zip(windows.reads(window, spatial), pitches, strict=True)]
    corners = functools.reduce(lambda a, b: a[..., None] + b, [table[:, 0] for table in reads])
    offsets = functools.reduce(lambda a, b: a[..., None] + b, [table[0] - table[0, 0] for table in reads])
    taps = cast(apply(PoolArgMax(window), x), int64)
    return asarray(corners) + gathered(flattened(asarray(offsets)), taps)


def average_pool(x: Tensor, window: Window, ceil: bool, count_padding: bool) -> Tensor:
    """With `ceil`, a last window may overhang the padding. What overhangs is never counted."""
    spatial = x.shape[2:]
    reaching = windows.round_up(window, spatial) if ceil else window
    sums = sum_pool(widen(x), reaching)
    counted = window.padding if count_padding else window.unpadded.padding
    if same(counted, reaching.padding):
        return cast(sums / math.prod(window.size), x.dtype)
    per_axis = [
        ((reads >= tables.integer(-before)) & (reads < tables.integer(size + after))).sum(axis=1)
        for reads, size, (before, after) in zip(
            windows.reads(reaching, spatial), spatial, counted, strict=True
        )
    ]
    counts = np.maximum(functools.reduce(lambda a, b: a[..., None] * b, per_axis), 1)
    return cast(sums / asarray(counts, sums.dtype), x.dtype)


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


def _bins(size: int, count: int) -> tuple[Table, Table]:
    """The positions in each of `count` bins that cover `size`, and which of them are not just filler."""
    if not size:
        raise ShapeError("adaptive pooling: the input has an empty spatial axis")
    count_or_one = greatest(count, 1)
    edges, parts = tables.arange(count)[:, None] * tables.integer(size), tables.integer(count_or_one)
    starts, ends = edges // parts, (edges + tables.integer(size + count - 1)) // parts
    # A bin holds parts of elements at both of its ends only if what is left over does not divide the count.
    whole, rest = divmod(size, count_or_one)
    parted = 2 if is_open(operator.eq, rest, 0) else least(rest, 1) + least(count % greatest(rest, 1), 1)
    positions = starts + resize.taps(whole + parted)
    return np.minimum(positions, ends - 1), positions < ends


def adaptive_average_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    if all(count == 1 for count in counts):
        return global_average_pool(x)
    y, area = widen(x), np.ones((), np.int64)
    for axis, count in enumerate(counts, 2):
        positions, inside = _bins(x.shape[axis], count)
        y, area = resize.blend(y, axis, positions, inside), area[..., None] * inside.sum(axis=1)
    return cast(y / asarray(area, y.dtype), x.dtype)


def adaptive_max_pool(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The maxima, and their positions as `max_positions` counts them."""
    axes = tuple(zip(x.shape[2:], counts, strict=True))
    # A plan would be tied to the size of one window over everything, but an export is not.
    whole = all(same(count, 1) for count in counts) and is_open(operator.gt, math.prod(x.shape[2:]), 1)
    if whole or (not sizes_in(axes) and all(size and count and size % count == 0 for size, count in axes)):
        window = windows.tiles(tuple(size // count for size, count in axes))
        return max_pool(x, window), max_positions(x, window)
    table: Table = np.zeros((1, 1), np.int64)  # [bin, tap], over the axes so far
    for size, count in axes:
        table = table[:, None, :, None] * tables.integer(size) + _bins(size, count)[0][:, None, :]
        table = table.reshape(table.shape[0] * count, table.shape[2] * table.shape[3])
    flat = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    taps = xp.argmax(flat[..., asarray(table)], axis=-1)
    positions = gathered(asarray(table), iota(table.shape[0]), taps)
    shape = *x.shape[:2], *counts
    return xp.take_along_axis(flat, positions, axis=-1).reshape(shape), positions.reshape(shape)
