"""The parts of `linalg` that factorize, solve or take triangles. Leading axes are a batch."""

import math
from collections.abc import Callable

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import Array
from treadle.compat.mxnet._operators.shapes import numbered_outputs
from treadle.compat.mxnet._operators.table import FIRST, Function, operator, require


def _linalg(name: str, results: int = 1, **options: slice) -> Callable[[Function], Function]:
    ends = numbered_outputs(results) if results > 1 else ["output"]
    return operator(f"_linalg_{name}", f"linalg_{name}", outputs=lambda given: ends, **options)


@_linalg("potrf", alike=FIRST)
def cholesky(A: Tensor, *, lower: bool = True) -> Tensor:
    return tr.linalg.cholesky(A, upper=not lower)


@_linalg("potri", alike=FIRST)
def inverse_from_cholesky(A: Tensor, *, lower: bool = True) -> Tensor:
    identity = tr.broadcast_to(tr.eye(A.shape[-1], dtype=A.dtype), A.shape)
    return tr.linalg.cholesky_solve(identity, A, upper=not lower)


@_linalg("trsm")
def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    return tr.linalg.solve_triangular(
        A.mT if transpose else A, B * alpha, upper=lower == transpose, left=not rightside
    )


@_linalg("gelqf", 2)
def lq(A: Tensor) -> list[Tensor]:
    """`Q` with orthonormal rows, and the lower triangular `L`, for which `L @ Q == A`."""
    require(A.ndim > 1 and A.shape[-2] <= A.shape[-1], lambda: f"shape {A.shape} has more rows than columns")
    return [x.mT for x in tr.linalg.qr(A.mT)]


@_linalg("syevd", 2)
def eigen(A: Tensor) -> list[Tensor]:
    """The eigenvectors as rows, each with its largest element positive; and the ascending eigenvalues."""
    values, columns = tr.linalg.eigh(A)
    largest = tr.take_along_axis(columns, tr.argmax(abs(columns), -2, keepdims=True), -2)
    return [tr.where(largest < 0, -columns, columns).mT, values]


@_linalg("inverse", alike=FIRST)
def inverse(A: Tensor) -> Tensor:
    return tr.linalg.inv(A)


@_linalg("det")
def determinant(A: Tensor) -> Tensor:
    return tr.linalg.det(A)


@_linalg("slogdet", 2)
def log_determinant(A: Tensor) -> list[Tensor]:
    return list(tr.linalg.slogdet(A))


@_linalg("makediag")
def make_diagonal(A: Tensor, *, offset: int = 0) -> Tensor:
    rows = np.arange(A.shape[-1]) + max(-offset, 0)
    return _spread(A, A.shape[-1] + abs(offset), (rows, rows + offset))


def _spread(values: Tensor, size: int, places: tuple[Array, ...]) -> Tensor:
    result = tr.zeros((*values.shape[:-1], size, size), values.dtype)
    result[..., places[0], places[1]] = values
    return result


def _triangle(size: int, offset: int, lower: bool) -> tuple[Array, ...]:
    """An upper one is read as the lower one of the transpose. An offset decides which it is."""
    require(abs(offset) < size, f"an offset of {offset} leaves nothing of {size} rows")
    return np.tril_indices(size, -abs(offset))[:: 1 if offset < 0 or (lower and not offset) else -1]


@_linalg("extracttrian")
def extract_triangle(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    require(A.ndim > 1 and A.shape[-2] == A.shape[-1], lambda: f"shape {A.shape} is not of square matrices")
    return A[(..., *_triangle(int(A.shape[-1]), offset, lower))]


@_linalg("maketrian")
def make_triangle(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    side = math.isqrt(2 * int(A.shape[-1]))
    require(side * (side + 1) == 2 * A.shape[-1], lambda: f"{A.shape[-1]} elements fill no triangle")
    return _spread(A, side + abs(offset), _triangle(side + abs(offset), offset, lower))
