"""Mapping a file without keeping a descriptor, which Python's `mmap` cannot do before 3.13."""

import ctypes
import errno
import mmap
import os
import sys
import weakref
from contextlib import suppress
from typing import IO, Any, Literal

import numpy as np

Access = Literal["read", "write", "copy"]
"""A write to a mapping that is a "copy" stays out of the file."""

if sys.platform == "win32":
    from treadle._system import windows
else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Mapping:
    """A file's bytes from `start` to `stop`, for `np.asarray`. They outlive `file`, and last as this does."""

    def __init__(self, file: IO[Any], start: int, stop: int, access: Access) -> None:
        self._size = size = stop - start
        if sys.platform == "win32":  # where handles do not run out
            self._address, self._handle = windows.map_view(file, start, size, access)
            weakref.finalize(self, windows.unmap_view, self._address, self._handle).atexit = False
        else:
            sharing = mmap.MAP_PRIVATE if access == "copy" else mmap.MAP_SHARED
            protection = mmap.PROT_READ | (0 if access == "read" else mmap.PROT_WRITE)
            self._address = _libc.mmap(None, size, protection, sharing, file.fileno(), start)
            if self._address == -1:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            weakref.finalize(self, _libc.munmap, self._address, size).atexit = False
        data = self._address, access == "read"
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": data}

    def use_large_pages(self) -> None:
        """Fault the file in by megabytes rather than by pages, where the system can."""
        self._advise("MADV_HUGEPAGE")

    def release_pages(self) -> None:
        self._advise("MADV_DONTNEED")

    def _advise(self, name: str) -> None:
        if hasattr(mmap, name):
            _libc.madvise(self._address, self._size, getattr(mmap, name))

    def present_status(self) -> os.stat_result | None:
        """That of the file, even if it has been moved. None if the system does not say."""
        stop = self._address + self._size + -self._size % mmap.PAGESIZE
        with suppress(OSError):
            if sys.platform == "win32":
                return windows.status_of(self._handle)
            return os.stat(os.readlink(f"/proc/self/map_files/{self._address:x}-{stop:x}"))
        return None


class Seal:
    """Tells whether a file has been cut short since, as opening it with "w" does. The file needs no name.

    The seal is a mark on a private copy of the last page, which Linux drops along with the file's own.
    """

    def __init__(self, file: IO[Any], size: int) -> None:
        start = size - 1 - (size - 1) % mmap.ALLOCATIONGRANULARITY
        self._place = np.asarray(Mapping(file, start, size, "copy"))[-16:].data
        self._place[:] = self._mark = os.urandom(len(self._place))

    @property
    def broken(self) -> bool:
        # Reading past the file's end would kill the process, whereas a system call only fails.
        outlet, inlet = os.pipe()
        try:
            return os.read(outlet, os.write(inlet, self._place)) != self._mark
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return True
        finally:
            os.close(outlet)
            os.close(inlet)
