"""A file's bytes, and tensors that lie within them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from treadle import _limits
from treadle._errors import FormatError
from treadle._graph.dtypes import DType, as_dtype
from treadle._graph.host import HostCall
from treadle._graph.node import Node, Shape, stored
from treadle._storage import Array, Buffer
from treadle._storage.reading import contents

__all__ = ["by_name", "contents", "node_at", "section"]

Item = TypeVar("Item")

COPY_LATER_FROM = 1 << 20


def section(where: str, data: Array, start: int, size: int) -> Array:
    if min(start, size) < 0:
        raise FormatError(f"load: {where} is damaged: it has a negative offset or size")
    if start + size > data.size:
        raise FormatError(
            f"load: {where} is truncated: it needs {start + size:,} bytes, but has {data.size:,}"
        )
    return data[start : start + size]


def by_name(where: str, pairs: Sequence[tuple[str, Item]]) -> dict[str, Item]:
    """A dict that loses nothing."""
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise FormatError(f"load: {where} has the name {name!r} more than once")
    return found


@dataclass(frozen=True)
class _Reinterpret:
    dtype: DType
    shape: Shape

    def __call__(self, data: Array) -> Array:
        return data.view(self.dtype).reshape(self.shape)


def node_at(where: str, data: Array, start: int, shape: Shape, dtype: DType) -> Node:
    """The row-major values from byte `start` on, left in `data` if kernels can read them there."""
    _limits.check_rank(f"load: {where}", len(shape), _limits.MOST_STORED_AXES)
    if not all(type(size) is int and 0 <= size < 1 << 63 for size in shape):
        raise FormatError(f"load: {where} is damaged: {shape} is not a shape")
    data, view = section(where, data, start, math.prod(shape) * dtype.itemsize), _Reinterpret(dtype, shape)
    try:
        array = view(data)
    except ValueError as error:
        raise FormatError(f"load: {where} is damaged: {error}") from None
    if array.flags.carray and dtype.isnative:  # in memory that they were read into, and so our own
        return stored(Buffer(array))
    if data.size < COPY_LATER_FROM or (array.flags.aligned and dtype.isnative):
        return stored(Buffer.borrow(array))
    # Kernels cannot read these in place, so a host step copies them on first use.
    return HostCall(view, shape, as_dtype(dtype))(stored(Buffer.borrow(data)))
