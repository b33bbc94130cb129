"""Linear systems, inverses and Cholesky's factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from treadle._graph.linalg.failures import attempted, refusal, without
from treadle._graph.linalg.matrices import adjoint, hermitian_part, times, triangle
from treadle._graph.node import Gradients, Node, Signature
from treadle._graph.routines import Routine
from treadle._graph.shapes import broadcast_shapes
from treadle._storage import Array

BLOCK = 32
"""A triangular system is halved until it has at most this many rows."""


@dataclass(frozen=True)
class Solver(Routine):
    strict: bool = True
    """Whether a singular matrix raises. Otherwise its result is NaN, as suits a gradient."""

    can_fail = True

    @property
    def fault(self) -> str | None:
        return "is singular; lstsq and pinv take such matrices" if self.strict else None


@dataclass(frozen=True)
class Inverse(Solver):
    def infer(self, a: Node) -> Signature:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        return attempted(self.caller, self.fault, np.linalg.inv, a)

    def gradient(self, g: Node, inverse: Node, a: Node) -> Gradients:
        return [-times(adjoint(inverse), g, adjoint(inverse))]


@dataclass(frozen=True)
class Solve(Solver):
    """The `x` for which `a @ x` is `b`."""

    def infer(self, a: Node, b: Node) -> Signature:
        return (*broadcast_shapes(self.caller, [a.shape[:-2], b.shape[:-2]]), *b.shape[-2:]), b.dtype

    def compute(self, a: Array, b: Array) -> Array:
        return _once_each(lambda a, b: attempted(self.caller, self.fault, np.linalg.solve, a, b), a, b)

    def gradient(self, g: Node, x: Node, a: Node, b: Node) -> Gradients:
        for_b = self(adjoint(a), g)
        return -times(for_b, adjoint(x)), for_b


@dataclass(frozen=True)
class SolveTriangular(Solve):
    """It reads one triangle of `a`, and takes the diagonal for ones if `unit`."""

    upper: bool = False
    unit: bool = False

    def compute(self, a: Array, b: Array) -> Array:
        return _once_each(self._solved, a, b)

    def _solved(self, a: Array, b: Array) -> Array:
        if self.unit:
            a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
        singular = np.asarray((np.diagonal(a, 0, -2, -1) == 0).any(-1))
        if self.strict and singular.any():
            raise refusal(
                self.caller, tuple(np.argwhere(singular)[0]), "is singular: its diagonal has a zero"
            )
        return without(singular, lambda a: self._substituted(a, b), a)

    def _substituted(self, a: Array, b: Array) -> Array:
        """NumPy has no triangular solver. But its products are quick, and do all but the smallest blocks."""
        if a.shape[-1] <= BLOCK:
            # Elimination finds nothing to do in an upper triangle, and so exchanges no rows.
            order = slice(None, None, 1 if self.upper else -1)
            block = np.triu(a[..., order, order])
            return attempted(self.caller, None, np.linalg.solve, block, b[..., order, :])[..., order, :]
        halves = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
        first, rest = reversed(halves) if self.upper else halves
        x = np.empty(b.shape, b.dtype)
        x[..., first, :] = known = self._substituted(a[..., first, first], b[..., first, :])
        x[..., rest, :] = self._substituted(a[..., rest, rest], b[..., rest, :] - a[..., rest, first] @ known)
        return x

    def gradient(self, g: Node, x: Node, a: Node, b: Node) -> Gradients:
        for_b = replace(self, upper=not self.upper)(adjoint(a), g)
        return triangle(-times(for_b, adjoint(x)), self.upper, self.unit), for_b


def _once_each(solve: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """The right sides that share a matrix become its columns, so that it is factored once."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    own = (1,) * (len(batch) + 2 - a.ndim) + a.shape[:-2]
    shared = [axis for axis in range(len(batch)) if own[axis] != batch[axis]]
    last = range(-len(shared), 0)
    sides = np.moveaxis(np.broadcast_to(b, batch + b.shape[-2:]), shared, last)
    columns = math.prod(sides.shape[-len(shared) - 1 :])
    x = solve(a, sides.reshape(*a.shape[:-1], columns))
    return np.moveaxis(x.reshape(sides.shape), last, shared)


@dataclass(frozen=True)
class Cholesky(Routine):
    """The lower factor, from the lower triangle. As in PyTorch, the gradient is Hermitian."""

    can_fail = True

    def infer(self, a: Node) -> Signature:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        fault = (
            "is not positive definite; if rounding made it so, add a little to its diagonal or use float64"
        )
        return attempted(self.caller, fault, np.linalg.cholesky, np.tril(a))

    def gradient(self, g: Node, factor: Node, a: Node) -> Gradients:
        inner = times(adjoint(factor), g)
        inner = triangle(inner, upper=False) + triangle(inner, upper=False, strict=True)
        solve = SolveTriangular(self.caller, strict=False, upper=True)
        return [hermitian_part(solve(adjoint(factor), adjoint(solve(adjoint(factor), inner * 0.5))))]
