"""Steps as the table of words that `teamwork` walks. It may lie anywhere, even among a step's arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle._backends.cpu.launch import Launch
from treadle._backends.cpu.teamwork import ARGUMENTS, GRAIN, KERNEL, LAST, STEP_WORDS
from treadle._compiler.steps import Step
from treadle._graph.sizes import ceiling, late

SHORTEST_CHUNK = 4000
"""In cycles. Handing another thread less than this costs more than it saves."""
FROM_DISK_BYTES = 1 << 27
"""A step that moves this much may be waiting for a disk, at a few cycles for each byte."""
LONGEST_CALL = 500_000_000
"""In cycles. After this, Python gets a turn, for Ctrl-C and a progress bar."""
MOST_CYCLES = 1 << 62


class Records(NamedTuple):
    words: list[Any]
    """A record for each step, then the most cycles that each may cost, then their arguments."""
    kernels: tuple[int, ...]
    cycles: tuple[int, ...]
    scratch_bytes: int


def records(steps: Sequence[Step], launches: Sequence[Launch]) -> Records:
    paces = [
        _pace(step.size, x.items, x.cycles, x.serial, step.bytes_read + step.bytes_written, x.code)
        for step, x in zip(steps, launches, strict=True)
    ]
    cycles = tuple(pace[2] for pace in paces)
    words: list[Any] = [*[0] * (STEP_WORDS * len(steps)), *cycles]
    for number, (launch, pace) in enumerate(zip(launches, paces, strict=True)):
        start = number * STEP_WORDS
        words[start + KERNEL], words[start + ARGUMENTS] = launch.code, len(words) - start
        words[start + LAST], words[start + GRAIN], _ = pace
        words += launch.arguments
    scratch = _most(tuple(dict.fromkeys([0, *(x.scratch_bytes for x in launches)])))
    return Records(words, tuple(x.code for x in launches), cycles, scratch)


_most = late(max)


@late
def _pace(points: int, items: int, cycles: int, serial: int, traffic: int, kernel: int) -> tuple[int, ...]:
    """A step's items, how many of them a thread takes at a time, and the most cycles that it may cost."""
    items = items if points else 0
    grain = ceiling(items * SHORTEST_CHUNK, cycles) if cycles >= 3 * SHORTEST_CHUNK and not serial else items
    if not kernel or traffic >= FROM_DISK_BYTES:
        cycles = max(cycles, 4 * traffic)
    return items, grain, min(cycles, MOST_CYCLES)
