"""The threads that share a run. What they do is in `teamwork`."""

import ctypes
import functools
from collections.abc import Callable

from treadle._backends.codegen import targets
from treadle._backends.cpu import machine
from treadle._backends.cpu.launch import code
from treadle._backends.cpu.teamwork import (
    ACQUIRE,
    CLOCK,
    CLOCK_NAME,
    GET_CORE,
    LINE,
    LOCK,
    MEMBERS,
    NUMBER,
    POOL,
    RELEASE,
    SET_AFFINITY,
    THREADS,
    YIELD,
    emit_run,
    emit_worker,
)
from treadle._graph.dtypes import int64
from treadle._interrupts import Deferred
from treadle._storage import Array, memory
from treadle._system import affinity_functions, after_fork, clock_function, usable_cores, yield_function


@functools.cache
def runner() -> Callable[[int], None]:
    """`run(bases)`, which drops the GIL, and stops at a failure.

    From CALL on, `bases` holds the pool, the scratch, its size for each thread, the steps and their number.
    """
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code(emit_run, targets.host()))


_pools: dict[int, int] = {}
after_fork(_pools.clear)  # a child has none of the workers


def pool_of(threads: int) -> int:
    """The address of a pool with that many threads, the caller among them."""
    if threads not in _pools:
        words, worker = _new_pool(threads), code(emit_worker, targets.host()) if threads > 1 else 0
        address = int(words.ctypes.data)
        with Deferred():  # or the pool might stay short of workers
            # A pool works before its workers start, so a thread that loses this race need not wait.
            if _pools.setdefault(threads, address) == address:
                for number in range(1, threads):
                    _start_worker(worker, words, number)
    return _pools[threads]


def _new_pool(threads: int) -> Array:
    words: Array = machine.immortal(memory.aligned((MEMBERS + threads * LINE) * 8).view(int64))
    words[:] = 0
    words[THREADS], words[YIELD] = threads, yield_function()
    words[CLOCK], words[CLOCK_NAME] = clock_function()
    if threads <= usable_cores():
        words[GET_CORE : SET_AFFINITY + 1] = affinity_functions()
    for word, name in (ACQUIRE, "PyThread_acquire_lock_timed"), (RELEASE, "PyThread_release_lock"):
        words[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    return words


def _start_worker(worker: int, words: Array, number: int) -> None:
    """If the system refuses another thread, the others do its share."""
    member, lock = words[MEMBERS + number * LINE :], _python("PyThread_allocate_lock")
    _python("PyThread_acquire_lock", lock, 1)
    member[LOCK], member[POOL], member[NUMBER] = lock, words.ctypes.data, number
    _python("PyThread_start_new_thread", worker, member.ctypes.data)


def _python(name: str, *arguments: int) -> int:
    """CPython's own thread functions are portable, and their threads need neither the GIL nor a state."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))
    return int(signature((name, ctypes.pythonapi))(*arguments))
