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
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.primitives import gathered, iota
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
        reach = (size - 1 if align_corners else size) / 2
        coordinate = (widen(grid)[..., rank - 1 - axis] + 1) * reach + ((size - 1) / 2 - reach)
        confine = functools.partial(_confine, size=size, reach=reach, padding=padding)
        if mode == "cubic":
            taps_by_axis.append([(confine(position), weight) for position, weight in taps(coordinate, mode)])
        else:
            taps_by_axis.append(taps(confine(coordinate), mode))
    y = sample(widen(x) if mode != "nearest" else x, taps_by_axis)
    return cast(y, x.dtype)


def _confine(coordinate: Tensor, size: int, reach: float, padding: Padding) -> Tensor:
    """Bring a coordinate inside. The mirrors stand `reach` from the centre."""
    if padding == "zeros":
        return coordinate
    if padding == "reflection" and reach:
        first = (size - 1) / 2 - reach
        phase = abs(coordinate - first) % (4 * reach)
        coordinate = xp.where(phase < 2 * reach, phase, 4 * reach - phase) + first
    return hard_tanh(coordinate, 0, size - 1)


def affine_grid(theta: Tensor, shape: Shape, align_corners: bool) -> Tensor:
    """The grid that samples an image of `shape` through each matrix of `theta`."""
    spatial, rank = shape[2:], len(shape) - 2
    if rank < 1 or theta.shape != (shape[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid: theta {theta.shape} and size {shape} do not fit: "
            "[batch, channels, height, width] needs matrices of [batch, 2, 3]"
        )
    axes = [(2 * np.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in spatial]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(spatial)], axis=-1)
    wide = widen(theta)
    grid = asarray(points.reshape(math.prod(spatial), rank + 1), wide.dtype) @ wide.mT
    return cast(grid.reshape(shape[0], *spatial, rank), theta.dtype)
