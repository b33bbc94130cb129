"""Activations, the softmaxes, and dropout."""

import math
from collections.abc import Callable
from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import along, as_axes, as_axis, is_taped, tracing, widened
from treadle.compat.mxnet._modes import generator, is_training
from treadle.compat.mxnet._operators.arithmetic import held
from treadle.compat.mxnet._operators.table import (
    ALL,
    FIRST,
    Arguments,
    DType,
    Ints,
    ShapeRule,
    operator,
    require,
    vectors,
)
from treadle.compat.mxnet._operators.unary import relu, softsign
from treadle.compat.mxnet.base import MXNetError


def _relu(x: Tensor) -> Tensor:
    """MXNet's float32 kernel turns NaN into 0. An exported model has ONNX's own operator."""
    if tracing.is_exporting():
        return F.relu(x)
    return tr.where(x > 0, x, 0) if x.dtype == tr.float32 else relu(x)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": _relu,
    "sigmoid": tr.sigmoid,
    "tanh": tr.tanh,
    "softrelu": lambda x: tr.logaddexp(x, 0.0),
    "softsign": softsign,
}


@operator("Activation", alike=ALL)
def activate(data: Tensor, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]) -> Tensor:
    return _ACTIVATIONS[act_type](data)


def _passing_nan(x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """In MXNet's float32 kernels, the slope at NaN is 1."""
    if x.dtype != tr.float32 or not is_taped(x):
        return function(x)
    return tr.where(tr.isnan(x), x, function(held(x, tr.isnan(x))))


def _leaky(x: Tensor, slope: Tensor | float) -> Tensor:
    return tr.where(x > 0, x, x * slope)


@operator(
    "LeakyReLU", alike=FIRST, implied=lambda given: vectors("gamma") if given["act_type"] == "prelu" else {}
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    match act_type:
        case "elu":
            return _passing_nan(data, lambda x: F.elu(x, slope))
        case "selu":
            return F.selu(data)
        case "gelu":
            return F.gelu(data)
        case "prelu":
            if gamma is None:
                raise MXNetError("prelu needs gamma")
            lead = (1,) if gamma.ndim == 1 < data.ndim else ()  # a vector is for the channels
            rest = (1,) * (data.ndim - len(lead) - gamma.ndim)
            return _leaky(data, gamma.reshape(*lead, *gamma.shape, *rest))
        case "rrelu" if is_training():
            return _leaky(data, generator().uniform(lower_bound, upper_bound, data.shape, data.dtype))
        case "rrelu":
            return _leaky(data, (lower_bound + upper_bound) / 2)
    return _passing_nan(data, lambda x: _leaky(x, slope))


def _scores(data: Tensor, temperature: float | None, dtype: DType | None) -> Tensor:
    """Widened, since a low temperature would overflow a half type."""
    data = widened(data if dtype is None else tr.astype(data, dtype))
    return data if temperature in (None, 1) else data / temperature


def _lengths(given: Arguments) -> dict[str, ShapeRule]:
    def shape(data: Ints) -> Ints:
        return tuple(size for axis, size in enumerate(data) if axis != given["axis"] % len(data))

    return {"length": shape} if given["use_length"] else {}


@operator("softmax", mixed=True, alike=FIRST, implied=_lengths)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """With `use_length`, each line ends after its `length`, and the rest is zero."""
    axis, scores = as_axis("axis", axis, data.ndim), _scores(data, temperature, dtype)
    require(bool(use_length) == (length is not None), "use_length and length go together")
    dtype = data.dtype if dtype is None else dtype
    if length is None:
        return tr.astype(F.softmax(scores, axis), dtype)
    length = length.reshape(*data.shape[:axis], 1, *data.shape[axis + 1 :])
    inside = along(tr.arange(data.shape[axis]), axis, data.ndim) < length
    beyond = tr.where(length > 0, -math.inf, tr.zeros((), scores.dtype))  # a line of only -inf would give NaN
    return tr.astype(tr.where(inside, F.softmax(tr.where(inside, scores, beyond), axis), 0), dtype)


@operator("softmin", alike=ALL)
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    return softmax(-data, axis=axis, temperature=temperature, dtype=dtype, use_length=use_length)


@operator("log_softmax", alike=ALL)
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    require(not use_length, "use_length applies only to softmax")
    logs = F.log_softmax(_scores(data, temperature, dtype), as_axis("axis", axis, data.ndim))
    return tr.astype(logs, data.dtype if dtype is None else dtype)


@operator("SoftmaxActivation", alike=ALL)
def softmax_activation(data: Tensor, *, mode: Literal["instance", "channel"] = "instance") -> Tensor:
    return softmax(data, axis=1 if mode == "channel" else -1)


@operator("Dropout", alike=ALL)
def dropout(
    data: Tensor, *, p: float = 0.5, mode: Literal["training", "always"] = "training", axes: Ints = ()
) -> Tensor:
    """Along `axes`, all elements share one draw."""
    require(0 <= p <= 1, f"p is from 0 to 1, not {p}")
    if not p or not (mode == "always" or is_training()):
        return data.copy()
    shared = as_axes("axes", axes, data.ndim)
    shape = tuple(1 if axis in shared else size for axis, size in enumerate(data.shape))
    return tr.where(generator().bernoulli(1 - p, shape), data * (1 / (1 - p) if p < 1 else 0), 0)
