"""Pooling regions of interest into a fixed grid of bins, and suppressing those that overlap.

Each box is (left, top, right, bottom), and lies in the image of the batch that `images` names.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from treadle._errors import ShapeError
from treadle._graph.node import Shape
from treadle._limits import check_shape
from treadle._storage import Array
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import iota
from treadle._tensor.neural import sampling
from treadle._tensor.neural.common import along, widen
from treadle._tensor.neural.pooling import first_maximum
from treadle._tensor.tensor import Tensor


def _checked_images(name: str, x: Tensor, images: Tensor, boxes: Tensor, bins: Shape) -> Tensor:
    if x.ndim != 4 or images.ndim != 1 or boxes.shape != (images.size, 4):
        raise ShapeError(
            f"{name}: expected [batch, channels, height, width], and four corners and a batch index for each "
            f"region, but got shapes {x.shape}, {boxes.shape} and {images.shape}"
        )
    if len(bins) != 2 or min(bins) < 1:
        raise ShapeError(f"{name}: the output needs a positive height and width, not {bins}")
    return as_index(name, images, x.shape[0], wrap=False)


def max_pool(x: Tensor, images: Tensor, boxes: Tensor, bins: Shape, scale: float) -> Tensor:
    """The maximum over each bin's whole pixels, and zero for a bin that has none."""
    y = xp.take(widen(x), _checked_images("roi_pool", x, images, boxes, bins), axis=0)
    scaled = widen(boxes.detach()) * scale
    corners = xp.trunc(scaled + xp.copysign(0.5, scaled))  # halves round away from zero
    occupied = []
    for axis in (1, 0):
        first, last = corners[:, 1 - axis, None, None], corners[:, 3 - axis, None, None]
        pitch = xp.maximum(last - first + 1, 1) / bins[axis]
        steps, pixels = iota(bins[axis])[:, None], iota(x.shape[2 + axis])
        inside = (xp.floor(steps * pitch) + first <= pixels) & (pixels < xp.ceil((steps + 1) * pitch) + first)
        # Each pass takes the last axis away, and puts its bins before the other spatial axis.
        y = first_maximum(xp.where(inside[:, None, :, None], y[:, :, None], -math.inf))
        occupied.append(xp.any(inside, axis=-1))
    return cast(xp.where(occupied[1][:, None, :, None] & occupied[0][:, None, None], y, 0), x.dtype)


def align(
    x: Tensor,
    images: Tensor,
    boxes: Tensor,
    bins: Shape,
    scale: float,
    samples: int = 0,
    aligned: bool = True,
    maximum: bool = False,
) -> Tensor:
    """The mean of `samples` by `samples` bilinear samples in each bin; with 0, about one for each pixel.

    With `maximum` it is the largest of the samples' weighted terms, as ONNX defines it.
    """
    images = _checked_images("roi_align", x, images, boxes, bins)
    check_shape("the grid of samples", [*bins, samples, samples])
    corners = widen(boxes) * scale - (0.5 if aligned else 0)
    taps_by_axis, used = [], []
    for axis, size in enumerate(x.shape[2:]):
        first = corners[:, 1 - axis]
        extent = corners[:, 3 - axis] - first
        pitch = (extent if aligned else xp.maximum(extent, 1)) / bins[axis]
        count = xp.full_like(pitch, samples) if samples else xp.ceil(pitch.detach())
        # Points are laid out as [region, row, column, sample row, sample column].
        first, pitch, count = (along(values, 0, 5) for values in (first, pitch, count))
        place = along(iota(bins[axis]), 1 + axis, 5)
        turn = along(iota(samples or _most(count)), 3 + axis, 5)
        coordinate = first + place * pitch + (cast(turn, pitch.dtype) + 0.5) * pitch / xp.maximum(count, 1)
        near = (coordinate >= -1) & (coordinate <= size)
        taps = sampling.taps(xp.clip(coordinate, 0, size - 1), "linear")
        taps_by_axis.append([(position, xp.where(near, weight, 0)) for position, weight in taps])
        used.append(turn < count)
    terms = sampling.weighted_reads(widen(x), along(images, 0, 5), taps_by_axis)
    taken = (used[0] & used[1])[..., None]
    total = xp.sum(taken, axis=(3, 4))
    if maximum:
        y = xp.max(xp.where(taken, functools.reduce(xp.maximum, terms), -math.inf), axis=(3, 4))
    else:
        sums = xp.sum(xp.where(taken, functools.reduce(operator.add, terms), 0), axis=(3, 4))
        y = sums / xp.maximum(total, 1)
    return cast(xp.moveaxis(xp.where(total > 0, y, 0), -1, 1), x.dtype)


def _most(counts: Tensor) -> int:
    """A power of two that no count exceeds, so that boxes of many sizes share a few plans."""
    if not counts.size:
        return 1
    usable = xp.where(xp.isfinite(counts) & (counts > 1), counts, 1)
    return 1 << int(xp.ceil(xp.log2(xp.max(usable))))


def suppress(
    most: Array,
    lows: Array,
    highs: Array,
    scores: Array,
    overlap: Array,
    floor: Array,
    labels: Array | None = None,
) -> Array:
    """Greedy suppression, for `host_call`. It gives the flat positions of the kept scores, and then -1s.

    The corners are `[batch, boxes, 2]`, and the scores `[batch, classes, boxes]`. Each class of an image
    keeps at `most` so many of its scores above `floor`. With a label for each score, only equal labels clash.
    """
    batches, classes, count = scores.shape
    # The candidates, best first within each group: a class in an image.
    places = np.flatnonzero(scores > floor)
    places = places[np.lexsort((-scores.ravel()[places], places // count))]
    lows, highs = (x[places // (classes * count), places % count].T for x in (lows, highs))
    boxes, groups = np.stack([*lows, *highs, (highs - lows).prod(axis=0)]), places // count
    kinds = None if labels is None else labels.ravel()[places]
    left, won = np.arange(places.size), np.zeros(places.size, bool)
    for _ in range(most):  # in each round, the best that is left of every group wins
        if not left.size:
            break
        best = left[np.searchsorted(groups[left], groups[left])]
        won[best] = True
        clashes = _overlap(boxes.take(left, 1), boxes.take(best, 1)) > overlap
        left = left[(left != best) & ~(clashes if kinds is None else clashes & (kinds[left] == kinds[best]))]
    return np.concatenate([places[won], np.full(batches * classes * most - won.sum(), -1)])


def _overlap(a: Array, b: Array) -> Any:
    """Intersection over union, of rows (low y, low x, high y, high x, area). NaN if neither has area."""
    height, width = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    with np.errstate(invalid="ignore"):
        return height * width / (a[4] + b[4] - height * width)
