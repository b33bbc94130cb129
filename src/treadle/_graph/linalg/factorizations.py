"""Routines that have several results. Those lie end to end in one array, so that the work is done once."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treadle._graph.dtypes import DType
from treadle._graph.elementwise import where
from treadle._graph.linalg.failures import on_finite
from treadle._graph.linalg.matrices import adjoint, columns, on_diagonal, real_part, times, triangle, turned
from treadle._graph.linalg.solvers import SolveTriangular
from treadle._graph.movement import Concat, Reshape, Slice, along, narrow
from treadle._graph.node import Gradients, Node, Operation, Shape, Signature
from treadle._graph.routines import Routine
from treadle._graph.sizes import counted, least
from treadle._storage import Array


@dataclass(frozen=True)
class Factorization(Routine):
    def shapes(self, rows: int, columns: int) -> Sequence[Shape]:
        """Of the factors of one matrix."""
        raise NotImplementedError

    def factors(self, a: Array) -> Sequence[Array]:
        raise NotImplementedError

    def pull(self, cotangents: Sequence[Node], factors: Sequence[Node], a: Node) -> Node:
        """The gradient, from those of the factors."""
        raise NotImplementedError

    def result_dtype(self, dtype: DType) -> DType:
        return dtype

    def infer(self, a: Node) -> Signature:
        size = sum(map(math.prod, self.shapes(*a.shape[-2:])))
        return (*a.shape[:-2], size), self.result_dtype(a.dtype)

    def compute(self, a: Array) -> Array:
        def packed(a: Array) -> Array:
            sizes = map(math.prod, self.shapes(*a.shape[-2:]))
            parts = [x.reshape(*a.shape[:-2], size) for x, size in zip(self.factors(a), sizes, strict=True)]
            return np.concatenate(parts, axis=-1)

        return on_finite(self.caller, packed, a)

    def cuts(self, shape: Shape) -> list[tuple[Operation, Operation]]:
        """The two steps from the result to each factor, for matrices of that shape."""
        batch, shapes = shape[:-2], self.shapes(*shape[-2:])
        sizes = list(map(math.prod, shapes))
        spans = map(counted, itertools.accumulate(sizes, initial=0), sizes)
        return [
            (Slice(along(batch, len(batch), span)), Reshape(batch + own))
            for span, own in zip(spans, shapes, strict=True)
        ]

    def unpacked(self, packed: Node, a: Node) -> list[Node]:
        return [shaped(cut(packed)) for cut, shaped in self.cuts(a.shape)]

    def gradient(self, g: Node, result: Node, a: Node) -> Gradients:
        return [self.pull(self.unpacked(g, a), self.unpacked(result, a), a)]


@dataclass(frozen=True)
class QR(Factorization):
    complete: bool = False

    def shapes(self, rows: int, columns: int) -> Sequence[Shape]:
        inner = rows if self.complete else least(rows, columns)
        return (rows, inner), (inner, columns)

    def factors(self, a: Array) -> Sequence[Array]:
        return np.linalg.qr(a, "complete" if self.complete else "reduced")

    def pull(self, cotangents: Sequence[Node], factors: Sequence[Node], a: Node) -> Node:
        (for_q, for_r), (q, r), (height, width) = cotangents, factors, a.shape[-2:]
        if width > height:  # the columns past the square have no say in Q
            (for_r, for_rest), (r, _), (_, rest) = (columns(x, height) for x in (for_r, r, a))
            square = self._pull_tall(for_q + times(rest, adjoint(for_rest)), for_r, q, r)
            return Concat(a.ndim - 1)(square, times(q, for_rest))
        if self.complete:
            for_q, q = turned(for_q, q, width)
            for_r, r = (narrow(x, a.ndim - 2, counted(0, width)) for x in (for_r, r))
        return self._pull_tall(for_q, for_r, q, r)

    def _pull_tall(self, for_q: Node, for_r: Node, q: Node, r: Node) -> Node:
        inner = times(for_r, adjoint(r)) - times(adjoint(q), for_q)
        above = triangle(inner, upper=True, strict=True)
        mirrored = where(on_diagonal(inner), real_part(inner), above + adjoint(above))
        solve = SolveTriangular(self.caller, strict=False, upper=True)
        return adjoint(solve(r, adjoint(for_q + times(q, mirrored))))
