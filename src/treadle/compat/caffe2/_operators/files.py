"""Operators that read and write databases and logs."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, ArgumentTypeError, Array, ShapeError, limits, printable
from treadle.compat.caffe2._databases import create, records, using
from treadle.compat.caffe2._errors import NetFormatError
from treadle.compat.caffe2._messages import parse, read_tensor
from treadle.compat.caffe2._operators.registry import Call, Strings, host_operator
from treadle.compat.caffe2._storing import CHUNK, MUTEX, Handle, Reader, deserialize, serialize
from treadle.compat.caffe2.proto.caffe2_pb2 import BlobProto, TensorProtos

_CHUNK_SIZE, _PRINTED = 1_000_000, 1000
_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long int",
    "int16": "short int",
    "int8": "signed char",
    "uint8": "unsigned char",
    "object": "std::basic_string<char>",
}


def _reader(x: Any) -> Reader:
    if not isinstance(x, Reader):
        raise ArgumentTypeError("the input must be a reader, which CreateDB makes")
    return x


def _texts(strings: Strings) -> list[str]:
    return [x.decode(errors="replace") for x in strings]


@host_operator("CreateMutex")
def create_mutex(*, run: Any) -> list[Handle]:
    return [MUTEX]


@host_operator("CreateDB")
def open_reader(
    *, db: str, db_type: str = "leveldb", num_shards: int = 1, shard_id: int = 0, run: Any
) -> list[Reader]:
    if not 0 <= shard_id < num_shards:
        raise ArgumentError(f"shard_id must be from 0 to below num_shards, {num_shards}, not {shard_id}")
    return [Reader(db_type, db, num_shards, shard_id)]


@host_operator("TensorProtosDBInput")
def read_batch(source: Any, *, batch_size: int = 0, call: Call, run: Any) -> list[Array]:
    """A `batch_size` of 0 gives one record, with no batch axis."""
    reader, rows = _reader(source), []
    limits.check_shape("the batch", (batch_size,))
    for _ in range(batch_size or 1):
        rows.append([read_tensor(x) for x in parse("a record", TensorProtos, reader.read()).protos])
        if len(rows[-1]) != len(call.outputs):
            raise ShapeError(f"a record holds {len(rows[-1])} tensors, for {len(call.outputs)} outputs")
        if [(x.shape, x.dtype) for x in rows[-1]] != [(x.shape, x.dtype) for x in rows[0]]:
            raise ShapeError("the records of a batch must have the same shapes and types")
    return [np.stack(column) for column in zip(*rows, strict=True)] if batch_size else rows[0]


@dataclass(frozen=True, kw_only=True)
class Location:
    db: str = ""
    db_type: str = ""
    absolute_path: int = 0
    strip_prefix: str = ""

    def path(self, folder: str) -> str:
        if not self.db or not self.db_type:
            raise ArgumentError("it needs the arguments 'db' and 'db_type'")
        return self.db if self.absolute_path else f"{folder}/{self.db}"

    def stripped(self, name: str) -> str:
        """All goes up to the end of the prefix, wherever that is."""
        return name.split(self.strip_prefix, 1)[-1] if self.strip_prefix else name


def _distinct(names: Sequence[str], count: int) -> Sequence[str]:
    if len(names) != count or len(set(names)) != count:
        raise ArgumentError(
            f"it needs {count} different names of blobs, but has {printable(', '.join(names))}"
        )
    return names


@dataclass(frozen=True, kw_only=True)
class Destination(Location):
    blob_name_overrides: Strings = ()
    chunk_size: int = -1


@host_operator("Save")
def save(*values: Any, to: Destination, call: Call, run: Any) -> None:
    if to.blob_name_overrides and to.strip_prefix:
        raise ArgumentError("give blob_name_overrides or strip_prefix, not both")
    names = _distinct(_texts(to.blob_name_overrides) or [*map(to.stripped, call.inputs)], len(values))
    size = _CHUNK_SIZE if to.chunk_size < 0 else to.chunk_size
    chunks = (chunk for item in zip(names, values, strict=True) for chunk in serialize(*item, size))
    create(to.db_type, to.path(run.folder), chunks)


@host_operator("Checkpoint")
def checkpoint(count: Any, *values: Any, every: int = 1, to: Destination, call: Call, run: Any) -> None:
    """`db` has a place for the iteration, such as %05d."""
    if every < 1:
        raise ArgumentError(f"every must be positive, not {every}")
    if (step := np.asarray(count).item()) % every == 0:
        name = re.sub(r"(%\d{0,2})l{0,2}[diu]", lambda found: f"{found[1]}d" % step, to.db)
        save(count, *values, to=replace(to, db=name), call=call, run=run)


@host_operator("Load", opaque=True)
def load(
    *readers: Any,
    at: Location,
    dbs: Strings = (),
    add_prefix: str = "",
    source_blob_names: Strings = (),
    load_all: int = 0,
    allow_incomplete: int = 0,
    keep_device: int = 0,
    call: Call,
    run: Any,
) -> None:
    """Blobs are kept on the host, so there is no device to keep."""
    names = _distinct(_texts(source_blob_names) or call.outputs, len(call.outputs))
    targets = dict(zip(names, call.outputs, strict=True))
    sources = [(x.db_type, x.path) for x in map(_reader, readers)]
    sources = sources or [(at.db_type, replace(at, db=db).path(run.folder)) for db in _texts(dbs) or [at.db]]
    found: dict[str, Any] = {}
    for kind, path in sources:
        chunks = defaultdict(list)
        for key, value in records(kind, path):
            name = add_prefix + at.stripped(key.decode(errors="replace").partition(CHUNK)[0])
            if load_all or name in targets:
                chunks[targets.get(name, name)].append(parse(f"{path}: blob {name!r}", BlobProto, value))
        if twice := found.keys() & chunks.keys():
            raise NetFormatError(f"blob {min(twice)!r} is in more than one database")
        found |= {name: deserialize(parts) for name, parts in chunks.items()}
    if not allow_incomplete and (missing := [x for x, target in targets.items() if target not in found]):
        raise NetFormatError(f"{sources[0][1]} lacks the blobs {printable(', '.join(missing))}")
    run.store(found)


@host_operator("DBExists")
def exists(*, db_name: str, db_type: str, absolute_path: int = 0, run: Any) -> list[Array]:
    return [
        np.array(
            os.path.exists(
                Location(db=db_name, db_type=db_type, absolute_path=absolute_path).path(run.folder)
            )
        )
    ]


def _log(line: str, suffix: str, call: Call, run: Any) -> None:
    """An operator starts its file afresh when it first runs."""
    with using("write", f"{run.folder}/{call.inputs[0]}.{suffix}") as path:
        mode, call.memory["started"] = "a" if call.memory.get("started") else "w", True
        with path.open(mode, encoding="utf-8") as file:
            print(line, file=file)


def _shown(value: Any) -> str:
    return (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else format(value, "g" if isinstance(value, float) else "d")
    )


@host_operator("Print")
def show(x: Any, *, to_file: int = 0, limit: int = 0, every_n: int = 1, call: Call, run: Any) -> None:
    if every_n < 1:
        raise ArgumentError(f"every_n must be positive, not {every_n}")
    turn = call.memory["turn"] = call.memory.get("turn", -1) + 1
    if turn % every_n:
        return
    if isinstance(x, np.ndarray):
        kind, dims = _TYPE_NAMES.get(x.dtype.name, x.dtype.name), "".join(f"{size}," for size in x.shape)
        values = ",".join(map(_shown, x.flat[: limit or _PRINTED].tolist()))
        line = f"Tensor {call.inputs[0]} of type {kind}. Dims: ({dims}): {values}"
    else:
        line = f"Blob of type: {x.kind if isinstance(x, Handle) else 'std::string'}"
    _log(line, "log", call, run) if to_file else print(printable(line), file=sys.stderr)


@tr.jit
def _statistics(x: tr.Tensor) -> tr.Tensor:
    return tr.stack([tr.min(x), tr.max(x), tr.mean(x), tr.std(x, correction=1 if x.size > 1 else 0)])


@host_operator("Summarize")
def summarize(x: Any, *, to_file: int = 0, call: Call, run: Any) -> list[Array]:
    """The least, the greatest, the mean and the deviation."""
    found = _statistics(tr.asarray(x, tr.float32).ravel()).numpy()
    if to_file:
        _log(" ".join(map(_shown, found.tolist())), "summary", call, run)
    return [found]
