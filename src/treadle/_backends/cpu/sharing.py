"""Whether the threads should share the steps of a short turn, or one should take the turns alone.

Sharing costs a trip between cores on each turn, whose price differs severalfold between machines, and with
where a host has put the threads. So both ways are timed. No bit depends on the choice.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value, minimum, select
from treadle._backends.cpu.launch import Table
from treadle._backends.cpu.teamwork import now
from treadle._graph.dtypes import int64

SHORT_TURN = 50_000
"""In cycles. A longer one always repays the trip."""
STRETCH, RETRY_EVERY = 64, 32
"""The turns that are timed together, and how many such stretches pass between tries of the slower way."""
ALONE, SHARED, STRETCHES = range(3)
"""A body's notes. The first two are the time for each cycle that was expected, or 0 before any is known."""


def notes() -> Table:
    """They last as long as the plan. Threads may race on them, which only misleads a stretch."""
    return Table(lambda: np.zeros(STRETCHES + 1, int64), ())


@contextmanager
def chosen(pool: Pointer, notes: Pointer, cycles: Value, turn: Variable[Value]) -> Iterator[Value]:
    """Whether to share the turns that are taken inside. If their `cycles` are 0, there is no doubt."""
    builder, in_doubt = pool.builder, cycles > 0
    retries = (notes[STRETCHES] & RETRY_EVERY - 1).equals(RETRY_EVERY - 1)
    shared = ~in_doubt | (notes[SHARED] <= notes[ALONE]).differs(retries)
    first, start = turn.value, now(pool)
    yield shared
    with builder.when(in_doubt):
        pace = (now(pool) - start << 32) / ((turn.value - first) * cycles) + 1
        before = notes[way := shared.to(int64)]
        # A slow stretch may have been disturbed, so it counts for little.
        notes[way] = select(before > 0, minimum(pace, before + (before >> 3)), pace)
        notes[STRETCHES] += 1
