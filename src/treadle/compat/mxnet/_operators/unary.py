"""Functions of each element. Results keep the operand's dtype."""

import math
from collections.abc import Callable

import treadle.nn.functional as F
from treadle._graph import dtypes
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import rounded_once
from treadle._tensor.tensor import Tensor
from treadle.compat.mxnet._operators import special
from treadle.compat.mxnet._operators.arithmetic import held, is_taped
from treadle.compat.mxnet._operators.table import DType, operator

Unary = Callable[[Tensor], Tensor]


def _in_float64(function: Unary) -> Unary:
    """MXNet's float32 result is the float64 one, rounded, and scripts compare with ==."""
    return lambda x: function(cast(x, dtypes.float64))


def _of_floats(rounding: Unary) -> Unary:
    return lambda x: rounding(x.detach()) if dtypes.is_float(x.dtype) else x.copy()


def _round_away(x: Tensor) -> Tensor:
    whole = xp.trunc(x)
    return xp.where(abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


def _round_down(x: Tensor) -> Tensor:
    below, above = xp.floor(x), xp.ceil(x)
    return xp.where(x - below <= above - x, below, above)


def _relu(x: Tensor) -> Tensor:
    """Its slope at NaN is NaN."""
    return F.relu(x) * xp.where(xp.isnan(x), x.detach(), 1) if is_taped(x) else F.relu(x)


def softsign(x: Tensor) -> Tensor:
    return F.softsign(held(x, xp.isinf(x)))


_FUNCTIONS: dict[str, Unary] = {
    "_copy identity _identity _copyto": xp.positive,
    "BlockGrad stop_gradient": Tensor.detach,
    "negative": xp.negative,
    "abs": xp.abs,
    "sign": lambda x: xp.where(xp.isnan(x), 0, xp.sign(x)),
    "square": xp.square,
    "reciprocal": xp.reciprocal,
    "logical_not": lambda x: x == 0,
    "round": _of_floats(_round_away),
    "rint": _of_floats(_round_down),
    "floor": xp.floor,
    "ceil": xp.ceil,
    "trunc fix": xp.trunc,
    "exp": _in_float64(xp.exp),
    "expm1": _in_float64(xp.expm1),
    "log": _in_float64(xp.log),
    "log2": _in_float64(xp.log2),
    "log10": _in_float64(xp.log10),
    "log1p": _in_float64(xp.log1p),
    "sqrt": xp.sqrt,
    "rsqrt": _in_float64(xp.rsqrt),
    "cbrt": _in_float64(xp.cbrt),
    "rcbrt": _in_float64(lambda x: 1 / xp.cbrt(x)),
    "gamma": _in_float64(special.gamma),
    "gammaln": _in_float64(special.log_gamma),
    "erfinv": _in_float64(special.inverse_erf),
    "erf": xp.erf,
    "sin": xp.sin,
    "cos": xp.cos,
    "tan": xp.tan,
    "arcsin": xp.asin,
    "arccos": xp.acos,
    "arctan": xp.atan,
    "sinh": xp.sinh,
    "cosh": xp.cosh,
    "tanh": xp.tanh,
    "arcsinh": xp.asinh,
    "arccosh": xp.acosh,
    "arctanh": xp.atanh,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "relu": _relu,
    "sigmoid": activation.sigmoid,
    "softsign": softsign,
    "_contrib_isnan": xp.isnan,
    "_contrib_isinf": xp.isinf,
    "_contrib_isfinite": xp.isfinite,
    "_contrib_div_sqrt_dim": lambda x: x / math.sqrt(x.shape[-1]),
}


def _enter(names: str, function: Unary) -> None:
    @operator(*names.split())
    def unary(data: Tensor) -> Tensor:
        return cast(function(data), data.dtype)


for _names, _function in _FUNCTIONS.items():
    _enter(_names, _function)


@operator("Cast", "cast")
def cast_(data: Tensor, *, dtype: DType) -> Tensor:
    return xp.astype(data, dtype)


@operator("amp_cast")
def cast_floats(data: Tensor, *, dtype: DType) -> Tensor:
    return xp.astype(data, dtype if dtypes.is_float(data.dtype) else data.dtype)


@operator("smooth_l1")
def smooth_l1(data: Tensor, *, scalar: float = 1) -> Tensor:
    if not (steepness := scalar * scalar):
        return data * 0
    far = abs(data) * steepness > 1
    near = xp.where(far, 0, data)  # an infinity in the unused branch would make the gradient NaN
    return xp.where(far, abs(data) - 0.5 / steepness, near * near * (steepness / 2))


@operator("hard_sigmoid")
@rounded_once
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardtanh(held(data, xp.isnan(data)) * alpha + beta, 0, 1)
