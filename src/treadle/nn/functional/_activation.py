"""Activations. With `inplace`, the input's handle takes the result."""

from collections.abc import Callable
from typing import Any

from treadle._errors import ShapeError
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.arguments import as_axis, check_option
from treadle._tensor.functions.operands import beside
from treadle._tensor.neural import activation
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import deliver, floating, like_weight


def relu(input: Any, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return deliver(input, activation.relu(asarray(input)), inplace)


def relu6(input: Any, inplace: bool = False) -> Tensor:
    """`x` clipped to [0, 6]."""
    return deliver(input, activation.hard_tanh(asarray(input), 0, 6), inplace)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` above zero, `negative_slope * x` below."""
    return deliver(input, activation.leaky_relu(floating(input), negative_slope), inplace)


def prelu(input: Any, weight: Any) -> Tensor:
    """`leaky_relu` with one learned slope, or one for each channel."""
    weight = beside(weight, input)
    return activation.prelu("prelu", like_weight("prelu", input, weight), weight)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` above zero, `alpha * (exp(x) - 1)` below."""
    return deliver(input, activation.elu(asarray(input), alpha), inplace)


def selu(input: Any, inplace: bool = False) -> Tensor:
    """`elu`, scaled to keep a zero mean and a unit variance."""
    return deliver(
        input, activation.elu(asarray(input), activation.SELU_ALPHA, activation.SELU_SCALE), inplace
    )


def celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` above zero, `alpha * (exp(x / alpha) - 1)` below."""
    return deliver(input, activation.celu(asarray(input), alpha), inplace)


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or its "tanh" approximation."""
    check_option("gelu", "approximate", approximate, ("none", "tanh"))
    return activation.gelu(floating(input), approximate == "tanh")


def silu(input: Any, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return deliver(input, activation.swish(asarray(input)), inplace)


def mish(input: Any, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return deliver(input, activation.mish(asarray(input)), inplace)


def sigmoid(input: Any) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return activation.sigmoid(asarray(input))


def logsigmoid(input: Any) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -activation.softplus(-floating(input))


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return xp.tanh(input)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` clipped to [min_val, max_val]."""
    return deliver(input, activation.hard_tanh(asarray(input), min_val, max_val), inplace)


def hardsigmoid(input: Any, inplace: bool = False) -> Tensor:
    """`x / 6 + 1 / 2`, clipped to [0, 1]."""
    return deliver(input, activation.hard_sigmoid(asarray(input)), inplace)


def hardswish(input: Any, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return deliver(input, activation.hard_swish(asarray(input)), inplace)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
    return activation.scaled_softplus(asarray(input), beta, threshold)


def softsign(input: Any) -> Tensor:
    """`x / (1 + abs(x))`."""
    return activation.softsign(asarray(input))


def hardshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """Zero within `lambd` of zero, and `x` elsewhere."""
    return activation.shrink(asarray(input), lambd, 0)


def softshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """`x` moved toward zero by up to `lambd`."""
    return activation.shrink(asarray(input), lambd, lambd)


def tanhshrink(input: Any) -> Tensor:
    """`x - tanh(x)`."""
    return activation.tanh_shrink(asarray(input))


def threshold(input: Any, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` above `threshold`, and `value` elsewhere."""
    return deliver(input, activation.threshold(asarray(input), threshold, value), inplace)


def glu(input: Any, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    x = floating(input)
    axis = as_axis("glu", dim, x.ndim)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: axis {dim} of shape {x.shape} must have an even size")
    value, gate = xp.split(x, [half], axis)
    return value * activation.sigmoid(gate)


def _over_classes(
    name: str, function: Callable[[Tensor, int], Tensor], input: Any, dim: int | None, dtype: Any
) -> Tensor:
    x = floating(asarray(input, dtype))
    if dim is None:  # PyTorch's old rule: the channels of an image, batched or not
        dim = 0 if x.ndim in (0, 1, 3) else 1
    if not x.ndim:
        return function(x[None], as_axis(name, dim, 1))[0]
    return function(x, as_axis(name, dim, x.ndim))


def softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `dim`. The input is first cast to `dtype`, if given."""
    return _over_classes("softmax", activation.softmax, input, dim, dtype)


def log_softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return _over_classes("log_softmax", activation.log_softmax, input, dim, dtype)


def softmin(input: Any, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`softmax(-x)`."""
    return _over_classes("softmin", lambda x, axis: activation.softmax(-x, axis), input, dim, dtype)
