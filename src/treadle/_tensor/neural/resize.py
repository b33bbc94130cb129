"""Resizing, one axis at a time.

A front end says where each output element lies on the input's axis, with element i at coordinate i.
That depends only on shapes, so the positions and weights are tables made while the graph is built.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from treadle._storage import Array
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.primitives import narrowed
from treadle._tensor.neural.common import along, split_axis, weigh
from treadle._tensor.tensor import Tensor

Values = TypeVar("Values", Array, Tensor)

MOST_UNROLLED_TAPS = 4
"""Up to a cubic's taps, a sum is spelled out so that it stays elementwise."""
LEAST_WEIGHT = 1e-10
"""Less is the rounding error of a coordinate that lies on an element."""


@dataclass(frozen=True)
class Linear:
    radius = 1

    def __call__(self, distance: Array) -> Array:
        return (1 - distance).clip(min=0)


@dataclass(frozen=True)
class Cubic:
    """Keys' cubic convolution, whose slope at distance 1 is `slope`."""

    slope: float = -0.75
    radius = 2

    def near(self, distance: Values) -> Values:
        weight: Values = (distance * (self.slope + 2) - (self.slope + 3)) * distance * distance + 1
        return weight

    def far(self, distance: Values) -> Values:
        weight: Values = (((distance - 5) * distance + 8) * distance - 4) * self.slope
        return weight

    def __call__(self, distance: Array) -> Array:
        return np.select([distance <= 1, distance < 2], [self.near(distance), self.far(distance)])


def pick(x: Tensor, positions: Mapping[int, Array]) -> Tensor:
    """The elements at whole-numbered `positions` along each axis, the nearest end for those outside."""
    counts = [1] * x.ndim
    for axis, unclipped in positions.items():
        size = x.shape[axis]
        wanted = np.clip(unclipped, 0, size - 1).astype(np.int64)
        if size and np.array_equal(wanted, np.arange(size).repeat(len(wanted) // size)):
            counts[axis] = len(wanted) // size
        else:
            x = _select(x, axis, wanted)
    return _repeat_each(x, counts)


def _repeat_each(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Each element `counts[axis]` times along every axis, with no index tables."""
    pairs = list(zip(x.shape, counts, strict=True))
    apart = x.reshape([n for size, count in pairs for n in ((size, 1) if count != 1 else (size,))])
    spread = [n for size, count in pairs for n in ((size, count) if count != 1 else (size,))]
    return xp.broadcast_to(apart, tuple(spread)).reshape([size * count for size, count in pairs])


def interpolate(
    x: Tensor,
    axis: int,
    coordinates: Array,
    kernel: Linear | Cubic,
    stretch: float = 1.0,
    exclude_outside: bool = False,
) -> Tensor:
    """The values at `coordinates`. A `stretch` above 1 widens the kernel, against aliasing.

    Taps that fall outside read the nearest end, or with `exclude_outside` take no part.
    """
    if not len(coordinates):  # the scale may then be tiny, and the kernel vast
        return narrowed(x, axis, 0, 0)
    size, radius = x.shape[axis], math.ceil(kernel.radius * stretch)
    positions = np.add.outer(np.floor(coordinates).astype(np.int64), np.arange(1 - radius, 1 + radius))
    weights = kernel(abs(positions - coordinates[:, None]) / stretch)
    clipped = np.clip(positions, 0, size - 1)
    if exclude_outside:
        weights = weights * (positions == clipped)
    weights = np.where(abs(weights) < LEAST_WEIGHT, 0, weights)
    if weights.min() < 0:  # an infinity at an end, read twice with opposite signs, would turn into NaN
        weights = _merged(clipped, weights)
    totals = weights.sum(axis=1, keepdims=True)
    used = weights.any(axis=0)
    return blend(x, axis, clipped[:, used], weights[:, used] / np.where(totals, totals, 1))


def _merged(positions: Array, weights: Array) -> Array:
    """Of the taps that read one position, the first has all their weight."""
    merged = np.zeros_like(weights)
    starts = np.diff(positions, prepend=-1) != 0
    merged[starts] = np.add.reduceat(weights.ravel(), np.flatnonzero(starts))
    return merged


def blend(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """Weighted sums along an axis. Both tables are `[output, tap]`. A weight of zero reads nothing."""
    if weights.shape[1] == 1 and (weights == 1).all():
        return pick(x, {axis: positions[:, 0]})
    if 0 < weights.shape[1] <= MOST_UNROLLED_TAPS:
        taps = zip(positions.T, weights.T, strict=True)
        return functools.reduce(operator.add, [_weighted(x, axis, *tap) for tap in taps])
    products = _weighted(x, axis, positions.ravel(), weights.ravel())
    return xp.sum(split_axis(products, axis, *weights.shape), axis=axis + 1)


def _weighted(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    values, shares = _select(x, axis, positions), along(asarray(weights, x.dtype), axis, x.ndim)
    return values * shares if weights.all() else weigh(values, shares)


def _select(x: Tensor, axis: int, positions: Array) -> Tensor:
    """Like `take`, but evenly rising positions are a slice."""
    steps = np.unique(np.diff(positions))
    if len(steps) == 1 and steps[0] > 0:
        return narrowed(x, axis, int(positions[0]), int(positions[-1]) + 1, int(steps[0]))
    return xp.take(x, positions, axis=axis)
