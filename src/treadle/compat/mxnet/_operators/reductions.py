"""Reductions, running sums and order."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import arithmetic, as_axes, as_axis, normalization
from treadle.compat.mxnet._operators.table import DType, Ints, operator, require

Reduction = Callable[[Tensor, Ints], Tensor]
"""The reduced axes stay, with size 1."""

_FLOAT32_COUNTS_TO = 1 << 24
_PAIR = "output0", "output1"


def _count(x: Tensor, axes: Ints) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _sum(x: Tensor, axes: Ints) -> Tensor:
    """MXNet's sums are compensated, so a long one is rounded only once."""
    if x.dtype not in FLOATS:
        return tr.astype(tr.sum(x, axes, x.dtype, keepdims=True), tr.int64)  # wrapped, with room for a count
    long = x.dtype == tr.float64 or _count(x, axes) > _FLOAT32_COUNTS_TO
    return tr.sum(x, axes, tr.float64 if long else tr.float32, keepdims=True)


def _product(x: Tensor, axes: Ints) -> Tensor:
    return tr.prod(x, axes, keepdims=True)


def _axes(data: Tensor, axis: Ints | None, exclude: bool = False) -> Ints:
    chosen = as_axes("axis", axis or None, data.ndim)
    return tuple(x for x in range(data.ndim) if (x in chosen) != (exclude and bool(axis)))


def _enter(names: str, reduction: Reduction) -> None:
    @operator(*names.split())
    def reduce(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        axes = _axes(data, axis, exclude)
        result = tr.astype(reduction(data, axes), data.dtype)
        return result if keepdims else tr.squeeze(result, axes)


_enter("sum sum_axis", _sum)
_enter("mean", lambda x, axes: arithmetic.divide(_sum(x, axes), _count(x, axes)))
_enter("prod", _product)
_enter("nansum", lambda x, axes: _sum(tr.where(tr.isnan(x), 0, x), axes))
_enter("nanprod", lambda x, axes: _product(tr.where(tr.isnan(x), 1, x), axes))
_enter("max max_axis", functools.partial(arithmetic.extremum, tr.max))
_enter("min min_axis", functools.partial(arithmetic.extremum, tr.min))


@operator("norm")
def norm(
    data: Tensor,
    *,
    ord: int = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    require(ord in (1, 2), f"ord is 1 or 2, not {ord}")
    axes = _axes(data, axis)
    result = tr.astype(normalization.norm(data, axes, ord), data.dtype if out_dtype is None else out_dtype)
    return result if keepdims else tr.squeeze(result, axes)


@operator("moments", outputs=lambda given: _PAIR)
def moments(data: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> list[Tensor]:
    axes = _axes(data, axes)
    return [
        tr.astype(x if keepdims else tr.squeeze(x, axes), data.dtype)
        for x in normalization.moments(data, axes)
    ]


@operator("cumsum", "_np_cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    return tr.cumsum(a, axis, a.dtype if dtype is None else dtype)


@operator("argmax")
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return tr.astype(tr.argmax(data, axis, keepdims=keepdims), data.dtype)


@operator("argmin")
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return tr.astype(tr.argmin(data, axis, keepdims=keepdims), data.dtype)


@operator("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    return argmax(data, axis=1)


@operator("sort")
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    return tr.sort(data, axis, descending=not is_ascend)


@operator("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DType = tr.float32
) -> Tensor:
    return tr.astype(tr.argsort(data, axis, descending=not is_ascend), dtype)


@operator("topk", outputs=lambda given: _PAIR if given["ret_typ"] == "both" else ["output"])
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DType = tr.float32,
) -> list[Tensor]:
    """A `k` below 1 takes the whole axis."""
    x = data.ravel() if axis is None else data
    axis = as_axis("axis", axis or 0, x.ndim)
    values, indices = tr.top_k(x, k if k > 0 else x.shape[axis], axis, largest=not is_ascend)
    if ret_typ == "mask":
        places = list(tr.meshgrid(*map(tr.arange, indices.shape), indexing="ij"))
        places[axis], mask = indices, tr.zeros_like(x)
        mask[tuple(places)] = 1
        return [mask.reshape(data.shape)]
    indices = tr.astype(indices, dtype)
    return {"value": [values], "indices": [indices], "both": [values, indices]}[ret_typ]
