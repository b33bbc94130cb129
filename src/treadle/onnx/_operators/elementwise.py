"""Arithmetic, comparison, logic, maths and casts."""

import functools
import math
from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError
from treadle._graph import dtypes
from treadle._graph.elementwise import FMOD
from treadle._storage import Array
from treadle._tensor.conversion import cast, elementwise
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural.arithmetic import divide
from treadle._tensor.neural.common import rounded_once
from treadle._tensor.shape_arithmetic import values_of
from treadle.onnx._operators.common import check_choice, known, scalar
from treadle.onnx._operators.narrow import numbers
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import Narrow, Strings, codes_of

_FUNCTIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "Abs": (1, tr.abs),
    "Acos": (7, tr.acos),
    "Acosh": (9, tr.acosh),
    "Add": (7, tr.add),
    "And": (7, tr.logical_and),
    "Asin": (7, tr.asin),
    "Asinh": (9, tr.asinh),
    "Atan": (7, tr.atan),
    "Atanh": (9, tr.atanh),
    "BitwiseAnd": (18, tr.bitwise_and),
    "BitwiseNot": (18, tr.bitwise_invert),
    "BitwiseOr": (18, tr.bitwise_or),
    "BitwiseXor": (18, tr.bitwise_xor),
    "Ceil": (1, tr.ceil),
    "Cos": (7, tr.cos),
    "Cosh": (9, tr.cosh),
    "Exp": (1, tr.exp),
    "Expm1": (29, tr.expm1),
    "Floor": (1, tr.floor),
    "Greater": (7, tr.greater),
    "GreaterOrEqual": (12, tr.greater_equal),
    "Less": (7, tr.less),
    "LessOrEqual": (12, tr.less_equal),
    "Log": (1, tr.log),
    "Log1p": (29, tr.log1p),
    "Mul": (7, tr.multiply),
    "Neg": (1, tr.negative),
    "Not": (1, tr.logical_not),
    "Or": (7, tr.logical_or),
    "Reciprocal": (1, tr.reciprocal),
    "Round": (11, tr.round),
    "Sign": (9, tr.sign),
    "Sin": (7, tr.sin),
    "Sinh": (9, tr.sinh),
    "Sqrt": (1, tr.sqrt),
    "Sub": (7, tr.subtract),
    "Tan": (7, tr.tan),
    "Tanh": (1, tr.tanh),
    "Where": (9, tr.where),
    "Xor": (7, tr.logical_xor),
}
for _name, (_since, _function) in _FUNCTIONS.items():
    operator(_name, since=_since)(_function)


@operator("Equal", since=7)
def equal(a: Tensor | Strings, b: Tensor | Strings) -> Tensor:
    if isinstance(a, Strings) != isinstance(b, Strings):
        raise DTypeError("strings can be compared only with strings")
    return tr.equal(codes_of(a), codes_of(b))


@operator("Erf", since=9)
def erf(x: Tensor) -> Tensor:
    return cast(tr.erf(x), x.dtype)  # opset 9 takes integers too


def _divisor(x: Tensor) -> Tensor:
    """Integers have no quotient by zero. Only a divisor that comes from data is checked as the plan runs."""
    if dtypes.is_float(x.dtype):
        return x
    if (values := values_of(node := x._local()._node)) is not None and all(values):
        return x
    if node.traced:
        return tr.host_call(_nonzero, x, shape=x.shape, dtype=x.dtype)
    _nonzero(x.numpy())
    return x


def _nonzero(divisor: Array) -> Array:
    if not divisor.all():
        raise ArgumentError("Div or Mod: an integer is divided by zero")
    return divisor


@operator("Div", since=7)
def quotient(a: Tensor, b: Tensor) -> Tensor:
    return divide(a, _divisor(b))


@operator("Mod", since=10)
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    check_choice("fmod", fmod, (0, 1))
    return elementwise(FMOD, a, _divisor(b)) if fmod else a % _divisor(b)


@operator("Pow", since=7)
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = known(y) if y.ndim <= x.ndim else None
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    if exponent == 3:
        wide = widened(x)
        return cast(wide * wide * wide, x.dtype)
    if exponent == 0.5 and dtypes.is_float(x.dtype):
        return tr.where(x == -math.inf, math.inf, tr.abs(tr.sqrt(x)))  # sqrt alone differs at -inf and -0.0
    if x.dtype == y.dtype:
        return x**y
    if dtypes.is_float(x.dtype):
        dtype = dtypes.promote(dtypes.accumulator(x.dtype), y.dtype)
    else:
        dtype = tr.float64 if dtypes.is_float(y.dtype) else tr.int64
    return cast(cast(x, dtype) ** cast(y, dtype), x.dtype)


@operator("Max")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(tr.maximum, others, first)


@operator("Min")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(tr.minimum, others, first)


@operator("Sum")
@rounded_once
def total(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(tr.add, others, first)


@operator("Mean")
@rounded_once
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return cast(total(first, *others) / (1 + len(others)), first.dtype)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """The bounds are attributes before opset 11. Where they cross, `max` wins."""
    for name, bound, limit in ("min", min, tr.maximum), ("max", max, tr.minimum):
        if bound is not None:
            x = limit(x, scalar(bound, name) if isinstance(bound, Tensor) else bound)
    return x


@operator("IsNaN", since=9)
def is_nan(x: Tensor | Narrow) -> Tensor:
    return tr.isnan(numbers(x))


@operator("IsInf", since=10)
def is_infinite(x: Tensor | Narrow, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = numbers(x)
    if detect_negative and detect_positive:
        return tr.isinf(x)
    if detect_negative or detect_positive:
        return x == (math.inf if detect_positive else -math.inf)
    return tr.zeros_like(x, dtype=tr.bool)


@operator("BitShift", since=11)
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return x << y if direction == "LEFT" else x >> y
