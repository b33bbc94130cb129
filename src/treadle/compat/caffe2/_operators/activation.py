"""Functions of one tensor."""

import math
from collections.abc import Callable, Sequence

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._dtypes import FLOATS, NUMBERS
from treadle.compat._engine import ArgumentError, DType, rounded_once
from treadle.compat.caffe2._operators.common import (
    channels_first,
    in_order,
    matrix_at,
    same_dtype,
)
from treadle.compat.caffe2._operators.registry import ALL, NONE, Call, operator


def softplus(x: Tensor) -> Tensor:
    return tr.logaddexp(x, 0.0)


def _unary(accepts: Sequence[DType], gradient: slice, **functions: Callable[[Tensor], Tensor]) -> None:
    def on_one_input(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda x: function(x)

    for name, function in functions.items():
        operator(name, accepts=accepts, gradient=gradient)(on_one_input(function))


_unary(FLOATS, ALL, Exp=tr.exp, Log=tr.log, Log1p=tr.log1p, Erf=tr.erf, Reciprocal=tr.reciprocal)
_unary(FLOATS, ALL, Sqrt=tr.sqrt, Rsqrt=tr.rsqrt, Cbrt=tr.cbrt)
_unary(FLOATS, ALL, Sin=tr.sin, Cos=tr.cos, Tan=tr.tan, Asin=tr.asin, Acos=tr.acos, Atan=tr.atan)
_unary(FLOATS, ALL, Sinh=tr.sinh, Cosh=tr.cosh, Tanh=tr.tanh, Sigmoid=tr.sigmoid)
_unary(FLOATS, ALL, Relu=F.relu, Swish=F.silu, Mish=F.mish)
_unary(FLOATS, ALL, Softplus=softplus, Softsign=F.softsign)
_unary(FLOATS, NONE, Floor=tr.floor, Ceil=tr.ceil, IsNaN=tr.isnan)
_unary(NUMBERS, ALL, Abs=tr.abs, Negative=tr.negative, Sqr=tr.square, Cube=lambda x: x * x * x)
_unary(NUMBERS, NONE, Sign=tr.sign)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return tr.where(x >= 0, x, x * alpha)  # unlike PyTorch's, its slope at 0 is 1


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor, *, order: str = "NCHW", alpha: float = 0.0) -> Tensor:
    """Caffe2 reads no `alpha`, though its tests give one."""
    same_dtype(x, slope)
    return in_order(F.prelu(channels_first(x, order), slope.ravel()), order)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tr.where(x == 0, x, F.elu(x, alpha))  # its slope at 0 is 1, too


@operator("Selu")
@rounded_once
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Tensor:
    return F.elu(x, alpha) * scale


@operator("Gelu")
def gelu(x: Tensor, *, fast_gelu: int = 0) -> Tensor:
    return F.gelu(x, "tanh" if fast_gelu else "none")


@operator("HardSigmoid")
@rounded_once
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardtanh(x * alpha + beta, 0, 1)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.threshold(x, alpha, 0)


@operator("ReluN")
def capped_relu(x: Tensor, *, n: float = 6.0) -> Tensor:
    return F.hardtanh(x, 0, n)


@operator("Clip")
def clip(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return F.hardtanh(x, min, max)


@operator("Logit")
def logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    p = tr.clip(x, eps, 1 - eps)
    return tr.log(p / (1 - p))


@operator("ReplaceNaN")
def replace_nan(x: Tensor, *, value: float = 0.0) -> Tensor:
    return tr.where(tr.isnan(x), value, x)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return F.softmax(matrix_at(x, axis), 1).reshape(x.shape)


@operator("Dropout", random=True)
def dropout(
    x: Tensor, *, is_test: int, ratio: float = 0.5, call: Call, draw: Tensor | None = None
) -> list[Tensor]:
    """The gradient operator passes the mask back as `draw`."""
    if not 0 <= ratio < 1:
        raise ArgumentError(f"ratio must be at least 0 and below 1, not {ratio}")
    if is_test:
        return [x, tr.ones(x.shape, dtype=tr.bool)]
    if len(call.outputs) != 2:
        raise ArgumentError("with is_test=0, it needs a second output, for the mask")
    kept = call.generator.bernoulli(1 - ratio, x.shape) if draw is None else draw
    return [tr.where(kept, x * (1 / (1 - ratio)), 0), kept]


@operator("Glu")
def gated(x: Tensor, *, dim: int = -1) -> Tensor:
    return F.glu(x, dim)


@operator("NegateGradient")
def negate_gradient(x: Tensor) -> Tensor:
    result: Tensor = tr.custom_gradient(lambda x: (x, lambda g: -g))(x)
    return result
