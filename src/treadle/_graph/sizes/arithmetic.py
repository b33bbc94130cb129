"""What Python's own functions would do by pinning a size, or by a guard. All take plain integers too."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from treadle._context_variables import Change
from treadle._graph.sizes import bounds, expressions
from treadle._graph.sizes.size import Size
from treadle._graph.sizes.symbols import CURRENT, UNGUARDED, Symbols
from treadle._records import is_immutable

Parameters = ParamSpec("Parameters")
T = TypeVar("T")


def unguarded() -> Change[bool]:
    """For choices that are right either way. Sizes are equal only if they always are, and are ordered as
    at the example. A size that counts as true, or as other than 1, may therefore turn out to be 0 or 1.
    """
    return Change(UNGUARDED, True)


def guarded() -> Change[bool]:
    """For one choice that must hold, among those that need not."""
    return Change(UNGUARDED, False)


def same(a: object, b: object) -> bool:
    """Whether sizes, or tuples or spans of them, are equal whatever the symbols are."""
    if CURRENT.get() is None:
        return a == b
    with unguarded():
        return a == b


def as_size(value: Any) -> int:
    """`operator.index`."""
    return value if type(value) is Size and not value.is_spent else operator.index(value)


def example(value: int) -> int:
    return value.example if type(value) is Size else value


def greatest(a: int, b: int) -> int:
    difference = a - b
    if type(difference) is not Size:
        return a if difference > 0 else b
    return b + difference.symbols.size(bounds.positive(difference.expression))


def least(a: int, b: int) -> int:
    return a + b - greatest(a, b)


def whichever(test: int, a: int, b: int) -> int:
    """`a if test >= 0 else b`. A plan guards the choice, and an export computes it."""
    return test.symbols.choose(test, a, b) if type(test) is Size else a if test >= 0 else b


def is_open(compare: Callable[[int, int], bool], a: int, b: int) -> bool:
    """Whether the comparison may go either way, in a graph that must serve all sizes."""
    difference = a - b
    if type(difference) is not Size or not difference.symbols.general:
        return False
    low, high = (
        bounds.lowest(difference.expression),
        -bounds.lowest(expressions.subtract(0, difference.expression)),
    )
    signs = [-1] * (low < 0) + [0] * (low <= 0 <= high) + [1] * (high > 0)
    return len({compare(sign, 0) for sign in signs}) > 1


def surely(compare: Callable[[int, int], bool], a: int, b: int) -> bool:
    """The test for a shortcut. A plan guards it, and an export goes the long way unless it always holds."""
    return not is_open(compare, a, b) and compare(a, b)


def ceiling(a: int, b: int) -> int:
    return (a + b - 1) // b


def round_up(a: int, b: int) -> int:
    return ceiling(a, b) * b


def mapped(thing: T, function: Callable[[Size], Any]) -> T:
    """With `function` applied to each size in it, through tuples, records and frozen dataclasses."""
    kind: Any = type(thing)
    if kind is Size:
        return function(thing)  # type: ignore[arg-type, no-any-return]
    if isinstance(thing, tuple):
        items = [x if type(x) is int else mapped(x, function) for x in thing]
        return thing if all(map(operator.is_, items, thing)) else getattr(kind, "_make", kind)(items)
    if kind is slice:
        return slice(*mapped((thing.start, thing.stop, thing.step), function))  # type: ignore[attr-defined, return-value]
    if not (names := _fields(kind)):
        return thing
    old = tuple([getattr(thing, name) for name in names])
    if (new := mapped(old, function)) is old:
        return thing
    if hasattr(kind, "_make"):
        return kind._make(new)  # type: ignore[no-any-return]
    thing = copy.copy(thing)
    for name, value in zip(names, new, strict=True):
        object.__setattr__(thing, name, value)
    return thing


@functools.lru_cache(256)
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)] if is_immutable(kind) else []


def resolved(thing: T, sizes: Sequence[int]) -> T:
    """At these values of its symbols."""
    if not sizes:
        return thing
    value_of = Symbols(sizes).value_of
    return mapped(thing, lambda size: value_of(size.expression))


def sizes_in(thing: object) -> list[Size]:
    found: list[Size] = []
    mapped(thing, lambda size: found.append(size) or size)  # type: ignore[func-returns-value]
    return found


def late(function: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """Put a call on sizes off until their values are known, so that it is free to branch on them.

    The function must be pure, and take hashable arguments by position, with sizes only in plain tuples. It
    gives an integer or a tuple of them, which are never negative.
    """

    @functools.wraps(function)
    def deferring(*arguments: Any, **_: Any) -> Any:
        symbols = CURRENT.get()
        if symbols is None or not sizes_in(arguments):
            return function(*arguments)  # type: ignore[call-arg]
        call = expressions.atom("call", function, *mapped(arguments, lambda size: size.expression))
        if not isinstance(result := symbols.value_of(call), tuple):
            return symbols.size(expressions.of_terms({(call,): 1}))
        items = [symbols.size(expressions.variable("item", call, n)) for n in range(len(result))]
        return getattr(type(result), "_make", tuple)(items)

    return deferring
