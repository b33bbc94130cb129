"""Functions of each element. Operands broadcast and promote."""

import math
from collections.abc import Callable

from treadle._errors import ArgumentError
from treadle._graph import dtypes
from treadle._graph import elementwise as table
from treadle._graph.complex_numbers import Complex, Part
from treadle._graph.shapes import real_dtype
from treadle._graph.sizes import Size
from treadle._tensor import views
from treadle._tensor.conversion import asarray, cast, elementwise, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, integer
from treadle._tensor.functions.operands import beside
from treadle._tensor.functions.primitives import filled, widened
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Number, Tensor

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "angle", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cbrt",
    "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "erf", "exp", "expm1", "floor",
    "floor_divide", "fmod", "hypot", "imag", "log", "log1p", "log2", "log10", "logaddexp", "maximum",
    "minimum", "multiply", "negative", "nextafter", "positive", "pow", "real", "reciprocal", "remainder",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh",
    "trunc",
]
# fmt: on


def _unary(operation: table.Elementwise, summary: str) -> Callable[[Operand], Tensor]:
    def function(x: Operand, /) -> Tensor:
        return elementwise(operation, x)

    function.__name__ = function.__qualname__ = operation.name
    function.__doc__ = summary
    return function


def _binary(
    operation: table.Elementwise, summary: str, name: str = ""
) -> Callable[[Operand, Operand], Tensor]:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return elementwise(operation, x1, x2)

    function.__name__ = function.__qualname__ = name or operation.name
    function.__doc__ = summary
    return function


abs = _unary(table.ABS, "The magnitude.")
negative = _unary(table.NEGATIVE, "`-x`.")
sign = _unary(table.SIGN, "-1, 0 or 1; NaN for NaN.")
sqrt = _unary(table.SQRT, "The square root.")
cbrt = _unary(table.CBRT, "The real cube root.")
exp = _unary(table.EXP, "e to the power `x`.")
expm1 = _unary(table.EXPM1, "`exp(x) - 1`, accurate near zero.")
log = _unary(table.LOG, "The natural logarithm.")
log1p = _unary(table.LOG1P, "`log(1 + x)`, accurate near zero.")
log2 = _unary(table.LOG2, "The logarithm to base 2.")
log10 = _unary(table.LOG10, "The logarithm to base 10.")
sin = _unary(table.SIN, "The sine of an angle in radians.")
cos = _unary(table.COS, "The cosine of an angle in radians.")
tan = _unary(table.TAN, "The tangent of an angle in radians.")
asin = _unary(table.ASIN, "The inverse sine, in [-pi/2, pi/2].")
acos = _unary(table.ACOS, "The inverse cosine, in [0, pi].")
atan = _unary(table.ATAN, "The inverse tangent, in [-pi/2, pi/2].")
sinh = _unary(table.SINH, "The hyperbolic sine.")
cosh = _unary(table.COSH, "The hyperbolic cosine.")
tanh = _unary(table.TANH, "The hyperbolic tangent.")
asinh = _unary(table.ASINH, "The inverse hyperbolic sine.")
acosh = _unary(table.ACOSH, "The inverse hyperbolic cosine.")
atanh = _unary(table.ATANH, "The inverse hyperbolic tangent.")
sigmoid = _unary(table.SIGMOID, "`1 / (1 + exp(-x))`, without overflow.")
erf = _unary(table.ERF, "The error function.")
bitwise_invert = _unary(table.BITWISE_INVERT, "`~x`.")

add = _binary(table.ADD, "`x1 + x2`.")
subtract = _binary(table.SUBTRACT, "`x1 - x2`.")
multiply = _binary(table.MULTIPLY, "`x1 * x2`.")
divide = _binary(table.DIVIDE, "`x1 / x2`. Integers give float32.")
floor_divide = _binary(table.FLOOR_DIVIDE, "`x1 // x2`. An integer divided by zero gives 0.")
remainder = _binary(table.REMAINDER, "`x1 % x2`, which has the sign of `x2`.")
fmod = _binary(table.FMOD, "The remainder that has the sign of `x1`, as in C.")
maximum = _binary(table.MAXIMUM, "The greater of each pair, or NaN if either is.")
minimum = _binary(table.MINIMUM, "The lesser of each pair, or NaN if either is.")
atan2 = _binary(table.ATAN2, "The angle of the point (x2, x1), in [-pi, pi].")
hypot = _binary(table.HYPOT, "`sqrt(x1**2 + x2**2)`, without overflow.")
logaddexp = _binary(table.LOGADDEXP, "`log(exp(x1) + exp(x2))`, without overflow.")
copysign = _binary(table.COPYSIGN, "The magnitude of `x1` with the sign of `x2`.")
nextafter = _binary(table.NEXTAFTER, "The next float after `x1` in the direction of `x2`.")
bitwise_and = _binary(table.BITWISE_AND, "`x1 & x2`.")
bitwise_or = _binary(table.BITWISE_OR, "`x1 | x2`.")
bitwise_xor = _binary(table.BITWISE_XOR, "`x1 ^ x2`.")
bitwise_left_shift = _binary(table.LEFT_SHIFT, "`x1 << x2`.", "bitwise_left_shift")
bitwise_right_shift = _binary(table.RIGHT_SHIFT, "`x1 >> x2`, keeping the sign.", "bitwise_right_shift")


