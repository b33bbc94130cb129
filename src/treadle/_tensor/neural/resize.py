"""Resizing, one axis at a time.

A front end says where each output element lies on the input's axis, with element i at coordinate i.
That depends only on shapes, so the positions and weights are `tables`. A shortcut that
only a fixed table shows must leave the bits as they are.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from treadle._graph.sizes import Size, ceiling, greatest, same, surely
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.primitives import gathered, moved, narrowed, stretched
from treadle._tensor.modes import RECORDING
from treadle._tensor.neural import tables
from treadle._tensor.neural.common import along, split_axis
from treadle._tensor.neural.tables import ONE, Ratio, Table
from treadle._tensor.tensor import Tensor

MOST_UNROLLED_TAPS = 4
"""Up to a cubic's taps, a sum is spelled out so that it stays elementwise."""
LEAST_WEIGHT = 1e-10
"""Less is the rounding error of a coordinate that lies on an element."""


@dataclass(frozen=True)
class Linear:
    radius = 1

    def __call__(self, distance: Table) -> Table:
        return np.maximum(1 - distance, 0)


@dataclass(frozen=True)
class Cubic:
    """Keys' cubic convolution, whose slope at distance 1 is `slope`."""

    slope: float = -0.75
    radius = 2

    def near(self, distance: Table) -> Table:
        return (distance * (self.slope + 2) - (self.slope + 3)) * distance * distance + 1

    def far(self, distance: Table) -> Table:
        return (((distance - 5) * distance + 8) * distance - 4) * self.slope

    def __call__(self, distance: Table) -> Table:
        outer = tables.where(distance < 2, self.far(distance), 0)
        return tables.where(distance <= 1, self.near(distance), outer)


def repeats(scale: Ratio) -> int | None:
    """The scale, if it is known to be a whole number. Nearest elements are then mostly repeats."""
    new, old = scale
    # A gather gives the same values, but from three terms on its gradient adds them in another order.
    whole = same(new % old, 0) or (RECORDING.get() and new >= 3 * old and new % old == 0)
    return new // old if whole else None


def _repeat_each(x: Tensor, counts: Mapping[int, int]) -> Tensor:
    """Each element so many times along each axis, with no index tables."""
    if not counts:
        return x
    runs = [(size, counts[axis]) if axis in counts else (size,) for axis, size in enumerate(x.shape)]
    apart = x.reshape([n for size, *more in runs for n in (size, *[1] * len(more))])
    return stretched(apart, sum(runs, ())).reshape([math.prod(run) for run in runs])


def pick(x: Tensor, positions: Mapping[int, Table | int]) -> Tensor:
    """The elements at whole-numbered `positions` along each axis, the nearest end for those outside.

    An integer stands for each element so many times.
    """
    counts = {}
    for axis, wanted in positions.items():
        if surely(operator.eq, x.shape[axis], 1):
            counts[axis] = wanted if isinstance(wanted, int) else wanted.shape[0]
        elif not isinstance(wanted, int):
            x = _select(x, axis, tables.clip(wanted.astype(np.int64), x.shape[axis] - 1))
        elif wanted == 2:  # in its turn, so that the gradient is that of a gather
            x = _repeat_each(x, {axis: 2})
        elif wanted != 1:
            counts[axis] = wanted
    return _repeat_each(x, counts)


def corner_to_corner(old: int, new: int) -> Table:
    """Evenly spaced coordinates from the first element to the last."""
    return tables.arange(new, np.float64) * tables.real(old - 1) / tables.real(greatest(new - 1, 1))


def interpolate(
    x: Tensor,
    axis: int,
    coordinates: Table,
    kernel: Linear | Cubic,
    stretch: Ratio = ONE,
    exclude_outside: bool = False,
) -> Tensor:
    """The values at `coordinates`. A `stretch` above 1 widens the kernel, against aliasing.

    Taps that fall outside read the nearest end, or with `exclude_outside` take no part.
    """
    if surely(operator.eq, coordinates.shape[0], 0):  # the scale may then be tiny, and the kernel vast
        return narrowed(x, axis, 0, 0)
    last, width = x.shape[axis] - 1, stretch.value
    firsts = np.floor(coordinates - kernel.radius * width).astype(np.int64) + 1
    positions = firsts[:, None] + taps(ceiling(2 * kernel.radius * stretch.numerator, stretch.denominator))
    weights = kernel(abs(positions.astype(np.float64) - coordinates[:, None]) / width)
    weights = tables.where(abs(weights) < LEAST_WEIGHT, 0, weights)
    clipped = tables.clip(positions, last)
    if exclude_outside:
        weights = tables.where(positions == clipped, weights, 0)
    elif isinstance(kernel, Cubic):  # an infinity at an end, read with both signs, would turn into NaN
        weights = _moved_inside(positions, weights, tables.integer(last))
    totals = tables.row_sums(weights)
    return blend(x, axis, clipped, weights / tables.where(totals == 0, 1, totals))


def _moved_inside(positions: Table, weights: Table, last: Table) -> Table:
    """The tap at each end takes the weight of those beyond it."""
    inside = tables.where((positions >= 0) & (positions <= last), weights, 0)
    for end, beyond in (0, positions < 0), (last, positions > last):
        inside = inside + tables.where(positions == end, tables.row_sums(tables.where(beyond, weights, 0)), 0)
    return inside


def taps(count: int) -> Table:
    """The numbers of at least `count` taps, for a `blend`. Those to spare must get no weight."""
    few = type(count) is Size and surely(operator.le, count, MOST_UNROLLED_TAPS)
    return tables.arange(MOST_UNROLLED_TAPS if few else count)


def blend(x: Tensor, axis: int, positions: Table, weights: Table) -> Tensor:
    """Weighted sums along an axis. Both tables are `[output, tap]`. A weight of zero reads nothing."""
    if not surely(operator.le, count := weights.shape[1], MOST_UNROLLED_TAPS):
        products = _weighted(x, axis, positions.reshape(weights.size), weights.reshape(weights.size))
        return xp.sum(split_axis(products, axis, *weights.shape), axis=axis + 1)
    used = [tap for tap in range(count) if not tables.is_everywhere(weights[:, tap], 0)] or [0]
    return functools.reduce(operator.add, [_weighted(x, axis, positions[:, n], weights[:, n]) for n in used])


def _weighted(x: Tensor, axis: int, positions: Table, weights: Table) -> Tensor:
    values = _select(x, axis, positions)
    if tables.is_everywhere(weights, 1):
        return values
    shares = along(asarray(weights, x.dtype), axis, x.ndim)
    if tables.is_everywhere(weights != 0, True):
        return values * shares
    return xp.where(shares == 0, -0.0, values * shares)  # which, unlike 0.0, leaves every sum as it is


def _select(x: Tensor, axis: int, positions: Table) -> Tensor:
    """Like `take` for positions in range, but evenly rising ones are a slice."""
    if not isinstance(positions, Tensor):
        steps = np.unique(np.diff(positions))
        if len(steps) == 1 and steps[0] > 0:
            return narrowed(x, axis, int(positions[0]), int(positions[-1]) + 1, int(steps[0]))
    return moved(gathered(moved(x, [axis], 0), asarray(positions)), [0], axis)
