"""Element types of less than a byte: packed in a file, lowest bits first, and one to a byte in memory."""

import math

import ml_dtypes
import numpy as np

from treadle._graph.dtypes import DType, int8, uint8
from treadle._storage import Array

UINT4 = np.dtype(ml_dtypes.uint4)
_WIDTHS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}
WIDTHS: dict[DType, int] = {np.dtype(getattr(ml_dtypes, name)): bits for name, bits in _WIDTHS.items()}


def holder(dtype: DType) -> DType:
    """The byte that holds a narrow integer's value, or a narrow float's bits."""
    return int8 if dtype.name.startswith("int") else uint8


def packed_size(count: int, dtype: DType) -> int:
    return -(-count * WIDTHS.get(dtype, 8 * dtype.itemsize) // 8)


def unpacked(data: Array, count: int, dtype: DType) -> Array:
    """The result may be viewed as its `holder`."""
    if len(data) != packed_size(count, dtype):
        raise ValueError(f"it has {len(data):,} bytes")
    bits = WIDTHS[dtype]
    group = math.lcm(bits, 8)
    rows = _padded(data, group // 8)
    values = np.empty((len(rows), group // bits), uint8)
    for column in range(group // bits):  # each value goes to the top of its byte
        last, end = divmod((column + 1) * bits - 1, 8)
        values[:, column] = rows[:, last] << (7 - end)
        if end + 1 < bits:
            values[:, column] |= rows[:, last - 1] >> (end + 1)
    held = values.reshape(-1)[:count].view(holder(dtype))
    held >>= 8 - bits  # which extends the sign
    return held.view(dtype)


def stored_size(array: Array) -> int:
    return packed_size(array.size, array.dtype)


def stored_bytes(array: Array) -> Array:
    """Any array of numbers as a file holds it."""
    data = np.ascontiguousarray(array).reshape(-1).view(uint8)
    if (bits := WIDTHS.get(array.dtype)) is None:
        return data
    group = math.lcm(bits, 8)
    values = _padded(data & ((1 << bits) - 1), group // bits)
    rows = np.zeros((len(values), group // 8), uint8)
    for column in range(group // bits):
        first, start = divmod(column * bits, 8)
        rows[:, first] |= values[:, column] << start
        if start + bits > 8:
            rows[:, first + 1] |= values[:, column] >> (8 - start)
    return rows.reshape(-1)[: stored_size(array)]


def _padded(data: Array, width: int) -> Array:
    return (np.pad(data, (0, -len(data) % width)) if len(data) % width else data).reshape(-1, width)
