"""Operators of two arrays, or of an array and a number. Results keep the operands' dtype."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS, INTEGERS
from treadle.compat._engine import arithmetic, is_taped, rounded_once, sizes
from treadle.compat.mxnet._operators.table import ALL, DType, operator, require

Binary = Callable[[Any, Any], Tensor]


def scalar_as(value: float, dtype: DType) -> Any:
    """A Python number as an array of `dtype` sees it: for integers, truncated and wrapped."""
    if dtype in FLOATS:
        return value if type(value) is sizes.Size else float(value)
    if dtype == tr.bool:
        return bool(value)
    require(math.isfinite(value), f"{value} has no value in {dtype}")
    return np.array(int(value) % 2**64, np.uint64).astype(dtype).item()


def _modulo(lhs: Any, rhs: Any) -> Tensor:
    return tr.where(rhs == 0, 0, tr.remainder(lhs, rhs))


def _power(lhs: Any, rhs: Any) -> Tensor:
    if type(rhs) is int and rhs < 0:
        return tr.pow(tr.astype(lhs, tr.float64), rhs)
    return tr.pow(lhs, rhs)


def typed_as(operand: Tensor, result: Tensor) -> Tensor:
    """Most results already have their operand's dtype, and on small arrays a call to `astype` shows."""
    return result if result.dtype == operand.dtype else tr.astype(result, operand.dtype)


def held(x: Tensor, where: Tensor) -> Tensor:
    """`x`, with no gradient at some of its elements."""
    return tr.where(where, x.detach(), x) if is_taped(x) else x


def _extreme(choose: Binary, wins: Binary, lhs: Any, rhs: Any) -> Tensor:
    """At a tie, the left operand has the whole gradient. Beside a NaN, neither has any."""
    y = choose(lhs, rhs)
    if not is_taped(lhs, rhs):
        return y
    return tr.where(wins(lhs, rhs), lhs, tr.where(wins(rhs, lhs), rhs, y.detach()))


def _family(function: Binary, name: str, legacy: str, broadcast: str = "", *same_shape: str) -> None:
    """Enter `broadcast_NAME`, `_NAME`, `_NAME_scalar` and `_rNAME_scalar`, with their older spellings."""

    @operator(f"broadcast_{broadcast or name}", f"broadcast_{name}")
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return typed_as(lhs, function(lhs, rhs))

    @operator(*same_shape, f"_{name}", f"_{legacy}", alike=ALL)
    def elementwise(lhs: Tensor, rhs: Tensor) -> Tensor:
        require(
            lhs.shape == rhs.shape, lambda: f"shapes {lhs.shape} and {rhs.shape} differ; use broadcast_{name}"
        )
        return broadcasting(lhs, rhs)

    @operator(f"_{name}_scalar", f"_{legacy}Scalar", alike=ALL)
    def on_the_right(data: Tensor, *, scalar: float = 1) -> Tensor:
        return typed_as(data, function(data, scalar_as(scalar, data.dtype)))

    @operator(f"_r{name}_scalar", f"_R{legacy}Scalar", alike=ALL)
    def on_the_left(data: Tensor, *, scalar: float = 1) -> Tensor:
        return typed_as(data, function(scalar_as(scalar, data.dtype), data))


_family(tr.add, "plus", "Plus", "add", "elemwise_add", "_add", "_grad_add")
_family(tr.subtract, "minus", "Minus", "sub", "elemwise_sub", "_sub")
_family(tr.multiply, "mul", "Mul", "mul", "elemwise_mul")
_family(arithmetic.divide, "div", "Div", "div", "elemwise_div")
_family(_modulo, "mod", "Mod")
_family(_power, "power", "Power")
_family(functools.partial(_extreme, tr.maximum, tr.greater_equal), "maximum", "Maximum")
_family(functools.partial(_extreme, tr.minimum, tr.less_equal), "minimum", "Minimum")
_family(tr.hypot, "hypot", "Hypot")
_family(tr.equal, "equal", "Equal")
_family(tr.not_equal, "not_equal", "NotEqual")
_family(tr.greater, "greater", "Greater")
_family(tr.greater_equal, "greater_equal", "GreaterEqual")
_family(tr.less, "lesser", "Lesser")
_family(tr.less_equal, "lesser_equal", "LesserEqual")
_family(lambda lhs, rhs: tr.logical_and(lhs != 0, rhs != 0), "logical_and", "LogicalAnd")
_family(lambda lhs, rhs: tr.logical_or(lhs != 0, rhs != 0), "logical_or", "LogicalOr")
_family(lambda lhs, rhs: tr.logical_xor(lhs != 0, rhs != 0), "logical_xor", "LogicalXor")


@operator("add_n", "ElementWiseSum", alike=ALL)
@rounded_once
def add_n(*args: Tensor) -> Tensor:
    require(
        all(x.shape == args[0].shape for x in args), lambda: f"the shapes {[x.shape for x in args]} differ"
    )
    return functools.reduce(tr.add, args[1:], args[0].copy())


@operator("clip", alike=ALL)
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    if data.dtype in INTEGERS:
        facts = tr.iinfo(data.dtype)
        a_min, a_max = (min(max(bound, facts.min), facts.max) for bound in (a_min, a_max))
    low, high = scalar_as(a_min, data.dtype), scalar_as(a_max, data.dtype)
    if not is_taped(data):
        return tr.minimum(tr.maximum(data, low), high)
    raised = tr.where(data < low, low, data)  # the gradient passes at both bounds, and at NaN
    return tr.where(raised > high, high, raised)


@operator("where", mixed=True, alike=slice(1, None))
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector as the condition chooses whole rows."""
    require((x.shape, x.dtype) == (y.shape, y.dtype), "x and y need one shape and one dtype")
    require(
        condition.shape in (x.shape, x.shape[:1]),
        lambda: f"the condition has shape {condition.shape}, but needs {x.shape} or {x.shape[:1]}",
    )
    return tr.where((condition != 0).reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)
