"""Dtypes, the constants, and what the standard lets a program ask about them."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from math import e, inf, nan, pi
from typing import Any

import ml_dtypes
import numpy as np

from treadle import _settings
from treadle._backends import is_available
from treadle._errors import ArgumentError, DTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from treadle._graph.sizes import Size
from treadle._tensor.conversion import asarray, common_type
from treadle._tensor.devices import choose_device
from treadle._tensor.functions.arguments import Operand, check_option
from treadle._tensor.tensor import Number, Tensor

# fmt: off
__all__ = [
    "__array_namespace_info__", "astype", "bfloat16", "bool", "can_cast", "complex64", "complex128", "e",
    "finfo", "float16", "float32", "float64", "iinfo", "inf", "int8", "int16", "int32", "int64", "isdtype",
    "nan", "newaxis", "pi", "result_type", "uint8", "uint16", "uint32", "uint64",
]
# fmt: on

bool = dtypes.bool_
newaxis = None

_KINDS = {
    "bool": (bool,),
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGERS,
    "real floating": dtypes.FLOATS,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMBERS + dtypes.COMPLEX,
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x)


def astype(x: Operand, dtype: Any, /, *, copy: builtins.bool = True, device: str | None = None) -> Tensor:
    """`x` in another dtype. Floats become integers by truncation, and saturate; NaN becomes 0."""
    if dtype is None:
        raise DTypeError("astype: dtype None is not a dtype; give one such as tr.float32")
    source = x if isinstance(x, Tensor) else asarray(x)
    return asarray(source, as_dtype(dtype), device, copy=copy or None)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype, or of a tensor's."""
    dtype = dtypes.real_of(_dtype_of(type))
    if not dtypes.is_float(dtype):
        raise DTypeError(f"finfo: {dtype} is not a float; for integers, use iinfo")
    facts = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return FloatInfo(
        facts.bits, float(facts.eps), float(facts.max), float(facts.min), float(facts.tiny), dtype
    )


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = _dtype_of(type)
    if dtype not in dtypes.INTEGERS:
        raise DTypeError(f"iinfo: {dtype} is not an integer; for floats, use finfo")
    facts = np.iinfo(dtype)
    return IntegerInfo(facts.bits, facts.max, facts.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, option) for option in kind)
    if isinstance(kind, str):
        check_option("isdtype", "kind", kind, list(_KINDS))
        return as_dtype(dtype) in _KINDS[kind]
    return as_dtype(dtype) == as_dtype(kind)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype in which these tensors, dtypes and Python numbers would meet."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type: needs at least one tensor or dtype")
    numbers = (builtins.bool, int, Size, float, complex, Number)
    found = [_dtype_of(x) for x in arrays_and_dtypes if type(x) not in numbers]
    return common_type("result_type", found, set(map(type, arrays_and_dtypes)))


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether promoting `from_` with `to` gives `to`."""
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return dtypes.promote(source, target) == target
    except DTypeError:
        return False


class Info:
    """The standard's inspection API."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return choose_device(None)

    def devices(self) -> list[str]:
        return list(filter(is_available, _settings.DEVICES))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        choose_device(device)
        return {"real floating": float32, "complex floating": complex64, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """By name. The standard allows only its own here, so the half types are left out."""
        choose_device(device)
        standard = (dtype for dtype in dtypes.EVERY if dtype not in dtypes.HALVES)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """What this namespace supports: its capabilities, devices and dtypes."""
    return Info()
