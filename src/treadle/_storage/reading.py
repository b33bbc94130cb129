"""A file's bytes: in memory if the budget has room for them, and mapped if not."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedIOBase, BufferedReader

import numpy as np
from numpy.typing import NDArray

from treadle._errors import FileError, NoSpaceError
from treadle._progress import Progress
from treadle._storage import files, memory
from treadle._system.mapping import Mapping, Seal

TICK_NS = 16_000_000
"""The clock that stamps files may stand still this long, as on Windows."""
SHELVE_FROM = 1 << 26


class MappedFile(Mapping):
    """A file that others may write, so it is checked before it is read."""

    def __init__(self, file: BufferedReader) -> None:
        with suppress(OSError):  # a write to a `numpy.memmap` stamps the file only if its page was clean
            os.fsync(file.fileno())
        self._path, self._status = os.path.realpath(file.name), os.fstat(file.fileno())
        super().__init__(file, 0, self._status.st_size, "read")
        self._seal = Seal(file, self._status.st_size)
        if 0 <= (age := time.time_ns() - self._status.st_mtime_ns) < TICK_NS:
            time.sleep((TICK_NS - age) / 1e9)  # or the next write could leave the stamp as it is

    def check(self) -> None:
        """Raise if the bytes may have changed. Moving, deleting or replacing the file leaves them alone."""
        if _version(self._latest_status()) != _version(self._status) or self._seal.broken:
            raise FileError(
                f"{self._path} has changed since it was loaded, and its old values are gone: it did not fit "
                "what was left of memory_limit, so it was being read in place. Load it again; to keep such "
                "values, replace their file with tr.save, or write another file and rename it"
            )

    def _latest_status(self) -> os.stat_result:
        with suppress(OSError):
            if os.path.samestat(status := os.stat(self._path), self._status):
                return status
        moved = self.present_status()
        return moved if moved and moved.st_ino == self._status.st_ino else self._status


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def fits(size: int) -> bool:
    """Whether this much of a file is to be read into memory."""
    return size < memory.COUNT_FROM or size <= memory.room()


def shelf(size: int) -> NDArray[np.uint8]:
    """Bytes that will seldom be read, as a model's weights once they are packed.

    Large ones get a file of their own if there can be one, so that the system may take their memory back.
    """
    if size >= SHELVE_FROM:
        with suppress(FileError, NoSpaceError):
            return files.spill(size)
    return memory.allocate(size)


def contents(
    file: BufferedReader, allocate: Callable[[int], NDArray[np.uint8]] = memory.allocate
) -> NDArray[np.uint8]:
    """The bytes of a file that has just been opened."""
    status = os.fstat(file.fileno())
    if status.st_size < memory.COUNT_FROM:  # as a pipe's is, whatever it holds
        return np.frombuffer(file.read(), np.uint8)
    if not fits(status.st_size):
        return files.bytes_of(MappedFile(file))
    data = allocate(status.st_size)
    if fill(data, file) < data.size or _version(os.fstat(file.fileno())) != _version(status):
        raise FileError(f"{file.name} changed while it was being read; load it when it has been written")
    return data


def fill(data: NDArray[np.uint8], stream: BufferedIOBase) -> int:
    """Read until `data` is full or the stream ends, and count the bytes."""
    done = 0
    with Progress("loading") as progress:
        while done < data.size and (count := stream.readinto(data[done : done + memory.BLOCK].data)):
            done += count
            if data.size > memory.BLOCK:
                files.release_pages()
            progress.show(done / data.size)
    return done
