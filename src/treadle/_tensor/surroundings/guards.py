"""Facts about Python state, which are checked before each replay."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from itertools import compress, count
from operator import call, is_, is_not
from types import MethodType
from typing import Any

from treadle._storage import Array
from treadle._tensor import constants
from treadle._tensor.surroundings.authors import VALUES

ABSENT = object()
_GONE = (AttributeError, LookupError, ValueError, RuntimeError)
"""From an empty slot or cell, a list that shrank, or a container that another thread is changing."""


def same(a: Any, b: Any) -> bool:
    """Whether one may stand for the other. Unlike `==`, it tells 1 from True, and 0.0 from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, float):
        return a.hex() == float.hex(b)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, (*VALUES, frozenset, slice, MethodType)) and bool(a == b)


class Guards:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._reads: list[Callable[[], object]] = []
        self._seen: list[object] = []

    def value(self, name: str, read: Callable[[], Any]) -> Any:
        """Guard what `read` gives, and return it. A `partial` of a built-in is the quickest."""
        try:
            seen = read()
        except _GONE:
            read, seen = partial(or_absent, read), ABSENT
        self._names.append(name)
        self._reads.append(read)
        self._seen.append(seen)
        return seen

    def items(self, name: str, live: Collection[Any]) -> tuple[Any, ...]:
        """Guard the items of a container, or of a dict's view, and return them."""
        seen = tuple(live)
        self.value(
            name, lambda: len(live) == len(seen) and (all(map(is_, live, seen)) or all(map(same, live, seen)))
        )
        return seen

    def elements(self, name: str, array: Array) -> None:
        """Guard an array's elements, since no one can tell whether NumPy has computed something from them."""
        copy = constants.snapshot(array)
        self.value(name, lambda: constants.same_bits(array, copy.array))

    def changed(self) -> str | None:
        """The name of something that is no longer as it was."""
        try:
            for number in compress(count(), map(is_not, map(call, self._reads), self._seen)):
                if not same(self._reads[number](), self._seen[number]):
                    return self._names[number]
        except _GONE:
            facts = zip(self._names, self._reads, self._seen, strict=True)
            return next(
                (name for name, read, seen in facts if not same(or_absent(read), seen)), "a container"
            )
        return None


def or_absent(read: Callable[[], object]) -> object:
    try:
        return read()
    except _GONE:
        return ABSENT
