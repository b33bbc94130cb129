"""What a plan needs on any device that compiles: memory for its temporaries, and a report."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from treadle._compiler.plan import Plan, describe
from treadle._compiler.report import StepReport
from treadle._graph.dtypes import uint8
from treadle._storage import Buffer

LARGEST_IDLE_ARENA = 1 << 30
"""A larger one is freed, so that tensors can use its memory."""

Arena = TypeVar("Arena", bound=Buffer)


class BoundPlan(ABC):
    """A plan whose steps have been given a device's code."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._steps = plan, plan.placement.steps
        self._fresh_signatures = [plan.signatures[number] for number in plan.fresh]
        self._overwrites = sorted(plan.overwrites.items())

    @abstractmethod
    def run(
        self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = (), clock: list[float] | None = None
    ) -> list[Buffer]:
        """Given a `clock`, run the steps one by one, and note the time before each and at the end."""

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        if inputs is None:
            return [describe(step) for step in self._steps]
        clock: list[float] = []
        self.run(inputs, (), clock)
        spans = itertools.pairwise(clock)
        return [describe(step, end - start) for step, (start, end) in zip(self._steps, spans, strict=True)]


def take_arena(idle: list[Arena], kind: type[Arena], least: int, most: int = LARGEST_IDLE_ARENA) -> Arena:
    """The last `idle` arena if its size will do, or else a new one."""
    try:
        if least <= (arena := idle.pop()).nbytes <= most:
            return arena
        del arena  # first, so that its memory can be part of the next
    except IndexError:
        pass
    return kind.empty((max(least, 4096),), uint8)
