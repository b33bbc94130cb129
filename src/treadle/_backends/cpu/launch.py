"""The contract between a kernel and whoever runs it.

    void kernel(int64 *arguments, void **bases, int64 first, int64 last, void *scratch)

It does work items `first` to `last`. Items never write the same element, and no result depends on how
they are shared out. `scratch` belongs to the thread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Frame, Locate
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value
from treadle._backends.cpu import machine
from treadle._compiler.steps import Step
from treadle._graph.dtypes import uint8
from treadle._graph.sizes import ceiling, late, round_up
from treadle._storage import Array


class Table(NamedTuple):
    """As an argument, the address of the array `make(*recipe)`."""

    make: Callable[..., Array]
    recipe: tuple[Any, ...]


@dataclass(frozen=True)
class Launch:
    """A step, ready to run. Any number may be symbolic, and the step may turn out empty."""

    code: int
    """0 leaves the step to Python."""
    arguments: Sequence[int | Table]
    items: int
    cycles: int
    """A rough cost of all the items, to tell whether threads would pay."""
    scratch_bytes: int = 0
    serial: int = False
    """Whether the items must run in order, on the calling thread."""


Prepare = Callable[[Step, Locate, Target], Launch]


class Chunk(Frame):
    """The frame of a kernel that does a range of items."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.first, self.last = builder.integer_parameter(), builder.integer_parameter()
        self.scratch = builder.pointer_parameter(uint8)

    def items(self) -> Iterator[Value]:
        return self.builder.loop(self.first, self.last)


def source(emit: Callable[..., None], target: Target, *structure: Hashable) -> str:
    builder = Builder(target)
    emit(builder, *structure)
    return builder.text()


@functools.cache
def code(emit: Callable[..., None], target: Target, *structure: Hashable) -> int:
    """The address of what `emit(builder, *structure)` writes. Sizes have no place in `structure`."""
    return machine.load(source(emit, target, *structure))


@late
def balanced(total: int, most: int, multiple: int = 1) -> int:
    """The size of near-equal blocks that cover `total`: a `multiple`, and if it can be, at most `most`."""
    total = total or 1
    return round_up(ceiling(total, ceiling(total, max(most - most % multiple, multiple))), multiple)
