"""Operators of two arrays, or of an array and a number. Results keep the operands' dtype."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._graph import dtypes
from treadle._graph.sizes import Size
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.modes import RECORDING
from treadle._tensor.neural.arithmetic import divide
from treadle._tensor.neural.common import rounded_once
from treadle._tensor.tensor import Tensor
from treadle.compat.mxnet._operators.table import DType, operator, require

Binary = Callable[[Any, Any], Tensor]


def scalar_as(value: float, dtype: DType) -> Any:
    """A Python number as an array of `dtype` sees it: for integers, truncated and wrapped."""
    if dtypes.is_float(dtype):
        return value if type(value) is Size else float(value)
    if dtype == dtypes.bool_:
        return bool(value)
    require(math.isfinite(value), f"{value} has no value in {dtype}")
    return np.array(int(value) % 2**64, np.uint64).astype(dtype).item()


def is_taped(*operands: Any) -> bool:
    return RECORDING.get() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


def _modulo(lhs: Any, rhs: Any) -> Tensor:
    return xp.where(rhs == 0, 0, xp.remainder(lhs, rhs))


def _power(lhs: Any, rhs: Any) -> Tensor:
    if type(rhs) is int and rhs < 0:
        return xp.pow(cast(lhs, dtypes.float64), rhs)
    return xp.pow(lhs, rhs)


def held(x: Tensor, where: Tensor) -> Tensor:
    """`x`, with no gradient at some of its elements."""
    return xp.where(where, x.detach(), x) if is_taped(x) else x


def _extreme(choose: Binary, wins: Binary, lhs: Any, rhs: Any) -> Tensor:
    """At a tie, the left operand has the whole gradient. Beside a NaN, neither has any."""
    y = choose(lhs, rhs)
    if not is_taped(lhs, rhs):
        return y
    return xp.where(wins(lhs, rhs), lhs, xp.where(wins(rhs, lhs), rhs, y.detach()))


def _family(function: Binary, name: str, legacy: str, broadcast: str = "", *same_shape: str) -> None:
    """Enter `broadcast_NAME`, `_NAME`, `_NAME_scalar` and `_rNAME_scalar`, with their older spellings."""

    @operator(f"broadcast_{broadcast or name}", f"broadcast_{name}")
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return cast(function(lhs, rhs), lhs.dtype)

    @operator(*same_shape, f"_{name}", f"_{legacy}")
    def elementwise(lhs: Tensor, rhs: Tensor) -> Tensor:
        require(
            lhs.shape == rhs.shape, lambda: f"shapes {lhs.shape} and {rhs.shape} differ; use broadcast_{name}"
        )
        return broadcasting(lhs, rhs)

    @operator(f"_{name}_scalar", f"_{legacy}Scalar")
    def on_the_right(data: Tensor, *, scalar: float = 1) -> Tensor:
        return cast(function(data, scalar_as(scalar, data.dtype)), data.dtype)

    @operator(f"_r{name}_scalar", f"_R{legacy}Scalar")
    def on_the_left(data: Tensor, *, scalar: float = 1) -> Tensor:
        return cast(function(scalar_as(scalar, data.dtype), data), data.dtype)


_family(xp.add, "plus", "Plus", "add", "elemwise_add", "_add", "_grad_add")
_family(xp.subtract, "minus", "Minus", "sub", "elemwise_sub", "_sub")
_family(xp.multiply, "mul", "Mul", "mul", "elemwise_mul")
_family(divide, "div", "Div", "div", "elemwise_div")
_family(_modulo, "mod", "Mod")
_family(_power, "power", "Power")
_family(functools.partial(_extreme, xp.maximum, xp.greater_equal), "maximum", "Maximum")
_family(functools.partial(_extreme, xp.minimum, xp.less_equal), "minimum", "Minimum")
_family(xp.hypot, "hypot", "Hypot")
_family(xp.equal, "equal", "Equal")
_family(xp.not_equal, "not_equal", "NotEqual")
_family(xp.greater, "greater", "Greater")
_family(xp.greater_equal, "greater_equal", "GreaterEqual")
_family(xp.less, "lesser", "Lesser")
_family(xp.less_equal, "lesser_equal", "LesserEqual")
_family(lambda lhs, rhs: xp.logical_and(lhs != 0, rhs != 0), "logical_and", "LogicalAnd")
_family(lambda lhs, rhs: xp.logical_or(lhs != 0, rhs != 0), "logical_or", "LogicalOr")
_family(lambda lhs, rhs: xp.logical_xor(lhs != 0, rhs != 0), "logical_xor", "LogicalXor")


@operator("add_n", "ElementWiseSum")
@rounded_once
def add_n(*args: Tensor) -> Tensor:
    require(
        all(x.shape == args[0].shape for x in args), lambda: f"the shapes {[x.shape for x in args]} differ"
    )
    return functools.reduce(xp.add, args[1:], args[0].copy())


@operator("clip")
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    lowest, highest = dtypes.limits(data.dtype)
    low, high = (scalar_as(min(max(bound, lowest), highest), data.dtype) for bound in (a_min, a_max))
    if not is_taped(data):
        return xp.minimum(xp.maximum(data, low), high)
    raised = xp.where(data < low, low, data)  # the gradient passes at both bounds, and at NaN
    return xp.where(raised > high, high, raised)


@operator("where", mixed=True)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector as the condition chooses whole rows."""
    require((x.shape, x.dtype) == (y.shape, y.dtype), "x and y need one shape and one dtype")
    require(
        condition.shape in (x.shape, x.shape[:1]),
        lambda: f"the condition has shape {condition.shape}, but needs {x.shape} or {x.shape[:1]}",
    )
    return xp.where((condition != 0).reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)
