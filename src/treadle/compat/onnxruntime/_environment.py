"""The functions of the module: what this runtime is, and settings for all sessions."""

import platform
from collections.abc import Callable, Mapping

import treadle
from treadle import random
from treadle._errors import UnsupportedError
from treadle.compat._redirect import ONNXRUNTIME_RELEASE
from treadle.compat.onnxruntime._devices import (
    PROVIDER,
    OrtArenaCfg,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtMemoryInfo,
)
from treadle.compat.onnxruntime._exceptions import CallError, Fail, recast
from treadle.compat.onnxruntime._options import SessionOptions

__all__ = [
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_default_session_options",
    "get_device",
    "get_ep_devices",
    "get_hardware_devices",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]

_shared_threads = 0


def threads_for(options: SessionOptions) -> int | None:
    return (
        max(options.intra_op_num_threads if options.use_per_session_threads else _shared_threads, 0) or None
    )


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For later sessions whose options turn `use_per_session_threads` off."""
    global _shared_threads
    _shared_threads = intra_op_num_threads


def get_default_session_options() -> SessionOptions:
    return SessionOptions()


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [OrtHardwareDevice()]


def get_version_string() -> str:
    return ONNXRUNTIME_RELEASE


def get_build_info() -> str:
    return f"Treadle {treadle.__version__}, with the interface of onnxruntime {ONNXRUNTIME_RELEASE}"


def print_debug_info() -> None:
    print(f"{get_build_info()}\nplatform: {platform.platform()}")


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Seed the random operators that have no seed of their own."""
    random.seed(seed)


def register_execution_provider_library(registration_name: str, library_path: str) -> None:
    raise recast(UnsupportedError(f"cannot load {library_path!r}: Treadle runs no other provider"), Fail)


def unregister_execution_provider_library(registration_name: str) -> None:
    raise Fail._saying(f"no library is registered as {registration_name!r}")


def set_default_logger_severity(severity: int) -> None:
    """No effect: Treadle writes no log."""
    if severity not in range(5):
        raise CallError(f"a severity is from 0, for all messages, to 4, for fatal ones; not {severity!r}")


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: Treadle writes no log."""


def set_default_logger_callback(callback: Callable[..., object] | None, severity: int = 2) -> None:
    """No effect: Treadle writes no log."""


def disable_telemetry_events() -> None:
    """No effect: Treadle has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: Treadle has no telemetry."""


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """No effect: all sessions share their memory already."""


def create_and_register_allocator_v2(
    provider_type: str, mem_info: OrtMemoryInfo, options: Mapping[str, str], arena_cfg: OrtArenaCfg | None
) -> None:
    """No effect: all sessions share their memory already."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """No effect: Treadle needs no GPU libraries."""
