"""Element types by their numbers and names in ONNX, and arrays over memory that a caller gives."""

import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from treadle import _limits
from treadle._errors import ArgumentTypeError, TreadleError
from treadle._graph.dtypes import DType
from treadle._storage import Array
from treadle.compat.onnxruntime._exceptions import CallError, recast
from treadle.onnx._nibbles import WIDTHS

CODES = {helper.tensor_dtype_to_np_dtype(code): code for code in helper.get_all_tensor_dtypes()}
_NUMBERS = {code: dtype for dtype, code in CODES.items() if dtype.kind not in "Oc"}
GIVEN_AS_BITS = _NUMBERS[TensorProto.FLOAT8E4M3FN]
_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


def element_name(code: int) -> str:
    return _NAMES.get(code, "undefined")


def numeric_dtype(element_type: Any) -> DType:
    """From one of ONNX's numbers for a type, or from anything that NumPy takes for one."""
    try:
        code = element_type if isinstance(element_type, int) else CODES[np.dtype(element_type)]
        return _NUMBERS[code]
    except (KeyError, TypeError):
        raise CallError(f"a value holds real numbers or booleans, not type {element_type!r}") from None


def as_given(result: Any) -> Any:
    """onnxruntime gives one of the 8-bit floats as its bits. It has no array for the other narrow types."""
    return (
        result.view(np.uint8) if isinstance(result, np.ndarray) and result.dtype == GIVEN_AS_BITS else result
    )


def require_bytes(dtype: DType) -> None:
    if dtype in WIDTHS or dtype.hasobject:
        raise CallError(f"elements of {element_name(CODES[dtype])} have no address; pass them as an array")


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise ArgumentTypeError(f"a shape is a list of integers, not {shape!r}") from None
    try:
        _limits.check_shape("the value", sizes)
    except TreadleError as error:
        raise recast(error, CallError) from None
    return sizes


def at_address(address: int, shape: Sequence[int], element_type: Any, owner: object = None) -> Array:
    """An array over the caller's memory, which the caller or `owner` keeps alive."""
    dtype, shape = numeric_dtype(element_type), checked_shape(shape)
    require_bytes(dtype)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if operator.index(address) <= 0:
        raise CallError(f"{address} is not the address of a buffer")
    layout = {"data": (int(address), False), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner)).view(dtype).reshape(shape)
