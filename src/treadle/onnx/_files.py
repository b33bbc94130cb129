"""Getting a ModelProto from what the user gave, or saying what that was instead."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from treadle._errors import ArgumentTypeError, FileError, FormatError, MissingFileError
from treadle._storage import Array
from treadle._tensor.files.paths import reporting
from treadle.onnx import _wire
from treadle.onnx._arrays import ArrayReader

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export that with torch.onnx.export",
    b"\x80": "a pickle, such as a PyTorch checkpoint; export that with torch.onnx.export",
    b"\x93NUMPY": "a NumPy array; read it with tr.load",
    b"\x89HDF": "an HDF5 file, such as a Keras model; convert it to ONNX",
    b"\x1f\x8b": "a gzip archive; unpack it",
    b"GGUF": "a GGUF model",
    b"<\n   ir_version": "text",
    b"<": "HTML or XML, perhaps a web page that was saved in place of the download",
    b"{": "JSON",
}
_SIGNATURES_AT_AN_OFFSET = {
    (4, b"TFL3"): "a TensorFlow Lite model; convert it to ONNX",
    (4, b"ORTM"): "in onnxruntime's own .ort format; use the .onnx file that it was made from",
    (8, b'{"'): "a safetensors file, which has weights but no graph; read it with tr.load",
}
_TEXT_SUFFIXES = (".json", ".onnxjson", ".onnxtxt", ".pbtxt", ".prototxt", ".textproto", ".txtpb")
"""Those for which `onnx.save` writes text."""
_OBJECTS = {
    "getvalue": "pass its .getvalue()",
    "read": "pass its path, or its .read()",
    "forward": "export it to an .onnx file first",
}
"""What to do with another object, by a method that gives it away."""


def read(source: Source) -> tuple[ModelProto, ArrayReader]:
    """The model, and the reader of its tensors."""
    if isinstance(source, ModelProto):
        if not source.HasField("graph"):
            raise FormatError("the ModelProto has no graph")
        return source, ArrayReader()
    if isinstance(source, bytes | bytearray | memoryview):
        model, blocks = _parse(io.BytesIO(source), "the model's data")
        return model, ArrayReader(blocks)
    if not isinstance(source, str | os.PathLike):
        advice = next((f"; {text}" for name, text in _OBJECTS.items() if hasattr(source, name)), "")
        raise ArgumentTypeError(
            f"a model is a path, bytes or a ModelProto, not {type(source).__name__}{advice}"
        )
    name = repr(os.fspath(source))
    try:
        with open(source, "rb") as file:
            model, blocks = _parse(file if file.seekable() else io.BytesIO(file.read()), name)
    except FormatError as error:
        if Path(os.fsdecode(source)).suffix not in _TEXT_SUFFIXES:
            raise
        raise FormatError(
            f"{error}. If it holds ONNX as text, convert it with onnx.save(onnx.load({name}), 'model.onnx')"
        ) from None
    except FileNotFoundError:
        raise MissingFileError(f"invalid filename: {name} does not exist") from None
    except (OSError, ValueError) as error:
        raise FileError(f"invalid filename: cannot read {name}: {error}") from None
    return model, ArrayReader(blocks, Path(os.fsdecode(source)).absolute())


def read_tensor(path: Path) -> tuple[str, Array]:
    """The name and value of a TensorProto, the form of the test data that comes with many models."""
    proto = _tensor_proto(path)
    return proto.name, ArrayReader(path=path.absolute()).dense(proto)


def _tensor_proto(path: Path) -> TensorProto:
    with reporting("read", path):
        data = path.read_bytes()
    try:
        proto = TensorProto.FromString(data)
    except DecodeError:
        proto = TensorProto()
    if not proto.data_type:
        raise FormatError(f"{str(path)!r} is not a whole ONNX TensorProto")
    return proto


def external_files(path: Path, kind: type[ModelProto | TensorProto]) -> set[Path]:
    """The files in which a model or a tensor keeps data, whether or not any node needs it."""
    if not os.path.isfile(path):  # a pipe cannot be read twice
        return set()
    return files_named(read(path)[0] if kind is ModelProto else _tensor_proto(path), path.parent)


def files_named(proto: Message, folder: Path) -> set[Path]:
    entries = [entry for tensor in _tensors_in(proto) for entry in tensor.external_data]
    return {folder / os.fsdecode(entry.value) for entry in entries if entry.key == "location"}


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)


def _parse(file: io.BufferedIOBase, name: str) -> tuple[ModelProto, list[Array]]:
    try:
        model, blocks = _wire.parse(file)
        if model.HasField("graph"):
            return model, blocks
    except DecodeError as error:
        if "MaxDepth" in str(error):  # protobuf stops at 100 messages, and a subgraph takes three
            raise FormatError(f"the subgraphs of {name} nest too deep for protobuf to parse") from None
    file.seek(0)
    raise FormatError(f"onnx parse error: {name} is {_identify(file.read(256))}")


def _identify(head: bytes) -> str:
    if not head:
        return "not a model: the data is empty"
    for (offset, signature), kind in _SIGNATURES_AT_AN_OFFSET.items():
        if head.startswith(signature, offset):
            return kind
    if head.startswith(b"\x08"):  # the tag of ir_version, which every writer puts first
        return "a truncated or damaged ONNX model; copy or download it again"
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    found = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
    return next(found, f"not an ONNX model: it starts with {head[:16]!r}")
