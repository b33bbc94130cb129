"""The table of elementwise operations. Operands broadcast, and share one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from treadle._errors import DTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, bool_
from treadle._graph.movement import together
from treadle._graph.node import Gradients, Node, Operation, Signature, constant
from treadle._graph.shapes import broadcast_shapes, common_dtype
from treadle._records import record

Derivative = Callable[..., "Node | tuple[Node | None, ...]"]

TABLE: dict[str, Elementwise] = {}


class Pointwise(Operation):
    """Each element of the result depends only on the same element of the broadcast inputs."""

    __slots__ = ()

    def batch(self, *inputs: Node) -> Node:
        return self(*together(*inputs))


class Elementwise(Pointwise):
    """A row of the table. `derivative` maps (cotangent, result, *operands) to the operands' cotangents."""

    def __init__(
        self,
        name: str,
        accepts: Collection[DType],
        derivative: Derivative | None = None,
        *,
        exact: bool = False,
        result: DType | None = None,
    ) -> None:
        self._name, self.accepts, self.derivative, self.result = name, frozenset(accepts), derivative, result
        self.exact = exact  # type: ignore[misc]
        TABLE[name] = self

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return self._name

    def __call__(self, *operands: Node | float) -> Node:
        first, last = operands[0], operands[-1]
        if type(first) is not Node or type(last) is not Node or len(operands) > 2:
            dtype = next(x.dtype for x in operands if isinstance(x, Node))
            operands = tuple([x if isinstance(x, Node) else constant(x, dtype) for x in operands])
        nodes: tuple[Node, ...] = operands  # type: ignore[assignment]
        if nodes[0].dtype.kind == "c":
            return complex_numbers.OnComplex(self)(*nodes)
        return Node(self, nodes, *self.infer(*nodes))

    def infer(self, *operands: Node) -> Signature:
        dtype = common_dtype(self._name, operands)
        if dtype not in self.accepts:
            names = ", ".join(str(option) for option in ALL if option in self.accepts)
            raise DTypeError(f"{self._name}: dtype {dtype} is not supported; cast to one of {names}")
        shape = broadcast_shapes(self._name, [x.shape for x in operands])
        return shape, dtype if self.result is None else self.result

    def gradient(self, g: Node, result: Node, *operands: Node) -> Gradients:
        if self.derivative is None:
            return [None] * len(operands)
        if self in (ADD, SUBTRACT):
            parts = self.derivative(g, result, *operands)  # which computes nothing that could round
        else:
            parts = self.derivative(*map(widen, (g, result, *operands)))
        return parts if isinstance(parts, tuple) else [parts]


@record
class Where(Pointwise):
    exact = True

    def infer(self, condition: Node, a: Node, b: Node) -> Signature:
        if condition.dtype != bool_:
            raise DTypeError(f"where: the condition must be bool, not {condition.dtype}")
        return broadcast_shapes("where", [condition.shape, a.shape, b.shape]), common_dtype("where", [a, b])

    def gradient(self, g: Node, result: Node, condition: Node, a: Node, b: Node) -> Gradients:
        return None, where(condition, g, 0), where(condition, 0, g)


@record
class Cast(Pointwise):
    """Floats become integers by truncation, saturating at the ends of the range; NaN becomes 0.

    Complex numbers become reals by losing their imaginary parts, which only gradients may do.
    """

    dtype: DType
    exact = True

    def infer(self, x: Node) -> Signature:
        return x.shape, self.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [cast(g, x.dtype)]


@record
class Bitcast(Pointwise):
    dtype: DType
    exact = True

    def infer(self, x: Node) -> Signature:
        if x.dtype.itemsize != self.dtype.itemsize or not {x.dtype, self.dtype}.issubset(NUMBERS):
            raise DTypeError(f"bitcast: the bits of {x.dtype} cannot be read as {self.dtype}")
        return x.shape, self.dtype


