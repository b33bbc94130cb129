"""From an offset and strides into a storage, to the slices, reshapes and transposes that give that view."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from treadle._graph.dtypes import DType
from treadle._graph.movement import Broadcast, Reshape, Slice, Transpose, along
from treadle._graph.node import Shape
from treadle._graph.shapes import inverse
from treadle._storage import Array

Step = Reshape | Slice | Transpose | Broadcast


@dataclass(eq=False)
class Storage:
    dtype: DType
    nbytes: int
    data: Array | None = None
    big_endian: bool = False


@dataclass(frozen=True, eq=False)
class Window:
    """A run of a storage's elements. It is all of them, but in the oldest files."""

    storage: Storage
    dtype: DType
    start: int
    size: int


@dataclass(frozen=True, eq=False)
class Layout:
    """A tensor, which has been checked to lie within its storage."""

    storage: Storage
    dtype: DType
    offset: int
    shape: Shape
    strides: Shape
    requires_grad: bool = False
    negated: bool = False
    conjugated: bool = False

    @property
    def count(self) -> int:
        """The elements in the storage."""
        return self.storage.nbytes // self.dtype.itemsize

    def route(self) -> list[Step] | None:
        """The way from the storage, in whatever shape. None if the tensor's rows overlap or interleave."""
        shape, strides = self.shape, self.strides
        moving = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
        order = sorted(moving, key=lambda axis: -strides[axis])
        if (steps := _cut(self.count, self.offset, [(shape[axis], strides[axis]) for axis in order])) is None:
            return None
        if order != moving:
            steps += [Reshape(tuple(shape[axis] for axis in order))]
            steps += [Transpose(tuple(inverse([moving.index(axis) for axis in order])))]
        steps.append(
            Reshape(distinct := tuple(size if axis in moving else 1 for axis, size in enumerate(shape)))
        )
        return steps if distinct == shape else [*steps, Broadcast(shape)]

    def __call__(self, elements: Array) -> Array:
        """The host step for a tensor that has no route."""
        strides = [
            stride * elements.itemsize if size > 1 else 0
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return np.lib.stride_tricks.as_strided(
            elements.reshape(-1)[self.offset :], self.shape, strides, writeable=False
        )


def _cut(count: int, offset: int, axes: list[tuple[int, int]]) -> list[Step] | None:
    """Select these axes, whose strides descend. Each cuts out rows just long enough for the later ones."""
    levels, span = [], 1
    for size, stride in reversed(axes):
        if stride < span:
            return None
        row = _least_divisor(stride, span)
        levels.append((size, stride // row, row))
        span = (size - 1) * stride + row
    if span > count:
        return None
    start = min(offset, count - span)  # the last row may end before its place does
    if span == math.prod(size for size, _ in axes):
        return [] if span == count else [Reshape((count,)), Slice((range(start, start + span),))]
    steps: list[Step] = [Reshape((count,))]
    outer: Shape = ()
    for size, step, row in reversed(levels):
        rows = (size - 1) * step + 1
        start = min(offset, count - rows * row)
        steps.append(Slice(along((*outer, count), len(outer), range(start, start + rows * row))))
        steps.append(Reshape(split := (*outer, rows, row)))
        steps.append(Slice(along(split, len(outer), range(0, rows, step))))
        outer, count, offset = (*outer, size), row, offset - start
    return steps


def _least_divisor(number: int, least: int) -> int:
    if number % least == 0:
        return least
    small = np.arange(1, math.isqrt(number) + 1)
    small = small[number % small == 0]
    divisors = np.concatenate([small, number // small])
    return int(divisors[divisors >= least].min())
