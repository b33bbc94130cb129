"""Tensors made from a shape and a few numbers."""

import math

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._tensor.conversion import cast
from treadle._tensor.neural.common import along
from treadle._tensor.shape_arithmetic import values_of
from treadle.onnx._operators.common import axis_of, check_rank, dtype_of, integer, integers, known, scalar
from treadle.onnx._operators.registry import Site, operator
from treadle.onnx._values import AnyTensor, coded, coded_type, codes_of


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Tensor, *, value: AnyTensor | None = None) -> AnyTensor:
    fill = tr.asarray(0.0) if value is None else scalar(codes_of(value), "value")
    return coded(tr.broadcast_to(fill, tuple(integers(shape, "shape"))), coded_type(value))


@operator("Range", since=11)
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    wide = dtype_of(stash_type) if dtype in dtypes.HALVES else dtypes.promote(dtype, tr.int64)
    start, limit, delta = (
        cast(scalar(x, name), wide) for x, name in ((start, "start"), (limit, "limit"), (delta, "delta"))
    )
    if dtypes.is_float(dtype):
        steps = tr.ceil(cast(limit - start, tr.float64) / delta)
    else:
        steps = -((start - limit) // delta)
    count = tr.maximum(cast(steps, tr.int64), 0)
    if not known(delta) or not (node := count._local()._node).traced or values_of(node) is None:
        count = tr.where((delta != 0) & (steps < math.inf), count, -1)
    if (length := integer(count, "the length")) < 0:
        if delta.item() == 0:
            raise ArgumentError("delta may not be 0")
        raise ArgumentError("the range has no end; start, limit and delta must be finite")
    places = cast(tr.arange(length), wide)
    if known(delta) != 1:
        places = places * delta
    return cast(places if known(start) == 0 and known(delta) == 1 else start + places, dtype)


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
