"""onnxruntime's interface for inference on the CPU, over `treadle.Runner`."""

from treadle import random as _random
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime import capi
from treadle.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from treadle.compat.onnxruntime._session import PROVIDER as _PROVIDER
from treadle.compat.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg

__version__ = "1.32.0"  # the release whose interface this follows; clients compare it

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_all_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    """Seed the random operators that have no seed of their own."""
    _random.seed(seed)


def set_default_logger_severity(severity: int) -> None:
    """No effect: Treadle writes no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: Treadle writes no log."""


def disable_telemetry_events() -> None:
    """No effect: Treadle has no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """No effect: Treadle needs no GPU libraries."""


explain_module(__name__)
