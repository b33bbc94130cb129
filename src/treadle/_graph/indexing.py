"""Reading and writing at positions that come from data.

Index operands are int64, broadcast together, and address the leading axes. Kernels trust them:
every one must come from `CheckIndex`, or be in range by construction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from treadle._errors import BoundsError, DTypeError, ShapeError
from treadle._graph.dtypes import INTEGERS, int64
from treadle._graph.elementwise import EQUAL, Pointwise, cast, where, widen
from treadle._graph.movement import Iota, full, is_shared, merged, positions, reshape, spread, together
from treadle._graph.node import Gradients, Node, Operation, Shape, Signature
from treadle._graph.shapes import broadcast_shapes, common_dtype, real_dtype
from treadle._records import record


@record
class CheckIndex(Pointwise):
    """Integers as positions in `range(extent)`. Evaluating one that is out of range raises."""

    extent: int
    wrap: bool = True
    """Whether negative indices count from the end."""
    exact = can_fail = True

    def infer(self, index: Node) -> Signature:
        if index.dtype not in INTEGERS:
            raise DTypeError(f"indices must be integers, not {index.dtype}")
        return index.shape, int64


@record
class Gather(Operation):
    """`x[indices]`."""

    exact = True

    def infer(self, x: Node, *indices: Node) -> Signature:
        return _selection_shape(x, indices), x.dtype

    def gradient(self, g: Node, result: Node, x: Node, *indices: Node) -> Gradients:
        return [Scatter("add")(full(x.shape, 0, x.dtype), g, *indices), *[None] * len(indices)]

    def batch(self, x: Node, *indices: Node) -> Node:
        if is_shared(x):
            return self(merged(x), *together(*indices))
        return self(x, *together(Iota(x.shape[0])(), *indices))


@record
class Scatter(Operation):
    """`x`, with `values` combined into `x[indices]` one at a time, in row-major order."""

    kind: Literal["set", "add", "multiply", "maximum", "minimum"]
    exact = costly = True

    def infer(self, x: Node, values: Node, *indices: Node) -> Signature:
        if (shape := _selection_shape(x, indices)) != values.shape:
            raise ShapeError(f"scatter: values of shape {values.shape} do not fit a selection of {shape}")
        dtype = common_dtype("scatter", [x, values])
        return x.shape, dtype if self.kind in ("set", "add") else real_dtype("scatter", dtype)

    def gradient(self, g: Node, result: Node, x: Node, values: Node, *indices: Node) -> Gradients:
        def read(source: Node) -> Node:
            return Gather()(source, *indices)

        def count(in_x: Node, in_values: Node) -> Node:
            return Scatter("add")(cast(in_x, g.dtype), cast(in_values, g.dtype), *indices)

        if self.kind not in ("add", "set"):
            g, result, x, values = map(widen, (g, result, x, values))
        if self.kind == "add":
            parts = g, read(g)
        elif self.kind == "set":
            # Of several writes to one place, only the last reaches the result.
            turns = values.shape[: values.ndim - x.ndim + len(indices)]
            turn = reshape(Iota(math.prod(turns))(), turns)
            last = read(self(full(x.shape[: len(indices)], 0, int64), turn, *indices))
            wins = reshape(EQUAL(last, turn), turns + (1,) * (x.ndim - len(indices)))
            parts = self(g, full(values.shape, 0, g.dtype), *indices), where(wins, read(g), 0)
        elif self.kind == "multiply":
            zero = EQUAL(values, 0)
            safe = where(zero, 1, values)
            alone = EQUAL(read(count(full(x.shape, 0, g.dtype), zero)), 1)
            others = where(zero, where(alone, read(self(x, safe, *indices)), 0), read(result) / safe)
            parts = self(g, values, *indices), read(g) * others
        else:
            x_wins, value_wins = EQUAL(x, result), EQUAL(values, read(result))
            share = g / count(x_wins, value_wins)
            parts = where(x_wins, share, 0), where(value_wins, read(share), 0)
        return [*parts, *[None] * len(indices)]

    def batch(self, x: Node, values: Node, *indices: Node) -> Node:
        x, values, *_ = spread(x, values, *indices)
        return self(x, values, *together(Iota(x.shape[0])(), *indices))


def _selection_shape(x: Node, indices: Sequence[Node]) -> Shape:
    if len(indices) > x.ndim:
        raise BoundsError(f"{len(indices)} indices are too many for shape {x.shape}")
    if any(index.dtype != int64 for index in indices):
        raise DTypeError("gather: indices must be int64")
    shape = broadcast_shapes("indexing", [index.shape for index in indices])
    if 0 in x.shape[: len(indices)] and 0 not in shape:
        raise BoundsError(f"cannot index an empty axis of shape {x.shape}")
    return shape + x.shape[len(indices) :]


def indices_along(index: Node, axis: int) -> list[Node]:
    """Indices for every axis: `index` along `axis`, and each element's own position along the others."""
    return [index if other == axis else positions(index.shape, other) for other in range(index.ndim)]
