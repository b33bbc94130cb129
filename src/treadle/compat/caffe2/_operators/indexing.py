"""Picking and changing rows by index."""

import math

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, INTEGERS
from treadle.compat._engine import ShapeError, along, as_index, rounded_once
from treadle.compat.caffe2._operators.common import axis_of, integer, scalar, selected, vector
from treadle.compat.caffe2._operators.elementwise import weighted_sum
from treadle.compat.caffe2._operators.registry import FIRST, NONE, operator


def row_count(x: Tensor) -> int:
    return x.shape[axis_of(0, x.ndim)]


def rows_at(x: Tensor, indices: Tensor) -> Tensor:
    return tr.take(x, as_index("the indices", indices, row_count(x), wrap=False), axis=0)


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
    ordered = tr.sort(vector("the input", x, row_count(x)))
    values = selected(ordered, (ordered != tr.roll(ordered, 1)) | (tr.arange(x.size) == 0))
    return [values, tr.astype(tr.searchsorted(values, x), tr.int32)]


def segment_sum(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    segments = as_index("the segments", vector("the segments", segments, row_count(rows)), count, wrap=False)
    return tr.scatter_add(tr.zeros((count, *rows.shape[1:]), dtype=rows.dtype), segments, rows)


def highest(indices: Tensor) -> int:
    return integer("the highest index", tr.maximum(tr.max(indices), -1)) if indices.size else -1


def _flat(values: Tensor, indices: Tensor) -> Tensor:
    """One row for each index."""
    if values.shape[: indices.ndim] != indices.shape:
        raise ShapeError(f"the values {values.shape} must start with the indices' axes {indices.shape}")
    return values.reshape(indices.size, *values.shape[indices.ndim :])


@operator("SparseToDense", accepts=INTEGERS, gradient=slice(1, 2))
def to_dense(
    indices: Tensor, values: Tensor, like: Tensor | None = None, *, output_first_dim: int = 0
) -> Tensor:
    count = row_count(like) if like is not None else output_first_dim or highest(indices) + 1
    return segment_sum(_flat(values, indices), indices, count)


@operator("ScatterWeightedSum", gradient=NONE)
@rounded_once
def scatter_weighted_sum(
    x: Tensor, weight: Tensor, indices: Tensor, first: Tensor, first_weight: Tensor, *others: Tensor
) -> Tensor:
    """The weight of `x` applies only to the rows that are named, once for each time."""
    indices = as_index("the indices", indices, row_count(x), wrap=False).reshape(-1)
    times = along(segment_sum(tr.ones(indices.size, dtype=x.dtype), indices, row_count(x)), 0, x.ndim)
    shape = (indices.size, *x.shape[1:])
    rows = vector("each update", weighted_sum(first, first_weight, *others), math.prod(shape)).reshape(shape)
    return tr.scatter_add(x * scalar("a weight", weight) ** times, indices, rows)


@operator("ScatterAssign", accepts=ANY, gradient=NONE)
def scatter_assign(x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    y = x.copy()
    y[as_index("the indices", indices, row_count(x), wrap=False).ravel()] = rows.reshape(
        indices.size, *x.shape[1:]
    )
    return y


@operator("CopyRowsToTensor", accepts=ANY, gradient=FIRST)
def copy_row(x: Tensor, indices: Tensor, row: Tensor) -> Tensor:
    return scatter_assign(x, indices, tr.broadcast_to(row, (indices.size, *x.shape[1:])))
