"""Memory that is backed by a file: spilled results, and files that were loaded or are being saved."""

import errno
import os
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from treadle import _settings, _stats, _system
from treadle._errors import FileError, NoSpaceError
from treadle._interrupts import import_whole
from treadle._system.mapping import Mapping

_mappings: weakref.WeakValueDictionary[int, Mapping] = weakref.WeakValueDictionary()
_inherited: weakref.WeakValueDictionary[int, Mapping] = weakref.WeakValueDictionary()
_system.before_fork(lambda: _inherited.update(_mappings))


def bytes_of(mapping: Mapping) -> NDArray[np.uint8]:
    mapping.use_large_pages()
    _mappings[id(mapping)] = mapping
    return np.asarray(mapping)


def holder(array: NDArray[Any]) -> object:
    """The mapping that `array` lies in, if it does. NumPy links every view straight to the first array."""
    return getattr(array.base, "base", array.base)


def shared_by_fork(array: NDArray[Any]) -> bool:
    """Whether `array` lies in a mapping that another process has too. A fork does not copy those."""
    return bool(_inherited) and id(holder(array)) in _inherited


def mapped(file: IO[Any]) -> NDArray[np.uint8]:
    """The bytes of a file that is ours alone, to be written."""
    return bytes_of(Mapping(file, 0, os.fstat(file.fileno()).st_size, "write"))


def release_pages() -> None:
    """Let go of the pages that have been touched. Their contents stay, in the page cache or the file."""
    for reference in _mappings.valuerefs():
        if (mapping := reference()) is not None:
            mapping.release_pages()


def reserve(file: IO[Any], size: int, folder: Path, advice: str) -> None:
    """Claim the disk space now. A write to a mapping that found none would kill the process."""
    free = import_whole("shutil").disk_usage(folder).free
    try:
        if size > free:
            raise OSError(errno.ENOSPC, "no space")
        _system.reserve_space(file, size)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NoSpaceError(
            error.errno, f"{size:,} bytes do not fit in {folder}, which has {free:,} free; {advice}"
        ) from None


def spill(size: int) -> NDArray[np.uint8]:
    """Bytes in a file that has no name, so that nothing is left behind however the process ends."""
    platformdirs, tempfile = import_whole("platformdirs"), import_whole("tempfile")  # few programs spill
    settings = _settings.current()
    limit = settings.memory_limit
    advice = f"they also exceed what is left of memory_limit={limit}: raise it, or change spill_dir"
    try:
        folder = settings.spill_dir or platformdirs.user_cache_path("treadle") / "spill"
    except RuntimeError:
        raise FileError(f"cannot spill {size:,} bytes, as this user has no home folder; {advice}") from None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            reserve(file, size, folder, advice)
            block = mapped(file)
    except NoSpaceError:
        raise
    except OSError as error:
        raise FileError(
            error.errno, f"cannot spill {size:,} bytes to {folder}: {error.strerror}; {advice}"
        ) from None
    _stats.totals.bytes_spilled += size
    return block
