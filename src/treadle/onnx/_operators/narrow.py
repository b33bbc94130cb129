"""Converting to and from the integers of 2 and 4 bits, and the floats of 4 to 8."""

import functools
import math

import ml_dtypes
import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import Bitcast
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import gathered
from treadle.onnx._nibbles import WIDTHS, holder
from treadle.onnx._values import Narrow

POWERS: DType = np.dtype(ml_dtypes.float8_e8m0fnu)


def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def numbers(x: Tensor | Narrow) -> Tensor:
    """The same values in a type that kernels have."""
    if isinstance(x, Tensor):
        return x
    if is_integer(x.dtype):
        return x.codes
    return gathered(_table(x.dtype), cast(x.codes, tr.int64))


def _table(dtype: DType) -> Tensor:
    return tr.asarray(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))


def narrowed(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Narrow:
    """Rounded to the nearest, and on a tie to the even one. An integer type keeps the lowest bits of that."""
    if is_integer(dtype):
        spare = 8 - WIDTHS[dtype]
        whole = cast(tr.round(x), tr.int64) if dtypes.is_float(x.dtype) else x
        return Narrow((cast(whole, holder(dtype)) << spare) >> spare, dtype)
    x = cast(x, tr.float32 if x.dtype.itemsize < 4 or x.dtype == tr.float32 else tr.float64)
    codes = _power_codes(x, saturate, round_mode) if dtype == POWERS else _float_codes(x, dtype, saturate)
    return Narrow(cast(codes, tr.uint8), dtype)


def saturated(levels: Tensor, dtype: DType) -> Narrow:
    """Whole floats as narrow integers, or the nearest that there are."""
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return Narrow(cast(tr.clip(levels, float(limits.min), float(limits.max)), holder(dtype)), dtype)


def _bits(x: Tensor) -> Tensor:
    return apply(Bitcast(np.dtype(f"i{x.dtype.itemsize}")), x)


@functools.cache
def _code(value: float, dtype: DType) -> int:
    """What a type makes of an infinity or NaN that it lacks is its own convention."""
    return int(np.array(value, np.float32).astype(dtype).view(np.uint8))


def _float_codes(x: Tensor, dtype: DType, saturate: bool) -> Tensor:
    narrow = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    wide, width = np.finfo(x.dtype), WIDTHS.get(dtype, 8)
    bias, largest = wide.maxexp - 1, _code(float(narrow.max), dtype)
    size = tr.minimum(abs(x), 2 * float(narrow.max))
    exponent = tr.maximum((_bits(size) >> wide.nmant) - bias, narrow.minexp)
    # In units of the last place, the significand counts on from the exponent's code, and may carry into it.
    unit = apply(Bitcast(x.dtype), (bias + narrow.nmant - exponent) << wide.nmant)
    code = ((exponent - narrow.minexp) << narrow.nmant) + cast(tr.round(size * unit), exponent.dtype)
    code = tr.where(code > largest, largest if saturate or width < 8 else _code(math.inf, dtype), code)
    code = tr.where(tr.isnan(x), _code(math.nan, dtype), code)
    signed = _bits(x) < 0
    if not _code(-0.0, dtype):  # that code is NaN
        signed = signed & (code != 0)
    return tr.where(signed, code | 1 << (width - 1), code)


def _power_codes(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """The code of 2**n is n + 127, and 255 is NaN."""
    x, fraction = abs(cast(x, tr.float64)), 52  # where the smallest power is no subnormal
    step = {"down": 0, "nearest": 1 << (fraction - 1), "up": (1 << fraction) - 1}[round_mode]
    code = ((_bits(tr.minimum(x, 2.0**128)) + step) >> fraction) - (1023 - 127)
    invalid = tr.isnan(x) if saturate else ~((x >= 2.0**-127) & (x <= 2.0**127))
    return tr.where(invalid, 255, tr.clip(code, 0, 254))
