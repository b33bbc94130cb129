"""The storage of one evaluated value."""

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from treadle._progress import Progress
from treadle._storage import memory
from treadle._storage.files import holder, release_pages, shared_by_fork
from treadle._storage.memory import BLOCK
from treadle._storage.reading import MappedFile
from treadle._storage.references import holds_alone

Array = NDArray[Any]
ALIGN_FROM = 1 << 12  # aligning costs a microsecond, more than it saves on less than a page

_word_at, _OBJECT_HEAD = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: Array) -> int:
    """What NumPy's `PyArray_DATA` reads, in a tenth of the time of `array.ctypes.data`."""
    return _word_at(id(array) + _OBJECT_HEAD).value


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
    def several(cls, count: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> list[Self]:
        """Like buffers in one block. Its size is rounded up, so that it is recycled as the shape grows."""
        if count == 1 or not shape:
            return [cls.empty(shape, dtype) for _ in range(count)]
        size = math.prod(shape)
        unit = max(1 << size.bit_length() >> 4, memory.ALIGNMENT)
        block = cls.empty((count * (size + -size % unit),), dtype).array
        stride = size + -size % memory.ALIGNMENT
        return list(map(cls, block[: count * stride].reshape(count, stride)[:, :size].reshape(count, *shape)))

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
    def borrow(cls, array: Array) -> "Buffer":
        """Share the array's memory if kernels can read it as it is, and copy it otherwise."""
        flags = array.flags
        if flags.carray and array.dtype.isnative:  # and so writable, which no loaded mapping is
            return cls(array, False)
        if flags.c_contiguous and flags.aligned and array.dtype.isnative:
            file = holder(array)
            return MappedBuffer(array, file) if isinstance(file, MappedFile) else cls(array, False)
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
        return address_of(self.array)

    def export(self) -> Array:
        """A read-only view. While it lives, the buffer is not `reusable`."""
        view = self.array.view()
        view.flags.writeable = False
        return view

    @property
    def reusable(self) -> bool:
        """Whether this buffer is the only way to reach its memory."""
        if not (self.owned and holds_alone(self, "array")):
            return False
        return self.array.base is None or (holds_alone(self.array, "base") and not shared_by_fork(self.array))


class MappedBuffer(Buffer):
    """Values that lie in a loaded file. Each request for their `array` or `address` checks the file."""

    __slots__ = ("_array", "_copy", "file")

    def __init__(self, array: Array, file: MappedFile) -> None:
        self._array, self.file, self.owned = array, file, False
        self._copy: Buffer | None = None

    @property
    def array(self) -> Array:  # type: ignore[override]
        self.file.check()
        return self._array

    @property
    def signature(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        return self._array.shape, self._array.dtype

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    def part(self, start: int, shape: tuple[int, ...]) -> Buffer:
        return MappedBuffer(super().part(start, shape).array, self.file)

    def export(self) -> Array:
        """A copy, made once. NumPy checks nothing, and `np.save` may be about to empty this very file."""
        copy = self._copy or self._copied()
        self.file.check()
        self._copy = copy
        return copy.export()

    def _copied(self) -> Buffer:
        copy = Buffer.empty(*self.signature)
        target = copy.array.reshape(-1).view(np.uint8)
        for start, block in blocks(self, "copying"):
            target[start : start + block.size] = block
        return copy


def blocks(buffer: Buffer, activity: str) -> Iterator[tuple[int, Array]]:
    """The bytes, a block at a time with its offset, letting go of the pages of files behind it."""
    with Progress(activity) as progress:
        for start in range(0, buffer.nbytes, BLOCK):
            if start:
                release_pages()
                progress.show(start / buffer.nbytes)
            yield start, buffer.array.reshape(-1).view(np.uint8)[start : start + BLOCK]
