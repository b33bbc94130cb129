"""Reading images at coordinates that come from data. Element i of an axis lies at coordinate i."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from treadle._errors import ShapeError
from treadle._graph.dtypes import int64
from treadle._graph.node import Shape
from treadle._graph.sizes import greatest
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.primitives import filled, gathered, iota, stretched
from treadle._tensor.neural import tables
from treadle._tensor.neural.activation import hard_tanh
from treadle._tensor.neural.common import along, weigh, widen
from treadle._tensor.neural.resize import Cubic
from treadle._tensor.tensor import Tensor

Mode = Literal["nearest", "linear", "cubic"]
Padding = Literal["zeros", "border", "reflection"]
Taps = list[tuple[Tensor, Tensor]]
"""The whole-numbered positions that are read along one axis, each with its weight."""


def taps(coordinate: Tensor, mode: Mode) -> Taps:
    if mode == "nearest":
        return [(xp.round(coordinate), xp.ones_like(coordinate))]
    low = xp.floor(coordinate.detach())
    past = coordinate - low
    if mode == "linear":
        return [(low, 1 - past), (low + 1, past)]
    cubic = Cubic()
    weights = cubic.far(past + 1), cubic.near(past), cubic.near(1 - past), cubic.far(2 - past)
    return [(low + offset, weight) for offset, weight in enumerate(weights, -1)]


def weighted_reads(x: Tensor, images: Tensor, taps_by_axis: Sequence[Taps]) -> list[Tensor]:
    """One term of shape `[*points, channels]` for each combination of taps. Outside, the image is zero.

    `images`, which must be in range, says which image of the batch each point lies in.
    """
    pixels = xp.moveaxis(x, 1, -1)
    choices = [
        [_locate(position, weight, size) for position, weight in axis_taps]
        for axis_taps, size in zip(taps_by_axis, x.shape[2:], strict=True)
    ]
    terms = []
    for combination in itertools.product(*choices):
        indices, insides, weights = zip(*combination, strict=True)
        inside, weight = functools.reduce(operator.and_, insides), functools.reduce(operator.mul, weights)
        values = gathered(pixels, images, *indices)
        terms.append(weigh(values, xp.where(inside, weight, 0)[..., None]))
    return terms


def _locate(position: Tensor, weight: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    index = cast(position, int64)
    clipped = xp.clip(index, 0, size - 1)
    return clipped, clipped == index, weight


def sample(x: Tensor, taps_by_axis: Sequence[Taps]) -> Tensor:
    """`[batch, channels, *points]`, from taps of shape `[batch, *points]`."""
    images = along(iota(x.shape[0]), 0, taps_by_axis[0][0][0].ndim)
    return xp.moveaxis(functools.reduce(operator.add, weighted_reads(x, images, taps_by_axis)), -1, 1)


def grid_sample(x: Tensor, grid: Tensor, mode: Mode, padding: Padding, align_corners: bool) -> Tensor:
    """`grid` is `[batch, *points, axes]`: the last axis first, with -1 and 1 at the image's ends."""
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ShapeError(
            f"grid_sample: input {x.shape} and grid {grid.shape} do not fit: "
            "[batch, channels, height, width] needs a grid of [batch, rows, columns, 2]"
        )
    check_option("grid_sample", "padding_mode", padding, get_args(Padding))
    taps_by_axis = []
    for axis, size in enumerate(x.shape[2:]):
        first, span = (0, size - 1) if align_corners else (-0.5, size)
        coordinate = (widen(grid)[..., rank - 1 - axis] + 1) * (tables.real(span) / 2) + first
        confine = functools.partial(_confine, size=size, first=first, span=span, padding=padding)
        if mode == "cubic":
            taps_by_axis.append([(confine(position), weight) for position, weight in taps(coordinate, mode)])
        else:
            taps_by_axis.append(taps(confine(coordinate), mode))
    y = sample(widen(x) if mode != "nearest" else x, taps_by_axis)
    return cast(y, x.dtype)


def _confine(coordinate: Tensor, size: int, first: float, span: int, padding: Padding) -> Tensor:
    """Bring a coordinate inside. One mirror stands at `first`, and the other `span` further on."""
    if padding == "zeros":
        return coordinate
    if padding == "reflection" and span:
        phase = abs(coordinate - first) % (2 * span)
        coordinate = xp.where(phase < span, phase, 2 * span - phase) + first
    return hard_tanh(coordinate, 0, size - 1)


def affine_grid(theta: Tensor, shape: Shape, align_corners: bool) -> Tensor:
    """The grid that samples an image of `shape` through each matrix of `theta`."""
    spatial, rank = shape[2:], len(shape) - 2
    if rank < 1 or theta.shape != (shape[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid: theta {theta.shape} and size {shape} do not fit: "
            "[batch, channels, height, width] needs matrices of [batch, 2, 3]"
        )
    wide, columns = widen(theta), []
    for axis, size in enumerate(spatial):
        steps = 2 * tables.arange(size, np.float64) + tables.real(1 - size)
        line = steps / tables.real(greatest(size - 1 if align_corners else size, 1))
        columns.append(stretched(along(asarray(line, wide.dtype), axis, rank), spatial))
    points = xp.stack([*columns[::-1], filled(spatial, 1, wide.dtype)], axis=-1)
    grid = points.reshape(math.prod(spatial), rank + 1) @ wide.mT
    return cast(grid.reshape(shape[0], *spatial, rank), theta.dtype)
