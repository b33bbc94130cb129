"""onnxruntime's classes of error. What the drop-in raises is also of the class that Treadle would raise."""

from typing import Any, ClassVar

from treadle import _errors
from treadle._errors import TreadleError

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Status(TreadleError):
    """Clients search a message for the number or the name of its status."""

    _status: ClassVar[str]

    def __init_subclass__(cls, status: str = "") -> None:
        if status:
            cls._status = status

    @classmethod
    def _saying(cls, message: object) -> "Status":
        return cls(f"[ONNXRuntimeError] : {cls._status} : {message}")


class Fail(Status, status="1 : FAIL"): ...


class InvalidArgument(Status, _errors.ArgumentError, status="2 : INVALID_ARGUMENT"): ...


class NoSuchFile(Status, _errors.MissingFileError, status="3 : NO_SUCHFILE"): ...


class NoModel(Status, status="4 : NO_MODEL"): ...


class EngineError(Status, status="5 : ENGINE_ERROR"): ...


class RuntimeException(Status, status="6 : RUNTIME_EXCEPTION"): ...


class InvalidProtobuf(Status, _errors.FormatError, status="7 : INVALID_PROTOBUF"): ...


class ModelLoaded(Status, status="8 : MODEL_LOADED"): ...


class NotImplemented(Status, _errors.UnsupportedError, status="9 : NOT_IMPLEMENTED"): ...


class InvalidGraph(Status, _errors.FormatError, status="10 : INVALID_GRAPH"): ...


class EPFail(Status, status="11 : EP_FAIL"): ...


class ModelLoadCanceled(Status, status="12 : MODEL_LOAD_CANCELED"): ...


class ModelRequiresCompilation(Status, status="13 : MODEL_REQUIRES_COMPILATION"): ...


class NotFound(Status, status="14 : NOT_FOUND"): ...


class DeviceReset(Status, status="15 : DEVICE_RESET"): ...


class CallError(TreadleError, RuntimeError):
    """Where onnxruntime raises a plain RuntimeError."""


_JOINED: dict[tuple[type, type], type[TreadleError]] = {}


def recast(error: TreadleError, kind: type[TreadleError]) -> TreadleError:
    """The same complaint, as an instance of `kind` as well as of its own class."""
    if isinstance(error, kind):
        return error
    both = _both(kind, type(error))
    return both._saying(error) if issubclass(both, Status) else both(str(error))


def _both(kind: type[TreadleError], ours: type[TreadleError]) -> type[TreadleError]:
    def reduce(error: TreadleError) -> tuple[Any, ...]:  # a worker process sends its errors back
        return _remade, (kind, ours, error.args)

    if not issubclass(kind, ours) and (kind, ours) not in _JOINED:
        _JOINED[kind, ours] = type(
            kind.__name__, (kind, ours), {"__module__": __name__, "__reduce__": reduce}
        )
    return _JOINED.get((kind, ours), kind)


def _remade(kind: type[TreadleError], ours: type[TreadleError], args: tuple[Any, ...]) -> TreadleError:
    return _both(kind, ours)(*args)
