"""How far a loader has got, in a form that lets another go on from there."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle.random import Generator


class Position:
    """Within an epoch, the state is that of the epoch's start and a count: the order is drawn again.

    So it never depends on how far anything has read ahead.
    """

    def __init__(self, generator: Generator, sampler: Any) -> None:
        self.epoch = self.batch = 0
        self.shares = 1
        """The number of workers among which a stream was divided."""
        self._sources = [generator, *_with_state(sampler)]
        self._at_start, self._resuming = self._present(), False

    def _present(self) -> list[Any]:
        return [copy.deepcopy(source.state_dict()) for source in self._sources]

    def upcoming(self) -> tuple[int, list[Any]]:
        """The first batch of the next loop, and the states from which its order is drawn."""
        return (self.batch, self._at_start) if self._resuming and self.batch else (0, self._present())

    def adopt(self, states: list[Any]) -> None:
        with ExitStack() as undo:
            for source, before, state in zip(self._sources, self._present(), states, strict=True):
                undo.callback(source.load_state_dict, before)
                source.load_state_dict(copy.deepcopy(state))
            undo.pop_all()
        self._at_start = self._present()

    def begin(self) -> Any:
        """Start a loop, and give the state of the loader's generator."""
        self.batch, self._at_start = self.upcoming()
        self._resuming = False
        if self.batch:  # a generator that is shared may have been used, or loaded again, since the load
            self.adopt(self._at_start)
        return self._at_start[0]

    def finish(self) -> None:
        self.epoch, self.batch = self.epoch + 1, 0

    def state(self) -> dict[str, Any]:
        generator, *samplers = copy.deepcopy(self._at_start) if self.batch else self._present()
        state = {"epoch": self.epoch, "batch": self.batch, "generator": generator}
        shares = {"shares": self.shares} if self.batch and self.shares > 1 else {}
        return state | shares | ({"samplers": samplers} if samplers else {})

    def load(self, state: Any, layout: dict[str, Any], batches: int | None) -> None:
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(f"DataLoader: the state is a {type(state).__name__}, not a dict")
        if missing := [name for name in ("epoch", "batch", "generator", *layout) if name not in state]:
            raise ArgumentError(f"DataLoader: the state dict lacks {missing}")
        for name, value in layout.items():
            if not isinstance(state[name], int | None) or state[name] != value:
                raise ArgumentError(
                    f"DataLoader: the position was saved with {name}={state[name]}, but this has {value}"
                )
        epoch, batch, shares = state["epoch"], state["batch"], state.get("shares", 1)
        counts = all(isinstance(x, int) and x >= 0 for x in (epoch, batch, shares))
        if not counts or (batches is not None and batch >= max(batches, 1)):
            raise ArgumentError(f"DataLoader: there is no batch {batch!r} of epoch {epoch!r}")
        samplers = state.get("samplers", [])
        if not isinstance(samplers, list) or len(samplers) != len(self._sources) - 1:
            raise ArgumentError("DataLoader: the position was saved with another kind of sampler")
        self.adopt([state["generator"], *samplers])
        self.epoch, self.batch, self.shares, self._resuming = epoch, batch, shares, True


def _with_state(sampler: Any) -> Iterator[Any]:
    """The samplers inside one another that have a state dict, and their generators."""
    while sampler is not None:
        if hasattr(sampler, "state_dict") and hasattr(sampler, "load_state_dict"):
            yield sampler
        if isinstance(generator := getattr(sampler, "generator", None), Generator):
            yield generator
        sampler = getattr(sampler, "sampler", None)
