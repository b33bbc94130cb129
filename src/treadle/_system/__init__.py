"""Everything that depends on the operating system."""

import atexit
import ctypes
import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from treadle._system import cgroups


def allowed_cores() -> set[int]:
    """The numbers of the cores on which this process may run."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The cores that this process may use: its affinity, capped by the quotas of its groups."""
    return min([len(allowed_cores()), *map(math.ceil, cgroups.cpu_quotas())])


def usable_memory() -> int:
    """The machine's bytes, capped by the limits of this process's groups."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own length
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroups.memory_limits()])


def reserve_space(file: IO[Any], size: int) -> None:
    """Make a file `size` bytes long, with every block allocated."""
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, size)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # as on ZFS, or without glibc
                raise
    position = file.tell()
    for start in range(file.seek(0, os.SEEK_END), size, 1 << 24):
        file.write(bytes(min(size - start, 1 << 24)))
    file.seek(position)
    file.flush()


def before_fork(prepare: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=prepare)


def after_fork(reset: Callable[[], None]) -> None:
    """Have a forked child call `reset`: it inherits locks, but not the threads that hold them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def hold_across_fork(acquire: Callable[[], object], release: Callable[[], object]) -> None:
    """Make `fork` wait for a lock, so that no child inherits half-changed state."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


engine_lock = threading.RLock()
"""Held to plan, to compile, and to read or settle a graph that threads may share. A fork waits for it.

It is one lock, so that there is no order to get wrong. It also keeps a child from inheriting the locks that
are taken under it: those of imports, of llvmlite, and of Python 3.11's `cached_property`.
"""
hold_across_fork(engine_lock.acquire, engine_lock.release)


class _LastAtExit:
    """Takes the engine's lock for good: `exit` destroys LLVM's globals under a daemon thread that compiles.

    It acts when `atexit` drops it, which is after all the handlers, since those may wait for such a thread.
    """

    def __del__(self) -> None:
        if not threading.main_thread().is_alive():  # a child of `multiprocessing` drops it on starting
            engine_lock.acquire(timeout=10)  # the holder may be in a `host_call` that never returns


atexit.register(id, _LastAtExit())


def is_private(status: os.stat_result) -> bool:
    """Whether nobody but this user can have written a file. Windows leaves that to the profile's folder."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def yield_function() -> int:
    """The address of the C function that gives up the rest of a time slice."""
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread)
    return _address(ctypes.CDLL(None).sched_yield)


def clock_function() -> tuple[int, int]:
    """The address of clock_gettime, and its name for the monotonic clock; zeros without them."""
    if sys.platform == "win32":
        return 0, 0
    return _address(ctypes.CDLL(None).clock_gettime), time.CLOCK_MONOTONIC


def affinity_functions() -> list[int]:
    """The addresses of sched_getcpu, sched_getaffinity and sched_setaffinity; zeros without them."""
    if sys.platform != "linux":
        return [0, 0, 0]
    return [_address(ctypes.CDLL(None)[f"sched_{name}"]) for name in ("getcpu", "getaffinity", "setaffinity")]
