"""The fifteen dtypes, which are NumPy's own objects, and how they combine."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from treadle._errors import DTypeError

DType = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = (int8, int16, int32, int64)
UNSIGNED = (uint8, uint16, uint32, uint64)
HALVES = (float16, bfloat16)
FLOATS = (*HALVES, float32, float64)
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
ALL = (bool_, *NUMBERS)
"""Those that kernels know."""
COMPLEX = (complex64, complex128)
EVERY = ALL + COMPLEX
COMPLEX_OF = {float32: complex64, float64: complex128}

_CANONICAL = {dtype: dtype for dtype in EVERY}
_FLOATS = frozenset(FLOATS)
_INEXACT = frozenset(FLOATS + COMPLEX)


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or complex, and so has gradients."""
    return dtype in _INEXACT


def real_of(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def as_dtype(specification: Any) -> DType:
    """The dtype that a name, NumPy type or Python type stands for. `float` and `complex` are of 32 bits."""
    if specification is float or specification is complex:
        return float32 if specification is float else complex64
    try:
        return _CANONICAL[np.dtype(specification).newbyteorder("=")]
    except (TypeError, ValueError, SyntaxError, KeyError):
        names = ", ".join(dtype.name for dtype in EVERY)
        raise DTypeError(f"dtype {specification!s} is not supported; use one of {names}") from None


@functools.cache
def promote(first: DType, second: DType) -> DType:
    """The array API's promotion. Across kinds, where it is silent, the higher kind keeps its dtype."""
    if first == second:
        return first
    if is_complex(first) or is_complex(second):
        return complex128 if float64 in (real_of(first), real_of(second)) else complex64
    if is_float(first) != is_float(second):
        return first if is_float(first) else second
    if is_float(first):
        return float64 if float64 in (first, second) else float32
    result = np.promote_types(first, second)
    if is_float(result):
        raise DTypeError(f"no integer dtype holds both {first} and {second}; cast one with astype")
    return _CANONICAL[result]


def accumulator(dtype: DType) -> DType:
    """The dtype in which sums and long formulas are carried."""
    return float32 if dtype in HALVES else dtype


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def limits(dtype: DType) -> tuple[float, float]:
    """The least and greatest values, infinities included."""
    if is_inexact(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
