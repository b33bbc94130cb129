"""The two layouts of `torch.save`: a ZIP archive, and the stream of pickles and storages that came before."""

import io
import os
from typing import Any

from treadle import _limits
from treadle._errors import FormatError
from treadle._storage import Array, memory
from treadle._storage.reading import contents, fits
from treadle._tensor.files.archives import Archive, unpacked
from treadle._tensor.files.contents import section
from treadle._tensor.files.pytorch.allowed import Builder
from treadle._tensor.files.pytorch.pickles import interpret
from treadle._tensor.files.pytorch.results import finished

_STREAM_VERSION = 1001
_MOST_INFLATION = 32
"""Of the pickle, against the whole archive. Following it is slow, so the file's size has to bound it."""


def read_archive(archive: Archive, folder: str, device: str) -> Any:
    where, members = archive.where, archive.members
    if f"{folder}/constants.pkl" in members:
        raise FormatError(
            f"load: {where} is a TorchScript program; in PyTorch, save its state_dict(), or export it to ONNX"
        )
    for member in members.values():
        if not member.CRC:  # PyTorch can be told to leave them out
            del member.CRC
    size = members[f"{folder}/data.pkl"].file_size
    most = min(_limits.MOST_HEADER_BYTES, (1 << 20) + _MOST_INFLATION * archive.size)
    _limits.check_count(f"load: {where}", size, "bytes of pickle", most)
    builder = Builder(where)
    value = interpret(io.BytesIO(archive.read(f"{folder}/data.pkl").data), size, builder)

    order = b"little"
    if (name := f"{folder}/byteorder") in members:
        order = archive.read(name).tobytes() if members[name].file_size <= len(order) else b""
    if order not in (b"little", b"big"):
        raise builder.damaged("its byte order is neither little nor big")
    for key, storage in builder.storages.items():
        if (name := f"{folder}/data/{key}") not in members:
            raise builder.damaged(f"it lacks the storage {key!r:.40}")
        if members[name].file_size != storage.nbytes:
            raise builder.damaged(
                f"storage {key!r:.40} has {members[name].file_size:,} bytes, not {storage.nbytes:,}"
            )
        storage.data, storage.big_endian = archive.read(name), order == b"big"
    return finished(value, builder, device)


def read_stream(where: str, file: io.BufferedReader, device: str) -> Any:
    """Five pickles, and then each storage after its length. It is little-endian, whatever wrote it."""
    size, builder = os.fstat(file.fileno()).st_size, Builder(where)
    mapped = None if fits(size) else contents(file)
    file.seek(0)

    def pickled() -> Any:
        return interpret(file, min(size, _limits.MOST_HEADER_BYTES) - file.tell(), builder)

    _magic, version, _machine = pickled(), pickled(), pickled()
    if type(version) is not int or version != _STREAM_VERSION:
        raise builder.damaged(f"its version is not {_STREAM_VERSION}")
    value, keys = pickled(), pickled()
    if type(keys) is not list or not all(type(key) is str for key in keys):
        raise builder.damaged("it has no list of storages")
    if len(keys) != len(builder.storages) or set(keys) != builder.storages.keys():
        raise builder.damaged("it lists other storages than its tensors use")
    storages = [builder.storages[key] for key in keys]
    if (needed := file.tell() + sum(8 + storage.nbytes for storage in storages)) > size:
        raise FormatError(f"load: {where} is truncated: it needs {needed:,} bytes, but has {size:,}")
    for key, storage in zip(keys, storages, strict=True):
        if int.from_bytes(file.read(8), "little") * storage.dtype.itemsize != storage.nbytes:
            raise builder.damaged(f"storage {key!r:.40} is not as long as its tensors say")
        storage.data = _taken(where, file, mapped, storage.nbytes)
    return finished(value, builder, device)


def _taken(where: str, file: io.BufferedReader, mapped: Array | None, size: int) -> Array:
    if mapped is not None and size >= memory.COUNT_FROM:
        return section(where, mapped, file.seek(size, os.SEEK_CUR) - size, size)
    try:
        return unpacked(file, size)
    except EOFError:
        raise FormatError(f"load: {where} was cut short while it was being read") from None
