"""InferenceSession, and how it describes its model."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import TensorProto, helper

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError, TreadleError
from treadle._recent import Recent
from treadle.compat._gaps import Partial
from treadle.compat.onnxruntime._options import RunOptions, SessionOptions
from treadle.onnx import Runner
from treadle.onnx._files import Source
from treadle.onnx._loading import load_model
from treadle.onnx._model import Declaration, Model

PROVIDER = "CPUExecutionProvider"
OUTPUT_SETS = 16

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession(Partial):
    """Beyond onnxruntime's: `run` can ask for any value inside the graph, and a session pickles."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(self._options, SessionOptions):
            raise ArgumentTypeError(
                f"sess_options must be a SessionOptions, not {type(sess_options).__name__}"
            )
        self.set_providers(providers)
        self._model = _with_sizes(load_model(path_or_bytes), self._options._sizes)
        self._threads = max(self._options.intra_op_num_threads, 0) or None
        self._names = tuple(declared.name for declared in self._model.graph.outputs)
        self._runners: Recent[tuple[str, ...], Runner] = Recent(OUTPUT_SETS)
        self._runner(self._names)

    def _runner(self, names: tuple[str, ...]) -> Runner:
        runner = self._runners.get(names)
        if runner is None:
            self._runners.put(names, runner := Runner._of(self._model, outputs=names, threads=self._threads))
        return runner

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named values, or all of the model's outputs."""
        if isinstance(output_names, str | dict) or input_feed is None:
            raise ArgumentTypeError("run takes a list of output names or None, and then a dict of inputs")
        if run_options is not None and run_options.terminate:
            raise TreadleError("the run was refused, because run_options.terminate is set")
        names = tuple(output_names) if output_names else self._names
        try:
            results = self._runner(names).run(input_feed)
        except (DTypeError, ShapeError) as error:
            raise ArgumentError(*error.args) from None  # which clients catch as InvalidArgument
        return [results[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return _describe(self._model.graph.required_inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._model.graph.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self._model.graph
        listed = self._model.ir_version < 4  # every initializer had to be listed as an input
        return [] if listed else _describe(x for x in graph.inputs if x.name in graph.weights)

    def get_modelmeta(self) -> ModelMetadata:
        model = self._model
        texts = model.producer, model.name, model.domain, model.description, model.graph_description
        return ModelMetadata(*texts, model.version, dict(model.metadata))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Warn of any provider but the CPU's, as onnxruntime does where one is not available."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
                warnings.warn(f"provider {name!r} is not available; using {PROVIDER!r}", stacklevel=3)

    def disable_fallback(self) -> None:
        """No effect: there is one provider."""

    def enable_fallback(self) -> None:
        """No effect: there is one provider."""


def _with_sizes(model: Model, sizes: Mapping[Any, int]) -> Model:
    def fixed(values: Iterable[Declaration]) -> tuple[Declaration, ...]:
        return tuple(replace(x, shape=x.shape and tuple(sizes.get(n, n) for n in x.shape)) for x in values)

    graph = model.graph
    return replace(model, graph=replace(graph, inputs=fixed(graph.inputs), outputs=fixed(graph.outputs)))


def _describe(values: Iterable[Declaration]) -> list[NodeArg]:
    return [NodeArg(x.name, _type_name(x), [] if x.containers else list(x.shape or ())) for x in values]


def _type_name(declared: Declaration) -> str:
    code = (
        TensorProto.UNDEFINED if declared.dtype is None else helper.np_dtype_to_tensor_dtype(declared.dtype)
    )
    name = f"tensor({TensorProto.DataType.Name(code).lower()})"
    for container in reversed(declared.containers):
        name = f"{'seq' if container == 'sequence' else container}({name})"
    return name