def where(condition: Node, a: Node | float, b: Node | float) -> Node:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Node))
    return Where()(condition, *[x if isinstance(x, Node) else constant(x, dtype) for x in (a, b)])


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Cast(dtype)(x)


def widen(x: Node) -> Node:
    return cast(x, dtypes.accumulator(x.dtype))


def quotient_or_zero(a: Node, b: Node) -> Node:
    """`a / b`, or 0 where `b` is. The divisor is guarded too, or the next derivative would be NaN."""
    zero = EQUAL(b, 0)
    return where(zero, 0, a / where(zero, 1, b))


def _power_derivative(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    # The guards give the limits at a**0 and 0**b, where the formulas have 0 * inf.
    flat = EQUAL(a, 0) & LESS_EQUAL(0, b)
    return g * (b * POW(a, where(EQUAL(b, 0), 0, b - 1))), g * (y * LOG(where(flat, 1, a)))


def _maximum_derivative(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    share = where(EQUAL(a, b), g * 0.5, g)
    return where(a < b, 0, share), where(b < a, 0, share)


def _bound_derivative(g: Node, low: Node, high: Node) -> tuple[Node, Node]:
    """The cotangents of a value and of its bound, which takes over once `low` exceeds `high`."""
    return where(LESS_EQUAL(low, high), g, 0), where(high < low, g, 0)


def _atan2_derivative(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    scale = quotient_or_zero(g, a * a + b * b)
    return scale * b, -scale * a


def _hypot_derivative(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return g * quotient_or_zero(a, y), g * quotient_or_zero(b, y)


BITS = (bool_, *INTEGERS)

NEGATIVE = Elementwise("negative", NUMBERS, lambda g, y, x: -g, exact=True)
ABS = Elementwise("abs", NUMBERS, lambda g, y, x: where(x > 0, g, where(x < 0, -g, 0)), exact=True)
SIGN = Elementwise("sign", NUMBERS, exact=True)
RELU = Elementwise("relu", NUMBERS, lambda g, y, x: where(LESS_EQUAL(y, 0), 0, g), exact=True)
FLOOR = Elementwise("floor", FLOATS, exact=True)
CEIL = Elementwise("ceil", FLOATS, exact=True)
TRUNC = Elementwise("trunc", FLOATS, exact=True)
ROUND = Elementwise("round", FLOATS, exact=True)
SQRT = Elementwise("sqrt", FLOATS, lambda g, y, x: g / (y * 2), exact=True)
CBRT = Elementwise("cbrt", FLOATS, lambda g, y, x: g / (y * y * 3))
EXP = Elementwise("exp", FLOATS, lambda g, y, x: g * y)
EXPM1 = Elementwise("expm1", FLOATS, lambda g, y, x: g * EXP(x))
LOG = Elementwise("log", FLOATS, lambda g, y, x: g / x)
LOG1P = Elementwise("log1p", FLOATS, lambda g, y, x: g / (x + 1))
LOG2 = Elementwise("log2", FLOATS, lambda g, y, x: g / (x * math.log(2)))
LOG10 = Elementwise("log10", FLOATS, lambda g, y, x: g / (x * math.log(10)))
SIN = Elementwise("sin", FLOATS, lambda g, y, x: g * COS(x))
COS: Elementwise = Elementwise("cos", FLOATS, lambda g, y, x: -g * SIN(x))
TAN = Elementwise("tan", FLOATS, lambda g, y, x: g * (y * y + 1))
ASIN = Elementwise("asin", FLOATS, lambda g, y, x: g / SQRT((1 - x) * (1 + x)))
ACOS = Elementwise("acos", FLOATS, lambda g, y, x: -g / SQRT((1 - x) * (1 + x)))
ATAN = Elementwise("atan", FLOATS, lambda g, y, x: g / (x * x + 1))
SINH = Elementwise("sinh", FLOATS, lambda g, y, x: g * COSH(x))
COSH: Elementwise = Elementwise("cosh", FLOATS, lambda g, y, x: g * SINH(x))
TANH = Elementwise("tanh", FLOATS, lambda g, y, x: g * (1 - y * y))
ASINH = Elementwise("asinh", FLOATS, lambda g, y, x: g / HYPOT(x, 1))
ACOSH = Elementwise("acosh", FLOATS, lambda g, y, x: g / (SQRT(x - 1) * SQRT(x + 1)))
ATANH = Elementwise("atanh", FLOATS, lambda g, y, x: g / ((1 - x) * (1 + x)))
SIGMOID = Elementwise("sigmoid", FLOATS, lambda g, y, x: g * y * (1 - y))
ERF = Elementwise("erf", FLOATS, lambda g, y, x: g * EXP(-x * x) * (2 / math.sqrt(math.pi)))

ADD = Elementwise("add", ALL, lambda g, y, a, b: (g, g), exact=True)
SUBTRACT = Elementwise("subtract", NUMBERS, lambda g, y, a, b: (g, -g), exact=True)
MULTIPLY = Elementwise("multiply", ALL, lambda g, y, a, b: (g * b, g * a), exact=True)
DIVIDE = Elementwise("divide", FLOATS, lambda g, y, a, b: (g / b, -g * y / b), exact=True)
FLOOR_DIVIDE = Elementwise("floor_divide", NUMBERS, exact=True)
REMAINDER = Elementwise("remainder", NUMBERS, lambda g, y, a, b: (g, -g * FLOOR_DIVIDE(a, b)), exact=True)
FMOD = Elementwise("fmod", NUMBERS, lambda g, y, a, b: (g, -g * ROUND((a - y) / b)), exact=True)
POW = Elementwise("pow", NUMBERS, _power_derivative)
MAXIMUM = Elementwise("maximum", ALL, _maximum_derivative, exact=True)
MINIMUM = Elementwise("minimum", ALL, lambda g, y, a, b: _maximum_derivative(g, y, b, a), exact=True)
# The same values. But on a bound, the first operand keeps the whole gradient.
AT_LEAST = Elementwise("at_least", ALL, lambda g, y, x, low: _bound_derivative(g, low, x), exact=True)
AT_MOST = Elementwise("at_most", ALL, lambda g, y, x, high: _bound_derivative(g, x, high), exact=True)
ATAN2 = Elementwise("atan2", FLOATS, _atan2_derivative)
HYPOT: Elementwise = Elementwise("hypot", FLOATS, _hypot_derivative)
LOGADDEXP = Elementwise("logaddexp", FLOATS, lambda g, y, a, b: (g * SIGMOID(a - b), g * SIGMOID(b - a)))
COPYSIGN = Elementwise("copysign", FLOATS, lambda g, y, a, b: (g * SIGN(a) * SIGN(y), None), exact=True)
NEXTAFTER = Elementwise("nextafter", FLOATS, lambda g, y, a, b: (g, None), exact=True)

EQUAL = Elementwise("equal", ALL, exact=True, result=bool_)
NOT_EQUAL = Elementwise("not_equal", ALL, exact=True, result=bool_)
LESS = Elementwise("less", ALL, exact=True, result=bool_)
LESS_EQUAL: Elementwise = Elementwise("less_equal", ALL, exact=True, result=bool_)

BITWISE_AND = Elementwise("bitwise_and", BITS, exact=True)
BITWISE_OR = Elementwise("bitwise_or", BITS, exact=True)
BITWISE_XOR = Elementwise("bitwise_xor", BITS, exact=True)
BITWISE_INVERT = Elementwise("bitwise_invert", BITS, exact=True)
LEFT_SHIFT = Elementwise("left_shift", INTEGERS, exact=True)
RIGHT_SHIFT = Elementwise("right_shift", INTEGERS, exact=True)

# Threefry-2x32 with 20 rounds, of (key, counter). The low half of each uint64 is the first word.
RANDOM_BITS = Elementwise("random_bits", [dtypes.uint64])
THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA

from treadle._graph import complex_numbers  # noqa: E402
