"""Where onnxruntime defines its classes, and so where editors import them from."""

# ruff: noqa: F401, F403
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime import _interface
from treadle.compat.onnxruntime._devices import check_and_normalize_provider_args, get_ort_device_type
from treadle.compat.onnxruntime._interface import *
from treadle.compat.onnxruntime._session import Session
from treadle.compat.onnxruntime.capi import onnxruntime_pybind11_state as C

__all__: list[str] = []

globals().update(_interface.STAND_INS)
explain_module(__name__)
