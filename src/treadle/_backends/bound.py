"""What a plan needs on any device that compiles: memory for its temporaries, and a report."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from treadle._compiler.plan import Plan, describe
from treadle._compiler.report import StepReport
from treadle._graph.dtypes import uint8
from treadle._graph.sizes import Symbols, mapped
from treadle._storage import Buffer

LARGEST_IDLE_ARENA = 1 << 30
"""A larger one is freed, so that tensors can use its memory."""
MOST_SPARE = 1 << 20
"""A new arena has bytes to spare, or sizes that grow with each run would take fresh pages for each."""

Arena = TypeVar("Arena", bound=Buffer)
T = TypeVar("T")


class BoundPlan(ABC):
    """A plan whose steps have been given a device's code, and whose symbols have been given values."""

    def __init__(self, plan: Plan, sizes: Sequence[int]) -> None:
        self._plan, self._steps = plan, plan.placement.steps
        self._symbols = Symbols(sizes, traced=False)

    def _concrete(self, thing: T) -> T:
        return mapped(thing, lambda size: self._symbols.value_of(size.expression))

    @abstractmethod
    def run(
        self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = (), clock: list[float] | None = None
    ) -> list[Buffer]:
        """Given a `clock`, run the steps one by one, and note the time before each and at the end."""

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        clock: list[float] = []
        if inputs is not None:
            self.run(inputs, (), clock)
        seconds = [end - start for start, end in itertools.pairwise(clock)]
        pairs = itertools.zip_longest(self._steps, seconds)
        return [
            self._concrete(describe(*pair))
            for pair in pairs
            if 0 not in self._concrete(pair[0].shape) or pair[0].in_python
        ]


def take_arena(idle: list[Arena], kind: type[Arena], least: int, most: int = LARGEST_IDLE_ARENA) -> Arena:
    """The last `idle` arena if its size will do, or else a new one."""
    try:
        if least <= (arena := idle.pop()).nbytes <= most:
            return arena
        del arena  # first, so that its memory can be part of the next
    except IndexError:
        pass
    spare = min(least // 8, MOST_SPARE)
    return kind.empty((max(least + spare * (least + spare <= most), 4096),), uint8)
