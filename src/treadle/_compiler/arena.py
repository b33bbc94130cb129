"""Where temporaries lie in the one block of memory that a run takes."""

import bisect
from collections.abc import Sequence

from treadle._errors import OutOfMemoryError
from treadle._graph.node import LARGE
from treadle._graph.sizes import example, late

ALIGNMENT = 64
PAGE = 4096
SKEW = 17 * ALIGNMENT
"""Keeps neighbours from lying whole pages apart, as a load waits for a store with the same low 12 bits."""


class Arena:
    """First fit, so that the same few warm addresses are used again and again.

    That is done at the example's sizes, and fixes which blocks lie below which. Other sizes keep the order.
    """

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._history: list[int] = []
        """Blocks by number: each once when it is taken, and again when it is released."""
        self._order: list[tuple[int, list[int]]] = []

    def take(self, size: int) -> int:
        self._history.append(len(self._sizes))
        self._sizes.append(size)
        return self._history[-1]

    def release(self, block: int) -> None:
        self._history.append(block)

    def offsets(self) -> tuple[int, ...]:
        """Of each block, and then of the arena's end."""
        starts, below = _first_fit(self._history, [_padded(example(size)) for size in self._sizes])
        self._order = [(block, below[block]) for block in sorted(below, key=starts.__getitem__)]
        sizes, self._sizes = tuple(self._sizes), []
        return late(self._stack)(sizes)

    def _stack(self, sizes: Sequence[int]) -> tuple[int, ...]:
        padded = {size: _padded(size) for size in set(sizes)}
        starts, ends = [0] * len(sizes), [0] * len(sizes)
        for block, below in self._order:
            start = 0
            for other in below:
                if ends[other] > start:
                    start = ends[other]
            starts[block], ends[block] = start, start + padded[sizes[block]]
        if max(ends, default=0) >= LARGE:  # then the gaps matter, and the time to close them does not
            starts = _first_fit(self._history, [padded[size] for size in sizes])[0]
            ends = [start + padded[size] for start, size in zip(starts, sizes, strict=True)]
        if (peak := max(ends, default=0)) >= 1 << 63:
            raise OutOfMemoryError(f"a temporary of {max(sizes):,} bytes is beyond 64-bit addresses")
        return *starts, peak


def _padded(size: int) -> int:
    return max(size + -size % ALIGNMENT, ALIGNMENT) + SKEW * (size >= PAGE)


def _first_fit(history: Sequence[int], sizes: Sequence[int]) -> tuple[list[int], dict[int, list[int]]]:
    """Each block's start, and the blocks that were ever right below it."""
    starts: list[int] = []
    below: dict[int, list[int]] = {}
    live: list[int] = []
    for block in history:
        if block < len(starts):
            live.remove(block)
            continue
        start = 0
        for other in live:
            if starts[other] - start >= sizes[block]:
                below[other].append(block)
                break
            start = starts[other] + sizes[other]
        starts.append(start)
        place = bisect.bisect(live, start, key=starts.__getitem__)
        below[block] = live[place - 1 : place] if place else []
        live.insert(place, block)
    return starts, below
