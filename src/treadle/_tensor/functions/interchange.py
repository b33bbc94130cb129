"""Handing values to other libraries, and taking them back."""

import ctypes
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, CopyNeededError, InterchangeError
from treadle._graph import dtypes
from treadle._storage import Array
from treadle._tensor.conversion import asarray, check_cast
from treadle._tensor.tensor import Tensor

__all__ = ["from_dlpack"]

CPU = (1, 0)
"""DLPack's device type and number."""
_UNSIGNED, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Of `DLTensor.dtype.code`, within each kind of capsule."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    """NumPy's DLPack knows no bfloat16, so that crosses NumPy as uint16, relabelled through this field."""
    name = _capsule_name(capsule)
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSET[name])


def to_capsule(
    x: Tensor, stream: Any, version: tuple[int, int] | None, device: Any, copy: bool | None
) -> Any:
    """Memory is shared only if the capsule can mark it read-only, as other tensors may share it too."""
    if stream is not None or device not in (None, CPU):
        raise InterchangeError(
            f"__dlpack__: tensors are on the CPU, not device {device} with stream {stream}"
        )
    marks_read_only = version is not None and version[0] >= 1
    if copy is False and not marks_read_only:
        raise InterchangeError(
            "__dlpack__: before DLPack 1.0, memory cannot be shared read-only; allow a copy"
        )
    array: Any = x.numpy().view(np.uint16) if x.dtype == dtypes.bfloat16 else x.numpy()
    capsule = array.__dlpack__(max_version=version, copy=copy or not marks_read_only)
    if x.dtype == dtypes.bfloat16:
        _type_code(capsule).value = _BFLOAT
    return capsule


class _Relabelled:
    """Another library's array, as NumPy can take it."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        if (code := _type_code(capsule)).value == _BFLOAT:
            code.value, self.is_bfloat = _UNSIGNED, True
        return capsule


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's CPU array. As in `asarray`, it is copied unless `copy` is False."""
    if isinstance(x, Tensor):
        return _imported(x.detach(), device, copy)
    if not hasattr(x, "__dlpack__"):
        raise ArgumentTypeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray")
    source: Any = _Relabelled(x)
    try:
        array = np.from_dlpack(source, copy=False if copy is False else None)
    except (BufferError, RuntimeError) as error:
        raise InterchangeError(f"from_dlpack: {error}") from None
    return _imported(array.view(dtypes.bfloat16) if source.is_bfloat else array, device, copy)


def _imported(x: Tensor | Array, device: str | None, copy: bool | None) -> Tensor:
    if copy is not False:
        return asarray(x, device=device, copy=True)
    try:
        return asarray(x, device=device, copy=False)
    except ArgumentError as error:
        raise CopyNeededError(str(error).replace("asarray", "from_dlpack", 1)) from None


def to_array(x: Tensor, dtype: Any, copy: bool | None) -> Array:
    if copy is False and dtype is not None and x.dtype != dtype:
        raise ArgumentError(f"going from {x.dtype} to {np.dtype(dtype)} needs a copy, but copy=False")
    if dtype is not None:
        check_cast(x.dtype, np.dtype(dtype))
    return np.asarray(x.numpy(), dtype, copy=copy)
