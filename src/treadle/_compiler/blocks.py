"""Steps over one block of a longer axis, whose storage stands in for that of each block in turn."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from treadle._compiler.steps import Step
from treadle._compiler.views import Storage, View, view
from treadle._graph.node import Shape


class Blockwise(NamedTuple):
    steps: tuple[Step, ...]
    origins: dict[Hashable, View]
    """By `origin_key`: where each stand-in, and each view of positions, begins for each block."""
    count: int  # type: ignore[assignment]


def origin_key(x: View) -> Hashable:
    """A stand-in for positions has its number for an offset."""
    return x.storage or x.offset


def stand_in(x: View, shape: Shape, origin: View, origins: dict[Hashable, View]) -> View:
    """For a part of `x` of that `shape`, which begins at `origin`."""
    storage = x.storage and Storage(x.storage.dtype, x.storage.size)
    found = view(storage, 0 if storage else len(origins), shape, x.strides)
    origins[origin_key(found)] = origin
    return found


def with_views(step: Step, move: Callable[[View], View]) -> Step:
    return replace(step.moved(move), operands=tuple(map(move, step.operands)))
