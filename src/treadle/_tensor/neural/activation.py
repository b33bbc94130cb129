"""Activations. Each keeps NaN, and at a kink takes the slope that PyTorch takes."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from treadle._errors import ArgumentError
from treadle._graph import dtypes
from treadle._graph.composites import Gelu, LogSoftmax, Softmax
from treadle._graph.elementwise import RELU, SIGMOID
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast, elementwise
from treadle._tensor.dispatch import apply
from treadle._tensor.neural.common import per_channel, widen
from treadle._tensor.tensor import Tensor

P = ParamSpec("P")

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _rounded_once(
    formula: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Carry half types through the whole formula in float32."""

    @functools.wraps(formula)
    def activation(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        result = formula(widen(x), *args, **kwargs)
        return cast(result, x.dtype) if dtypes.is_float(x.dtype) else result

    return activation


def relu(x: Tensor) -> Tensor:
    return elementwise(RELU, x)


def leaky_relu(x: Tensor, slope: Tensor | float) -> Tensor:
    return xp.where(x > 0, x, x * slope)


def prelu(name: str, x: Tensor, slopes: Tensor) -> Tensor:
    """With one slope, or one for each channel."""
    slopes = slopes.reshape(()) if slopes.size == 1 else per_channel(name, slopes, x)
    positive = x > 0
    below = xp.where(positive, 0, x)  # an infinity in the unused branch would make a slope's gradient NaN
    return xp.where(positive, x, below * slopes)


def threshold(x: Tensor, limit: float, value: float = 0) -> Tensor:
    return xp.where(x <= limit, value, x)


def hard_tanh(x: Tensor, low: float, high: float) -> Tensor:
    return xp.where(x <= low, low, xp.where(x >= high, high, x))


def sigmoid(x: Tensor) -> Tensor:
    return elementwise(SIGMOID, x)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    return apply(Gelu(approximate), x)


def softplus(x: Tensor) -> Tensor:
    return xp.logaddexp(x, 0.0)


@_rounded_once
def scaled_softplus(x: Tensor, rate: float, limit: float) -> Tensor:
    """`softplus(rate * x) / rate`, or `x` itself where `rate * x` is above `limit`."""
    return xp.where(x * rate > limit, x, softplus(x * rate) / rate)


@_rounded_once
def tanh_shrink(x: Tensor) -> Tensor:
    return x - xp.tanh(x)


@_rounded_once
def elu(x: Tensor, alpha: float, scale: float = 1.0, rate: float = 1.0) -> Tensor:
    """`scale * x` above zero, and `scale * alpha * (exp(rate * x) - 1)` below."""
    positive = x > 0
    below = xp.where(positive, 0, x)  # an overflow in the unused branch would make the gradient NaN
    return xp.where(positive, x * scale, xp.expm1(below * rate) * (alpha * scale))


def celu(x: Tensor, alpha: float) -> Tensor:
    if not alpha:
        raise ArgumentError("celu: alpha must not be 0")
    return elu(x, alpha, rate=1 / alpha)


@_rounded_once
def swish(x: Tensor, rate: float = 1.0) -> Tensor:
    return x * sigmoid(x if rate == 1 else x * rate)


@_rounded_once
def mish(x: Tensor) -> Tensor:
    return x * xp.tanh(softplus(x))


@_rounded_once
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@_rounded_once
def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return hard_tanh(x * slope + offset, 0, 1)


@_rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@_rounded_once
def shrink(x: Tensor, limit: float, step: float) -> Tensor:
    """Zero within `limit` of zero, and elsewhere `x` moved `step` toward zero."""
    return xp.where(abs(x) <= limit, 0, xp.where(x < 0, x + step, x - step))


def softmax(x: Tensor, axis: int) -> Tensor:
    return apply(Softmax(axis), x)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return apply(LogSoftmax(axis), x)


@_rounded_once
def drop(x: Tensor, kept: Tensor, rate: float | Tensor) -> Tensor:
    """Dropout, given its draw: zero where not `kept`, and scaled elsewhere to keep the mean."""
    if isinstance(rate, Tensor):
        scale = cast(xp.where(rate < 1, 1 / (1 - rate), 0), x.dtype)
        return xp.where(kept, x * scale, 0)
    return xp.where(kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0)
