"""Eigenvalues and singular values, with their vectors.

Vectors are fixed only up to a phase, and a basis that completes them up to a rotation. The derivatives are
those of a function that depends on neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treadle._graph.complex_numbers import conjugate
from treadle._graph.composite import Composite
from treadle._graph.dtypes import DType, complex64, is_complex, promote, real_of
from treadle._graph.elementwise import cast, where
from treadle._graph.linalg.factorizations import Factorization
from treadle._graph.linalg.failures import on_finite, refusal
from treadle._graph.linalg.matrices import (
    adjoint,
    as_row,
    columns,
    diagonal,
    on_diagonal,
    real_part,
    times,
    turned,
)
from treadle._graph.linalg.solvers import Solve
from treadle._graph.matmul import swap
from treadle._graph.node import Gradients, Node, Shape, Signature
from treadle._graph.routines import Routine
from treadle._graph.shapes import broadcast_shapes
from treadle._graph.sizes import least
from treadle._storage import Array


@dataclass(frozen=True)
class Spectral(Factorization):
    """Its first factor is a vector of values."""

    def pull_values(self, g: Node, factors: Sequence[Node]) -> Node:
        """The gradient, where only the values have one, which `g` is as a row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Values(Composite):
    """Those in the result of a routine on `a`.

    Their gradient goes straight to `a`. The vectors' rule would divide zero by zero where values are equal.
    """

    routine: Spectral

    def expand(self, a: Node, packed: Node) -> Node:
        return self.routine.unpacked(packed, a)[0]

    def gradient(self, g: Node, values: Node, a: Node, packed: Node) -> Gradients:
        return self.routine.pull_values(as_row(g), self.routine.unpacked(packed, a)), None

    def batch(self, a: Node, packed: Node) -> Node:
        return self(a, packed)


def _over_gaps(numerators: Node, values: Node, on_the_diagonal: Node) -> Node:
    """Each divided by its column's value less its row's. The values are a row."""
    same = on_diagonal(numerators)
    return where(same, on_the_diagonal, numerators / where(same, 1, values - swap(values)))


def _skew(basis: Node, g: Node) -> Node:
    """The part of `g` that turns the basis within its own span."""
    inner = times(adjoint(basis), g)
    return (inner - adjoint(inner)) * 0.5


@dataclass(frozen=True)
class HermitianEigen(Spectral):
    """From the lower triangle. As in PyTorch, the gradient is Hermitian."""

    def shapes(self, rows: int, columns: int) -> Sequence[Shape]:
        return (rows,), (rows, rows)

    def compute(self, a: Array) -> Array:
        return super().compute(np.tril(a))  # or NaN in the other triangle would count

    def factors(self, a: Array) -> Sequence[Array]:
        return np.linalg.eigh(a)

    def pull_values(self, g: Node, factors: Sequence[Node]) -> Node:
        return times(factors[1] * real_part(g), adjoint(factors[1]))

    def pull(self, cotangents: Sequence[Node], factors: Sequence[Node], a: Node) -> Node:
        (for_values, for_vectors), (values, vectors) = cotangents, factors
        inner = _over_gaps(_skew(vectors, for_vectors), as_row(values), as_row(real_part(for_values)))
        return times(vectors, inner, adjoint(vectors))


@dataclass(frozen=True)
class Eigen(Spectral):
    def shapes(self, rows: int, columns: int) -> Sequence[Shape]:
        return (rows,), (rows, rows)

    def result_dtype(self, dtype: DType) -> DType:
        return promote(dtype, complex64)

    def factors(self, a: Array) -> Sequence[Array]:
        return np.linalg.eig(a)

    def pull_values(self, g: Node, factors: Sequence[Node]) -> Node:
        dual = adjoint(factors[1])
        return Solve(self.caller, strict=False)(dual, swap(g) * dual)

    def pull(self, cotangents: Sequence[Node], factors: Sequence[Node], a: Node) -> Node:
        (for_values, for_vectors), (values, vectors) = cotangents, factors
        dual = adjoint(vectors)
        inner = times(dual, for_vectors)
        inner = inner - times(dual, vectors) * real_part(diagonal(inner))  # no vector can change its length
        inner = _over_gaps(inner, as_row(conjugate(values)), as_row(for_values))
        return Solve(self.caller, strict=False)(dual, times(inner, dual))


