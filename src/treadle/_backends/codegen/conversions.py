"""Between dtypes, and between memory and registers.

In registers a bool is one bit, and a half is the float32 of the same value. Halves convert by integer
operations, which every processor has.
"""

from treadle._backends.codegen.values import Value, minimum, select
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, bfloat16, bool_, float16, float32, float64, uint8, uint16, uint32

INFINITY = 0x7F800000
EXPONENT_GAP = (127 - 15) << 23
"""Between float32's exponent bias and float16's."""


def in_memory(dtype: DType) -> DType:
    return uint8 if dtype == bool_ else uint16 if dtype in dtypes.HALVES else dtype


def decode(raw: Value, dtype: DType) -> Value:
    if dtype == bfloat16:
        return (raw.to(uint32) << 16).view(float32)
    if dtype != float16:
        return raw.to(dtype)
    bits = raw.to(uint32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, bits.like(2 * EXPONENT_GAP), EXPONENT_GAP)
    subnormal = (magnitude.to(dtypes.int32).to(float32) * 2.0**-24).view(uint32)
    return (select(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16).view(float32)


def encode(x: Value, dtype: DType) -> Value:
    """Halves round to nearest, ties to even."""
    if dtype not in dtypes.HALVES:
        return x.to(in_memory(dtype))
    bits = x.view(uint32)
    if dtype == bfloat16:
        return (select(x.differs(x), bits | 0x400000, bits + (bits >> 16 & 1) + 0x7FFF) >> 16).to(uint16)
    magnitude = bits & 0x7FFFFFFF
    normal = minimum((magnitude - EXPONENT_GAP + (magnitude >> 13 & 1) + 0xFFF) >> 13, 0x7C00)
    subnormal = (abs(x) + 0.5).view(uint32) - 0x3F000000  # one ulp of 0.5 is the least float16
    finite = select(abs(x) < 2.0**-14, subnormal, normal)
    return (select(magnitude > INFINITY, 0x7E00, finite) | bits >> 16 & 0x8000).to(uint16)


def rounded(x: Value, dtype: DType) -> Value:
    return decode(encode(x, dtype), dtype) if dtype in dtypes.HALVES else x


def convert(x: Value, dtype: DType) -> Value:
    if dtype == float16 and x.dtype == float64:
        return rounded(_to_odd(x), dtype)
    if dtype in dtypes.HALVES:
        return rounded(x.to(float32), dtype)
    if not (dtypes.is_float(x.dtype) and dtype in dtypes.INTEGERS):
        return x.to(dtype)
    lowest, highest = dtypes.limits(dtype)
    if dtype.itemsize < 4:  # a float holds its limits exactly, so it can be clamped as one
        x = select(x.differs(x), 0, x) if lowest else x
        x = select(x > lowest, x, lowest)
        return select(x < highest, x, highest).to(dtypes.int32).to(dtype)
    above, below = x >= highest + 1, x <= lowest
    inside = select(above | below | x.differs(x), 0, x).to(dtype)
    return select(above, highest, select(below, lowest, inside))


def _to_odd(x: Value) -> Value:
    """A float32 that keeps a trace of the bits it lost, so that rounding it again is right."""
    bits = x.view(dtypes.uint64)
    lost = (1 << 29) - 1
    return ((bits | (bits & lost) + lost) & ~lost).view(float64).to(float32)
