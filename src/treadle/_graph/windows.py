"""Sliding windows over the last axes, and pooling over them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.composite import Composite
from treadle._graph.composites import ArgReduce
from treadle._graph.dtypes import bool_, int32
from treadle._graph.elementwise import EQUAL, NOT_EQUAL, cast, where, widen
from treadle._graph.movement import (
    Iota,
    Movement,
    broadcast,
    crop,
    full,
    merged,
    pad,
    reshape,
    transpose,
    unmerged,
    whole,
)
from treadle._graph.node import Gradients, Node, Shape, Signature
from treadle._graph.reduction import Reduce, identity
from treadle._graph.shapes import real_dtype
from treadle._records import record


@record
class Window:
    """How a window slides: one entry per spatial axis. Padding is (before, after), and may be negative."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if not len(self.size) == len(self.stride) == len(self.dilation) == len(self.padding):
            raise ArgumentError(f"{self} needs one size, stride, dilation and padding for each axis")
        if any(n < 1 for n in (*self.size, *self.stride, *self.dilation)):
            raise ArgumentError(f"{self} needs sizes, strides and dilations of at least 1")

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def span(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True))

    @property
    def unpadded(self) -> Window:
        return replace(self, padding=((0, 0),) * self.rank)

    def padded(self, shape: Shape) -> Shape:
        """The spatial sizes of `shape`, with padding."""
        spatial = shape[len(shape) - self.rank :]
        return tuple(size + sum(widths) for size, widths in zip(spatial, self.padding, strict=True))

    def places(self, name: str, shape: Shape) -> Shape:
        """How many places the window takes along each spatial axis of `shape`."""
        if len(shape) < self.rank or any(map(operator.lt, self.padded(shape), self.span)):
            raise ShapeError(
                f"{name}: a window of {self.span} does not fit shape {shape} padded by {self.padding}"
            )
        return tuple(
            (n - span) // step + 1
            for n, span, step in zip(self.padded(shape), self.span, self.stride, strict=True)
        )

    def taps(self) -> Iterator[Shape]:
        return itertools.product(*map(range, self.size))


@record
class Unfold(Movement):
    """`[..., *spatial]` as `[..., *places, *window.size]`. The window has no padding."""

    window: Window

    def infer(self, x: Node) -> Signature:
        return x.shape[: x.ndim - self.window.rank] + self.window.places(
            "unfold", x.shape
        ) + self.window.size, x.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [fold(widen(g), self.window, x.shape)]

    def batch(self, x: Node) -> Node:
        return self(x)


def unfold(x: Node, window: Window, fill: float = 0) -> Node:
    return Unfold(window.unpadded)(pad(x, window.padding, fill))


def fold(patches: Node, window: Window, shape: Shape) -> Node:
    """Add each element of `patches` to the place in `shape` that `unfold` took it from."""
    lead, rank = len(shape) - window.rank, window.rank
    places = patches.shape[lead : lead + rank]
    # Up to `stride` adjacent taps never meet, so they interleave into one dense layer.
    widths = [step if gap == 1 else 1 for step, gap in zip(window.stride, window.dilation, strict=True)]
    interleaved = [*range(lead), *(lead + axis + half for axis in range(rank) for half in (0, rank))]
    extents = tuple(map(operator.mul, places, window.stride))
    layers = []
    for first in itertools.product(*map(range, [0] * rank, window.size, widths)):
        taps = [
            range(size)[start : start + width]
            for size, start, width in zip(window.size, first, widths, strict=True)
        ]
        layer = crop(patches, (*whole(patches.shape[: lead + rank]), *taps))
        layer = pad(layer, [(0, step - len(span)) for step, span in zip(window.stride, taps, strict=True)])
        layer = reshape(transpose(layer, interleaved), shape[:lead] + extents)
        starts = [
            tap * gap - before
            for tap, gap, (before, _) in zip(first, window.dilation, window.padding, strict=True)
        ]
        layers.append(
            pad(
                layer,
                [(at, size - at - n) for at, size, n in zip(starts, shape[lead:], extents, strict=True)],
            )
        )
    return functools.reduce(operator.add, layers)


@record
class Pool(Composite):
    """The sum or maximum of each window over `[batch, channels, *spatial]`. Padding takes no part."""

    kind: Literal["add", "maximum"]
    window: Window
    costly = True

    def infer(self, x: Node) -> Signature:
        return _pooled_shape(x, self.window), real_dtype("pool", x.dtype)

    def expand(self, x: Node) -> Node:
        patches = unfold(x, self.window, identity(self.kind, x.dtype))
        return reshape(
            Reduce(self.kind, tuple(range(x.ndim, patches.ndim)))(patches), patches.shape[: x.ndim]
        )

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        size = self.window.size
        per_window = g.shape + (1,) * len(size)
        patches = broadcast(reshape(widen(g), per_window), g.shape + size)
        if self.kind == "maximum":
            taps = reshape(cast(Iota(math.prod(size))(), int32), size)
            patches = where(EQUAL(reshape(PoolArgMax(self.window)(x), per_window), taps), patches, 0)
        return [fold(patches, self.window, x.shape)]

    def batch(self, x: Node) -> Node:
        return unmerged(self(merged(x)), x.shape[0], x.shape[1])


@record
class PoolArgMax(Composite):
    """The first tap, counted row-major within its window, that holds the maximum or a NaN."""

    window: Window
    costly = True

    def infer(self, x: Node) -> Signature:
        return _pooled_shape(x, self.window), int32

    def expand(self, x: Node) -> Node:
        patches = unfold(x, self.window, identity("maximum", x.dtype))
        top = Reduce("maximum", tuple(range(x.ndim, patches.ndim)))(patches)
        inside = unfold(full(x.shape[2:], True, bool_), self.window, False)
        wins = (EQUAL(patches, top) | NOT_EQUAL(patches, patches)) & inside
        shape = patches.shape[: x.ndim]
        first = ArgReduce("maximum", x.ndim)(reshape(wins, (*shape, math.prod(self.window.size))))
        return cast(reshape(first, shape), int32)

    def batch(self, x: Node) -> Node:
        return unmerged(self(merged(x)), x.shape[0], x.shape[1])


def _pooled_shape(x: Node, window: Window) -> Shape:
    if x.ndim != window.rank + 2:
        raise ShapeError(f"pool: shape {x.shape} is not [batch, channels] and {window.rank} spatial axes")
    return x.shape[:2] + window.places("pool", x.shape)
