"""The elementwise functions of `x + iy`, in reals. Cuts, infinities and signed zeros are those of C.

The inverse functions follow W. Kahan, "Branch cuts for complex elementary functions" (1987).
"""

import math
from collections.abc import Callable

import numpy as np

from treadle._graph.dtypes import float64
from treadle._graph.elementwise import (
    ABS,
    ASINH,
    ATAN2,
    COPYSIGN,
    COS,
    COSH,
    EQUAL,
    EXP,
    EXPM1,
    HYPOT,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    NOT_EQUAL,
    ROUND,
    SIN,
    SINH,
    SQRT,
    TAN,
    cast,
    where,
)
from treadle._graph.node import Node

Pair = tuple[Node, Node]


def _is_infinite(x: Node) -> Node:
    return EQUAL(ABS(x), math.inf)


def _is_wild(x: Node) -> Node:
    return _is_infinite(x) | NOT_EQUAL(x, x)


def _beyond(x: Node, y: Node, power: float) -> Node:
    """Whether either part is past that power of the greatest float."""
    limit: float = float(np.finfo(x.dtype).max) ** power / 4
    return (ABS(x) > limit) | (ABS(y) > limit)


def _choose(condition: Node, a: Pair, b: Pair) -> Pair:
    return where(condition, a[0], b[0]), where(condition, a[1], b[1])


def multiply(a: Node, b: Node, c: Node, d: Node) -> Pair:
    return a * c - b * d, a * d + b * c


def divide(a: Node, b: Node, c: Node, d: Node) -> Pair:
    """Smith's way, in which nothing is squared."""
    turned = ABS(c) < ABS(d)
    (a, b), (c, d) = _choose(turned, (b, -a), (a, b)), _choose(turned, (d, -c), (c, d))
    ratio = d / c
    norm = c + d * ratio
    by_zero = EQUAL(c, 0) & EQUAL(d, 0)
    return _choose(by_zero, (a / ABS(c), b / ABS(c)), ((a + b * ratio) / norm, (b - a * ratio) / norm))


def sign(x: Node, y: Node) -> Pair:
    large = _beyond(x, y, 1)
    x, y = _choose(large, (x * 0.25, y * 0.25), (x, y))
    length = HYPOT(x, y)
    re, im = (
        where(_is_infinite(a), COPYSIGN(1, a), where(_is_infinite(b), 0, a / length))
        for a, b in ((x, y), (y, x))
    )
    lost, nothing = _is_infinite(x) & _is_infinite(y), EQUAL(length, 0)
    return where(lost, math.nan, where(nothing, 0, re)), where(lost, math.nan, where(nothing, 0, im))


def sqrt(x: Node, y: Node) -> Pair:
    large, small = _beyond(x, y, 1), MAXIMUM(ABS(x), ABS(y)) < 2.0**-100
    a, b = (where(large, part * 0.25, where(small, part * 2.0**48, part)) for part in (x, y))
    major = SQRT((ABS(a) + HYPOT(a, b)) * 0.5)
    major = where(large, major * 2, where(small, major * 2.0**-24, major))
    minor = where(EQUAL(major, 0), 0, ABS(y) / (major * 2))
    re, im = _choose(x < 0, (minor, major), (major, minor))
    re, im = _choose(_is_infinite(y), (ABS(y), y), (re, im))
    return re, COPYSIGN(im, y)


def _times_exp(factor: Node, x: Node) -> Node:
    """`factor * exp(x)`, which may be finite where `exp(x)` is not."""
    root = EXP(where(x > 64, x * 0.5, x))
    return where(x > 64, factor * root * root, factor * root)


def exp(x: Node, y: Node) -> Pair:
    re, im = _times_exp(COS(y), x), where(EQUAL(y, 0), y, _times_exp(SIN(y), x))
    lost = _is_infinite(x) & _is_wild(y)
    return where(lost, MAXIMUM(x, 0), re), where(lost & (x < 0), 0, im)


def expm1(x: Node, y: Node) -> Pair:
    re, im = exp(x, y)
    half = SIN(y * 0.5)
    return where(ABS(x) < 1, EXPM1(x) * COS(y) - half * half * 2, re - 1), im


def _log_length(x: Node, y: Node) -> Node:
    large = _beyond(x, y, 1)
    length = HYPOT(where(large, x * 0.25, x), where(large, y * 0.25, y))
    major, minor = MAXIMUM(ABS(x), ABS(y)), MINIMUM(ABS(x), ABS(y))
    near_one = LOG1P((major - 1) * (major + 1) + minor * minor) * 0.5
    far = LOG(length)
    return where((length > 0.75) & (length < 1.5), near_one, where(large, far + math.log(4), far))


def log(x: Node, y: Node) -> Pair:
    return _log_length(x, y), ATAN2(y, x)


def _log_to_base(base: float) -> Callable[[Node, Node], Pair]:
    def function(x: Node, y: Node) -> Pair:
        re, im = log(x, y)
        return re / math.log(base), im / math.log(base)

    return function


def log1p(x: Node, y: Node) -> Pair:
    re, im = log(x + 1, y)
    return where((ABS(x) < 0.5) & (ABS(y) < 0.5), LOG1P(x * (x + 2) + y * y) * 0.5, re), im


