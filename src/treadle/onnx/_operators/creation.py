"""Tensors made from a shape and a few numbers."""

import math

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._tensor.conversion import cast
from treadle._tensor.neural.common import along
from treadle.onnx._operators.common import axis_of, check_rank, dtype_of, integer, integers, scalar
from treadle.onnx._operators.registry import Site, operator


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    fill = tr.asarray(0.0) if value is None else scalar(value, "value")
    return tr.broadcast_to(fill, tuple(integers(shape, "shape")))


@operator("Range", since=11)
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    wide = dtype_of(stash_type) if dtype in dtypes.HALVES else dtypes.promote(dtype, tr.int64)
    start, limit, delta = (
        cast(scalar(x, name), wide) for x, name in ((start, "start"), (limit, "limit"), (delta, "delta"))
    )
    if not dtypes.is_float(dtype):
        first, last, step = (integer(x, "a bound") for x in (start, limit, delta))
        if step:
            return tr.arange(first, last, step, dtype=dtype)
    if delta.item() == 0:
        raise ArgumentError("delta may not be 0")
    count = tr.ceil(cast(limit - start, tr.float64) / delta).item()
    if not count < math.inf:
        raise ArgumentError("the range has no end; start, limit and delta must be finite")
    return cast(start + cast(tr.arange(int(max(count, 0))), wide) * delta, dtype)


@operator("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    check_rank(x, "input", 2)
    return tr.eye(x.shape[0], x.shape[1], k=k, dtype=x.dtype if dtype is None else dtype_of(dtype))


@operator("OneHot", since=9)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, site: Site) -> Tensor:
    if values.shape != (2,):
        raise ShapeError(f"values must be [off_value, on_value], but has shape {values.shape}")
    axis, classes = axis_of(axis, indices.ndim + 1), integer(cast(depth, tr.int64), "depth", least=1)
    hot = tr.expand_dims(cast(indices, tr.int64), axis=axis)
    if site.opset >= 11:
        hot = tr.where(hot < 0, hot + classes, hot)
    return tr.where(hot == along(tr.arange(classes), axis, hot.ndim), values[1], values[0])


@operator("Trilu", since=14)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"input must have at least two axes, but has shape {x.shape}")
    diagonal = tr.arange(x.shape[-1]) - tr.arange(x.shape[-2])[:, None]
    edge = 0 if k is None else scalar(k, "k")
    return tr.where(diagonal >= edge if upper else diagonal <= edge, x, tr.zeros((), dtype=x.dtype))
