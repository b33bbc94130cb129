"""Linear quantization to integers and narrow floats, and products of quantized tensors."""

from typing import Any

import treadle as tr
from treadle import Tensor
from treadle._errors import DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.shapes import with_axis
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural.common import along, split_axis
from treadle.onnx._operators import narrow
from treadle.onnx._operators.common import axis_of, dtype_of, element_type, known, scalar
from treadle.onnx._operators.convolution import conv
from treadle.onnx._operators.narrow import numbers
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import NARROW, Narrow, type_name


@operator("QuantizeLinear", since=10)
def quantize(
    x: Tensor,
    scale: Tensor | Narrow,
    zero_point: Tensor | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = (
        element_type(output_dtype) if output_dtype else tr.uint8 if zero_point is None else zero_point.dtype
    )
    if zero_point is not None:
        if zero_point.dtype != dtype:
            raise DTypeError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        zero_point = _spread(numbers(zero_point), x, axis, block_size)
    scale = numbers(scale)
    exact = dtype_of(precision) if precision else scale.dtype if dtypes.is_float(scale.dtype) else tr.float64
    levels = cast(x, exact) / cast(_spread(scale, x, axis, block_size), exact)
    return _rounded(levels, zero_point, dtype, saturate)


@operator("DequantizeLinear", since=10)
def dequantize(
    x: Tensor | Narrow,
    scale: Tensor | Narrow,
    zero_point: Tensor | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    x, scale, zero_point = numbers(x), numbers(scale), None if zero_point is None else numbers(zero_point)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    if block_size > 0 and scale.size > 1 and x.shape[axis := axis_of(axis, x.ndim)] % block_size == 0:
        return _dequantize_blocks(x, scale, zero_point, axis, block_size, dtype)
    if zero_point is not None:
        zero_point = _spread(zero_point, x, axis, block_size)
    levels = _centered(x, zero_point, dtypes.accumulator(dtype))
    return cast(levels * _spread(scale, x, axis, block_size), dtype)


def _dequantize_blocks(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, size: int, dtype: DType
) -> Tensor:
    """With an axis for each block's elements, which a product can read without widening them."""

    def per_block(parameter: Tensor) -> Tensor:
        _check_parameter(parameter, x, axis, size)
        return tr.expand_dims(parameter, axis + 1)

    blocks = split_axis(x, axis, x.shape[axis] // size, size)
    zero = (
        None
        if zero_point is None
        else zero_point.reshape(())
        if zero_point.size == 1
        else per_block(zero_point)
    )
    return cast(_centered(blocks, zero, dtypes.accumulator(dtype)) * per_block(scale), dtype).reshape(x.shape)


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    values = x if x.size else tr.zeros((), dtype=x.dtype)
    low, high = tr.minimum(tr.min(values), 0), tr.maximum(tr.max(values), 0)
    scale = tr.where(low == high, 1, (high - low) / 255)
    zero_point = _rounded(-low / scale, None, tr.uint8)
    return _rounded(x / scale, zero_point, tr.uint8), scale, zero_point


@operator("MatMulInteger", since=10)
def integer_matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    rows = None if a_zero_point is None else _per_row(a_zero_point)
    return _centered(a, rows, tr.int32) @ _centered(b, b_zero_point, tr.int32)


@operator("QLinearMatMul", since=10)
def quantized_matmul(
    a: Tensor | Narrow,
    a_scale: Tensor,
    a_zero_point: Tensor | Narrow,
    b: Tensor | Narrow,
    b_scale: Tensor,
    b_zero_point: Tensor | Narrow,
    y_scale: Tensor,
    y_zero_point: Tensor | Narrow,
) -> Any:
    scale = widened(_per_row(a_scale)) * _per_column(b_scale) / _per_row(y_scale)
    exact = tr.float32 if isinstance(a, Narrow) or isinstance(b, Narrow) else tr.int32
    left = _centered(numbers(a), _per_row(numbers(a_zero_point)), exact)
    product = left @ _centered(numbers(b), numbers(b_zero_point), exact)
    return _rounded(product * scale, _per_row(numbers(y_zero_point)), y_zero_point.dtype)


@operator("ConvInteger", since=10, forwards=conv)
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **window: Any,
) -> Tensor:
    x_zero_point = None if x_zero_point is None else scalar(x_zero_point, "x_zero_point")
    w_zero_point = None if w_zero_point is None else _spread(w_zero_point, w, 0)
    return conv(_centered(x, x_zero_point, tr.int32), _centered(w, w_zero_point, tr.int32), **window)


@operator("QLinearConv", since=10, forwards=conv)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Any:
    y = integer_conv(x, w, x_zero_point, w_zero_point, **window)
    if bias is not None:
        y = y + _spread(bias, y, 1)
    scale = scalar(x_scale, "x_scale") * _spread(w_scale, y, 1) / scalar(y_scale, "y_scale")
    return _rounded(y * scale, scalar(y_zero_point, "y_zero_point"), y_zero_point.dtype)


def _rounded(levels: Tensor, zero_point: Tensor | None, dtype: DType, saturate: int = 1) -> Any:
    if dtype not in dtypes.INTEGERS and dtype not in NARROW:
        raise DTypeError(f"quantized values must be integers or narrow floats, not {type_name(dtype)}")
    levels = widened(tr.round(levels) if narrow.is_integer(dtype) else levels)
    if zero_point is not None and known(zero_point) != 0:
        levels = levels + zero_point
    if dtype not in NARROW:
        return cast(levels, dtype)  # which saturates
    return (
        narrow.saturated(levels, dtype)
        if narrow.is_integer(dtype)
        else narrow.narrowed(levels, dtype, bool(saturate))
    )


def _centered(x: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    if zero_point is None or known(zero_point) == 0:
        return cast(x, dtype)
    return cast(x, dtype) - cast(zero_point, dtype)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point, given for the whole of `x`, by slice or by block, shaped to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim) if x.ndim != 1 else 0
    _check_parameter(parameter, x, axis, block_size)
    if block_size:
        return tr.take(parameter, tr.arange(x.shape[axis]) // block_size, axis=axis)
    return along(parameter, axis, x.ndim)


def _check_parameter(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> None:
    size = x.shape[axis]
    wanted = with_axis(x.shape, axis, -(-size // block_size)) if block_size else (size,)
    if parameter.shape != wanted:
        raise ShapeError(
            f"a scale or zero point for axis {axis} of shape {x.shape}, with {block_size=}, "
            f"must be one value or have shape {wanted}, not {parameter.shape}"
        )


def _per_column(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _per_row(parameter: Tensor) -> Tensor:
    parameter = _per_column(parameter)
    return parameter[:, None] if parameter.ndim == 1 else parameter