def power(a: Node, b: Node, c: Node, d: Node) -> Pair:
    """In float64, since the exponential magnifies the logarithm's error."""
    x, y, p, q = (cast(part, float64) for part in (a, b, c, d))
    re, im = (cast(part, a.dtype) for part in exp(*multiply(p, q, *log(x, y))))
    nothing, to_zero = EQUAL(a, 0) & EQUAL(b, 0) & (c > 0), EQUAL(c, 0) & EQUAL(d, 0)
    return where(to_zero, 1, where(nothing, 0, re)), where(to_zero | nothing, 0, im)


def sigmoid(x: Node, y: Node) -> Pair:
    re, im = tanh(x * 0.5, y * 0.5)
    grown = exp(x, y)
    return _choose(x < 0, divide(*grown, grown[0] + 1, grown[1]), (re * 0.5 + 0.5, im * 0.5))


def _hyperbolic(x: Node, odd: Node, even: Node) -> Pair:
    """`odd * sinh(x)` and `even * cosh(x)`. A zero stays one beside anything."""
    large = ABS(x) > 64
    first = where(large, _times_exp(odd * COPYSIGN(0.5, x), ABS(x)), odd * SINH(x))
    second = where(large, _times_exp(even * 0.5, ABS(x)), even * COSH(x))
    first = where(EQUAL(x, 0), x * COPYSIGN(1, odd), where(EQUAL(odd, 0), odd * COPYSIGN(1, x), first))
    return first, where(EQUAL(even, 0), even, second)


def sinh(x: Node, y: Node) -> Pair:
    re, im = _hyperbolic(x, COS(y), SIN(y))
    return where(_is_infinite(x) & _is_wild(y), x, re), im


def cosh(x: Node, y: Node) -> Pair:
    im, re = _hyperbolic(x, SIN(y), COS(y))
    return where(_is_infinite(x) & _is_wild(y), math.inf, re), im


def tanh(x: Node, y: Node) -> Pair:
    slope, rise = TAN(y), SINH(x)
    stretch = slope * slope + 1
    norm = stretch * rise * rise + 1
    near = stretch * COSH(x) * rise / norm, slope / norm
    far = COPYSIGN(1, x), where(_is_wild(y), 0, SIN(y) * COS(y) * 4 * EXP(ABS(x) * -2))
    re, im = _choose(_is_infinite(x) | ((ABS(x) > 20) & (ABS(y) < math.inf)), far, near)
    return where(EQUAL(x, 0), x, re), where(EQUAL(y, 0), y, im)


def _arcs(x: Node, y: Node) -> tuple[Node, Node, Node]:
    """The real parts of the arcsine and the arccosine, and the imaginary part of the first."""
    (a, b), (c, d), large = sqrt(1 - x, -y), sqrt(x + 1, y), _beyond(x, y, 0.5)
    sine = where(large, ATAN2(x, ABS(y)), ATAN2(x, a * c - b * d))
    cosine = where(large, ATAN2(ABS(y), x), ATAN2(a, c) * 2)
    height = where(large, _log_length(x, y) + math.log(2), ASINH(a * d - b * c))
    return where(EQUAL(x, 0), x, sine), where(EQUAL(x, 0), math.pi / 2, cosine), COPYSIGN(height, y)


def asin(x: Node, y: Node) -> Pair:
    return _arcs(x, y)[::2]


def acos(x: Node, y: Node) -> Pair:
    _, angle, height = _arcs(x, y)
    return angle, -height


def acosh(x: Node, y: Node) -> Pair:
    _, angle, height = _arcs(x, y)
    return ABS(height), COPYSIGN(angle, y)


def atanh(x: Node, y: Node) -> Pair:
    size, length, gap = ABS(x), HYPOT(x, y), HYPOT(1 - ABS(x), y)
    # Beside the pole, the square of the gap would underflow.
    re = where(gap < 2.0**-30, LOG(2 / gap) * 0.5, LOG1P(size * 4 / (gap * gap)) * 0.25)
    near = re, ATAN2(y * 2, (1 - size) * (size + 1) - y * y) * 0.5
    quarter = where(NOT_EQUAL(length, length), length, where(NOT_EQUAL(y, y), y, math.pi / 2))
    far = where(EQUAL(length, math.inf), 0, size / length / length), quarter
    re, im = _choose(_beyond(x, y, 0.5), far, near)
    return COPYSIGN(where(EQUAL(x, 0), 0, re), x), COPYSIGN(im, y)


def _turned(odd: Callable[[Node, Node], Pair]) -> Callable[[Node, Node], Pair]:
    """`-i f(iz)`, which for these functions only exchanges the parts."""
    return lambda x, y: odd(y, x)[::-1]


FORMULAS: dict[str, Callable[..., Pair | Node]] = {
    "abs": HYPOT,
    "acos": acos,
    "acosh": acosh,
    "add": lambda a, b, c, d: (a + c, b + d),
    "asin": asin,
    "asinh": _turned(asin),
    "atan": _turned(atanh),
    "atanh": atanh,
    "cos": lambda x, y: cosh(-y, x),
    "cosh": cosh,
    "divide": divide,
    "equal": lambda a, b, c, d: EQUAL(a, c) & EQUAL(b, d),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "multiply": multiply,
    "negative": lambda x, y: (-x, -y),
    "not_equal": lambda a, b, c, d: NOT_EQUAL(a, c) | NOT_EQUAL(b, d),
    "pow": power,
    "round": lambda x, y: (ROUND(x), ROUND(y)),
    "sigmoid": sigmoid,
    "sign": sign,
    "sin": _turned(sinh),
    "sinh": sinh,
    "sqrt": sqrt,
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "tan": _turned(tanh),
    "tanh": tanh,
}
