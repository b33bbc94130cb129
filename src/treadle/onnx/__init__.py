"""ONNX models: run, train, export and quantize."""

import importlib as _importlib
import typing as _typing

from treadle.onnx import backend
from treadle.onnx._runner import Runner

if _typing.TYPE_CHECKING:
    from treadle.onnx._export import export
    from treadle.onnx._module import load
    from treadle.onnx._quantize import quantize

__all__ = ["Runner", "backend", "export", "load", "quantize"]

# These load on first use, so that a program that only runs models starts sooner.
_LAZY_NAMES = {
    "export": "treadle.onnx._export",
    "load": "treadle.onnx._module",
    "quantize": "treadle.onnx._quantize",
}


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_NAMES:
        return getattr(_importlib.import_module(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
