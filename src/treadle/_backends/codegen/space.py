"""Walking the points of a step as rows and columns, whatever its rank and strides.

Vectors run along the columns. All other axes make up the rows; their number is an argument too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.frame import Frame, Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value, minimum
from treadle._compiler.views import View, runs
from treadle._graph.dtypes import DType, uint64

Offsets = list[Value]
"""For each operand, where a row starts."""


class Operand(NamedTuple):
    """What a kernel's code assumes about a view."""

    dtype: DType | None
    """None for positions."""
    lanes: Literal["constant", "same", "adjacent", "strided"]
    """How it changes along the columns; "constant" if it changes along no axis."""
    deep: bool
    """Whether it changes along the folded axis of a "reduce" step."""


class Grid(NamedTuple):
    operands: tuple[Operand, ...]
    arguments: list[int]
    rows: int
    columns: int


def arrange(
    views: Sequence[View],
    locate: Locate,
    row_axes: Sequence[int],
    column_axes: Sequence[int],
    depth_axis: int | None = None,
    merge: bool = True,
) -> Grid:
    """Pack what `Space` reads. `column_axes` must be one run."""
    shape = views[0].shape
    groups = runs(views, row_axes) if merge else [[axis] for axis in row_axes]
    levels: list[tuple[int, int | None]] = [(math.prod(shape[axis] for axis in x), x[-1]) for x in groups]
    *outer, inner = levels or [(1, None)]
    columns = math.prod(shape[axis] for axis in column_axes)
    operands, arguments, moving = [], [inner[0], len(outer)], []
    for x in views:
        last = column_axes[-1] if column_axes else None
        row, column, depth = (0 if axis is None else x.strides[axis] for axis in (inner[1], last, depth_axis))
        dtype = x.storage.dtype if x.storage else None
        arguments += locate(x)
        if x.storage.size == 1 if x.storage else not any(x.strides):
            operands.append(Operand(dtype, "constant", False))
            continue
        operands.append(
            Operand(
                dtype,
                "adjacent" if column == 1 or columns == 1 else "strided" if column else "same",
                bool(depth),
            )
        )
        arguments += [row, column, depth]
        moving.append(x)
    for size, axis in reversed(outer):
        arguments += [size, *(x.strides[axis] for x in moving if axis is not None)]
    return Grid(tuple(operands), arguments, math.prod(shape[axis] for axis in row_axes), columns)


def arrange_like_first(
    views: Sequence[View], locate: Locate, axes: Sequence[int], depth_axis: int | None = None
) -> Grid:
    """The columns are the innermost run of `axes`, which are in the first view's order."""
    *outer, inner = runs(views, axes) or [[]]
    return arrange(views, locate, [axis for run in outer for axis in run], inner, depth_axis)


class Space:
    """The kernel's side of a Grid, which must be the last of its arguments."""

    def __init__(self, frame: Frame, operands: Sequence[Operand]) -> None:
        self.builder, self.operands = frame.builder, operands
        self._inner, self._outer_rank = frame.word(), frame.word()
        self._origins: list[Value | Pointer] = []
        strides = []
        zero = self.builder.constant(0)
        for operand in operands:
            self._origins.append(frame.position() if operand.dtype is None else frame.address(operand.dtype))
            strides.append([zero if operand.lanes == "constant" else frame.word() for _ in range(3)])
        self.row_strides, self.column_strides, self.depth_strides = (
            [x[n] for x in strides] for n in range(3)
        )
        self._moving = [number for number, operand in enumerate(operands) if operand.lanes != "constant"]
        self._outer = frame.cursor

    def pointer(self, operand: int) -> Pointer:
        """Where an operand in memory begins."""
        origin = self._origins[operand]
        assert isinstance(origin, Pointer)
        return origin

    def position(self, operand: int) -> Value:
        """Where an operand of positions begins."""
        origin = self._origins[operand]
        assert isinstance(origin, Value)
        return origin

    def rows(self, first: Value, last: Value) -> Iterator[tuple[Value, Offsets]]:
        for start, count, offsets in self.stretches(first, last):
            for row in self.builder.loop(0, count):
                yield start + row, self.advance(offsets, row)

    def row(self, number: Value) -> Offsets:
        rest, within = divide(number, self._inner)
        return self.advance(self._decode(rest), within)

    def advance(self, offsets: Offsets, rows: Value) -> Offsets:
        return [offset + rows * stride for offset, stride in zip(offsets, self.row_strides, strict=True)]

    def stretches(self, first: Value, last: Value) -> Iterator[tuple[Value, Value, Offsets]]:
        """Evenly spaced rows: the first, their number, and its offsets. Only a new stretch divides."""
        row = Variable(first)
        with self.builder.repeat(lambda: row.value < last):
            start = row.value
            rest, within = divide(start, self._inner)
            count = minimum(self._inner - within, last - start)
            yield start, count, self.advance(self._decode(rest), within)
            row.value = start + count

    def _decode(self, index: Value) -> Offsets:
        left, offsets = Variable(index), [Variable(index.like(0)) for _ in self.operands]
        for axis in self.builder.loop(0, self._outer_rank):
            record = self._outer + axis * (1 + len(self._moving))
            left.value, coordinate = divide(left.value, record[0])
            for column, number in enumerate(self._moving, 1):
                offsets[number].value += coordinate * record[column]
        return [offset.value for offset in offsets]

    def at(self, *coordinates: Value) -> Offsets:
        """For a Grid whose axes were not merged."""
        offsets = [coordinates[0].like(0)] * len(self.operands)
        for axis, coordinate in enumerate(reversed(coordinates[:-1])):
            record = self._outer + axis * (1 + len(self._moving))
            for column, number in enumerate(self._moving, 1):
                offsets[number] += coordinate * record[column]
        return self.advance(offsets, coordinates[-1])


def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """Quotient and remainder of values that are not negative."""
    quotient = (a.to(uint64) / b.to(uint64)).to(a.dtype)
    return quotient, a - quotient * b


def within(index: Value, size: Value) -> Value:
    """`0 <= index < size`, in one comparison."""
    return index.to(uint64) < size.to(uint64)
