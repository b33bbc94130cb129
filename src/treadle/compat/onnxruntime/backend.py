"""ONNX's Backend interface, as onnxruntime offers it. `treadle.onnx.backend` is Treadle's own."""

from typing import Any, TypeVar

from onnx.backend import base

from treadle._errors import UnsupportedError
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime._exceptions import CallError
from treadle.compat.onnxruntime._options import RunOptions, SessionOptions
from treadle.compat.onnxruntime._session import InferenceSession

__all__ = [
    "OnnxRuntimeBackend",
    "OnnxRuntimeBackendRep",
    "is_compatible",
    "prepare",
    "run",
    "supports_device",
]

_BARRED = ("enable_profiling", "optimized_model_filepath", "profile_file_prefix", "terminate")
_Options = TypeVar("_Options", RunOptions, SessionOptions)


def _configured(options: _Options, keywords: dict[str, Any]) -> _Options:
    """Keywords that are not its own are for the other kind of options."""
    for name, value in keywords.items():
        if hasattr(options, name):
            if name in _BARRED or name.startswith("_"):
                raise CallError(f"{name}= cannot be given to the backend; make an InferenceSession")
            setattr(options, name, value)
    return options


class OnnxRuntimeBackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Take a list of the inputs, or the only one."""
        names = [x.name for x in self._session.get_inputs()]
        given = inputs if isinstance(inputs, list) else [inputs]
        if len(given) < len(names):
            raise CallError(f"the model takes the inputs {names}, but got {len(given)}")
        return self._session.run(
            None, dict(zip(names, given, strict=False)), _configured(RunOptions(), kwargs)
        )


class OnnxRuntimeBackend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **kwargs: Any) -> bool:
        return device is None or cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
        """`model` is a path, bytes, a ModelProto, a session, or what this gave before."""
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if not cls.is_compatible(model, device):
            raise CallError(f"device {device!r} is not available; use 'CPU'")
        if not isinstance(model, InferenceSession):
            model = InferenceSession(model, _configured(SessionOptions(), kwargs))
        return OnnxRuntimeBackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str | None = None, outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        raise UnsupportedError(
            "onnxruntime's backend runs only whole models; treadle.onnx.backend runs nodes"
        )


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = OnnxRuntimeBackend.run_model
supports_device = OnnxRuntimeBackend.supports_device

__path__: list[str] = []  # the original is a package, and each of its files gives the whole
explain_module(__name__, "backend", "backend_rep")
