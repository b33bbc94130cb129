"""The storage of one evaluated value."""

import ctypes
import itertools
import math
from collections.abc import Sequence
from sys import getrefcount
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from treadle._storage import memory
from treadle._storage.files import shared_by_fork
from treadle._storage.references import ALONE

Array = NDArray[Any]
ALIGN_FROM = 1 << 12  # aligning costs a microsecond, more than it saves on less than a page

_word_at, _OBJECT_HEAD = ctypes.c_size_t.from_address, object.__basicsize__


class Buffer:
    """A row-major, aligned array in native byte order.

    Memory that is not `owned` (a user's array, a mapped file) is never written.
    """

    __slots__ = ("__weakref__", "array", "owned")
    on_host: ClassVar[bool] = True

    def __init__(self, array: Array, owned: bool = True) -> None:
        self.array = array
        self.owned = owned

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Self:
        size = math.prod(shape) * dtype.itemsize
        if size < ALIGN_FROM:
            return cls(np.empty(shape, dtype))
        return cls(memory.allocate(size).view(dtype).reshape(shape))

    @classmethod
    def together(cls, signatures: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[Self]:
        """Buffers that will last equally long. Those too small to get huge pages share a block that does."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in signatures]
        spans = [size + -size % memory.ALIGNMENT if size < memory.HUGE_FROM else 0 for size in sizes]
        if sum(spans) < memory.HUGE_FROM:
            return [cls.empty(*signature) for signature in signatures]
        block, starts = memory.allocate(sum(spans)), itertools.accumulate(spans, initial=0)
        return [
            cls(np.ndarray(*signature, block, start)) if span else cls.empty(*signature)
            for signature, start, span in zip(signatures, starts, spans, strict=False)
        ]

    @classmethod
    def copy_of(cls, array: Array, dtype: np.dtype[Any] | None = None) -> Self:
        buffer = cls.empty(array.shape, array.dtype if dtype is None else dtype)
        buffer.array[...] = array
        return buffer

    @classmethod
    def like(cls, source: "Buffer") -> Self:
        """A copy of a buffer that may be in another kind of memory."""
        return cls.copy_of(source.array)

    @classmethod
    def borrow(cls, array: Array) -> Self:
        """Share the array's memory if kernels can read it as it is, and copy it otherwise."""
        flags = array.flags
        if flags.c_contiguous and flags.aligned and array.dtype.isnative:
            return cls(array, False)
        return cls.copy_of(array, array.dtype.newbyteorder("="))

    @property
    def signature(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return self.array.shape, self.array.dtype

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def part(self, start: int, shape: tuple[int, ...]) -> "Buffer":
        """A run of the elements, in the same memory."""
        return Buffer(self.array.reshape(-1)[start : start + math.prod(shape)].reshape(shape), owned=False)

    @property
    def address(self) -> int:
        """What NumPy's `PyArray_DATA` reads, in a tenth of the time of `array.ctypes.data`."""
        return _word_at(id(self.array) + _OBJECT_HEAD).value

    def export(self) -> Array:
        """A read-only view. While it lives, the buffer is not `reusable`."""
        view = self.array.view()
        view.flags.writeable = False
        return view

    @property
    def reusable(self) -> bool:
        """Whether this buffer is the only way to reach its memory."""
        if not self.owned or getrefcount(self.array) > ALONE:
            return False
        return self.array.base is None or (
            getrefcount(self.array.base) == ALONE and not shared_by_fork(self.array)
        )
