"""A value in the GPU's memory."""

import math
from functools import cached_property
from typing import Self

from treadle._backends.cuda.driver import connected
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape, Signature
from treadle._storage import Array, Buffer


class DeviceBuffer(Buffer):
    """`pointer` is where kernels find it. Its `array` and `address` are those of a copy on the host."""

    on_host = False

    def __init__(self, shape: Shape, dtype: DType, pointer: int, holder: object, owned: bool = True) -> None:
        self._signature, self.pointer, self._holder, self.owned = (shape, dtype), pointer, holder, owned

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> Self:
        memory = connected().allocate(math.prod(shape) * dtype.itemsize)
        return cls(shape, dtype, memory.ptr, memory)

    @classmethod
    def like(cls, source: Buffer) -> Self:
        buffer = cls.empty(*source.signature)
        fill(buffer.pointer, source)
        return buffer

    @property
    def signature(self) -> Signature:
        return self._signature

    @property
    def nbytes(self) -> int:
        shape, dtype = self._signature
        return math.prod(shape) * dtype.itemsize

    @cached_property
    def array(self) -> Array:  # type: ignore[override]
        return connected().read(self.pointer, Buffer.empty(*self._signature).array)

    def overwritten(self) -> None:
        """Forget the copy on the host. Those who hold it keep the old value."""
        vars(self).pop("array", None)

    def part(self, start: int, shape: Shape) -> Buffer:
        dtype = self._signature[1]
        return DeviceBuffer(shape, dtype, self.pointer + start * dtype.itemsize, self, owned=False)

    @property
    def reusable(self) -> bool:
        return self.owned


def origin(buffer: Buffer) -> int:
    """Where the value really is. The driver tells the two memories apart by the address."""
    return buffer.pointer if isinstance(buffer, DeviceBuffer) else buffer.address


def fill(pointer: int, source: Buffer) -> None:
    """Queue a copy. Memory that is not ours could change before its turn comes, so that is waited for."""
    if not source.on_host:
        connected().copy(pointer, origin(source), source.nbytes)
        return
    connected().write(pointer, source.array)
    if not source.owned:
        connected().synchronize()
