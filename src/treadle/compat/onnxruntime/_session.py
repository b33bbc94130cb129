"""InferenceSession: each of the ways to run a model, and to ask about it."""

from __future__ import annotations

import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._system import after_fork
from treadle.compat.onnxruntime._binding import IOBinding
from treadle.compat.onnxruntime._describing import ModelMetadata, NodeArg
from treadle.compat.onnxruntime._devices import (
    CPU_MEMORY,
    PROVIDER,
    OrtEpDevice,
    OrtMemoryInfo,
    Providers,
    check_and_normalize_provider_args,
)
from treadle.compat.onnxruntime._diagnosis import missing_inputs
from treadle.compat.onnxruntime._elements import as_given
from treadle.compat.onnxruntime._engine import Engine
from treadle.compat.onnxruntime._exceptions import CallError, Fail
from treadle.compat.onnxruntime._options import RunOptions, SessionOptions
from treadle.compat.onnxruntime._values import OrtValue
from treadle.onnx._files import Source

_RECORDS_ASSIGNMENT = "session.record_ep_graph_assignment_info"

_workers = functools.cache(functools.partial(ThreadPoolExecutor, thread_name_prefix="run_async"))
after_fork(_workers.cache_clear)


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: Sequence[OrtEpAssignedNode]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


class Session:
    """The methods of a session. Its private attributes have onnxruntime's names, since clients read them."""

    _sess: Engine

    def __init__(self, enable_fallback: bool = True) -> None:
        self._enable_fallback = enable_fallback
        self._providers, self._fallback_providers = [PROVIDER], [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named values, or all of the model's outputs."""
        results = self._sess.run(output_names, input_feed, run_options)
        return list(map(as_given, results)) if self._sess.gives_bits else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(self._sess.run_with_ort_values(input_dict_ort_values, output_names, run_options))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[object],
    ) -> None:
        """The results go into the values that `fetches` holds, or else are added to it."""
        binding = IOBinding(self)
        for name, feed in zip(feed_names, feeds, strict=False):
            binding.bind_ortvalue_input(name, feed)
        for name in fetch_names:
            binding.bind_output(name)
        for name, fetch in zip(fetch_names, fetches, strict=False):
            binding.bind_ortvalue_output(name, fetch)
        binding._run(run_options)
        fetches[:] = binding.get_outputs()

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread calls `callback(results, user_data, error)`; no error is ""."""
        engine, feeds = self._sess, self._sess.converted(input_feed)
        if not callable(callback):
            raise ArgumentTypeError(f"run_async: the callback is a {type(callback).__name__}, not a function")
        if missing := missing_inputs(engine.model.graph, feeds):
            raise missing

        def work() -> None:
            try:
                results, failure = list(map(as_given, engine.run(output_names, feeds, run_options))), ""
            except Exception as error:
                results, failure = [], str(error) or type(error).__name__
            try:
                callback(results, user_data, failure)
            except Exception:  # or the pool would keep it to itself
                sys.excepthook(*sys.exc_info())

        _workers().submit(contextvars.copy_context().run, work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self._sess:
            raise ArgumentError("run_with_iobinding needs a binding from this session's io_binding()")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def end_profiling(self) -> str:
        """Write the profile, and give the name of its file. That is "" if profiling is off."""
        return self._sess.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiling_start_ns

    def get_inputs(self) -> list[NodeArg]:
        return list(self._sess.description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._sess.description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._sess.description.initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._sess.description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess.session_options

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY for _ in self._sess.names]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self.get_inputs()]

    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)
    _overridable_initializers, _model_meta = property(get_overridable_initializers), property(get_modelmeta)
    _sess_options = property(get_session_options)
    _profiling_start_time_ns = property(get_profiling_start_time_ns)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        if self._sess.session_options._entries.get(_RECORDS_ASSIGNMENT) != "1":
            raise Fail._saying(f'the session\'s options need the entry "{_RECORDS_ASSIGNMENT}" set to "1"')
        nodes = self._sess.model.graph.nodes
        assigned = [OrtEpAssignedNode(x.name, *x.operator.rpartition(".")[::2]) for x in nodes]
        return [OrtEpAssignedSubgraph(PROVIDER, [node]) for node in assigned]

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Warn of any provider but the CPU's, as onnxruntime does where one is not available."""
        check_and_normalize_provider_args(providers, provider_options, [PROVIDER])

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """No effect: the CPU's provider has none."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No effect: the CPU's provider captures none."""

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise CallError("the CPU's provider takes no tuning results")


class InferenceSession(Session):
    """Beyond onnxruntime's: `run` can ask for any value inside the graph, and a session pickles."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(bool(int(kwargs.get("enable_fallback", 1))))
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentTypeError(
                f"sess_options must be a SessionOptions, not {type(sess_options).__name__}"
            )
        try:
            check_and_normalize_provider_args(providers, provider_options, [PROVIDER])
        except ArgumentError as error:
            if not self._enable_fallback:
                raise
            warnings.warn(f"{error}; using {PROVIDER!r}", stacklevel=3)
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options_initial = sess_options
        own_settings = kwargs.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL"))
        self._read_config_from_model = own_settings in (1, "1")
        self._sess = Engine(path_or_bytes, sess_options or SessionOptions(), self._read_config_from_model)
