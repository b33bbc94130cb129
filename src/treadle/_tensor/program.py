"""What a trace leaves behind. `jit`, `Runner` and export all work from this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle._backends import Plannable
from treadle._graph.graph import Graph
from treadle._graph.sizes import Guard, evaluator
from treadle._storage import Buffer

Feed = Callable[[Sequence[int]], Buffer]
"""Makes an input from Python's state, given the values of the symbols."""


class Program:
    """A graph that holds for all `sizes` which it `admits`. Its last inputs come from its feeds."""

    planned: Plannable
    """Left to whoever is going to run it."""

    def __init__(self, graph: Graph, guards: Sequence[Guard], feeds: Sequence[tuple[Feed, Buffer]]) -> None:
        self.graph, self.guards = graph, guards
        self.feeds = [feed for feed, _ in feeds]
        self._first: list[Buffer] | None = [value for _, value in feeds]
        self._check = evaluator(guards)

    def admits(self, sizes: Sequence[int]) -> bool:
        return self._check(sizes) is not None

    def objection(self, sizes: Sequence[int]) -> Guard | None:
        """The first guard that fails."""
        return next((guard for guard in self.guards if evaluator([guard])(sizes) is None), None)

    def fetch(self, sizes: Sequence[int]) -> list[Buffer]:
        return [feed(sizes) for feed in self.feeds]

    def fetched(self) -> list[Buffer]:
        """What the feeds gave during the trace. It is handed over once."""
        first, self._first = self._first, None
        assert first is not None
        return first
