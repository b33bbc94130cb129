"""onnxruntime's inner modules. Clients import its exceptions from here, and often much else."""

from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime.capi import (
    _pybind_state,  # noqa: F401
    build_and_package_info,
    onnxruntime_inference_collection,
    onnxruntime_pybind11_state,
)

__all__ = ["build_and_package_info", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]

explain_module(__name__)
