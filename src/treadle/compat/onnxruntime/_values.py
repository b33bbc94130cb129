"""OrtValue: a handle on an array's memory, or on a result of another kind."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from onnx import TensorProto

from treadle._errors import ArgumentTypeError
from treadle._graph import dtypes
from treadle._storage import Array, Buffer
from treadle._tensor.functions import interchange
from treadle.compat.onnxruntime._devices import OrtDevice, OrtMemoryInfo, require_cpu
from treadle.compat.onnxruntime._elements import (
    CODES,
    GIVEN_AS_BITS,
    as_given,
    at_address,
    checked_shape,
    element_name,
    numeric_dtype,
    require_bytes,
)
from treadle.compat.onnxruntime._exceptions import CallError
from treadle.onnx._nibbles import WIDTHS, packed_size, stored_size, unpacked


class OrtValue:
    """Make one with `ortvalue_from_numpy`, `ortvalue_from_shape_and_type` or `from_dlpack`."""

    _content: Any
    """An array, a list or a dict, or None for an empty optional."""
    _type: str

    def __init__(self, ortvalue: OrtValue, numpy_obj: Array | None = None, session: object = None) -> None:
        if not isinstance(ortvalue, OrtValue):
            raise ArgumentTypeError("make an OrtValue with OrtValue.ortvalue_from_numpy(array)")
        vars(self).update(vars(ortvalue))

    @classmethod
    def _of(cls, content: Any, type_name: str = "") -> Self:
        value = cls.__new__(cls)
        value._content, value._type = content, type_name
        return value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: Array,
        /,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """It shares the array's memory, if that is contiguous."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise CallError(f"a value is made from a NumPy array, not a {type(numpy_obj).__name__}")
        return cls._of(np.asarray(numpy_obj, numeric_dtype(numpy_obj.dtype.newbyteorder("=")), order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """The same bits, as another type of that width. Those of a type narrower than a byte are copied."""
        array, dtype = cls.ortvalue_from_numpy(data)._tensor(), numeric_dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise CallError(f"{array.dtype} cannot be read as {dtype}, whose width differs")
        if dtype in WIDTHS:
            packed = array.reshape(-1).view(np.uint8)[: packed_size(array.size, dtype)]
            return cls._of(unpacked(packed, array.size, dtype).reshape(array.shape))
        return cls._of(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        """It starts as zeros."""
        require_cpu(device_type if memory_info is None else OrtDevice(memory_info._device_type, 0, 0))
        array = Buffer.empty(checked_shape(shape), numeric_dtype(element_type)).array
        array.fill(0)
        return cls._of(array)

    @classmethod
    def from_dlpack(cls, data: Any, /, is_bool_tensor: bool = False) -> Self:
        """Share the memory of another library's CPU array, or of a capsule."""
        capsule = type(data).__name__ == "PyCapsule"
        if not capsule and not hasattr(data, "__dlpack__"):
            raise ArgumentTypeError(f"from_dlpack: a {type(data).__name__} has no __dlpack__ method")
        source: Any = interchange._Relabelled(
            SimpleNamespace(__dlpack__=lambda **_: data) if capsule else data
        )
        try:
            array = np.from_dlpack(source)
        except KeyError:
            raise ArgumentTypeError("from_dlpack: the capsule holds no tensor, or has been used") from None
        except (BufferError, RuntimeError) as error:
            raise CallError(f"from_dlpack: {error}") from None
        if not array.flags.c_contiguous:
            raise CallError("from_dlpack: the tensor must be contiguous")
        dtype = dtypes.bfloat16 if source.is_bfloat else dtypes.bool_ if is_bool_tensor else array.dtype
        if capsule:  # NumPy takes one of the older kind as read-only
            array = at_address(array.ctypes.data, array.shape, array.dtype, array)
        return cls._of(array.view(numeric_dtype(dtype)))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: object) -> Self:
        raise CallError("sparse tensors are not implemented by Treadle; feed a dense array")

    def as_sparse_tensor(self) -> Any:
        raise CallError(f"the value is a {self.data_type()}, not a sparse tensor")

    def numpy(self) -> Array:
        """The tensor, in the same memory."""
        return as_given(self._tensor().view())  # type: ignore[no-any-return]

    def _tensor(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise CallError(
                f"the value is {f'a {self._type}' if self.has_value() else 'empty'}, not a tensor"
            )
        return self._content

    def data_ptr(self) -> int:
        require_bytes(self._tensor().dtype)
        return self._tensor().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        return f"tensor({element_name(self.element_type())})" if self.is_tensor() else self._type

    def element_type(self) -> int:
        if self.is_tensor_sequence():
            return TensorProto.DataType.Value(self._type.rpartition("(")[2].rstrip(")").upper())
        return CODES.get(self._tensor().dtype, TensorProto.STRING)

    def tensor_size_in_bytes(self) -> int:
        return stored_size(self._tensor())

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and "map(" not in self._type

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copy in as many elements of the same type. The address and the shape stay."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise ArgumentTypeError(
                f"update_inplace takes an array or an OrtValue, not {type(data).__name__}"
            )
        target, source = self._tensor(), data._tensor() if isinstance(data, OrtValue) else data
        if source.dtype == np.uint8 and target.dtype == GIVEN_AS_BITS:
            source = source.view(GIVEN_AS_BITS)
        if (source.size, source.dtype) != (target.size, target.dtype):
            raise CallError(
                f"{source.dtype}{list(source.shape)} does not fit a value of {target.dtype}{self.shape()}"
            )
        if not target.flags.writeable:
            raise CallError("the value was made from a read-only array")
        target[...] = source.reshape(target.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        array = self._tensor()
        if array.dtype not in dtypes.ALL:
            raise CallError(f"a {self.data_type()} cannot pass through DLPack; use numpy()")
        if array.dtype != dtypes.bfloat16:
            return array.__dlpack__(**options)
        capsule = array.view(np.uint16).__dlpack__(**options)
        interchange._type_code(capsule).value = interchange._BFLOAT
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return interchange.CPU

    # onnxruntime wraps a native value, and clients reach through for it.
    def _get_c_value(self) -> Self:
        return self

    _ortvalue, to_dlpack = property(_get_c_value), __dlpack__


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, size: int) -> None:
        """No effect: a list grows by itself."""

    def dlpack_at(self, index: int) -> Any:
        return self[index].__dlpack__()

    def element_type_at(self, idx: int) -> int:
        return self[idx].element_type()

    def to_dlpacks(self, to_tensor: Any) -> list[Any]:
        return [x.__dlpack__() if to_tensor is None else to_tensor(x.__dlpack__()) for x in self]


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise CallError(f"copy_tensors got {len(src)} sources and {len(dst)} destinations")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
