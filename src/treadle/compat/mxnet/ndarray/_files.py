"""`.params` files: a list of arrays, and perhaps a name for each. All numbers are little-endian."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

import treadle as tr
from treadle import FormatError, Tensor
from treadle.compat._engine import (
    ArgumentTypeError,
    Array,
    DType,
    PathLike,
    Shape,
    as_path,
    contents,
    limits,
    replacing,
    reporting,
    section,
    tensor_at,
)
from treadle.compat.mxnet.base import MXNetError, as_list
from treadle.compat.mxnet.ndarray._array import NDArray

MAGIC = 0x112
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DENSE, ROW_SPARSE, CSR = 0, 1, 2
CPU = 1
# fmt: off
DTYPES = [
    tr.float32, tr.float64, tr.float16, tr.uint8, tr.int32, tr.int8, tr.int64,
    tr.bool, tr.int16, tr.uint16, tr.uint32, tr.uint64, tr.bfloat16,
]
# fmt: on

Loaded = list[NDArray | None] | dict[str, NDArray | None]


class DamagedFile(MXNetError, FormatError):
    """The bytes are not a whole `.params` file."""


class _Reader:
    def __init__(self, where: str, data: Array) -> None:
        self.where, self.data, self.position = where, data, 0

    def expect(self, condition: object, problem: str) -> None:
        if not condition:
            raise FormatError(f"load: {self.where} {problem}")

    def take(self, size: int) -> bytes:
        part = section(self.where, self.data, self.position, size)
        self.position += size
        return part.tobytes()

    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0])

    def extents(self, count: int, code: str) -> Shape:
        self.expect(0 <= count <= limits.MOST_STORED_AXES, f"is damaged: an array cannot have {count} axes")
        return tuple(self.number(code) for _ in range(count))

    def shape(self) -> Shape:
        """An unknown number of axes is read as one unknown extent."""
        count = self.number("i")
        return (-1,) if count == -1 else self.extents(count, "q")

    def dtype(self) -> DType:
        code = self.number("i")
        self.expect(0 <= code < len(DTYPES), f"is damaged: {code} is not a dtype")
        return DTYPES[code]

    def values(self, shape: Shape, dtype: DType) -> Tensor:
        values = tensor_at(self.where, self.data, self.position, shape, dtype)
        self.position += values.size * dtype.itemsize
        return values

    def array(self) -> NDArray | None:
        """None for an array that was never given a value."""
        version = self.number("I")
        storage = self.number("i") if version in (V2, V3) else DENSE
        self.expect(storage in (-1, DENSE, ROW_SPARSE, CSR), f"is damaged: {storage} is not a storage type")
        stored_shape = self.shape() if storage > DENSE else ()
        shape = self.shape() if version in (V1, V2, V3) else self.extents(version, "I")
        if -1 in shape if version == V3 else not shape:
            return None
        self.take(8)  # the context
        dtype = self.dtype()
        if storage <= DENSE:
            return NDArray(self.values(shape, dtype))
        layouts = [(self.dtype(), self.shape()) for _ in range(storage)]
        values = self.values(stored_shape, dtype)
        return NDArray(self.dense(shape, values, *[self.values(size, kind) for kind, size in layouts]))

    def dense(self, shape: Shape, values: Tensor, *indices: Tensor) -> Tensor:
        """From row numbers, or from row pointers and column numbers. It takes no memory until it is read."""
        damaged = f"is damaged: a sparse array's parts do not fit its shape {shape}"
        limits.check_shape(f"load: a sparse array in {self.where}", shape)
        self.expect(all(x.ndim == 1 and x.dtype.kind in "iu" for x in indices), damaged)
        self.expect(values.shape == indices[-1].shape + shape[len(indices) :], damaged)
        self.expect(len(indices) <= len(shape), damaged)
        result = tr.zeros(shape, values.dtype)
        if not values.size:
            return result
        if len(indices) == CSR:
            self.expect(indices[0].size == shape[0] + 1, damaged)
            indices = tr.searchsorted(indices[0], tr.arange(values.size), "right") - 1, indices[1]
        for index, extent in zip(indices, shape, strict=False):
            self.expect(tr.all((index >= 0) & (index < extent)), damaged)
        result[indices] = values
        return result

    def everything(self) -> Loaded:
        self.expect(self.data.size >= 8 and self.number("Q") == MAGIC, "is not an MXNet .params file")
        self.take(8)
        arrays = [self.array() for _ in range(self.number("Q"))]
        count = self.number("Q")
        self.expect(count in (0, len(arrays)), f"is damaged: it has {count} names for {len(arrays)} arrays")
        names = [self.take(self.number("Q")).decode(errors="surrogateescape") for _ in range(count)]
        return dict(zip(names, arrays, strict=True)) if names else arrays


def _parsed(where: str, data: Array) -> Any:
    try:
        return _Reader(where, data).everything()
    except FormatError as error:
        raise DamagedFile(str(error)) from None


def load(fname: PathLike) -> Any:
    """The list or dict of arrays in a file. Sparse arrays become dense."""
    with reporting("read", fname), as_path("load", fname).open("rb") as file:
        return _parsed(str(fname), contents(file))


def load_frombuffer(buf: bytes) -> Any:
    """Like `load`, from the bytes of a file."""
    return _parsed("the buffer", np.frombuffer(bytes(buf), np.uint8))


def save(fname: PathLike, data: Any) -> None:
    """Write an array, a list of them, or a dict of them by name. A failure leaves an older file as it was."""
    names = list(data) if isinstance(data, Mapping) else []
    arrays = [data[name] for name in names] if isinstance(data, Mapping) else as_list(data)
    if not (all(isinstance(x, NDArray) for x in arrays) and all(isinstance(x, str) for x in names)):
        raise ArgumentTypeError("save: needs an NDArray, a list of NDArrays, or a dict from str to NDArray")
    with replacing(as_path("save", fname)) as draft, draft.open("wb") as file:
        file.write(struct.pack("<3Q", MAGIC, 0, len(arrays)))
        for x in arrays:
            header = V2 if x.ndim and x.size else V3, DENSE, x.ndim, *x.shape, CPU, 0, DTYPES.index(x.dtype)
            file.write(struct.pack(f"<Iii{x.ndim}q3i", *header))
            x._tensor.numpy().tofile(file)
        file.write(struct.pack("<Q", len(names)))
        for name in names:
            encoded = name.encode(errors="surrogateescape")
            file.write(struct.pack("<Q", len(encoded)) + encoded)
