"""A generator's state, and the random words that it hands out."""

from __future__ import annotations

import math
import operator
import secrets
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass

from treadle._errors import ArgumentError
from treadle._graph.dtypes import uint64
from treadle._graph.elementwise import RANDOM_BITS
from treadle._graph.node import Shape
from treadle._system import after_fork, hold_across_fork
from treadle._tensor import tracing
from treadle._tensor.conversion import cast
from treadle._tensor.devices import ANY
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import iota, reshaped
from treadle._tensor.modes import TRACE
from treadle._tensor.tensor import Tensor

PERIOD = 1 << 64

_lock = threading.Lock()  # one for all streams, so that they pickle
hold_across_fork(_lock.acquire, _lock.release)
_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


@dataclass(frozen=True)
class Reservation:
    """A run of counters that belongs to one draw."""

    key: Tensor
    start: Tensor

    def at(self, offsets: Tensor) -> Tensor:
        return apply(RANDOM_BITS, self.key, self.start + offsets)


def positions(shape: Shape) -> Tensor:
    """Each element's row-major position, as uint64."""
    return cast(reshaped(iota(math.prod(shape)), shape), uint64)


class Stream:
    """Word `i` of a stream is Threefry of (key, `i`). The counter is the first word not yet handed out."""

    _chance_key: int | None = None
    """The latest key that no seed chose. Only under this one may a forked child take another course."""

    def __init__(self, seed: int | None = None) -> None:
        self._key = self._counter = 0
        self.seed(seed)
        _streams.add(self)

    def __setstate__(self, state: dict[str, int]) -> None:
        vars(self).update(state)
        _streams.add(self)

    def seed(self, seed: int | None = None) -> None:
        """Start again from an integer in `range(2**64)`, or from the system's entropy."""
        key = None if seed is None else _word("seed", seed)
        tracing.repeat(lambda: self._start(secrets.randbits(64) if key is None else key, key is None))

    @property
    def _unseeded(self) -> bool:
        return self._key == self._chance_key

    def _start(self, key: int, by_chance: bool) -> None:
        with _lock:
            self._key, self._counter = key, 0
            if by_chance:
                self._chance_key = key

    def state_dict(self) -> dict[str, int]:
        """The whole state, as plain integers."""
        with _lock:
            return {"key": self._key, "counter": self._counter}

    def load_state_dict(self, state: Mapping[str, int], /) -> None:
        """Go on from a saved state."""
        if not isinstance(state, Mapping) or set(state) != {"key", "counter"}:
            raise ArgumentError(f"a random state is a dict of 'key' and 'counter', not {state!r}")
        key, counter = _word("key", state["key"]), _word("counter", state["counter"])
        tracing.repeat(lambda: self._set(key, counter))

    def _set(self, key: int, counter: int) -> None:
        with _lock:
            self._key, self._counter = key, counter

    def _reserve(self, count: int) -> Reservation:
        def advance(count: int) -> tuple[int, int]:
            with _lock:
                start, self._counter = self._counter, (self._counter + count) % PERIOD
                return self._key, start

        trace = TRACE.get()
        turn = trace.turn() if trace else None
        state = tracing.feed(advance, uint64, count * turn[1] if turn else count)
        return Reservation(state[0], state[1] + Tensor(turn[0] * count, ANY) if turn else state[1])

    def _words(self, shape: Shape) -> Tensor:
        return self._reserve(math.prod(shape)).at(positions(shape))


def _part_from_parent() -> None:
    for stream in _streams:
        if stream._unseeded:
            stream._start(secrets.randbits(64), by_chance=True)


after_fork(_part_from_parent)


def _word(name: str, value: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < PERIOD:
        raise ArgumentError(f"a random {name} must be an integer from 0 to 2**64 - 1, not {value!r}")
    return operator.index(value)
