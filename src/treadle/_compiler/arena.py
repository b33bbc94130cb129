"""Where temporaries lie in the one block of memory that a run takes."""

import bisect
import operator
from collections.abc import Sequence
from functools import partial

from treadle._errors import OutOfMemoryError
from treadle._graph.node import LARGE
from treadle._graph.sizes import example, guarded, late

ALIGNMENT = 64
PAGE = 4096
SKEW = 17 * ALIGNMENT
"""Keeps neighbours from lying whole pages apart, as a load waits for a store with the same low 12 bits."""

Floor = frozenset[tuple[int, int]]
"""The blocks right below one: each as the number of its own floor, and that of its size."""


class Arena:
    """First fit, so that the same few warm addresses are used again and again.

    That is done at the example's sizes, and fixes which blocks lie below which. Other sizes keep the order.
    """

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._history: list[int] = []
        """Blocks by number: each once when it is taken, and again when it is released."""

    def take(self, size: int) -> int:
        self._history.append(len(self._sizes))
        self._sizes.append(size)
        return self._history[-1]

    def release(self, block: int) -> None:
        self._history.append(block)

    def offsets(self) -> tuple[int, ...]:
        """Of each block, and then of the arena's end."""
        history, sizes = tuple(self._history), tuple(self._sizes)
        starts, below = _first_fit(history, [_padded(example(size)) for size in sizes])
        # Layers repeat, so most blocks rest on the same as some other does, and one sum serves them all.
        kinds = {size: kind for kind, size in enumerate(dict.fromkeys(sizes))}
        floors: dict[Floor, int] = {}
        tops: dict[int, tuple[int, int]] = {}
        for block in sorted(below, key=starts.__getitem__):
            floor = frozenset([tops[other] for other in below[block]])
            tops[block] = floors.setdefault(floor, len(floors)), kinds[sizes[block]]
        *heights, peak = late(partial(_stack, [*floors, frozenset(tops.values())]))(tuple(kinds))
        with guarded():
            if peak >= LARGE:  # then the gaps matter, and the time to close them does not
                return late(partial(_packed, history))(sizes)
        return *[heights[tops[block][0]] for block in range(len(sizes))], peak


def _stack(floors: Sequence[Floor], sizes: Sequence[int]) -> tuple[int, ...]:
    padded, heights = list(map(_padded, sizes)), [0] * len(floors)
    for number, floor in enumerate(floors):
        for lower, kind in floor:
            if (height := heights[lower] + padded[kind]) > heights[number]:
                heights[number] = height
    return tuple(heights)


def _packed(history: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
    starts = _first_fit(history, padded := list(map(_padded, sizes)))[0]
    if (peak := max(map(operator.add, starts, padded))) >= 1 << 63:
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
