"""A loaded model and its runners: what a session keeps as `_sess`."""

from __future__ import annotations

import copy
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from treadle._context_variables import Change
from treadle._errors import ArgumentTypeError, TreadleError
from treadle._progress import STOP
from treadle._recent import Recent
from treadle._storage import Array
from treadle.compat.onnxruntime import _diagnosis, _environment, _loading
from treadle.compat.onnxruntime._binding import IOBinding
from treadle.compat.onnxruntime._describing import Description
from treadle.compat.onnxruntime._elements import GIVEN_AS_BITS
from treadle.compat.onnxruntime._exceptions import ModelLoadCanceled
from treadle.compat.onnxruntime._options import RunOptions, SessionOptions
from treadle.compat.onnxruntime._profiling import Profile
from treadle.compat.onnxruntime._values import OrtValue, OrtValueVector
from treadle.onnx import Runner
from treadle.onnx._files import Source
from treadle.onnx._loading import model_of

OUTPUT_SETS = 16
_TO_CONVERT = frozenset([OrtValue, list])


class Engine:
    def __init__(self, source: Source, given: SessionOptions, own_settings: bool) -> None:
        self.session_options = options = copy.copy(given)
        start_ns, start = time.time_ns(), time.perf_counter()
        proto, arrays = _loading.read(source, options)
        if own_settings:
            _loading.apply_own_settings(proto, options)
        try:
            self.model = model_of(proto, arrays)
        except TreadleError as error:
            raise _diagnosis.of_structure(error, proto.graph) from None
        if given._cancelled:
            raise ModelLoadCanceled._saying("the options' load cancellation flag is set")
        self.description, graph = Description(proto), self.model.graph
        if options._entries.get("session.strict_shape_type_inference") == "1":
            self.description.check()
        loaded = time.perf_counter()
        self.inputs = {x.name: x for x in graph.inputs}
        self._threads = _environment.threads_for(options)
        self._runners: Recent[tuple[str, ...], Runner] = Recent(OUTPUT_SETS)
        self.names = tuple(x.name for x in graph.outputs)
        self.gives_bits = any(x.dtype == GIVEN_AS_BITS for x in graph.outputs)
        self._whole = self._runner(self.names)
        if options.optimized_model_filepath:
            _loading.save(proto, arrays, options)
        self.profile = (
            Profile(options.profile_file_prefix, start, graph) if options.enable_profiling else None
        )
        self.profiling_start_ns = start_ns if self.profile else 0
        if profile := self.profile:
            kind = "uri" if isinstance(source, str | os.PathLike) else "array"
            profile.add(f"model_loading_{kind}", start, loaded - start)
            profile.add("session_initialization", loaded, time.perf_counter() - loaded)
            profile.write()  # so that a bad prefix shows now
            self._write_profile = weakref.finalize(self, _write_at_last, profile, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "profile": None, "_write_profile": None}

    def _runner(self, names: tuple[str, ...], sibling: Runner | None = None) -> Runner:
        if not all(isinstance(name, str) for name in names):
            raise ArgumentTypeError(f"the outputs are named by strings, not {list(names)}")
        try:
            runner = Runner._of(self.model, outputs=names, threads=self._threads, sibling=sibling)
        except TreadleError as error:
            raise _diagnosis.of_operators(error, self.model.graph) from None
        self._runners.put(names, runner)
        return runner

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        options: RunOptions | None = None,
        places: Sequence[Array | None] = (),
    ) -> list[Any]:
        if not output_names:
            names, runner = self.names, self._whole
        elif type(output_names) is list or not isinstance(output_names, str | Mapping):
            runner = self._runners.get(names := tuple(output_names)) or self._runner(names, self._whole)
        else:
            raise ArgumentTypeError("run takes a list of output names or None, and then a dict of inputs")
        if options is not None and not isinstance(options, RunOptions):
            raise ArgumentTypeError(f"run_options must be a RunOptions, not {type(options).__name__}")
        if type(feeds) is not dict or not _TO_CONVERT.isdisjoint(map(type, feeds.values())):
            feeds = self.converted(feeds)
        try:
            if options is None and self.profile is None and not places:
                results = runner.run(feeds)
            else:
                results = self._run_fully(runner, feeds, options, places)
        except TreadleError as error:
            raise _diagnosis.of_running(error, self.model.graph, feeds) from None
        return [results[name] for name in names]

    def _run_fully(
        self,
        runner: Runner,
        feeds: Mapping[str, Any],
        options: RunOptions | None,
        places: Sequence[Array | None],
    ) -> Any:
        profile, check = self.profile, options._check if options else lambda: None
        # Profiled runs take turns, or one would repeat the draws that another's profile takes back.
        with self._whole._turn() if profile else nullcontext(), Change(STOP, check):
            check()
            start = time.perf_counter()
            results = runner._run_into(feeds, places) if places else runner.run(feeds)
            check()
            if profile:
                profile.add_run(start, time.perf_counter() - start, runner._profile_again(feeds))
        return results

    def converted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Without OrtValues. A list is cast to the input's type, even where a Runner would refuse."""
        if not isinstance(feeds, Mapping):
            raise ArgumentTypeError(f"run takes a dict from names to arrays, not {type(feeds).__name__}")
        plain = {name: x._content if isinstance(x, OrtValue) else x for name, x in feeds.items()}
        for name, feed in plain.items():
            declared = self.inputs.get(name) if isinstance(feed, list) else None
            if declared and not declared.containers and np.dtype(declared.dtype).kind in "biufO":
                with suppress(OverflowError, TypeError, ValueError):  # the Runner says what is wrong
                    np.shape(feed)  # a ragged list would make an array of lists
                    plain[name] = np.array(feed, declared.dtype)
        return plain

    def value(self, name: str, result: Any) -> OrtValue:
        if isinstance(result, np.ndarray):
            return OrtValue._of(result)
        types = {x.name: x.type for x in self.description.outputs}
        return OrtValue._of(result, types.get(name, "seq(tensor(undefined))"))

    # Clients reach through a session for these, which onnxruntime's native one has.
    inputs_meta = property(lambda self: list(self.description.inputs))
    outputs_meta = property(lambda self: list(self.description.outputs))
    overridable_initializers = property(lambda self: list(self.description.initializers))
    model_meta = property(lambda self: self.description.metadata)

    def run_with_ort_values(
        self, feeds: Mapping[str, OrtValue], names: Sequence[str] | None, options: RunOptions | None = None
    ) -> OrtValueVector:
        results = self.run(names, feeds, options)
        return OrtValueVector(map(self.value, names or self.names, results))

    def run_with_iobinding(self, binding: IOBinding, options: RunOptions | None = None) -> None:
        binding._run(options)

    def end_profiling(self) -> str:
        profile, self.profile = self.profile, None
        if profile is None:
            return ""
        self._write_profile.detach()
        return profile.write()


def _write_at_last(profile: Profile, process: int) -> None:
    if os.getpid() == process:
        with suppress(TreadleError):  # its folder has gone, and there is no caller left to tell
            profile.write()
