"""The code for one elementwise operation, on any number of lanes."""

import functools
import operator
from collections.abc import Callable

from treadle._backends.codegen import maths
from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.conversions import convert, decode, encode, in_memory, rounded
from treadle._backends.codegen.maths.remainder import fmod
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value, intrinsic, maximum, minimum, select
from treadle._compiler.operations import Limited
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, bool_, uint32, uint64, unsigned
from treadle._graph.elementwise import (
    NEXTAFTER,
    TABLE,
    THREEFRY_PARITY,
    THREEFRY_ROTATIONS,
    Bitcast,
    Cast,
    Where,
)
from treadle._graph.node import Operation


def apply(operation: Operation, operands: list[Value], source: DType, result: DType) -> Value:
    """`source` is the first operand's dtype in the graph, which for a half is not that of its register."""
    if isinstance(operation, Where):
        return select(*operands)
    if isinstance(operation, Limited):
        return operands[0]
    if isinstance(operation, Cast):
        return convert(operands[0], result)
    if isinstance(operation, Bitcast):
        return decode(encode(operands[0], source).view(in_memory(result)), result)
    if operation is NEXTAFTER:
        return _next_after(operands[0], operands[1], source)
    table = _FLOATS if dtypes.is_float(source) else _BOOLS if source == bool_ else _INTEGERS
    return rounded(table[_SAME_VALUES.get(operation.name, operation.name)](*operands), result)


def scatter(kind: str, dtype: DType, place: Pointer, raw: Value, mask: Value | None) -> None:
    """Combine elements, as they lie in memory, into those at `place`."""
    if kind != "set":
        operands = [decode(x, dtype) for x in (place.load(raw.lanes, mask), raw)]
        raw = encode(apply(TABLE[kind], operands, dtype, dtype), dtype)
    place.store(raw, mask)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, select(x.equals(0), 0, x)))


def _extreme(choose: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """NaN wins. Without the fence, LLVM merges the two choices, and no longer uses `maxps`."""
    return select(a.differs(a), a, intrinsic("arithmetic.fence", choose(a, b)))


def _next_after(a: Value, b: Value, dtype: DType) -> Value:
    def bits(x: Value) -> Value:
        return encode(x, dtype).view(unsigned(dtype))

    least = bits(b) & 1 << (dtype.itemsize * 8 - 1) | 1
    step = select(a.equals(0), least, select((a < b).equals(a > 0), bits(a) + 1, bits(a) - 1))
    return select(
        a.differs(a) | b.differs(b), a + b, select(a.equals(b), b, decode(step.view(in_memory(dtype)), dtype))
    )


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's `//` and `%`, from the exact remainder."""
    rest = fmod(a, b)
    wraps = rest.differs(0) & (b < 0).differs(rest < 0)
    quotient = (a - rest) / b - wraps.to(a.dtype)
    quotient = select(quotient.equals(0), intrinsic("copysign", 0, a / b), _nearest(quotient))
    rest = select(rest.equals(0), intrinsic("copysign", 0, b), select(wraps, rest + b, rest))
    return select(b.equals(0), a / b, quotient), rest


def _nearest(x: Value) -> Value:
    floor = intrinsic("floor", x)
    return select(x - floor > 0.5, floor + 1, floor)


def _truncated_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """A zero divisor gives 0, and MIN / -1 wraps. Either would trap in the processor."""
    negates = b.equals(-1) if a.dtype.kind == "i" else a.builder.constant(False, bool_, a.lanes)
    safe = select(b.equals(0) | negates, 1, b)
    quotient = a / safe
    return select(b.equals(0), 0, select(negates, -a, quotient)), a - quotient * safe


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    quotient, rest = _truncated_divmod(a, b)
    wraps = rest.differs(0) & (b < 0).differs(rest < 0)
    return quotient - wraps.to(a.dtype), select(wraps, rest + b, rest)


def _integer_power(base: Value, exponent: Value) -> Value:
    vanishes = (exponent < 0) & abs(base).differs(1)
    left = Variable(select(exponent < 0, exponent & 1, exponent))
    square, result = Variable(base), Variable(base.like(1))
    with base.builder.repeat(lambda: left.value.differs(0).any()):
        result.value = select((left.value & 1).equals(1), result.value * square.value, result.value)
        square.value *= square.value
        left.value >>= 1
    return select(vanishes, 0, result.value)


def _shift(x: Value, count: Value, left: bool) -> Value:
    """Shifting by the width or more shifts everything out, where LLVM would give poison."""
    last = x.dtype.itemsize * 8 - 1
    beyond = count.view(unsigned(x.dtype)) > last
    count = select(beyond, last, count)
    if not left and x.dtype.kind == "i":
        return x >> count
    return select(beyond, 0, x << count if left else x >> count)


def _random_bits(key: Value, counter: Value) -> Value:
    keys = [key.to(uint32), (key >> 32).to(uint32)]
    keys.append(keys[0] ^ keys[1] ^ THREEFRY_PARITY)
    low, high = counter.to(uint32) + keys[0], (counter >> 32).to(uint32) + keys[1]
    for turn in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(turn - 1) % 2]:
            low += high
            high = intrinsic("fshl", high, high, rotation) ^ low
        low, high = low + keys[turn % 3], high + (keys[(turn + 1) % 3] + turn)
    return high.to(uint64) << 32 | low.to(uint64)


Table = dict[str, Callable[..., Value]]

_SAME_VALUES = {"at_least": "maximum", "at_most": "minimum"}

_BOOLS: Table = {
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "add": operator.or_,
    "multiply": operator.and_,
    "maximum": operator.or_,
    "minimum": operator.and_,
}
_NUMBERS: Table = _BOOLS | {
    "negative": operator.neg,
    "abs": abs,
    "sign": _sign,
    "relu": lambda x: select(x <= 0, 0, x),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_INTEGERS: Table = _NUMBERS | {
    "maximum": maximum,
    "minimum": minimum,
    "floor_divide": lambda a, b: _integer_divmod(a, b)[0],
    "remainder": lambda a, b: _integer_divmod(a, b)[1],
    "fmod": lambda a, b: _truncated_divmod(a, b)[1],
    "pow": _integer_power,
    "left_shift": functools.partial(_shift, left=True),
    "right_shift": functools.partial(_shift, left=False),
    "random_bits": _random_bits,
}
_FLOATS: Table = {
    **_NUMBERS,
    **maths.FUNCTIONS,
    **{name: functools.partial(intrinsic, name) for name in ("floor", "ceil", "trunc", "sqrt", "copysign")},
    "round": functools.partial(intrinsic, "rint"),
    "divide": operator.truediv,
    "maximum": functools.partial(_extreme, maximum),
    "minimum": functools.partial(_extreme, minimum),
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
    "fmod": fmod,
}
