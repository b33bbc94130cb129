"""Functions of each element. Results keep the operand's dtype."""

import math
from collections.abc import Callable
from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import is_taped, rounded_once, standing_for
from treadle.compat.mxnet._operators import special
from treadle.compat.mxnet._operators.arithmetic import held, typed_as
from treadle.compat.mxnet._operators.shapes import numbered_outputs
from treadle.compat.mxnet._operators.table import ALL, DType, operator

Unary = Callable[[Tensor], Tensor]


def _in_float64(function: Unary) -> Unary:
    """MXNet's float32 result is the float64 one, rounded, and scripts compare with ==."""
    return lambda x: function(tr.astype(x, tr.float64))


def _of_floats(rounding: Unary) -> Unary:
    return lambda x: rounding(x.detach()) if x.dtype in FLOATS else x.copy()


def _round_away(x: Tensor) -> Tensor:
    whole = tr.trunc(x)
    return tr.where(abs(x - whole) >= 0.5, whole + tr.sign(x), whole)


def _round_down(x: Tensor) -> Tensor:
    below, above = tr.floor(x), tr.ceil(x)
    return tr.where(x - below <= above - x, below, above)


def relu(x: Tensor) -> Tensor:
    """Its slope at NaN is NaN."""
    return F.relu(x) * tr.where(tr.isnan(x), x.detach(), 1) if is_taped(x) else F.relu(x)


def softsign(x: Tensor) -> Tensor:
    return F.softsign(held(x, tr.isinf(x)))


_FUNCTIONS: dict[str, Unary] = {
    "_copy identity _identity _copyto": tr.positive,
    "BlockGrad stop_gradient": Tensor.detach,
    "negative": tr.negative,
    "abs": tr.abs,
    "sign": lambda x: tr.where(tr.isnan(x), 0, tr.sign(x)),
    "square": tr.square,
    "reciprocal": tr.reciprocal,
    "logical_not": lambda x: x == 0,
    "round": _of_floats(_round_away),
    "rint": _of_floats(_round_down),
    "floor": tr.floor,
    "ceil": tr.ceil,
    "trunc fix": tr.trunc,
    "exp": _in_float64(tr.exp),
    "expm1": _in_float64(tr.expm1),
    "log": _in_float64(tr.log),
    "log2": _in_float64(tr.log2),
    "log10": _in_float64(tr.log10),
    "log1p": _in_float64(tr.log1p),
    "sqrt": tr.sqrt,
    "rsqrt": _in_float64(tr.rsqrt),
    "cbrt": _in_float64(tr.cbrt),
    "rcbrt": _in_float64(lambda x: 1 / tr.cbrt(x)),
    "gamma": _in_float64(special.gamma),
    "gammaln": _in_float64(special.log_gamma),
    "erfinv": _in_float64(special.inverse_erf),
    "erf": tr.erf,
    "sin": tr.sin,
    "cos": tr.cos,
    "tan": tr.tan,
    "arcsin": tr.asin,
    "arccos": tr.acos,
    "arctan": tr.atan,
    "sinh": tr.sinh,
    "cosh": tr.cosh,
    "tanh": tr.tanh,
    "arcsinh": tr.asinh,
    "arccosh": tr.acosh,
    "arctanh": tr.atanh,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "relu": relu,
    "sigmoid": tr.sigmoid,
    "softsign": softsign,
    "_contrib_round_ste": lambda x: standing_for(_round_away(x), x),
    "_contrib_sign_ste": lambda x: standing_for(tr.sign(x), x),
    "_contrib_isnan": tr.isnan,
    "_contrib_isinf": tr.isinf,
    "_contrib_isfinite": tr.isfinite,
    "_contrib_div_sqrt_dim": lambda x: x / math.sqrt(x.shape[-1]),
}


def _enter(names: str, function: Unary) -> None:
    @operator(*names.split(), alike=ALL)
    def unary(data: Tensor) -> Tensor:
        return typed_as(data, function(data))


for _names, _function in _FUNCTIONS.items():
    _enter(_names, _function)


@operator("Cast", "cast", alike=ALL)
def cast_(data: Tensor, *, dtype: DType) -> Tensor:
    """The gradient passes through integers too."""
    result = tr.astype(data, dtype)
    return result if data.dtype in FLOATS and dtype in FLOATS else standing_for(result, data)


@operator("cast_storage", alike=ALL)
def cast_storage(data: Tensor, *, stype: Literal["default"]) -> Tensor:
    return data


@operator("amp_multicast", mixed=True, outputs=lambda given: numbered_outputs(given["num_outputs"]))
def cast_alike(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """The floats among them, as the widest or the narrowest."""
    floats = [x.dtype for x in data if x.dtype in FLOATS]
    dtype = (min if cast_narrow else max)(floats, key=lambda x: x.itemsize, default=tr.float32)
    return [cast_floats(x, dtype=dtype) for x in data]


@operator("_contrib_quadratic", alike=ALL)
def quadratic(data: Tensor, *, a: float = 0, b: float = 0, c: float = 0) -> Tensor:
    return typed_as(data, data * (a * data + b) + c)


@operator("_identity_with_attr_like_rhs", alike=ALL)
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    return lhs


@operator("amp_cast", alike=ALL)
def cast_floats(data: Tensor, *, dtype: DType) -> Tensor:
    return tr.astype(data, dtype if data.dtype in FLOATS else data.dtype)


@operator("smooth_l1", alike=ALL)
def smooth_l1(data: Tensor, *, scalar: float = 1) -> Tensor:
    if not (steepness := scalar * scalar):
        return data * 0
    far = abs(data) * steepness > 1
    near = tr.where(far, 0, data)  # an infinity in the unused branch would make the gradient NaN
    return tr.where(far, abs(data) - 0.5 / steepness, near * near * (steepness / 2))


@operator("hard_sigmoid", alike=ALL)
@rounded_once
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return F.hardtanh(held(data, tr.isnan(data)) * alpha + beta, 0, 1)
