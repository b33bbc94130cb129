"""The path by which clients import onnxruntime's exceptions."""

from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]

explain_module(__name__)
