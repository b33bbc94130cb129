"""Operators that make a tensor."""

import math
from dataclasses import dataclass

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, INTEGERS, NUMBERS
from treadle.compat._engine import ArgumentError, Array, Shape, ShapeError
from treadle.compat.caffe2._messages import dtype_of, shaped
from treadle.compat.caffe2._operators.common import integers, same_dtype, scalar
from treadle.compat.caffe2._operators.registry import (
    NONE,
    Call,
    Floats,
    Ints,
    Strings,
    host_operator,
    operator,
)


@dataclass(frozen=True, kw_only=True)
class Extent:
    """A shape comes from the argument, from the shape of an input, or from an input's values."""

    shape: Ints = ()
    extra_shape: Ints = ()
    input_as_shape: int = 0

    def given(self, like: Tensor | None) -> Shape:
        if like is None and (self.extra_shape or self.input_as_shape):
            raise ArgumentError("extra_shape and input_as_shape need an input")
        if like is not None and self.shape:
            raise ArgumentError("give the argument 'shape' or an input, not both")
        shape = self.shape
        if like is not None:
            shape = (integers("the shape", like) if self.input_as_shape else like.shape) + self.extra_shape
        if min(shape, default=0) < 0:
            raise ShapeError(f"shape {shape} has a negative size")
        return shape


@operator("ConstantFill", accepts=ANY, gradient=NONE)
def constant(
    like: Tensor | None = None,
    source: Tensor | None = None,
    *,
    value: int | float = 0.0,
    dtype: int | None = None,
    values: float = 0.0,
    extent: Extent,
) -> Tensor:
    """Caffe2's builder of RMSProp writes `values`, which nothing reads."""
    kind = dtype_of(dtype or ("FLOAT" if isinstance(value, float) else "INT64"))
    filler = tr.asarray(value, tr.float64 if isinstance(value, float) else tr.int64)
    filler = filler if source is None else scalar("the value", source)
    return tr.broadcast_to(tr.astype(filler, kind), extent.given(like))


def _given(name: str, data_type: str) -> None:
    @operator(name, accepts=ANY, gradient=NONE)
    def given(
        like: Tensor | None = None, *, values: Ints | Floats = (), dtype: int | None = None, extent: Extent
    ) -> Tensor:
        shape = extent.given(like)
        if len(values) != math.prod(shape):
            raise ShapeError(f"shape {shape} needs {math.prod(shape)} values, but there are {len(values)}")
        return tr.asarray(np.asarray(values).astype(dtype_of(dtype or data_type), copy=False).reshape(shape))


_given("GivenTensorFill", "FLOAT")
_given("GivenTensorIntFill", "INT32")
for _kind in ("Double", "Bool", "Int16", "Int64"):
    _given(f"GivenTensor{_kind}Fill", _kind)


@operator("GivenTensorByteStringToUInt8Fill", accepts=ANY, gradient=NONE)
def given_bytes(like: Tensor | None = None, *, values: Strings, dtype: int = 0, extent: Extent) -> Tensor:
    return tr.asarray(shaped("values", np.frombuffer(b"".join(values), np.uint8), extent.given(like)))


@host_operator("GivenTensorStringFill")
def given_strings(*, values: Strings = (), shape: Ints = (), run: object) -> list[Array]:
    return [shaped("values", np.array(values, object), shape)]


@operator("DiagonalFill", accepts=ANY, gradient=NONE)
def diagonal(
    like: Tensor | None = None, *, value: int | float = 0.0, dtype: int | None = None, extent: Extent
) -> Tensor:
    filled = constant(like, value=value, dtype=dtype, extent=extent)
    if filled.ndim < 2 or (filled.ndim > 2 and len(set(filled.shape)) > 1):
        raise ShapeError(f"a diagonal needs two axes, or more of one size, not shape {filled.shape}")
    step = sum(math.prod(filled.shape[axis + 1 :]) for axis in range(filled.ndim))
    return tr.where(tr.arange(filled.size).reshape(filled.shape) % step == 0, filled, tr.zeros_like(filled))


@operator("WeightedSample", gradient=NONE, random=True)
def weighted_sample(weights: Tensor, values: Tensor | None = None, *, call: Call) -> list[Tensor]:
    if not weights.size:
        return [tr.zeros(0, dtype=tr.int32), tr.zeros(0)]
    picks = call.generator.categorical(tr.log(weights), weights.shape[:1], tr.int32)
    return [picks] if values is None else [picks, tr.take_along_axis(values, picks[:, None], axis=1)[:, 0]]


@operator("RangeFill", accepts=ANY, gradient=NONE)
def counting(like: Tensor | None = None, *, extent: Extent) -> Tensor:
    shape = extent.given(like)
    return tr.arange(math.prod(shape), dtype=tr.float32).reshape(shape)


@operator("Range", accepts=NUMBERS, gradient=NONE)
def stepping(first: Tensor, stop: Tensor | None = None, step: Tensor | None = None) -> Tensor:
    same_dtype(first, stop, step)
    bounds = [scalar("each bound", x).item() for x in (first, stop, step) if x is not None]
    if step is not None and not bounds[2]:
        raise ArgumentError("Step size cannot be 0")
    values = tr.arange(*bounds, dtype=first.dtype)  # type: ignore[misc]
    # Counting down in integers, Caffe2 drops the last value unless a whole step follows it.
    short = step is not None and first.dtype in INTEGERS and (bounds[1] - bounds[0]) % bounds[2] < 0
    return values[:-1] if short else values


@operator("UniformFill", accepts=ANY, gradient=NONE, random=True)
def uniform(
    like: Tensor | None = None,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float = 0.0,
    max: float = 1.0,
    extent: Extent,
    call: Call,
) -> Tensor:
    return call.generator.uniform(_bound(low, min), _bound(high, max), extent.given(like))


@operator("UniformIntFill", accepts=ANY, gradient=NONE, random=True)
def uniform_integers(
    like: Tensor | None = None,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: int = 0,
    max: int = 1,
    extent: Extent,
    call: Call,
) -> Tensor:
    least, most = int(_bound(low, min)), int(_bound(high, max))
    shape = extent.given(like)
    if low is not None and least > most:  # Caffe2's answer to an empty range
        return tr.zeros((0, *shape[1:]), dtype=tr.int32)
    return call.generator.integers(least, most + 1, shape, tr.int32)


def _bound(given: Tensor | None, stated: float) -> Tensor | float:
    return stated if given is None else scalar("each bound", given)


@operator("GaussianFill", accepts=ANY, gradient=NONE, random=True)
def normal(
    like: Tensor | None = None, *, mean: float = 0.0, std: float = 1.0, extent: Extent, call: Call
) -> Tensor:
    return call.generator.normal(mean, std, extent.given(like))


def _fan(shape: Shape, without: int) -> int:
    if len(shape) <= without:
        raise ShapeError(f"a weight needs at least {without + 1} axes here, not shape {shape}")
    return math.prod(shape[:without] + shape[without + 1 :]) or 1


@operator("XavierFill", accepts=ANY, gradient=NONE, random=True)
def xavier(like: Tensor | None = None, *, extent: Extent, call: Call) -> Tensor:
    shape = extent.given(like)
    bound = math.sqrt(3 / _fan(shape, without=0))
    return call.generator.uniform(-bound, bound, shape)


@operator("MSRAFill", accepts=ANY, gradient=NONE, random=True)
def kaiming(like: Tensor | None = None, *, extent: Extent, call: Call) -> Tensor:
    shape = extent.given(like)
    return call.generator.normal(0.0, math.sqrt(2 / _fan(shape, without=1)), shape)
