"""The QLinear family: a float operator between a dequantization and a quantization."""

import functools
from collections.abc import Callable
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._tensor.neural import activation, pooling
from treadle.onnx._operators.activation import leaky_relu
from treadle.onnx._operators.common import scalar
from treadle.onnx._operators.pooling import average_pool
from treadle.onnx._operators.quantization import dequantize, quantize
from treadle.onnx._operators.registry import Site, find, operator

operator("com.microsoft.QuantizeLinear")(quantize)
operator("com.microsoft.DequantizeLinear")(dequantize)


def _real(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return dequantize(x, scalar(scale, "a scale"), zero_point)


def _levels(y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    zero_point = tr.zeros((), dtype=dtype) if zero_point is None else zero_point
    levels: Tensor = quantize(y, scalar(scale, "the output's scale"), zero_point)
    return levels


def _register_unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(f"com.microsoft.QLinear{name}", forwards=function)
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
        **attributes: Any,
    ) -> Tensor:
        y = function(_real(x, x_scale, x_zero_point), **attributes)
        return _levels(y, y_scale, y_zero_point, x.dtype)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        c_scale: Tensor,
        c_zero_point: Tensor | None = None,
    ) -> Tensor:
        c = function(_real(a, a_scale, a_zero_point), _real(b, b_scale, b_zero_point))
        return _levels(c, c_scale, c_zero_point, a.dtype)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    if (standard := find("Softmax", opset)) is None:
        raise ArgumentError(f"opset must be positive, not {opset}")
    y: Tensor = standard.function(x, axis=axis)
    return y


def _pooled(pool: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return tr.moveaxis(pool(tr.moveaxis(x, -1, 1)), 1, -1) if channels_last else pool(x)


def _global_average_pool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return _pooled(pooling.global_average_pool, x, channels_last)


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    pool = functools.partial(
        average_pool,
        site=Site(opset=11, outputs=1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _pooled(pool, x, channels_last)


_register_binary("Add", tr.add)
_register_binary("Mul", tr.multiply)
_register_unary("AveragePool", _average_pool)
_register_unary("GlobalAveragePool", _global_average_pool)
_register_unary("LeakyRelu", leaky_relu)
_register_unary("Sigmoid", activation.sigmoid)
_register_unary("Softmax", _softmax)


@operator("com.microsoft.QLinearConcat")
def concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    if not inputs or len(inputs) % 3:
        raise ArgumentError(f"each part takes a tensor, a scale and a zero point, not {len(inputs)} in all")
    parts = map(_real, inputs[::3], inputs[1::3], inputs[2::3])
    return tr.concat([_levels(x, y_scale, y_zero_point, y_zero_point.dtype) for x in parts], axis=axis)


@operator("com.microsoft.QLinearWhere")
def where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    z = tr.where(condition, _real(x, x_scale, x_zero_point), _real(y, y_scale, y_zero_point))
    return _levels(z, z_scale, z_zero_point, x.dtype)
