"""Parsing a model so that each large weight goes from the file straight into its array.

Left to protobuf, a weight would be copied three times, and be in memory twice at once. So the large
messages are walked here, at the level of the wire format, and protobuf parses what is left of them.
"""

import io
import itertools
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto, StringStringEntryProto, TensorProto

from treadle._storage import Array, release_pages
from treadle._storage.memory import ALIGNMENT
from treadle._storage.reading import fill, shelf

LARGE = 1 << 14
MOST_DEPTH = 16  # anything deeper is left to protobuf
MOST_SCALARS = 1 << 10  # and so is the rest of a message with more, such as an attribute of a forest
BLOCK_KEY = "treadle.block"
"""A tensor whose `raw_data` was taken out has this key in `external_data`, with the number of its block."""

_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]


def parse(file: io.BufferedIOBase) -> tuple[ModelProto, list[Array]]:
    """The model and its blocks of bytes. Raises DecodeError."""
    spans: list[tuple[int, int]] = []
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    model = ModelProto.FromString(_slim(file, end, ModelProto.DESCRIPTOR, spans, 0))
    starts = list(itertools.accumulate([size + -size % ALIGNMENT for _, size in spans], initial=0))
    memory = shelf(starts.pop())
    blocks = [memory[start : start + size] for start, (_, size) in zip(starts, spans, strict=True)]
    for block, (position, _) in zip(blocks, spans, strict=True):
        file.seek(position)
        if fill(block, file) < block.size:
            raise DecodeError
    release_pages()
    return model, blocks


def _slim(file: io.BufferedIOBase, end: int, message: Any, spans: list[tuple[int, int]], depth: int) -> bytes:
    """One message, up to `end`, without its large blocks. Their positions and sizes go to `spans`."""
    kept, scalars = bytearray(), 0
    while (start := file.tell()) < end:
        tag = _read_varint(file)
        number, kind = divmod(tag, 8)
        if not number or kind not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError
        value = _FIXED_SIZES.get(kind) or _read_varint(file)
        size = 0 if kind == _VARINT else value
        if (stop := file.tell() + size) > end:
            raise DecodeError
        field = message.fields_by_number.get(number) if number < 1 << 29 else None
        if not (field and field.message_type) and (scalars := scalars + 1) > MOST_SCALARS:
            field, stop = None, end
        if field is _RAW_DATA and size >= LARGE:
            entry = StringStringEntryProto(key=BLOCK_KEY, value=str(len(spans)))
            kept += TensorProto(external_data=[entry]).SerializeToString()
            spans.append((file.tell(), size))
            file.seek(stop)
        elif field and field.message_type and size >= LARGE and depth < MOST_DEPTH:
            inner = _slim(file, stop, field.message_type, spans, depth + 1)
            kept += _varint(tag) + _varint(len(inner)) + inner
        else:
            file.seek(start)
            kept += file.read(stop - start)
    return bytes(kept)


def _read_varint(file: io.BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    low, high = value & 0x7F, value >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])
