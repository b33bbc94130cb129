"""Converting between element types."""

import re

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import Bitcast
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle.onnx._nibbles import WIDTHS
from treadle.onnx._operators import hosted, narrow
from treadle.onnx._operators.common import check_choice, element_type
from treadle.onnx._operators.registry import operator
from treadle.onnx._strings import STRING
from treadle.onnx._values import NARROW, AnyTensor, Narrow, Strings, codes_of, holder_of

# As in C, a number may be followed by anything.
_INTEGER = re.compile(r"\s*[-+]?\d{1,20}(?!\d)", re.ASCII)
_FLOAT = re.compile(r"\s*[-+]?(inf|nan|(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?)", re.ASCII | re.IGNORECASE)
_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


@operator("Cast", since=6)
def cast_to(x: AnyTensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> AnyTensor:
    return converted(x, element_type(to), saturate, round_mode)


@operator("CastLike", since=15)
def cast_like(x: AnyTensor, target: AnyTensor, *, saturate: int = 1, round_mode: str = "up") -> AnyTensor:
    return converted(x, target.dtype, saturate, round_mode)


def converted(x: AnyTensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> AnyTensor:
    if x.dtype == dtype:
        return x
    values = _parsed(x, dtype) if isinstance(x, Strings) else narrow.numbers(x)
    if dtype == STRING:
        return _spelled(values)
    if dtype in NARROW:
        check_choice("round_mode", round_mode, ("up", "down", "nearest"))
        return narrow.narrowed(values, dtype, bool(saturate), round_mode)
    return cast(values, dtype)


def _parsed(x: Strings, dtype: DType) -> Tensor:
    if "float" in dtype.name:
        return hosted.as_numbers(_read_float, x, dtype=tr.float64)
    return hosted.as_numbers(_read_integer, x, dtype=tr.int64)


def _read_float(text: str) -> float:
    if not (found := _FLOAT.match(text)):
        raise ArgumentError(f"Cast: the string {text[:40]!r} is not a number")
    return float(found[0])


def _read_integer(text: str) -> int:
    """As the bits of an int64."""
    if not (found := _INTEGER.match(text)) or not -(2**63) <= (number := int(found[0])) < 2**64:
        raise ArgumentError(f"Cast: the string {text[:40]!r} is not an integer of 64 bits")
    return number - 2**64 if number >= 2**63 else number


def _spelled(x: Tensor) -> Strings:
    if dtypes.is_float(x.dtype):
        return hosted.as_strings(_spell_float, cast(x, tr.float64))
    return hosted.as_strings(str, cast(x, tr.uint8) if x.dtype == tr.bool else x)


def _spell_float(number: float) -> str:
    """With eight digits, as onnxruntime has it."""
    text = f"{number:.8g}"
    return _SPELLINGS.get(text, text)


@operator("BitCast", since=26)
def bit_cast(x: Tensor | Narrow, *, to: int) -> Tensor | Narrow:
    dtype = element_type(to)
    if dtype == STRING or (width := _width(dtype)) != _width(x.dtype):
        raise DTypeError(f"the bits of {x.dtype} cannot be read as {dtype}, which has another width")
    bits, holder = codes_of(x), holder_of(dtype)
    if holder == bits.dtype or tr.bool in (holder, bits.dtype):  # a bool is the byte 0 or 1
        bits = cast(bits, holder)
    else:
        bits = apply(Bitcast(holder), bits)
    if width < 8:  # the spare bits extend the sign, if there is one
        bits = (bits << (8 - width)) >> (8 - width)
    return Narrow(bits, dtype) if dtype in NARROW else bits


def _width(dtype: DType) -> int:
    return WIDTHS.get(dtype, 8 * dtype.itemsize)
