"""Comparisons, tests of each element, and logic."""

import math

from treadle._graph import dtypes
from treadle._graph import elementwise as table
from treadle._graph.sizes import Size
from treadle._tensor.conversion import asarray, cast, elementwise, promote
from treadle._tensor.functions.arguments import Operand
from treadle._tensor.functions.primitives import widened
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "allclose", "array_equal", "equal", "greater", "greater_equal", "isclose", "isfinite", "isinf", "isnan",
    "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "signbit",
]
# fmt: on


def _comparable(value: Operand, other: Operand) -> Operand:
    """A Python integer beyond the other operand's dtype compares like an infinity."""
    if ((type(value) is int and not 0 <= value < 128) or type(value) is Size) and isinstance(other, Tensor):
        lowest, highest = dtypes.limits(other.dtype)
        if not lowest <= value <= highest:
            return math.inf if value > 0 else -math.inf
    return value


def _compare(operation: table.Elementwise, x1: Operand, x2: Operand) -> Tensor:
    return elementwise(operation, _comparable(x1, x2), _comparable(x2, x1))


def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 == x2`."""
    return _compare(table.EQUAL, x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 != x2`."""
    return _compare(table.NOT_EQUAL, x1, x2)


def less(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 < x2`."""
    return _compare(table.LESS, x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 <= x2`."""
    return _compare(table.LESS_EQUAL, x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 > x2`."""
    return _compare(table.LESS, x2, x1)


def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >= x2`."""
    return _compare(table.LESS_EQUAL, x2, x1)


def logical_not(x: Operand, /) -> Tensor:
    """Whether `x` is zero."""
    return ~asarray(x, dtypes.bool_)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both are nonzero."""
    return asarray(x1, dtypes.bool_) & asarray(x2, dtypes.bool_)


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either is nonzero."""
    return asarray(x1, dtypes.bool_) | asarray(x2, dtypes.bool_)


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether just one is nonzero."""
    return asarray(x1, dtypes.bool_) ^ asarray(x2, dtypes.bool_)


def isnan(x: Operand, /) -> Tensor:
    """Whether `x` is NaN."""
    x = asarray(x)
    return not_equal(x, x)


def isinf(x: Operand, /) -> Tensor:
    """Whether `x` is an infinity."""
    [x] = promote("isinf", x, floating=True)
    return isinf(x.real) | isinf(x.imag) if dtypes.is_complex(x.dtype) else abs(x) == math.inf


def isfinite(x: Operand, /) -> Tensor:
    """Whether `x` is neither an infinity nor NaN."""
    [x] = promote("isfinite", x, floating=True)
    return isfinite(x.real) & isfinite(x.imag) if dtypes.is_complex(x.dtype) else abs(x) < math.inf


def signbit(x: Operand, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return elementwise(table.COPYSIGN, 1, x) < 0


def isclose(
    a: Operand, b: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = (
        widened(x) if dtypes.is_inexact(x.dtype) else cast(x, dtypes.float64)
        for x in promote("isclose", a, b)
    )
    close: Tensor = (a == b) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    a: Operand, b: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. This reads the values."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: Operand, b: Operand, /, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal. This reads the values."""
    a, b = promote("array_equal", a, b)
    return a.shape == b.shape and bool(((a == b) | (isnan(a) & isnan(b) & bool(equal_nan))).all())
