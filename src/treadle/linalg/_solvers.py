"""Square systems, inverses and determinants."""

import math
from collections.abc import Callable
from typing import NamedTuple

from treadle._errors import AxisError, ShapeError
from treadle._graph.linalg.determinants import Determinant, LogDeterminant
from treadle._graph.linalg.solvers import Cholesky, Inverse, Solve, SolveTriangular
from treadle._tensor.conversion import cast
from treadle._tensor.functions.arguments import Axes, Operand, as_axes, integer
from treadle._tensor.functions.primitives import moved, narrowed, reshaped, run
from treadle._tensor.tensor import Tensor
from treadle.linalg._operands import adjoint, inexact, real_part, squares

# fmt: off
__all__ = [
    "cholesky", "cholesky_solve", "det", "inv", "slogdet", "solve", "solve_triangular", "tensorinv",
    "tensorsolve",
]
# fmt: on


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def cholesky(x: Operand, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT.conj() == x`, or if `upper` its adjoint.

    It reads only the same triangle of `x`, and raises `LinAlgError` unless that is positive definite.
    """
    a, dtype = squares("cholesky", x)
    factor = run(Cholesky("cholesky"), adjoint(a) if upper else a)
    return cast(adjoint(factor) if upper else factor, dtype)


def inv(x: Operand, /) -> Tensor:
    """The inverse of each matrix. A singular one raises `LinAlgError`."""
    a, dtype = squares("inv", x)
    return cast(run(Inverse("inv"), a), dtype)


def _solved(
    name: str, x1: Operand, x2: Operand, left: bool, solver: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`solver` takes a square matrix and columns. Unless `left`, those are the transposes."""
    (a, b), dtype = inexact(name, x1, x2)
    squares(name, a)
    if not b.ndim or b.shape[-2 if left and b.ndim > 1 else -1] != a.shape[-1]:
        advice = (
            "; for a batch of vectors, pass b[..., None]" if left and b.shape[-1:] == a.shape[-1:] else ""
        )
        raise ShapeError(
            f"{name}: a right side of shape {b.shape} does not fit matrices of {a.shape}{advice}"
        )
    a = a if left else a.mT
    if b.ndim == 1:
        x = solver(a, b[:, None])
        return cast(reshaped(x, x.shape[:-1]), dtype)
    return cast(solver(a, b) if left else solver(a, b.mT).mT, dtype)


def solve(x1: Operand, x2: Operand, /, *, left: bool = True) -> Tensor:
    """The `x` with `x1 @ x == x2`, or unless `left` with `x @ x1 == x2`. Leading axes broadcast.

    `x2` is a vector only if it has one axis. A singular matrix raises `LinAlgError`.
    """
    return _solved("solve", x1, x2, left, lambda a, b: run(Solve("solve"), a, b))


def solve_triangular(
    x1: Operand, x2: Operand, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, by substitution. It reads one triangle of `x1`, and if `unitriangular` not the diagonal."""
    routine = SolveTriangular("solve_triangular", upper=bool(upper) == bool(left), unit=bool(unitriangular))
    return _solved(routine.caller, x1, x2, left, lambda a, b: run(routine, a, b))


def cholesky_solve(b: Operand, factor: Operand, /, upper: bool = False) -> Tensor:
    """`solve(a, b)`, given `factor = cholesky(a, upper=upper)`. The right side comes first, as in PyTorch."""

    def twice(factor: Tensor, b: Tensor) -> Tensor:
        lower = adjoint(factor) if upper else factor
        halfway = run(SolveTriangular("cholesky_solve"), lower, b)
        return run(SolveTriangular("cholesky_solve", upper=True), adjoint(lower), halfway)

    return _solved("cholesky_solve", factor, b, True, twice)


def det(x: Operand, /) -> Tensor:
    """The determinant of each matrix."""
    a, dtype = squares("det", x)
    return cast(run(Determinant("det"), a), dtype)


def slogdet(x: Operand, /) -> SlogdetResult:
    """The determinant's `sign`, and `logabsdet`, which cannot overflow. They are 0 and -inf if it is zero."""
    a, dtype = squares("slogdet", x)
    both = run(LogDeterminant("slogdet"), a)
    sign, logarithm = (reshaped(narrowed(both, both.ndim - 1, n, n + 1), a.shape[:-2]) for n in (0, 1))
    return SlogdetResult(cast(sign, dtype), real_part(logarithm, dtype))


def _as_square(name: str, a: Tensor, count: int) -> Tensor:
    """With the first so many axes for rows, and the rest for columns."""
    rows, columns = math.prod(a.shape[:count]), math.prod(a.shape[count:])
    if rows != columns:
        raise ShapeError(
            f"{name}: the first {count} axes of {a.shape} must hold as many elements as the rest"
        )
    return reshaped(a, (rows, columns))


def tensorinv(x: Operand, /, ind: int = 2) -> Tensor:
    """The `y` for which `tensordot(y, x, ind)` is the identity."""
    [a], dtype = inexact("tensorinv", x)
    if not 0 < integer("tensorinv", "ind", ind) <= a.ndim:
        raise AxisError(f"tensorinv: ind is {ind}, but must be from 1 to {a.ndim}, the number of axes")
    inverse = run(Inverse("tensorinv"), _as_square("tensorinv", a, ind))
    return cast(reshaped(inverse, a.shape[ind:] + a.shape[:ind]), dtype)


def tensorsolve(x1: Operand, x2: Operand, /, axes: Axes = None) -> Tensor:
    """The `x` with `tensordot(x1, x, x.ndim) == x2`, once the `axes` of `x1` are moved to its end."""
    (a, b), dtype = inexact("tensorsolve", x1, x2)
    last = as_axes("tensorsolve", () if axes is None else axes, a.ndim)
    a = moved(a, last, a.ndim - len(last))
    if a.shape[: b.ndim] != b.shape:
        raise ShapeError(f"tensorsolve: shape {a.shape} does not begin with the right side's {b.shape}")
    x = run(Solve("tensorsolve"), _as_square("tensorsolve", a, b.ndim), reshaped(b, (b.size, 1)))
    return cast(reshaped(x, a.shape[b.ndim :]), dtype)