@dataclass(frozen=True)
class Singular(Spectral):
    """The values, `U` and `V`, with `a == U * values @ adjoint(V)`."""

    complete: bool = False

    def shapes(self, rows: int, columns: int) -> Sequence[Shape]:
        count = least(rows, columns)
        return (count,), *[(size, size if self.complete else count) for size in (rows, columns)]

    def factors(self, a: Array) -> Sequence[Array]:
        u, values, vh = np.linalg.svd(a, self.complete)
        return values, u, vh.conj().mT

    def pull_values(self, g: Node, factors: Sequence[Node]) -> Node:
        u, v = (columns(x, g.shape[-1])[0] for x in factors[1:])
        return times(u * real_part(g), adjoint(v))

    def pull(self, cotangents: Sequence[Node], factors: Sequence[Node], a: Node) -> Node:
        (for_values, for_u, for_v), (values, u, v), (height, width) = cotangents, factors, a.shape[-2:]
        if self.complete:
            (for_u, u), (for_v, v) = turned(for_u, u, values.shape[-1]), turned(for_v, v, values.shape[-1])
        left, right, values = _skew(u, for_u), _skew(v, for_v), as_row(values)
        sums = values + swap(values)
        if not is_complex(a.dtype):  # only a phase could put anything on the diagonal
            sums = where(on_diagonal(sums), 1, sums)
        inner = _over_gaps(left + right, values, as_row(real_part(for_values))) + (left - right) / sums
        if height > width:
            return times(times(u, inner) + _outside(u, for_u) / values, adjoint(v))
        if width > height:
            return times(u, adjoint(times(v, adjoint(inner)) + _outside(v, for_v) / values))
        return times(u, inner, adjoint(v))


def _outside(basis: Node, g: Node) -> Node:
    return g - times(basis, times(adjoint(basis), g))


@dataclass(frozen=True)
class ValuesAlone(Routine):
    """Singular values, or else eigenvalues from the lower triangle. Only a gradient pays for the vectors."""

    hermitian: bool = False

    def infer(self, a: Node) -> Signature:
        return (*a.shape[:-2], least(*a.shape[-2:])), real_of(a.dtype)

    def compute(self, a: Array) -> Array:
        if self.hermitian:
            return on_finite(self.caller, np.linalg.eigvalsh, np.tril(a))
        return on_finite(self.caller, np.linalg.svdvals, a)

    def gradient(self, g: Node, values: Node, a: Node) -> Gradients:
        whole = (HermitianEigen if self.hermitian else Singular)(self.caller)
        return [whole.pull_values(as_row(cast(g, a.dtype)), whole.unpacked(whole(a), a))]


@dataclass(frozen=True)
class FiniteValues(ValuesAlone):
    """For a count of them, which has no NaN to show that the matrix had one."""

    can_fail = True

    def compute(self, a: Array) -> Array:
        if (spoilt := ~np.isfinite(a).all((-2, -1))).any():
            raise refusal(self.caller, tuple(np.argwhere(spoilt)[0]), "holds NaN or an infinity")
        return super().compute(a)


@dataclass(frozen=True)
class PseudoInverse(Routine):
    """It drops the singular values up to `absolute`, or `relative` times the largest: matrices of size 1.

    Its own derivative, that of Golub and Pereyra, holds at a steady rank even where values are equal.
    """

    def infer(self, a: Node, absolute: Node, relative: Node) -> Signature:
        batch = broadcast_shapes(self.caller, [x.shape[:-2] for x in (a, absolute, relative)])
        return (*batch, a.shape[-1], a.shape[-2]), a.dtype

    def compute(self, a: Array, absolute: Array, relative: Array) -> Array:
        def inverse(a: Array) -> Array:
            u, values, vh = np.linalg.svd(a, full_matrices=False)
            values = values[..., None, :]
            kept = values > np.maximum(absolute, relative * values[..., :1])
            return np.asarray((u * np.where(kept, 1 / values, 0)) @ vh).conj().mT

        return on_finite(self.caller, inverse, np.broadcast_arrays(a, absolute, relative)[0])

    def gradient(self, g: Node, inverse: Node, a: Node, *tolerances: Node) -> Gradients:
        if a.shape[-1] > a.shape[-2]:  # so that every square in the formula is the smaller one
            [part, *_] = self.gradient(adjoint(g), adjoint(inverse), adjoint(a))
            return part and adjoint(part), None, None
        left = times(adjoint(g), times(inverse, adjoint(inverse)))
        right = times(inverse, adjoint(g))
        right = right - times(right, times(inverse, a)) - times(g, adjoint(inverse))
        return left - times(a, times(inverse, left)) + times(adjoint(inverse), right), None, None
