"""NumPy's .npy, and .npz, which is a ZIP archive of them."""

import io
import struct
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from treadle._errors import ArgumentError, DTypeError, FormatError
from treadle._graph import dtypes
from treadle._graph.movement import transpose
from treadle._graph.node import Node, Shape
from treadle._storage import Array
from treadle._tensor.files.archives import FINDER_FOLDER, LOCAL_HEADER, Archive
from treadle._tensor.files.contents import by_name, node_at, section
from treadle._tensor.files.writing import write_tensors, write_values
from treadle._tensor.tensor import Tensor

ALIGNMENT = 64
BFLOAT16 = np.dtype("V2")
"""The format has no name for bfloat16, so NumPy writes it as two opaque bytes."""

_EXTRA_FIELD = struct.Struct("<HH")
_ZIP64_FIELD_SIZE = 20
_PADDING_FIELD = 0x7274  # readers skip fields that they do not know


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


def read_npz(archive: Archive) -> dict[str, Node]:
    names = by_name(archive.where, [(name.removesuffix(".npy"), name) for name in archive.members])
    return {key: read_npy(archive.describe(name), archive.read(name)) for key, name in names.items()}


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
            if altered or name.startswith(FINDER_FOLDER) or len(member.filename.encode()) >= 1 << 16:
                raise ArgumentError(
                    f"save: a ZIP archive cannot hold the name {name!r:.80}; use .safetensors"
                )
            headers = (
                LOCAL_HEADER.size + len(member.filename.encode()) + _EXTRA_FIELD.size + _ZIP64_FIELD_SIZE
            )
            padding = -(file.tell() + headers) % ALIGNMENT
            member.extra = _EXTRA_FIELD.pack(_PADDING_FIELD, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                stream.write(_header(x.shape, x.dtype))
                write_values(stream, x)
