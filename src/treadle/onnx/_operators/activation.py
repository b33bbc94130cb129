"""Activations, softmax and dropout."""

import math
from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import along, widen
from treadle.onnx._operators.common import axis_of, cast, check_choice, scalar
from treadle.onnx._operators.random import source
from treadle.onnx._operators.registry import Site, operator

operator("Relu")(activation.relu)
operator("Sigmoid")(activation.sigmoid)
operator("Softplus")(activation.softplus)
operator("Softsign")(activation.softsign)
operator("HardSwish")(activation.hard_swish)
operator("Mish")(activation.mish)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return cast(activation.leaky_relu(widen(x), alpha), x.dtype)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return activation.leaky_relu(x, slope)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activation.threshold(x, alpha)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activation.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = activation.SELU_ALPHA, gamma: float = activation.SELU_SCALE) -> Tensor:
    return activation.elu(x, alpha, gamma)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activation.celu(x, alpha)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    return activation.gelu(x, approximate == "tanh")


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activation.swish(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activation.hard_sigmoid(x, alpha, beta)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    exact = widen(x) if tr.isdtype(x.dtype, "real floating") else cast(x, tr.float64)
    return cast(activation.shrink(exact, lambd, bias), x.dtype)


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    if gate.shape != value.shape:
        raise ShapeError(f"the gate {gate.shape} and the value {value.shape} must have one shape")
    return cast(gate * value, value.dtype)


@operator("SwiGLU")
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(widen(gate), alpha=alpha), value)


@operator("GeGLU")
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(widen(gate), approximate=approximate), value)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    return cast(
        along(tr.arange(x.shape[axis]), axis, x.ndim) == tr.argmax(x, axis=axis, keepdims=True), x.dtype
    )


def _register_over_classes(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = axis_of(axis, x.ndim)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis).reshape(x.shape)

    @operator(name, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis_of(axis, x.ndim))


_register_over_classes("Softmax", activation.softmax)
_register_over_classes("LogSoftmax", activation.log_softmax)
_register_over_classes("Hardmax", _hardmax)


@operator("Dropout")
def dropout_at_inference(x: Tensor, *, site: Site, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, tr.ones(x.shape, dtype=tr.bool if site.opset >= 10 else x.dtype)


@operator("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    site: Site,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training_mode is None or not scalar(training_mode, "training_mode"):
        return x, tr.ones(x.shape, dtype=tr.bool)
    rate = 0.5 if ratio is None else float(scalar(ratio, "ratio"))
    if not 0 <= rate < 1:
        raise ArgumentError(f"ratio must be at least 0 and less than 1, not {rate}")
    kept = source(seed, site).bernoulli(1 - rate, x.shape)
    return activation.drop(x, kept, rate), kept
