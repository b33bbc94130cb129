"""The global random generators, seeded for one piece of work, so that it matters not who does it or when."""

from __future__ import annotations

import hashlib
import random as python_random
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from treadle import random
from treadle._tensor.tracing import untraced

Result = TypeVar("Result")
States = tuple[Any, ...]


def derived(*parts: object) -> int:
    """A seed of 64 bits that depends on all the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def seed_all(seed: int) -> None:
    random._shared._set(seed, 0)
    # Python's generator is NumPy's algorithm, and would give the same numbers from the same words.
    python_random.seed(seed | 1 << 64)
    np.random.seed(divmod(seed, 1 << 32))
    for generator in _pytorch_generators():
        generator.manual_seed(seed)


def seeded(seed: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Do the work with the generators seeded, and leave them as they were."""
    outside = _states()
    try:
        seed_all(seed)
        with untraced():
            return work(*arguments)
    finally:
        _restore(outside)


class SeededIterator(Iterator[Result]):
    """`iter(start())`, with generators of its own in the place of the global ones while it runs."""

    def __init__(self, seed: int, start: Callable[[], Any]) -> None:
        self._items, self._inside = seeded(seed, lambda: (iter(start()), _states()))

    def __next__(self) -> Result:
        outside = _states()
        try:
            _restore(self._inside)
            with untraced():
                item: Result = next(self._items)
            self._inside = _states()
            return item
        finally:
            _restore(outside)


def _pytorch_generators() -> list[Any]:
    """A data set may use torchvision's transforms, which draw from PyTorch."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return [] if generator is None else [generator]


def _states() -> States:
    numpy_state: Any = np.random.get_state(legacy=False)
    if numpy_state["bit_generator"] == "MT19937":  # NumPy takes a list back much faster than its own array
        numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
    others = [(generator, generator.get_state()) for generator in _pytorch_generators()]
    return random.get_state(), python_random.getstate(), numpy_state, others


def _restore(states: States) -> None:
    ours, python_state, numpy_state, others = states
    random._shared._set(ours["key"], ours["counter"])
    python_random.setstate(python_state)
    np.random.set_state(numpy_state)
    for generator, state in others:
        generator.set_state(state)
