"""Recognising quantized values by their structure, whatever operator spelled them."""

from __future__ import annotations

import math
from typing import NamedTuple

from treadle._graph.dtypes import DType, float32, int8, int32, uint8
from treadle._graph.elementwise import (
    BITWISE_AND,
    BITWISE_XOR,
    MULTIPLY,
    RIGHT_SHIFT,
    SUBTRACT,
    Bitcast,
    Cast,
    cast,
)
from treadle._graph.movement import Concat, Movement, Reshape, Transpose, reshape
from treadle._graph.node import Node, constant
from treadle._graph.shapes import with_rank
from treadle._graph.sizes import same, sizes_in


class Levels(NamedTuple):
    """`(bytes - zero) * scale`. The zero point is int32. It and the scale have the rank of the bytes.

    Along each axis they have one entry, or one for each of some equal blocks.
    """

    bytes: Node
    zero: Node | None = None
    scale: Node | None = None

    def varies_only_along(self, *axes: int) -> bool:
        """And there, if at all, from each element to the next."""
        sizes = [(axis, size) for x in self[1:] if x for axis, size in enumerate(x.shape)]
        return all(same(n, 1) or (axis in axes and same(n, self.bytes.shape[axis])) for axis, n in sizes)

    def signed_like(self, dtype: DType) -> Levels:
        """Flipping the top bit moves all levels by 128."""
        if self.bytes.dtype == dtype:
            return self
        flipped = BITWISE_XOR(self.bytes if dtype == int8 else Bitcast(uint8)(self.bytes), 128)
        shift = reshape(constant(-128 if dtype == int8 else 128, int32), (1,) * flipped.ndim)
        zero = self.zero + shift if self.zero else shift
        return Levels(Bitcast(int8)(flipped) if dtype == int8 else flipped, zero, self.scale)


def levels_of(x: Node) -> Levels | None:
    operation = x.operation
    if _is_byte_cast(x):
        return Levels(x.inputs[0])
    if isinstance(operation, Movement):
        return (inner := levels_of(x.inputs[0])) and _moved(inner, x)
    if operation not in (SUBTRACT, MULTIPLY):
        return None
    source, other = x.inputs
    origin = source
    while isinstance(origin.operation, Movement):
        origin = origin.inputs[0]
    centred = _is_byte_cast(origin) or (operation is MULTIPLY and origin.operation is SUBTRACT)
    if not centred or not same(x.shape, source.shape) or not (inner := levels_of(source)):
        return None
    other = reshape(other, with_rank(other.shape, x.ndim))
    if operation is MULTIPLY:
        return inner._replace(scale=other) if x.dtype == float32 else None
    low, high = bounds(other)
    return (
        None if low < -128 or high > 255 else inner._replace(zero=cast(other, int32) if low or high else None)
    )


def _is_byte_cast(x: Node) -> bool:
    return isinstance(x.operation, Cast) and x.inputs[0].dtype in (int8, uint8)


def _moved(inner: Levels, x: Node) -> Levels | None:
    operation, before = x.operation, inner.bytes.shape
    if isinstance(operation, Transpose):
        return Levels._make([y and operation(y) for y in inner])
    if inner.varies_only_along():
        return Levels(operation(inner.bytes), *[y and reshape(y, (1,) * x.ndim) for y in inner[1:]])
    if isinstance(operation, Reshape):
        for axis in range(1, len(before)):  # the elements of each block, which merge into the axis of blocks
            merged = (*before[: axis - 1], before[axis - 1] * before[axis], *before[axis + 1 :])
            known = not sizes_in(before[axis - 1 : axis + 1])
            if known and same(merged, x.shape) and all(same(y.shape[axis], 1) for y in inner[1:] if y):
                others = [y and reshape(y, y.shape[:axis] + y.shape[axis + 1 :]) for y in inner[1:]]
                return Levels(operation(inner.bytes), *others)
    return None


def bounds(x: Node) -> tuple[float, float]:
    """Between which whole numbers the values lie. They are infinite if the values may not be whole."""
    operation = x.operation
    if x.buffer is not None:
        values = x.buffer.array
        if values.size and (x.dtype.kind in "iu" or (values == values.round()).all()):
            return float(values.min()), float(values.max())
    elif isinstance(operation, Movement | Concat) or operation in (Cast(int32), Cast(float32)):
        lows, highs = zip(*map(bounds, x.inputs), strict=True)
        return min(lows), max(highs)
    elif x.dtype == uint8 and operation is BITWISE_AND:
        return 0, min(bounds(y)[1] for y in x.inputs)
    elif x.dtype == uint8 and operation is RIGHT_SHIFT:
        return 0, 255 >> int(bounds(x.inputs[1])[0])
    return (0, 255) if x.dtype == uint8 else (-128, 127) if x.dtype == int8 else (-math.inf, math.inf)
