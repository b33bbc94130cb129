"""Strided views of a plan's storage. Movement is arithmetic on these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treadle._graph.dtypes import DType
from treadle._graph.movement import Region
from treadle._graph.node import Shape
from treadle._graph.sizes import length, same
from treadle._graph.windows import Window
from treadle._storage import Buffer


@dataclass(eq=False, slots=True)
class Storage:
    """A run of elements. Every step that writes it comes before every step that reads it."""

    dtype: DType
    size: int
    constant: Buffer | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Element `i` is at `offset + i . strides`. With no storage, that number is itself the value.

    An axis of size 1 has stride 0, so that views which select the same elements are equal.
    """

    storage: Storage | None
    offset: int
    shape: Shape
    strides: Shape

    @property
    def footprint(self) -> int:
        """The number of elements, not counting broadcasts."""
        return math.prod([size for size, stride in zip(self.shape, self.strides, strict=True) if stride])

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = self.shape, self.strides
        return View(
            self.storage, self.offset, tuple([shape[i] for i in axes]), tuple([strides[i] for i in axes])
        )

    def broadcast(self, shape: Shape) -> View:
        return View(self.storage, self.offset, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def crop(self, region: Region) -> View:
        pairs = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in pairs)
        return view(
            self.storage, offset, tuple(map(length, region)), [span.step * stride for span, stride in pairs]
        )

    def unfold(self, window: Window) -> View:
        lead = len(self.shape) - window.rank
        shape = self.shape[:lead] + window.places("unfold", self.shape) + window.size
        steps = zip(self.strides[lead:] * 2, window.stride + window.dilation, strict=True)
        return view(self.storage, self.offset, shape, [*self.strides[:lead], *(a * b for a, b in steps)])

    def reshape(self, shape: Shape) -> View:
        """Raises NeedsCopy if axes that must merge are not evenly spaced."""
        if same(shape, self.shape):
            return self
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != 1]
        strides = [0] * len(shape)
        left, stride = 1, 0  # of the run of old axes that is being dealt out, from the inside
        for axis in reversed(range(len(shape))):
            if shape[axis] == 1:
                continue
            if left == 1 and old:
                left, stride = old.pop()
            while old and left % shape[axis]:
                size, outer = old.pop()
                if outer != stride * left:
                    raise NeedsCopy
                left *= size
            strides[axis] = stride
            left, stride = left // shape[axis] if old else 1, stride * shape[axis]
        return View(self.storage, self.offset, shape, tuple(strides))


class NeedsCopy(Exception):
    """No strides express this reshape."""


def view(storage: Storage | None, offset: int, shape: Shape, strides: Sequence[int]) -> View:
    return View(
        storage, offset, shape, tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])
    )


def dense(storage: Storage | None, shape: Shape, order: Sequence[int] | None = None) -> View:
    """A view without gaps. `order` lists the axes from outermost to innermost; row-major by default."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return view(storage, 0, shape, strides)


def is_whole(x: View) -> bool:
    """Whether the view holds each element of its storage once, in any order."""
    return (
        x.storage is not None
        and x.storage.size == math.prod(x.shape)
        and x == dense(x.storage, x.shape, memory_order(x))
    )


def memory_order(x: View) -> list[int]:
    """The axes from outermost to innermost. Broadcast axes stay in place if the rest are row-major."""
    moving = [abs(stride) for stride in x.strides if stride]
    if moving == sorted(moving, reverse=True):
        return list(range(len(x.shape)))
    return sorted(range(len(x.shape)), key=lambda axis: -(abs(x.strides[axis]) or math.inf))


def innermost(x: View) -> int | None:
    """The axis along which the view takes its smallest steps."""
    moving = [axis for axis, stride in enumerate(x.strides) if stride]
    return min(moving, key=lambda axis: abs(x.strides[axis]), default=None)


def runs(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """Split `axes`, outermost first, into runs that every view can walk as one axis. Size 1 is left out."""
    shape = views[0].shape
    found: list[list[int]] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if found and all(x.strides[found[-1][-1]] == x.strides[axis] * shape[axis] for x in views):
            found[-1].append(axis)
        else:
            found.append([axis])
    return found
