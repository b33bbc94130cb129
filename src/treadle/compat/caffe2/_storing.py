"""Blobs as the records of a database, and the blobs that are no data."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.compat._engine import UnsupportedError
from treadle.compat.caffe2._databases import Cursor, Record
from treadle.compat.caffe2._errors import NetFormatError
from treadle.compat.caffe2._messages import make_tensor, parse, read_values, shaped
from treadle.compat.caffe2.proto.caffe2_pb2 import BlobProto, DBReaderProto

CHUNK = "#%"
"""In a key, this comes between a tensor's name and the number of its chunk."""


@dataclass(eq=False)
class Handle:
    kind: str


MUTEX = Handle("std::unique_ptr<std::mutex>")
"""Operators that take one need no lock: each run works on values of its own."""


class Reader(Handle):
    """Goes round a database without end. A shard takes one record of every `shards`."""

    def __init__(self, db_type: str, source: str, shards: int = 1, shard: int = 0) -> None:
        super().__init__("caffe2::db::DBReader")
        self.db_type, self.source, self._shards, self._shard = db_type, source, shards, shard
        self.path = os.path.abspath(source)
        self._lock, self.cursor = threading.Lock(), Cursor(db_type, self.path)
        self._skip(shard)

    def _skip(self, count: int) -> None:
        while count and self.cursor.valid():
            self.cursor.next()
            count -= 1

    def read(self) -> bytes:
        with self._lock:
            value = self.cursor.value()
            self._skip(self._shards)
            if not self.cursor.valid():
                self.cursor.seek_to_first()
                self._skip(self._shard)
            return value


def serialize(name: str, value: Any, chunk_size: int) -> Iterator[Record]:
    """A tensor goes in chunks of so many elements, or with 0 in one."""
    if isinstance(value, np.ndarray):
        flat, size = value.ravel(), max(value.size, 1)
        for number, begin in enumerate(range(0, size, chunk_size or size)):
            chunk = flat[begin : begin + (chunk_size or size)]
            tensor = make_tensor(chunk, name)
            tensor.dims[:], tensor.device_detail.device_type = value.shape, 0
            tensor.segment.begin, tensor.segment.end = begin, begin + chunk.size
            blob = BlobProto(name=name, type="Tensor", tensor=tensor)
            yield f"{name}{CHUNK}{number}".encode(), blob.SerializeToString()
        return
    if isinstance(value, Reader):
        place = DBReaderProto(name=name, source=value.source, db_type=value.db_type)
        if value.db_type.lower() == "lmdb":  # a minidb cannot seek, and starts again
            place.key = value.cursor.key()
        blob = BlobProto(type="DBReader", content=place.SerializeToString())
    elif isinstance(value, bytes):
        blob = BlobProto(type="std::string", content=value)
    else:
        blob = BlobProto(type=value.kind, content=b"")
    blob.name = name
    yield name.encode(), blob.SerializeToString()


def _tensor(name: str, chunks: Sequence[Any]) -> Any:
    """Memory is taken only for the values that are really there, whatever shape is claimed."""
    parts, end = [], 0
    for chunk in sorted(chunks, key=lambda chunk: chunk.segment.begin):
        parts.append(read_values(chunk))
        alike = (chunk.dims, chunk.data_type) == (chunks[0].dims, chunks[0].data_type)
        if not alike or chunk.segment.begin != end:
            raise NetFormatError(f"the chunks of blob {name!r} overlap, differ, or leave a gap at {end}")
        end += parts[-1].size
    return shaped(name, np.concatenate(parts), chunks[0].dims)


def deserialize(chunks: Sequence[BlobProto]) -> Any:
    first = chunks[0]
    if all(chunk.HasField("tensor") for chunk in chunks):
        return _tensor(first.name, [chunk.tensor for chunk in chunks])
    if len(chunks) > 1:
        raise NetFormatError(f"blob {first.name!r} is stored twice")
    if first.type == "std::string":
        return first.content
    if first.type == MUTEX.kind:
        return MUTEX
    if first.type != "DBReader":
        raise UnsupportedError(f"blob {first.name!r} is of type {first.type!r}, which is not implemented")
    place = parse(f"blob {first.name!r}", DBReaderProto, first.content)
    reader = Reader(place.db_type, place.source)
    key = place.key.encode() if isinstance(place.key, str) else place.key
    while reader.cursor.valid() and reader.cursor.key() < key:
        reader.cursor.next()
    return reader
