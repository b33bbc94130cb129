"""Ranges whose numbers may be sizes. Where none is, these functions give a plain `range`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from treadle._graph.sizes.arithmetic import as_size, greatest, least, whichever
from treadle._graph.sizes.size import Size

UNBOUNDED = 1 << 62
"""No axis is this long, so such a bound of a slice is none."""


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """It passes for a `range`. `len` pins it, and `length` does not."""

    start: int
    count: int
    step: int

    @staticmethod
    def _make(fields: Sequence[int]) -> range:
        return counted(*fields)

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __len__(self) -> int:
        return int(self.count)

    def __iter__(self) -> Iterator[int]:
        return (self.start + number * self.step for number in range(self.count))

    def __bool__(self) -> bool:
        return bool(self.count)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return sliced(self, key)  # type: ignore[arg-type]
        return self.start + (key + self.count if key < 0 else key) * self.step

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range | Span):
            return NotImplemented
        if self.count != length(other):  # type: ignore[arg-type]
            return False
        return not self or (self.start == other.start and (self.step == other.step or self.count == 1))

    def __hash__(self) -> int:
        return hash((self.start, self.count))

    def __repr__(self) -> str:
        return repr(range(self.start, self.stop, self.step))


def counted(start: int, count: int, step: int = 1) -> range:
    if type(start) is Size or type(count) is Size or type(step) is Size:
        return Span(start, count, step)  # type: ignore[return-value]
    return range(start, start + count * step, step)


def between(start: int, stop: int, step: int = 1) -> range:
    """`range(start, stop, step)`."""
    if Size not in (type(start), type(stop), type(step)):
        return range(start, stop, step)
    return counted(start, greatest((stop - start + (-1 if step > 0 else 1)) // step + 1, 0), step)


def length(span: range) -> int:
    return len(span) if type(span) is range else span.count


def sliced(span: range, key: slice) -> range:
    """`span[key]`."""
    if type(span) is range and Size not in (type(key.start), type(key.stop), type(key.step)):
        return span[key]
    size, step = length(span), 1 if key.step is None else as_size(key.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        if type(bound := as_size(bound)) is int and abs(bound) >= UNBOUNDED:
            return high if bound > 0 else low
        return whichever(bound, least(bound, high), greatest(bound + size, low))

    first, last = (low, high) if step > 0 else (high, low)
    items = between(clamped(key.start, first), clamped(key.stop, last), step)
    return taken(span, items)


def taken(span: range, items: range) -> range:
    """Some items of a span, by positions that are known to lie within it."""
    return counted(span.start + items.start * span.step, length(items), span.step * items.step)
