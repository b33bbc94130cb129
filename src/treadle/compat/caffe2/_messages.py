"""Between protobuf messages and Python values."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from treadle import FormatError
from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    Array,
    DType,
    DTypeError,
    UnsupportedError,
    limits,
)
from treadle.compat.caffe2._errors import NetFormatError
from treadle.compat.caffe2.proto import caffe2_pb2

_DTYPES: dict[str, DType] = {
    "FLOAT": np.dtype("float32"),
    "DOUBLE": np.dtype("float64"),
    **{name.upper(): np.dtype(name) for name in ("float16", "bool", "uint8", "uint16")},
    **{name.upper(): np.dtype(name) for name in ("int8", "int16", "int32", "int64")},
}
_DATA_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}


def dtype_of(data_type: int | str) -> DType:
    """The dtype that a member of `TensorProto.DataType` stands for, by number or by name."""
    for name, number in caffe2_pb2.TensorProto.DataType.items():
        if name in _DTYPES and str(data_type).upper() in (name, str(number)):
            return _DTYPES[name]
    raise UnsupportedError(f"data type {data_type!r} is not one of {', '.join(_DTYPES)}")


def data_type_of(dtype: DType) -> int:
    for name, known in {**_DTYPES, "STRING": np.dtype(object)}.items():
        if known == dtype:
            return int(caffe2_pb2.TensorProto.DataType.Value(name))
    raise DTypeError(f"a TensorProto holds one of {', '.join(_DTYPES)}, not {dtype}")


def make_argument(key: str, value: Any) -> caffe2_pb2.Argument:
    """An Argument whose field follows the type of `value`: 2 is an integer, and 2.0 a float."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel().tolist() if isinstance(value, np.ndarray) else value.item()
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = [_plain(item) for item in value] if several else [_plain(value)]
    for kind, one, many in (
        (numbers.Integral, "i", "ints"),
        (numbers.Real, "f", "floats"),
        (caffe2_pb2.NetDef, "n", "nets"),
        (bytes, "s", "strings"),
    ):
        if all(issubclass(found, kind) for found in set(map(type, items))):
            try:
                return caffe2_pb2.Argument(name=key, **({many: items} if several else {one: items[0]}))
            except ValueError as error:
                raise ArgumentError(f"argument {key!r} does not fit in 64 bits: {error}") from None
    raise ArgumentTypeError(
        f"argument {key!r} must be a number, a string, a net or a list of one of those, not {value!r}"
    )


def _plain(item: Any) -> Any:
    if isinstance(item, Message) and not isinstance(item, caffe2_pb2.NetDef):
        return item.SerializeToString()
    if isinstance(item, bool | np.bool_):
        return int(item)
    return item.encode() if isinstance(item, str) else item


def read_argument(argument: caffe2_pb2.Argument) -> Any:
    """A number, a string, a net, a tuple of integers, an array of floats, or a list of bytes.

    An empty list is an empty tuple.
    """
    fields = {field.name: value for field, value in argument.ListFields() if field.name != "name"}
    if not fields:
        return ()
    kind, value = fields.popitem()
    if fields or kind not in ("i", "f", "s", "n", "ints", "floats", "strings"):
        raise UnsupportedError(f"argument {argument.name!r} holds {', '.join([*fields, kind])}")
    if kind == "strings":
        return list(value)
    if kind == "floats":
        return np.fromiter(value, np.float32, len(value))
    return value.decode(errors="replace") if kind == "s" else tuple(value) if kind == "ints" else value


def read_values(tensor: caffe2_pb2.TensorProto) -> Array:
    """The values that a TensorProto holds, as a vector. They may be only a segment of the tensor."""
    if tensor.data_type == tensor.STRING:
        return np.array(list(tensor.string_data), object)
    if tensor.data_type == tensor.BYTE:
        return np.frombuffer(tensor.byte_data, np.uint8).copy()
    dtype = dtype_of(tensor.data_type)
    if (raw := tensor.raw_data or tensor.byte_data) and len(raw) % dtype.itemsize == 0:
        return np.frombuffer(raw, dtype).copy()
    if dtype.name in _DATA_FIELDS:
        return np.array(getattr(tensor, _DATA_FIELDS[dtype.name]), dtype)
    words = np.array(tensor.int32_data, np.int32)
    return words.astype(np.uint16).view(dtype) if dtype == np.float16 else words.astype(dtype)


def shaped(name: str, values: Array, dims: Sequence[int]) -> Array:
    limits.check_shape(f"tensor {name!r}", dims)
    if values.size != math.prod(dims):
        raise FormatError(f"tensor {name!r} has {values.size} values for shape {tuple(dims)}")
    return values.reshape(tuple(dims))


def read_tensor(tensor: caffe2_pb2.TensorProto) -> Array:
    """The array that a TensorProto holds."""
    return shaped(tensor.name, read_values(tensor), tensor.dims)


def make_tensor(arr: Array, name: str | None = None) -> caffe2_pb2.TensorProto:
    """The TensorProto of an array."""
    data_type = data_type_of(arr.dtype)
    field = "string_data" if arr.dtype == object else _DATA_FIELDS.get(arr.dtype.name)
    values = arr if field else (arr.view(np.uint16) if arr.dtype == np.float16 else arr).astype(np.int32)
    data = {field or "int32_data": values.ravel().tolist()}
    return caffe2_pb2.TensorProto(name=name, dims=arr.shape, data_type=data_type, **data)


def parse(subject: str, kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise NetFormatError(f"{subject} is cut off, or is no {kind.__name__}") from None


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def as_net(subject: str, net: Any) -> caffe2_pb2.NetDef:
    """The NetDef of a Net, of its bytes, or of itself."""
    if isinstance(net, bytes | bytearray | memoryview):
        return _parse_net(subject, bytes(net))
    net = net.Proto() if hasattr(net, "Proto") else net
    if not isinstance(net, caffe2_pb2.NetDef):
        raise ArgumentTypeError(f"{subject} must be a Net, a NetDef or its bytes, not {type(net).__name__}")
    return net


def _parse_net(subject: str, data: bytes) -> caffe2_pb2.NetDef:
    try:
        net = caffe2_pb2.NetDef.FromString(data)
    except DecodeError:
        net = None
    if net is None or len(UnknownFieldSet(net)) or not all(op.type for op in net.op):
        raise NetFormatError(f"{subject} is cut off, or is not a binary Caffe2 NetDef")
    for name in _names(net):
        if isinstance(name, bytes):  # as protobuf gives a string that it cannot decode
            raise NetFormatError(f"{subject} is damaged: the name {name!r} is not UTF-8")
    return net


def _names(net: caffe2_pb2.NetDef) -> Iterator[str | bytes]:
    yield from (net.name, *net.external_input, *net.external_output)
    for op in net.op:
        yield from (op.type, *op.input, *op.output, *[argument.name for argument in op.arg])


def arguments_of(op: caffe2_pb2.OperatorDef) -> dict[str, caffe2_pb2.Argument]:
    found: dict[str, caffe2_pb2.Argument] = {}
    for argument in op.arg:
        if found.setdefault(argument.name, argument) != argument:
            raise ArgumentError(f"argument {argument.name!r} is given twice, with different values")
    return found


def blob_name(blob: Any) -> str:
    """The name in a string, in bytes, or in a BlobReference."""
    if isinstance(blob, bytes):
        return blob.decode()
    if isinstance(blob, str) or hasattr(blob, "GetNameScope"):
        return str(blob)
    raise ArgumentTypeError(f"a blob is named by a string or a BlobReference, not {type(blob).__name__}")
