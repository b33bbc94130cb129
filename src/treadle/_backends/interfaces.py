"""What a back end gives for a graph."""

from collections.abc import Collection, Sequence
from typing import Protocol

from treadle._compiler.report import StepReport
from treadle._graph.sizes import Guard
from treadle._storage import Buffer


class Executable(Protocol):
    def run(self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = ()) -> list[Buffer]:
        """Compute the graph's outputs, the first ones into `targets`. Several threads may call it at once."""

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        """Describe each step. Given inputs, also run the steps one by one and time them."""


class Template(Protocol):
    """What a back end builds from a graph."""

    guards: Collection[Guard]

    def bind(self, sizes: tuple[int, ...]) -> Executable | None:
        """For these values of the graph's symbols. None if a choice that was made does not hold for them."""


class Plannable(Protocol):
    def at(self, sizes: tuple[int, ...] = ()) -> Executable:
        """For these values of the graph's symbols. It plans if it must."""

    def guards_at(self, sizes: tuple[int, ...]) -> Collection[Guard]:
        """What the plan for those assumes."""
