"""NumPy's .npy, and .npz, which is a ZIP archive of them."""

import io
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib import format as npy_format

from treadle._errors import ArgumentError, DTypeError, FormatError, printable
from treadle._graph import dtypes
from treadle._graph.movement import transpose
from treadle._graph.node import Node, Shape
from treadle._storage import Array, memory
from treadle._storage.reading import contents, fill, fits
from treadle._tensor.files.contents import by_name, node_at, section
from treadle._tensor.files.writing import write_tensors, write_values
from treadle._tensor.tensor import Tensor

ALIGNMENT = 64
BFLOAT16 = np.dtype("V2")
"""The format has no name for bfloat16, so NumPy writes it as two opaque bytes."""

# The fixed part of a ZIP member's local header ends with the lengths of its name and its extra fields.
_LOCAL_HEADER = struct.Struct("<26xHH")
_EXTRA_FIELD = struct.Struct("<HH")
_ZIP64_FIELD_SIZE = 20
_PADDING_FIELD = 0x7274  # readers skip fields that they do not know
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # NumPy's two methods, at their best
_FINDER_FOLDER = "__MACOSX/"  # where macOS adds files of its own to an archive


def read_npy(where: str, data: Array) -> Node:
    if data[:6].tobytes() != npy_format.MAGIC_PREFIX[: data.size]:
        raise FormatError(f"load: {where} is not a NumPy array")
    short = section(where, data, 6, 2)[0] == 1  # version 1 counts the header in two bytes
    length = section(where, data, 8, 2 if short else 4)
    start = 8 + length.size + int.from_bytes(length.tobytes(), "little")
    header = io.BytesIO(section(where, data, 8, start - 8).tobytes())
    try:
        read_header = npy_format.read_array_header_1_0 if short else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(header)
    except (ValueError, TypeError, IndexError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise FormatError(f"load: {where} has a damaged header: {error}") from None
    if dtype.hasobject:
        raise FormatError(f"load: {where} holds pickled objects, which are never loaded; save plain arrays")
    dtype = dtypes.bfloat16 if dtype == BFLOAT16 else dtype
    if dtype.newbyteorder("=") not in dtypes.EVERY:
        raise DTypeError(f"load: {where} holds {dtype}, which no tensor can; read it with numpy.load")
    if not fortran_order:
        return node_at(where, data, start, shape, dtype)
    return transpose(node_at(where, data, start, shape[::-1], dtype), range(len(shape))[::-1])


def read_npz(where: str, file: io.BufferedReader) -> dict[str, Node]:
    """An archive that fits the budget is unpacked, which aligns each member and lets it be freed alone."""
    size = os.fstat(file.fileno()).st_size
    data = None if fits(size) else contents(file)
    try:
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("/data.pkl") for name in archive.namelist()):
                raise FormatError(
                    f"load: {where} is a PyTorch pickle, which is never loaded; "
                    "convert it with safetensors.torch.save_file"
                )
            members = [
                (member.filename.removesuffix(".npy"), member)
                for member in archive.infolist()
                if not member.filename.endswith("/") and not member.filename.startswith(_FINDER_FOLDER)
            ]
            if sum(member.compress_size for _, member in members) > size:
                raise zipfile.BadZipFile("its members claim more bytes than it has")
            for _, member in members:
                _check_member(where, member, size)
            return {
                name: _read_member(f"{printable(member.filename)} in {where}", archive, member, data)
                for name, member in by_name(where, members).items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError) as error:
        raise FormatError(f"load: {where} is a truncated or damaged archive: {error}") from None


def _check_member(where: str, member: zipfile.ZipInfo, archive_size: int) -> None:
    if member.compress_type not in _MOST_GROWTH:
        raise FormatError(
            f"load: {printable(member.filename)} in {where} is compressed by a method other than deflate; "
            "unpack it first"
        )
    possible = member.file_size <= member.compress_size * _MOST_GROWTH[member.compress_type]
    if not possible or member.header_offset not in range(archive_size):
        raise zipfile.BadZipFile(f"{member.filename!r} has an impossible size or offset")


def _read_member(where: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo, data: Array | None) -> Node:
    with archive.open(member) as stream:  # which checks the local header
        if data is None or member.compress_type != zipfile.ZIP_STORED or member.file_size < memory.COUNT_FROM:
            return read_npy(where, _unpacked(cast(io.BufferedIOBase, stream), member.file_size))
    header_size = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(data.data, member.header_offset))
    return read_npy(where, section(where, data, member.header_offset + header_size, member.file_size))


def _unpacked(stream: io.BufferedIOBase, size: int) -> Array:
    """A small archive can hold a thousand times its size, so this keeps to the memory budget."""
    data = memory.allocate(size)
    if fill(data, stream) < size:
        raise EOFError("a member ends early")
    return data


def write_npy(path: Path, x: Tensor) -> None:
    write_tensors(path, _header(x.shape, x.dtype), [x])


def _header(shape: Shape, dtype: dtypes.DType) -> bytes:
    header = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


def write_npz(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Unlike `numpy.savez`, this takes any name, and aligns each array so that it can be used in place."""
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, x in tensors.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            altered = member.filename != f"{name}.npy"
            if altered or name.startswith(_FINDER_FOLDER) or len(member.filename.encode()) >= 1 << 16:
                raise ArgumentError(
                    f"save: a ZIP archive cannot hold the name {name!r:.80}; use .safetensors"
                )
            headers = (
                _LOCAL_HEADER.size + len(member.filename.encode()) + _EXTRA_FIELD.size + _ZIP64_FIELD_SIZE
            )
            padding = -(file.tell() + headers) % ALIGNMENT
            member.extra = _EXTRA_FIELD.pack(_PADDING_FIELD, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                stream.write(_header(x.shape, x.dtype))
                write_values(stream, x)
