"""Picking rows by index, and combining them in segments."""

import math
from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, INTEGERS
from treadle.compat._engine import ShapeError, along, as_index, rounded_once
from treadle.compat.caffe2._operators.common import axis_of, integer, scalar, selected, vector
from treadle.compat.caffe2._operators.elementwise import weighted_sum
from treadle.compat.caffe2._operators.registry import FIRST, NONE, operator

Combine = Callable[[Tensor, Tensor, int], Tensor]
"""From rows, the segment of each, and the number of segments."""


def _count(x: Tensor) -> int:
    return x.shape[axis_of(0, x.ndim)]


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    return tr.take(x, as_index("the indices", indices, _count(x), wrap=False), axis=0)


@operator("Gather", accepts=ANY, gradient=FIRST, rows=1)
def gather(
    x: Tensor, indices: Tensor, *, axis: int = 0, wrap_indices: int | None = None, match_outer: int = 0
) -> Tensor:
    wrap = axis == 0 if wrap_indices is None else bool(wrap_indices)
    axis = axis_of(axis, x.ndim)
    indices = as_index("the indices", indices, x.shape[axis], wrap)
    if not match_outer:
        return tr.take(x, indices, axis=axis)
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    if indices.shape[:axis] != outer:
        raise ShapeError(f"with match_outer, the indices {indices.shape} must start with the axes {outer}")
    lines = indices.reshape(*outer, math.prod(indices.shape[axis:]), *[1] * len(inner))
    return tr.take_along_axis(x, lines, axis=axis).reshape(indices.shape + inner)


@operator("BatchGather", accepts=ANY, gradient=FIRST)
def batch_gather(x: Tensor, indices: Tensor, *, match_outer: int = 0) -> Tensor:
    return gather(x, indices, axis=1, match_outer=match_outer)


@operator("OneHot", accepts=INTEGERS, gradient=NONE)
def one_hot(indices: Tensor, size: Tensor) -> Tensor:
    if indices.ndim != 1:
        raise ShapeError(f"the indices must be a vector, not of shape {indices.shape}")
    return tr.one_hot(indices, integer("the size", size))


@operator("Unique", accepts=INTEGERS, gradient=NONE)
def unique(x: Tensor) -> list[Tensor]:
    """The values in order, and the place of each input among them."""
    ordered = tr.sort(vector("the input", x, _count(x)))
    values = selected(ordered, (ordered != tr.roll(ordered, 1)) | (tr.arange(x.size) == 0))
    return [values, tr.astype(tr.searchsorted(values, x), tr.int32)]


def _sum(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    segments = as_index("the segments", vector("the segments", segments, _count(rows)), count, wrap=False)
    return tr.scatter_add(tr.zeros((count, *rows.shape[1:]), dtype=rows.dtype), segments, rows)


@rounded_once
def _mean(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    sizes = _sum(tr.ones(segments.size, dtype=rows.dtype), segments, count)
    return _sum(rows, segments, count) / along(tr.maximum(sizes, 1), 0, rows.ndim)


def _by_lengths(combine: Combine, rows: Tensor, lengths: Tensor) -> Tensor:
    count = _count(rows)
    if lengths.ndim != 1 or lengths.dtype not in INTEGERS:
        raise ShapeError(f"the lengths must be a vector of integers, not {lengths.dtype} of {lengths.shape}")
    # Only the verdict is read, so other lengths share the plan.
    if not tr.all(lengths >= 0) & (tr.sum(lengths) == count):
        raise ShapeError(f"the lengths must not be negative, and must add up to the {count} rows")
    ends = tr.scatter_add(tr.zeros(count + 1, dtype=tr.int64), tr.cumsum(lengths), 1)
    return combine(rows, tr.cumsum(ends)[:count], lengths.size)


def _highest(indices: Tensor) -> int:
    return integer("the highest index", tr.maximum(tr.max(indices), -1)) if indices.size else -1


def _segmented(name: str, combine: Combine) -> None:
    @operator(f"Lengths{name}", gradient=FIRST)
    def by_lengths(x: Tensor, lengths: Tensor) -> Tensor:
        return _by_lengths(combine, x, lengths)

    @operator(f"SparseLengths{name}", gradient=FIRST, rows=1)
    def picked_by_lengths(x: Tensor, indices: Tensor, lengths: Tensor) -> Tensor:
        return _by_lengths(combine, _rows(x, indices), lengths)

    @operator(f"UnsortedSegment{name}", f"SortedSegment{name}", gradient=FIRST)
    def by_segments(x: Tensor, segments: Tensor, *, num_segments: int = -1) -> Tensor:
        return combine(x, segments, _highest(segments) + 1 if num_segments < 0 else num_segments)

    @operator(f"SparseUnsortedSegment{name}", f"SparseSortedSegment{name}", gradient=FIRST, rows=1)
    def picked_by_segments(x: Tensor, indices: Tensor, segments: Tensor, *, num_segments: int = -1) -> Tensor:
        return by_segments(_rows(x, indices), segments, num_segments=num_segments)


_segmented("Sum", _sum)
_segmented("Mean", _mean)


@operator("LengthsWeightedSum", gradient=lambda given: slice(2) if given.get("grad_on_weights") else FIRST)
@rounded_once
def weighted_by_lengths(x: Tensor, weights: Tensor, lengths: Tensor, *, grad_on_weights: int = 0) -> Tensor:
    return _by_lengths(_sum, x * along(vector("the weights", weights, _count(x)), 0, x.ndim), lengths)


@operator(
    "SparseLengthsWeightedSum",
    gradient=lambda given: slice(2) if given.get("grad_on_weights") else FIRST,
    rows=2,
)
def picked_and_weighted(
    x: Tensor, weights: Tensor, indices: Tensor, lengths: Tensor, *, grad_on_weights: int = 0
) -> Tensor:
    return weighted_by_lengths(_rows(x, indices), weights, lengths)


def _flat(values: Tensor, indices: Tensor) -> Tensor:
    """One row for each index."""
    if values.shape[: indices.ndim] != indices.shape:
        raise ShapeError(f"the values {values.shape} must start with the indices' axes {indices.shape}")
    return values.reshape(indices.size, *values.shape[indices.ndim :])


@operator("SparseToDense", accepts=INTEGERS, gradient=slice(1, 2))
def to_dense(
    indices: Tensor, values: Tensor, like: Tensor | None = None, *, output_first_dim: int = 0
) -> Tensor:
    count = _count(like) if like is not None else output_first_dim or _highest(indices) + 1
    return _sum(_flat(values, indices), indices, count)


@operator("ScatterWeightedSum", gradient=NONE)
@rounded_once
def scatter_weighted_sum(
    x: Tensor, weight: Tensor, indices: Tensor, first: Tensor, first_weight: Tensor, *others: Tensor
) -> Tensor:
    """The weight of `x` applies only to the rows that are named, once for each time."""
    indices = as_index("the indices", indices, _count(x), wrap=False).reshape(-1)
    times = along(_sum(tr.ones(indices.size, dtype=x.dtype), indices, _count(x)), 0, x.ndim)
    shape = (indices.size, *x.shape[1:])
    rows = vector("each update", weighted_sum(first, first_weight, *others), math.prod(shape)).reshape(shape)
    return tr.scatter_add(x * scalar("a weight", weight) ** times, indices, rows)
