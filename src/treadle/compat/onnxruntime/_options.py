"""The options of a session and of a run. Those that only tune onnxruntime's machinery change nothing here."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np

from treadle._errors import ArgumentTypeError, UnsupportedError
from treadle._storage import Array
from treadle.compat.onnxruntime._devices import (
    PROVIDER,
    Choice,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
)
from treadle.compat.onnxruntime._exceptions import CallError, Fail, recast
from treadle.compat.onnxruntime._values import OrtValue

_ACCEPTED: dict[Any, Any] = {int: Integral, bool: Integral | np.bool_}


class GraphOptimizationLevel(Choice):
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT = range(4)
    ORT_ENABLE_ALL = 99


class ExecutionMode(Choice):
    ORT_SEQUENTIAL, ORT_PARALLEL = range(2)


class ExecutionOrder(Choice):
    DEFAULT, PRIORITY_BASED, MEMORY_EFFICIENT = range(3)


@dataclass(slots=True, kw_only=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__ and not name.startswith("_"):
            kind: Any = self.__dataclass_fields__[name].type
            if not isinstance(value, _ACCEPTED.get(kind, kind)):
                raise ArgumentTypeError(f"{name} must be of type {kind.__name__}, not {value!r}")
            value = kind(value)
        object.__setattr__(self, name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise ArgumentTypeError(f"an entry's key and value are strings, not {key!r} and {value!r}")
        if not key:
            raise CallError("an entry's key may not be empty")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise CallError(f"{type(self).__name__} has no entry {key!r}; it has {list(self._entries)}")
        return self._entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(_Options):
    """A session takes a copy, so later changes do not reach it."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _external_initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)
    _cancelled: bool = field(default=False, init=False, repr=False)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        for name in self.__dataclass_fields__:
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = _size(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = _size(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use this memory for the model's initializer of that name, if it has one."""
        _add(self._initializers, [name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Supply initializers that the model keeps in other files, which are then not read."""
        _add(self._external_initializers, names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supply the contents of the model's files of external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise CallError(f"got {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = np.frombuffer(buffer, np.uint8)[:length].copy()

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        if provider_name != PROVIDER:
            raise CallError(f"provider {provider_name!r} is not available; use {PROVIDER!r}")
        self._has_providers = True

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, str]
    ) -> None:
        for device in ep_devices:
            self.add_provider(device.ep_name, provider_options)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Every policy chooses the CPU."""
        self._has_providers = True

    def set_provider_selection_policy_delegate(self, delegate: Callable[..., Sequence[OrtEpDevice]]) -> None:
        """There is only the CPU to choose, so the function is not asked."""
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._cancelled = bool(value)

    def register_custom_ops_library(self, library_path: str) -> None:
        message = f"cannot load {library_path!r}: Treadle runs no library of onnxruntime's operators"
        raise recast(UnsupportedError(message), Fail)


def _size(size: int) -> int:
    if not isinstance(size, Integral) or size < 0:
        raise ArgumentTypeError(f"a dimension's size is an integer of at least 0, not {size!r}")
    return operator.index(size)


def _add(known: dict[str, OrtValue], names: Sequence[str], values: Sequence[OrtValue]) -> None:
    if len(names) != len(values):
        raise CallError(f"got {len(names)} names for {len(values)} initializers")
    for name, value in zip(names, values, strict=True):
        if not (isinstance(value, OrtValue) and value.is_tensor()):
            raise CallError(
                f"initializer {name!r} must be an OrtValue of a tensor, not {type(value).__name__}"
            )
        if name in known:
            raise CallError(f"initializer {name!r} has been added already")
    known.update(zip(names, values, strict=True))


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions(_Options):
    """While `terminate` is set, runs with these options fail."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        raise UnsupportedError("LoRA adapters are not implemented by Treadle; feed their weights as inputs")

    def _check(self) -> None:
        if self.terminate:
            raise Fail._saying("the run was stopped, because its terminate flag is set")
