"""Matrix products, and the parts of `linalg` that are made of them."""

from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import attention as _attention
from treadle.compat._engine import rounded_once
from treadle.compat.mxnet._operators.table import operator, require


@operator("dot")
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default"] | None = None,
) -> Tensor:
    """The last axis of `lhs` meets the first of `rhs`. A transposed operand offers its other end."""
    return tr.tensordot(lhs, rhs, ([0 if transpose_a else -1], [-1 if transpose_b else 0]))


@operator("batch_dot")
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default"] | None = None,
) -> Tensor:
    require(
        min(lhs.ndim, rhs.ndim) > 1 and lhs.shape[:-2] == rhs.shape[:-2],
        lambda: f"shapes {lhs.shape} and {rhs.shape} are not equal batches of matrices",
    )
    return (lhs.mT if transpose_a else lhs) @ (rhs.mT if transpose_b else rhs)


@operator("_linalg_gemm2", "linalg_gemm2")
@rounded_once
def gemm2(
    A: Tensor,
    B: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Tensor:
    """`axis` is that of the rows."""
    lhs, rhs = tr.moveaxis(A, axis, -2), tr.moveaxis(B, axis, -2)
    product = batch_dot(lhs, rhs, transpose_a=transpose_a, transpose_b=transpose_b)
    return tr.moveaxis(product if alpha == 1 else product * alpha, -2, axis)


@operator("_linalg_gemm", "linalg_gemm")
@rounded_once
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Tensor:
    return gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis) + C * beta


@operator("_linalg_syrk", "linalg_syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1) -> Tensor:
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@operator("_linalg_trmm", "linalg_trmm")
def trmm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    triangle = tr.tril(A) if lower else tr.triu(A)
    if rightside:
        return gemm2(B, triangle, transpose_b=transpose, alpha=alpha)
    return gemm2(triangle, B, transpose_a=transpose, alpha=alpha)


@operator("_linalg_extractdiag", "linalg_extractdiag")
def extract_diagonal(A: Tensor, *, offset: int = 0) -> Tensor:
    return tr.diagonal(A, offset, -2, -1)


@operator("_linalg_sumlogdiag", "linalg_sumlogdiag")
@rounded_once
def sum_log_diagonal(A: Tensor) -> Tensor:
    return tr.sum(tr.log(extract_diagonal(A)), -1)


@operator("khatri_rao")
@rounded_once
def khatri_rao(*args: Tensor) -> Tensor:
    """The Kronecker product of each column."""
    require(all(x.shape[1:] == args[0].shape[-1:] for x in args), "needs matrices with equally many columns")
    result = args[0].copy()
    for matrix in args[1:]:
        result = (result[:, None] * matrix).reshape(-1, matrix.shape[1])
    return result


def _by_head(projections: Tensor, heads: int, count: int) -> Tensor:
    """From `[time, batch, heads * count * size]` to `[count, batch * heads, time, size]`."""
    require(projections.ndim == 3, lambda: f"shape {projections.shape} is not [time, batch, features]")
    time, batch, _ = projections.shape
    return projections.reshape(time, batch * heads, count, -1).transpose(2, 1, 0, 3)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return tr.astype(_attention.scores(queries, keys, _attention.default_scale(queries)), queries.dtype)


def _attended(attention: Tensor, projections: Tensor, heads: int, count: int) -> Tensor:
    mixed = _attention.mix(attention, _by_head(projections, heads, count)[-1])
    return mixed.swapaxes(0, 1).reshape(attention.shape[1], projections.shape[1], -1)


@operator("_contrib_interleaved_matmul_selfatt_qk")
def attention_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    return _scores(*_by_head(queries_keys_values, heads, 3)[:2])


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def attended_values(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attended(attention, queries_keys_values, heads, 3)


@operator("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    return _scores(_by_head(queries, heads, 1)[0], _by_head(keys_values, heads, 2)[0])


@operator("_contrib_interleaved_matmul_encdec_valatt")
def cross_attended_values(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attended(attention, keys_values, heads, 2)
