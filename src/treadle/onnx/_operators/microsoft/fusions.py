"""Activations, alone or joined to a bias, a product or a convolution."""

from collections.abc import Callable, Sequence
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._tensor.neural import activation as core
from treadle._tensor.neural.common import rounded_once
from treadle.onnx._operators.common import check_choice
from treadle.onnx._operators.convolution import conv
from treadle.onnx._operators.linear_algebra import gemm
from treadle.onnx._operators.microsoft.common import check_shape, with_bias
from treadle.onnx._operators.registry import operator

# Each function, with the number of parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "": (lambda x: x, 0),
    "Clip": (tr.clip, 2),
    "Elu": (core.elu, 1),
    "HardSigmoid": (core.hard_sigmoid, 2),
    "HardSwish": (core.hard_swish, 0),
    "LeakyRelu": (core.leaky_relu, 1),
    "ParametricSoftplus": (lambda x, alpha, beta: core.softplus(x * beta) * alpha, 2),
    "Relu": (core.relu, 0),
    "ScaledTanh": (lambda x, alpha, beta: tr.tanh(x * beta) * alpha, 2),
    "Selu": (core.elu, 2),
    "Sigmoid": (core.sigmoid, 0),
    "Softplus": (core.softplus, 0),
    "Softsign": (core.softsign, 0),
    "Tanh": (tr.tanh, 0),
    "ThresholdedRelu": (core.threshold, 1),
}


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    check_choice("activation", name, _ACTIVATIONS)
    function, count = _ACTIVATIONS[name]
    if len(parameters) < count:
        raise ArgumentError(f"activation {name!r} takes {count} parameters, not {len(parameters)}")
    return function(x, *parameters[:count])


@operator("com.microsoft.Gelu")
def gelu(x: Tensor) -> Tensor:
    return core.gelu(x, False)


@operator("com.microsoft.BiasGelu")
@rounded_once
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return core.gelu(with_bias(x, bias), False)


@operator("com.microsoft.FastGelu")
@rounded_once
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return core.gelu(with_bias(x, bias), True)


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return core.swish(x, alpha)


@operator("com.microsoft.FusedMatMul")
@rounded_once
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = _transposed(a, transBatchA, transA) @ _transposed(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


def _transposed(x: Tensor, rows_first: int, swapped: int) -> Tensor:
    x = tr.moveaxis(x, 0, -2) if rows_first else x
    return x.mT if swapped and x.ndim > 1 else x


@operator("com.microsoft.FusedGemm", forwards=gemm)
@rounded_once
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Tensor:
    parameters = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return _activated(gemm(a, b, c, **product), activation, parameters)


@operator("com.microsoft.FusedConv", forwards=conv)
@rounded_once
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    y = conv(x, weight, bias, **window)
    if residual is not None:
        check_shape(residual, "Z", y.shape)
        y = y + residual
    return _activated(y, activation, activation_params)
