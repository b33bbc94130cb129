"""The random generators that some code can reach."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from treadle._tensor.surroundings import kinds
from treadle._tensor.surroundings.survey import MOST_OBJECTS, Survey

MOST_ITEMS = 256
"""Of one container. A longer one holds examples, not their transforms."""


class _Search(Survey):
    """A walk that goes on past what a plan could not stand for, and copies nothing large."""

    def __init__(self, roots: Iterable[object], wanted: Callable[[object], bool]) -> None:
        self._wanted = wanted
        self.found: dict[int, tuple[str, Any]] = {}
        super().__init__(None, (), roots)

    def _explore(self) -> None:
        while len(self._met) < MOST_OBJECTS and (self._work or self._ask_objects()):
            with suppress(Exception):  # one odd object must not hide the rest
                self._work.popleft()()

    def _examine(self, name: str, value: Any, called: bool) -> None:
        if self._wanted(value):
            self.found.setdefault(id(value), (name, value))
        else:
            super()._examine(name, value, called)

    def _container(self, name: str, container: Collection[Any]) -> None:
        for x in itertools.islice(
            container.values() if isinstance(container, dict) else container, MOST_ITEMS
        ):
            self._release(f"{name}[...]", x)

    def _array(self, name: str, value: Any) -> None:
        pass

    def _search(self, values: Iterable[Any]) -> None:
        for x in values:
            self._release(kinds.title_of(x), x)


def reached_from(roots: Iterable[object], wanted: Callable[[object], bool]) -> list[tuple[str, Any]]:
    """The `wanted` objects that these functions and objects may use, each with a path to it."""
    return list(_Search(roots, wanted).found.values())
