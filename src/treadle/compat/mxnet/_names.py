"""Classes that scripts choose by name, and the names of blocks and symbols."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from treadle.compat._engine import ArgumentTypeError, UnsupportedError

T = TypeVar("T")


class Catalog(Generic[T]):
    """Subclasses of `base`, by their names in any case."""

    def __init__(self, base: type[T], noun: str) -> None:
        self._base, self._noun = base, noun
        self.classes: dict[str, type[T]] = {}

    def register(self, kind: type[T]) -> Any:
        self.classes[kind.__name__.lower()] = kind
        return kind

    def create(self, choice: str | T, /, *args: Any, **kwargs: Any) -> T:
        if isinstance(choice, self._base) and not args and not kwargs:
            return choice
        if not isinstance(choice, str):
            raise ArgumentTypeError(
                f"the {self._noun} must be a name with options or an instance, not {choice!r}"
            )
        if choice.lower() not in self.classes:
            known = ", ".join(sorted(self.classes))
            raise UnsupportedError(f"the {self._noun} {choice!r} is not implemented; these are: {known}")
        return self.classes[choice.lower()](*args, **kwargs)


class Scope:
    """A prefix, and a count of each kind of thing that was named under it."""

    def __init__(self, prefix: str = "", params: Any = None) -> None:
        self.prefix, self.params = prefix, params
        self._counts: Counter[str] = Counter()

    def numbered(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind] - 1}"

    def get(self, name: str | None, hint: str) -> str:
        """The full name of a symbol."""
        return self.prefix + (name or self.numbered(hint))

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer, current.scope = current.scope, self
        try:
            yield
        finally:
            current.scope = outer


class _Current(threading.local):
    def __init__(self) -> None:
        self.scope = Scope()
        self.attributes: dict[str, str] = {}
        """What `AttrScope` gives to each new symbol."""


current = _Current()
