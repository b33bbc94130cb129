"""The random generators that some code can reach."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from treadle._errors import TraceError
from treadle._tensor.surroundings import kinds
from treadle._tensor.surroundings.authors import INERT, Author, author_of
from treadle._tensor.surroundings.survey import MOST_OBJECTS, Survey
from treadle._tensor.tensor import Tensor

MOST_ITEMS = 256
"""Of one container. A longer one holds examples, not their transforms."""
_PLAIN = {dict, list, tuple, set, frozenset}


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
        if type(value) in _PLAIN:
            self._container(name, value)
        elif self._wanted(value):
            self.found.setdefault(id(value), (name, value))
        elif _is_wholly_ours(type(value)):
            if not isinstance(value, Tensor):
                self._search_within(value)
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
            if type(x) not in INERT and (type(x) not in _PLAIN or x):
                self._release(kinds.title_of(x), x)


def _is_wholly_ours(kind: type) -> bool:
    """Then no code of the user's needs to be read."""
    return author_of(kind) is Author.TREADLE and not issubclass(kind, dict | list | tuple | type)


def reached_from(roots: Iterable[object], wanted: Callable[[object], bool]) -> list[tuple[str, Any]]:
    """The `wanted` objects that these functions and objects may use, each with a path to it."""
    return list(_Search(roots, wanted).found.values())


@contextmanager
def refusing_draws(caller: str, each: str, *roots: object) -> Iterator[None]:
    """Around code that runs once and stands for many runs, all of which would get the same draw."""
    states = [(name, x, pickle.dumps(x)) for name, x in reached_from(roots, kinds.is_generator)]
    yield
    for name, generator, state in states:
        if pickle.dumps(generator) != state:
            raise TraceError(
                f"{caller}: the function is traced once, so every {each} would get the same draw from "
                f"`{name}`; use tr.random, or draw outside and pass the values in"
            )
