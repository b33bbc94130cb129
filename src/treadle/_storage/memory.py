"""Aligned blocks, in memory while the budget lasts and in files after that.

Large blocks are recycled, because fresh pages cost more than most kernels.
"""

import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from treadle import _settings
from treadle._errors import OutOfMemoryError
from treadle._storage import files

ALIGNMENT = 64
COUNT_FROM = 1 << 17
"""Smaller blocks are left to malloc, and count only against a budget that they exceed alone."""
HUGE_FROM = 1 << 22
"""NumPy asks for huge pages from this size up."""
IDLE_BYTES = 1 << 28
IDLE_BLOCKS = 64
STALE_SECONDS = 0.1
"""A block that is idle for longer makes way for a new one: its pages cost little beside such a wait."""
BLOCK = 1 << 25
"""Long copies go in blocks of this many bytes, between which they show progress and take Ctrl-C."""

Block = NDArray[np.uint8]

# Finalizers run at any moment and on any thread, so these are changed only by single operations.
_idle: deque[tuple[Block, float]] = deque(maxlen=IDLE_BLOCKS)
_leased: dict[int, int] = {}


def room() -> int:
    """The bytes that are left of the budget."""
    return _settings.current().memory_limit - sum(_leased.copy().values())


def allocate(size: int) -> Block:
    """Uninitialised bytes. Every view of them has the same `base`, which lives until the last one dies."""
    if size < COUNT_FROM:
        return aligned(size) if size <= _settings.current().memory_limit else files.spill(size)
    if size > (left := room()):
        return files.spill(size)
    block = _take_idle(size)
    if block is None:
        _shed_stale(size)
        _shed_idle(left - size)
        block = aligned(size)
    _leased[id(block)] = block.size
    # NumPy links a view straight to the last array in its chain of bases: the memoryview ends that chain.
    lease = np.frombuffer(block.data, np.uint8)
    weakref.finalize(lease, _release, block).atexit = False
    return lease[:size]


def aligned(size: int) -> Block:
    """Memory that is outside the budget."""
    try:
        raw = np.empty(size + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"cannot allocate {size:,} bytes; lower memory_limit, so that it spills"
        ) from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def _take_idle(size: int) -> Block | None:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block, since = _idle.pop()
            if size <= block.size <= size + size // 4:
                return block
            _idle.appendleft((block, since))
    return None


def _shed_stale(size: int) -> None:
    """So that sizes which keep changing do not leave a trail of blocks that fit nothing."""
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block, since = _idle.popleft()
            if size > 0 and time.monotonic() - since > STALE_SECONDS:
                size -= block.size
            else:
                _idle.append((block, since))


def _shed_idle(most: int) -> None:
    with suppress(IndexError):
        while sum([block.size for block, _ in _idle.copy()]) > most:
            _idle.popleft()


def _release(block: Block) -> None:
    del _leased[id(block)]
    if block.size <= IDLE_BYTES:
        _idle.append((block, time.monotonic()))
        _shed_idle(IDLE_BYTES)
