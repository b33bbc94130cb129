"""Matrix products and determinants."""

import treadle as tr
from treadle import Tensor
from treadle._errors import ShapeError
from treadle._graph import dtypes
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural.common import rounded_once
from treadle.onnx._operators.common import check_rank
from treadle.onnx._operators.registry import operator

operator("MatMul")(tr.matmul)


@operator("Gemm", since=7)
@rounded_once
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(b, "B", 2)
    y = _scaled((a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b), alpha)
    if c is not None and beta:
        product, y = y.shape, y + _scaled(c, beta)
        if y.shape != product:
            raise ShapeError(f"C of shape {c.shape} does not broadcast to the product's shape, {product}")
    return cast(y, a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return (x if dtypes.is_float(x.dtype) else cast(x, tr.float64)) * factor


@operator("Einsum", since=12)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return cast(tr.einsum(equation, *operands), operands[0].dtype)


@operator("GroupedMatMul", since=29)
@rounded_once
def grouped_matmul(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    check_rank(x, "input", 2)
    check_rank(weights, "weights", 3)
    check_rank(group_indices, "group_indices", 2)
    if group_indices.shape[0] != x.shape[0]:
        raise ShapeError(f"group_indices {group_indices.shape} needs a row for each row of input {x.shape}")
    weights = weights.mT if transB else weights
    if group_indices.size < weights.shape[0]:  # reading the chosen matrices costs less than reading all
        y = (x[:, None, None, :] @ weights[group_indices])[:, :, 0]
    else:
        y = (x @ weights)[group_indices, tr.arange(x.shape[0])[:, None]]
    return y if bias is None else y + bias[group_indices]


@operator("Det", since=11)
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting. Each step leaves a matrix one row and column smaller."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"X must be square in its last two axes, but has shape {x.shape}")
    matrix = widened(x)
    result = tr.ones((*x.shape[:-2], 1, 1), dtype=matrix.dtype)
    for size in range(x.shape[-1], 0, -1):
        best = tr.argmax(tr.abs(matrix[..., :1]), axis=-2, keepdims=True)
        others = tr.arange(size - 1)[:, None]
        row, rest = (tr.take_along_axis(matrix, rows, axis=-2) for rows in (best, others + (others >= best)))
        pivot = row[..., :1]
        result = result * tr.where(best % 2 == 0, pivot, -pivot)
        matrix = rest[..., 1:] - rest[..., :1] / tr.where(pivot == 0, 1, pivot) * row[..., 1:]
    return cast(result[..., 0, 0], x.dtype)