def positive(x: Operand, /) -> Tensor:
    """`+x`."""
    return x if type(x) is Number else alias(asarray(x))


def real(x: Operand, /) -> Tensor:
    """The real part, as a view."""
    x = asarray(x)
    return views.view(x, *[Part(imaginary=False)] * dtypes.is_complex(x.dtype))


def imag(x: Operand, /) -> Tensor:
    """The imaginary part: a view of a complex tensor, and zeros for any other."""
    x = asarray(x)
    if dtypes.is_complex(x.dtype):
        return views.view(x, Part(imaginary=True))
    return alias(filled(x.shape, 0, x.dtype), x.device)


def conj(x: Operand, /) -> Tensor:
    """The complex conjugate."""
    x = positive(x)
    return apply(Complex(), real(x), -imag(x)) if dtypes.is_complex(x.dtype) else x


def angle(x: Operand, /) -> Tensor:
    """The phase, in [-pi, pi]."""
    return atan2(imag(x), real(x))


def square(x: Operand, /) -> Tensor:
    """`x * x`."""
    x = x if isinstance(x, Tensor) else asarray(x)
    return multiply(x, x)


def reciprocal(x: Operand, /) -> Tensor:
    """`1 / x`."""
    return divide(1, x)


def rsqrt(x: Operand, /) -> Tensor:
    """`1 / sqrt(x)`."""
    [x] = promote("rsqrt", x, floating=True)
    return cast(divide(1, sqrt(widened(x))), x.dtype)


def _whole_number(operation: table.Elementwise, x: Operand) -> Tensor:
    x = x if isinstance(x, Tensor) else asarray(x)
    return elementwise(operation, x) if dtypes.is_inexact(x.dtype) else alias(x)


def floor(x: Operand, /) -> Tensor:
    """The greatest whole number that is not above `x`."""
    return _whole_number(table.FLOOR, x)


def ceil(x: Operand, /) -> Tensor:
    """The least whole number that is not below `x`."""
    return _whole_number(table.CEIL, x)


def trunc(x: Operand, /) -> Tensor:
    """The next whole number toward zero."""
    return _whole_number(table.TRUNC, x)


def round(x: Operand, /, decimals: int = 0) -> Tensor:
    """The nearest number with that many decimals. Ties go to the even one."""
    x, decimals = asarray(x), integer("round", "decimals", decimals)
    if dtypes.is_complex(x.dtype):
        return apply(Complex(), round(real(x), decimals), round(imag(x), decimals))
    if decimals == 0 or (decimals > 0 and not dtypes.is_float(x.dtype)):
        return _whole_number(table.ROUND, x)
    wide = widened(x) if dtypes.is_float(x.dtype) else cast(x, dtypes.float64)
    scale = 10.0 ** min(max(decimals, -decimals), 308)
    if decimals < 0:
        return cast(round(wide / scale) * scale, x.dtype)
    scaled = wide * scale
    # A number that overflows has no digits that far down.
    return cast(apply(table.Where(), abs(scaled) < math.inf, round(scaled) / scale, wide.detach()), x.dtype)


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    # Each is within 2 ulp, and agrees with pow at zeros and infinities. Adding 0.0 turns -0.0 into 0.0.
    -1: reciprocal,
    0.5: lambda x: sqrt(x if x.dtype.kind == "c" else apply(table.Where(), x == -math.inf, -x, x + 0.0)),
    1: positive,
    2: square,
    3: lambda x: cast(square(widened(x)) * x, x.dtype),
}


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`."""
    if type(x2) in (int, float, Size) and type(x1) is not Number:
        base, _ = promote("pow", x1, x2)
        if x2 < 0 and not dtypes.is_inexact(base.dtype):
            raise ArgumentError(f"pow: {base.dtype} cannot hold a negative power; write {x2}.0 for {x2}")
        if x2 <= 3 and x2 in _POWERS:  # only a small size is pinned
            return _POWERS[x2](base)
    return elementwise(table.POW, x1, x2)


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> Tensor:
    """`x`, held between two bounds. It keeps its dtype, unless a bound is of a higher kind."""
    x = beside(x, min, max)
    real_dtype("clip", x.dtype)
    result = alias(x)
    lowest, highest = dtypes.limits(x.dtype)
    if min is not None and not (type(min) in (int, Size) and min < lowest):
        result = elementwise(table.AT_LEAST, result, min)
    if max is not None and not (type(max) in (int, Size) and max > highest):
        result = elementwise(table.AT_MOST, result, max)
    same_kind = x.dtype != dtypes.bool_ and dtypes.is_float(result.dtype) == dtypes.is_float(x.dtype)
    return cast(result, x.dtype) if same_kind else result
