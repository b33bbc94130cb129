"""Factorizations, and what is read off singular values."""

from typing import NamedTuple

from treadle._errors import ShapeError
from treadle._graph.dtypes import float64, real_of
from treadle._graph.linalg.factorizations import QR, Factorization
from treadle._graph.linalg.spectra import (
    Eigen,
    FiniteValues,
    HermitianEigen,
    PseudoInverse,
    Singular,
    Spectral,
    Values,
    ValuesAlone,
)
from treadle._graph.sizes import greatest, least
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, cast, literal
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, check_option
from treadle._tensor.functions.primitives import narrowed, reshaped, run
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.linalg._operands import adjoint, inexact, matrices, real_part, squared, squares

__all__ = ["eig", "eigh", "eigvals", "eigvalsh", "lstsq", "matrix_rank", "pinv", "qr", "svd", "svdvals"]


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _factors(routine: Factorization, a: Tensor) -> list[Tensor]:
    packed = apply(routine, a)
    factors = [apply(shaped, apply(cut, packed)) for cut, shaped in routine.cuts(a.shape)]
    return [apply(Values(routine), a, packed), *factors[1:]] if isinstance(routine, Spectral) else factors


def qr(x: Operand, /, mode: str = "reduced") -> QRResult:
    """`Q`, whose columns are orthonormal, and the upper triangular `R`. A "complete" `Q` is square."""
    check_option("qr", "mode", mode, ("reduced", "complete"))
    a, dtype = matrices("qr", x)
    q, r = _factors(QR("qr", mode == "complete"), a)
    return QRResult(cast(q, dtype), cast(r, dtype))


def svd(x: Operand, /, full_matrices: bool = True) -> SVDResult:
    """`U`, the descending values `S`, and `Vh`. With `full_matrices`, both of the matrices are square."""
    a, dtype = matrices("svd", x)
    values, u, v = _factors(Singular("svd", bool(full_matrices)), a)
    return SVDResult(cast(u, dtype), real_part(values, dtype), cast(adjoint(v), dtype))


def svdvals(x: Operand, /) -> Tensor:
    """The singular values, descending."""
    a, dtype = matrices("svdvals", x)
    return real_part(apply(ValuesAlone("svdvals"), a), dtype)


def _lower(name: str, a: Tensor, triangle: str) -> Tensor:
    """A matrix whose lower triangle says what the chosen one does, and whose other one is never read."""
    check_option(name, "UPLO", triangle, ("L", "U"))
    return a if triangle == "L" else adjoint(a)


def eigh(x: Operand, /, UPLO: str = "L") -> EigResult:
    """Of a symmetric or Hermitian matrix: the ascending `eigenvalues`, and `eigenvectors` as columns.

    It reads the lower triangle, or with "U" the upper one.
    """
    a, dtype = squares("eigh", x)
    values, vectors = _factors(HermitianEigen("eigh"), _lower("eigh", a, UPLO))
    return EigResult(real_part(values, dtype), cast(vectors, dtype))


def eigvalsh(x: Operand, /, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    a, dtype = squares("eigvalsh", x)
    return real_part(apply(ValuesAlone("eigvalsh", hermitian=True), _lower("eigvalsh", a, UPLO)), dtype)


def eig(x: Operand, /) -> EigResult:
    """The `eigenvalues` in no order, and `eigenvectors` as columns of length 1. Both are always complex."""
    return EigResult(*_factors(Eigen("eig"), squares("eig", x)[0]))


def eigvals(x: Operand, /) -> Tensor:
    """The eigenvalues of `eig`."""
    return _factors(Eigen("eigvals"), squares("eigvals", x)[0])[0]


def _tolerances(a: Tensor, atol: Operand, rtol: Operand) -> list[Tensor]:
    """Both, shaped like matrices of one element."""
    dtype = real_of(a.dtype)
    absolute = asarray(0 if atol is None else atol, dtype)
    if rtol is None:
        # More rows do not make the rounding of the elements count for more. They do that of the
        # factorization, but NumPy carries that out in float64 whatever the dtype.
        elements = literal("rtol", tr.finfo(dtype).eps, dtype) * least(*a.shape[-2:])
        factorization = literal("rtol", tr.finfo(float64).eps, dtype) * greatest(*a.shape[-2:])
        rtol = tr.where(absolute > 0, 0, tr.maximum(elements, factorization))
    return [reshaped(detached(x), (*x.shape, 1, 1)) for x in (absolute, asarray(rtol, dtype))]


def _rank(values: Tensor, absolute: Tensor, relative: Tensor) -> Tensor:
    """The values descend."""
    bound = tr.maximum(absolute[..., 0], relative[..., 0] * narrowed(values, values.ndim - 1, 0, 1))
    return tr.count_nonzero(values > bound, -1)


def _mirrored(a: Tensor) -> Tensor:
    return tr.tril(a) + adjoint(tr.tril(a, -1))


def matrix_rank(
    x: Operand, /, *, rtol: Operand = None, atol: Operand = None, hermitian: bool = False
) -> Tensor:
    """How many singular values exceed both `atol`, and `rtol` times the largest.

    Without either, `rtol` is `eps * min(rows, columns)`, or float64's `eps * max(rows, columns)` if that is
    more. If `hermitian`, only the lower triangle is read.
    """
    a = _mirrored(squares("matrix_rank", x)[0]) if hermitian else matrices("matrix_rank", x)[0]
    return _rank(run(FiniteValues("matrix_rank"), detached(a)), *_tolerances(a, atol, rtol))


def pinv(x: Operand, /, *, rtol: Operand = None, atol: Operand = None, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse. It takes for zero the singular values that `matrix_rank` does not count."""
    a, dtype = squares("pinv", x) if hermitian else matrices("pinv", x)
    a = _mirrored(a) if hermitian else a
    return cast(apply(PseudoInverse("pinv"), a, *_tolerances(a, atol, rtol)), dtype)


def lstsq(x1: Operand, x2: Operand, /, rcond: Operand = None) -> LstsqResult:
    """The shortest `solution` that brings `x1 @ solution` nearest to `x2`, which is a vector if of one axis.

    With it come the squared `residuals` of each column, and the `rank` and `singular_values` of `x1`. Those
    cost nothing unless they are read. `rcond` is the `rtol` of `pinv`.
    """
    (a, b), dtype = inexact("lstsq", x1, x2)
    matrices("lstsq", a)
    if not b.ndim or b.shape[max(b.ndim - 2, 0)] != a.shape[-2]:
        raise ShapeError(f"lstsq: a right side of shape {b.shape} does not fit matrices of {a.shape}")
    sides, tolerances = b if b.ndim > 1 else b[:, None], _tolerances(a, None, rcond)
    solution = apply(PseudoInverse("lstsq"), a, *tolerances) @ sides
    residuals, values = squared(a @ solution - sides).sum(-2), apply(ValuesAlone("lstsq"), a)
    return LstsqResult(
        cast(solution if b.ndim > 1 else reshaped(solution, solution.shape[:-1]), dtype),
        real_part(residuals, dtype),
        _rank(values, *tolerances),
        real_part(values, dtype),
    )
