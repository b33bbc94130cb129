"""NumPy arrays from ONNX's dense, sparse and external tensors."""

import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from treadle import _limits
from treadle._errors import FileError, FormatError, MissingFileError, TreadleError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._storage import Array
from treadle._storage.reading import contents, shelf
from treadle.onnx._nibbles import WIDTHS, packed_size, unpacked
from treadle.onnx._strings import as_strings, as_text
from treadle.onnx._values import ELEMENTS, NARROW, holder_of
from treadle.onnx._wire import BLOCK_KEY


def declared_dtype(code: int) -> DType:
    """NumPy's dtype for a `TensorProto.DataType`, whether or not Treadle computes with it."""
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise FormatError(f"{code} is not one of ONNX's element types") from None


class ArrayReader:
    """Reads the tensors of one model, whose external data lies beside the file at `path`."""

    def __init__(self, blocks: Sequence[Array] = (), path: Path | None = None) -> None:
        self._blocks, self._path = blocks, path
        self._files: dict[str, Array] = {}

    def dense(self, proto: TensorProto) -> Array:
        dtype, shape = declared_dtype(proto.data_type), tuple(proto.dims)
        _limits.check_shape(f"tensor {proto.name!r}", shape)
        count, narrow = math.prod(shape), dtype in WIDTHS
        if dtype not in ELEMENTS:
            return np.empty(0, dtype)  # only its dtype is of use, to refuse the nodes that need it
        entries = {entry.key: entry.value for entry in proto.external_data}
        try:
            if dtype.hasobject:
                return as_strings(list(map(as_text, proto.string_data))).reshape(shape)
            if proto.data_location == TensorProto.EXTERNAL:
                data = self._external(proto.name, entries, packed_size(count, dtype))
            elif BLOCK_KEY in entries:
                data = self._blocks[int(entries[BLOCK_KEY])]
            elif proto.HasField("raw_data"):
                data = np.frombuffer(proto.raw_data, np.uint8)
            elif dtype in NARROW and WIDTHS.get(dtype) != 6:  # those alone are not packed in this field
                data = np.array(proto.int32_data, np.int32).astype(np.uint8)
            else:
                return numpy_helper.to_array(proto)
            array = (unpacked(data, count, dtype) if narrow else data.view(dtype)).reshape(shape)
        except TreadleError:
            raise
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise FormatError(f"tensor {proto.name!r} does not hold {dtype}{list(shape)}: {error}") from None
        if dtype == dtypes.bool_:
            return np.asarray(array.view(np.uint8) != 0)  # kernels rely on 0 and 1
        return array if sys.byteorder == "little" else array.byteswap()

    def sparse(self, proto: SparseTensorProto) -> Array:
        name, shape = proto.values.name, tuple(proto.dims)
        _limits.check_shape(f"sparse tensor {name!r}", shape, _limits.MOST_SPARSE_ELEMENTS)
        values, indices = self.dense(proto.values), self.dense(proto.indices)
        if values.dtype not in ELEMENTS:
            return values
        holder = holder_of(values.dtype) if values.dtype in NARROW else values.dtype
        try:
            array = np.full(shape, "", holder) if holder.hasobject else np.zeros(shape, holder)
            places = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
            array.flat[places] = values.view(holder)
        except (IndexError, TypeError, ValueError, MemoryError) as error:
            raise FormatError(f"sparse tensor {name!r} does not fit {list(shape)}: {error}") from None
        return array.view(values.dtype)

    def _external(self, name: str, entries: Mapping[str, str], size: int) -> Array:
        location, offset = entries.get("location", ""), int(entries.get("offset") or 0)
        if not size:
            return np.empty(0, np.uint8)
        if location not in self._files:
            self._files[location] = self._read(name, location)
        data = self._files[location]
        if not 0 <= offset <= len(data) - size:
            raise FormatError(
                f"external data {location!r} is truncated: it has {len(data):,} bytes, "
                f"and tensor {name!r} needs {size:,} from offset {offset:,}"
            )
        return data[offset : offset + size]

    def _read(self, name: str, location: str) -> Array:
        if self._path is None:
            raise FileError(f"tensor {name!r} is in the file {location!r}; load the model by its path")
        if not isinstance(location, str) or "\0" in location:
            raise FormatError(f"tensor {name!r}: external data {location!r} is not the name of a file")
        folder = self._path.parent
        path = Path(os.path.realpath(folder / location))
        cached = os.path.islink(folder / location) and _in_cache_with(self._path, path)
        relative = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not relative or not (path.is_relative_to(folder.resolve()) or cached):
            raise FormatError(f"tensor {name!r}: external data {location!r} is outside the model's folder")
        if not os.path.isfile(path):
            raise MissingFileError(f"external data {location!r} is missing from {str(folder)!r}")
        try:
            with path.open("rb") as file:
                return contents(file, shelf)
        except OSError as error:
            raise FileError(f"cannot read external data {location!r}: {error}") from None


def _in_cache_with(model: Path, data: Path) -> bool:
    """Whether the model is a link into a download cache, and `data` is a file of such a cache too.

    That the model is a link is not enough: an archive could bring one, and another to a private key. Caches
    spread their files over many folders, but name them by their hashes, or keep them under `blobs`.
    """
    if not model.is_symlink():
        return False
    hashed = re.search(r"[0-9a-f]{30}", data.name) is not None
    return hashed or "blobs" in data.parts[-3:-1] or data.parent == model.resolve().parent
