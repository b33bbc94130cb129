"""Translating the names of a session's types. PyTorch is imported only to give one of its own."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from treadle._errors import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime._absent import stand_in
from treadle.compat.onnxruntime._describing import NodeArg
from treadle.compat.onnxruntime._session import Session

__all__ = ["TypeHelper"]

_CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items() if code}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: Session, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: Session, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _CODES:
            raise ArgumentError(f"{ort_type!r} is not the type of a tensor, such as 'tensor(float)'")
        return _CODES[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _scalar_type(_dtype(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(_dtype(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        torch, name = importlib.import_module("torch"), np.dtype(numpy_type).name
        if not isinstance(found := getattr(torch, name, None), torch.dtype):
            raise ArgumentError(f"PyTorch has no type for {name}")
        return found

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        try:
            return _scalar_type(np.dtype(str(torch_type).removeprefix("torch.")))
        except TypeError:
            raise ArgumentError(f"NumPy has no type for {torch_type}") from None

    @staticmethod
    def get_io_onnx_type_map(ort_session: Session) -> dict[str, int]:
        return _types(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Session) -> dict[str, type]:
        return _types(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: Session) -> dict[str, Any]:
        return _types(ort_session, TypeHelper.ort_type_to_torch_type)


def _dtype(ort_type: str) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(TypeHelper.ort_type_to_onnx_type(ort_type))


def _scalar_type(dtype: np.dtype[Any]) -> type:
    if dtype.hasobject:
        raise ArgumentError("NumPy has no one type for strings")
    return bool if dtype.kind == "b" else dtype.type


def _type_of(name: str, values: Iterable[NodeArg]) -> str:
    types = {x.name: x.type for x in values}
    if name not in types:
        raise ArgumentError(f"{name!r} is not found among {list(types)}")
    return types[name]


def _types(session: Session, translate: Callable[[str], Any]) -> dict[str, Any]:
    return {x.name: translate(x.type) for x in (*session.get_inputs(), *session.get_outputs())}


for _name in ("CudaSession", "GpuBinding", "GpuBindingManager", "IOBindingHelper"):
    globals()[_name] = stand_in(f"{__name__}.{_name}", "Bind each tensor with session.io_binding()")

explain_module(__name__)
