"""onnxruntime's native module: its errors, and the classes and functions that the package has too."""

# ruff: noqa: F403
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime import _absent, _exceptions, _interface
from treadle.compat.onnxruntime._exceptions import *
from treadle.compat.onnxruntime._interface import *
from treadle.compat.onnxruntime._values import OrtValueVector

__all__ = ["OrtValueVector"]
__all__ += _exceptions.__all__

globals().update(_interface.STAND_INS)
for _name in (
    "matmul_2bits",
    "matmul_4bits",
    "matmul_8bits",
    "matmul_bnb4",
    "qdq_matmul_2bits",
    "qdq_matmul_4bits",
):
    _remedy = 'tr.onnx.quantize(model, path, weights="int4") does such work'
    globals()[f"quantize_{_name}"] = _absent.stand_in(f"onnxruntime.capi.quantize_{_name}", _remedy)

explain_module(__name__)
