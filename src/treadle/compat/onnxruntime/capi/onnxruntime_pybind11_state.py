"""onnxruntime's names for errors. Catching one catches what Treadle raises in that situation."""

from treadle import _errors
from treadle.compat._gaps import explain_module

__all__ = [
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]

Fail = RuntimeException = _errors.TreadleError
InvalidArgument = _errors.ArgumentError
InvalidGraph = InvalidProtobuf = _errors.FormatError
NoSuchFile = _errors.MissingFileError
NotImplemented = _errors.UnsupportedError

explain_module(__name__)
