"""Reductions, scans and sorts along axes."""

from __future__ import annotations

from typing import Literal

from treadle._errors import ShapeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, int64
from treadle._graph.elementwise import EQUAL, NOT_EQUAL, cast, where, widen
from treadle._graph.indexing import Scatter, indices_along
from treadle._graph.movement import broadcast, flip, full, reshape
from treadle._graph.node import Gradients, Node, Operation, Shape, Signature
from treadle._graph.shapes import real_dtype, with_rank
from treadle._records import record

Combiner = Literal["add", "multiply", "maximum", "minimum"]
"""The name of the elementwise operation that folds two elements into one."""


def identity(kind: Combiner, dtype: DType) -> float:
    lowest, highest = dtypes.limits(dtype)
    return {"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}[kind]


@record
class Reduce(Operation):
    """Fold the `axes`, which stay in the shape with size 1. The dtype stays too."""

    kind: Combiner
    axes: tuple[int, ...]
    costly = True

    @property
    def name(self) -> str:
        return {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}[self.kind]

    def infer(self, x: Node) -> Signature:
        if not set(self.axes) <= set(range(x.ndim)):
            raise ShapeError(f"{self.name}: shape {x.shape} has no axes {self.axes}")
        dtype = x.dtype if self.kind == "add" else real_dtype(self.name, x.dtype)
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        if self.kind == "add":
            return [broadcast(g, x.shape)]
        g, result, x = map(widen, (g, result, x))
        if self.kind == "multiply":
            zero = EQUAL(x, 0)
            safe = where(zero, 1, x)
            alone = EQUAL(total(cast(zero, int64), self.axes), 1)
            return [g * where(zero, where(alone, self(safe), 0), result / safe)]
        wins = EQUAL(x, result) | NOT_EQUAL(x, x)
        return [where(wins, g / total(cast(wins, g.dtype), self.axes), 0)]

    def batch(self, x: Node) -> Node:
        return Reduce(self.kind, tuple([axis + 1 for axis in self.axes]))(x)


@record
class Scan(Operation):
    """The running sum or product along an axis. Floats are carried in float64."""

    kind: Literal["add", "multiply"]
    axis: int
    exact = costly = True

    def infer(self, x: Node) -> Signature:
        return x.shape, x.dtype if self.kind == "add" else real_dtype(self.name, x.dtype)

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        def suffix_sums(values: Node) -> Node:
            return flip(Scan("add", self.axis)(flip(values, [self.axis])), [self.axis])

        if self.kind == "add":
            return [suffix_sums(g)]
        g, result, x = map(widen, (g, result, x))
        # Dividing by x works up to the first zero. That one is left out instead, and later ones get nothing.
        zero = EQUAL(x, 0)
        first = zero & EQUAL(Scan("add", self.axis)(cast(zero, int64)), 1)
        at_first = suffix_sums(g * self(where(first, 1, x)))
        return [where(first, at_first, suffix_sums(g * result) / where(zero, 1, x))]

    def batch(self, x: Node) -> Node:
        return Scan(self.kind, self.axis + 1)(x)


@record
class ArgSort(Operation):
    """The stable ascending order along an axis, NaN last."""

    axis: int
    exact = costly = True

    def infer(self, x: Node) -> Signature:
        real_dtype("argsort", x.dtype)
        return x.shape, int64

    def batch(self, x: Node) -> Node:
        return ArgSort(self.axis + 1)(x)


@record
class Sort(Operation):
    """Ascending along an axis, NaN last."""

    axis: int
    exact = costly = True

    def infer(self, x: Node) -> Signature:
        return x.shape, real_dtype("sort", x.dtype)

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [
            Scatter("set")(full(x.shape, 0, x.dtype), g, *indices_along(ArgSort(self.axis)(x), self.axis))
        ]

    def batch(self, x: Node) -> Node:
        return Sort(self.axis + 1)(x)


def total(x: Node, axes: tuple[int, ...]) -> Node:
    return Reduce("add", axes)(x) if axes else x


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape`, as a cotangent must."""
    if x.ndim == len(shape) and x.shape == shape:
        return x
    axes = tuple(axis for axis, size in enumerate(with_rank(shape, x.ndim)) if size != x.shape[axis])
    return reshape(total(x, axes), shape)
