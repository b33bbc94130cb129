"""Matrix products."""

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import ShapeError
from treadle.compat.caffe2._operators.common import matrix_at, same_dtype, vector
from treadle.compat.caffe2._operators.registry import operator


@operator("FC")
def fully_connected(x: Tensor, weight: Tensor, bias: Tensor, *, axis: int = 1, axis_w: int = 1) -> Tensor:
    same_dtype(x, weight, bias)
    weight = matrix_at(weight, axis_w)
    y = F.linear(matrix_at(x, axis), weight, vector("the bias", bias, weight.shape[0]))
    return y.reshape(*x.shape[:axis], weight.shape[0])


@operator("FCTransposed")
def transposed(x: Tensor, weight: Tensor, bias: Tensor, *, axis: int = 1, axis_w: int = 1) -> Tensor:
    return fully_connected(x, matrix_at(weight, axis_w).T, bias, axis=axis)


@operator("MatMul")
def product(
    a: Tensor,
    b: Tensor,
    like: Tensor | None = None,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    y = batched(matrix_at(a, axis_a), matrix_at(b, axis_b), trans_a=trans_a, trans_b=trans_b)
    return y if like is None else y.reshape(like.shape)


@operator("BatchMatMul")
def batched(a: Tensor, b: Tensor, *, trans_a: int = 0, trans_b: int = 0, broadcast: int = 0) -> Tensor:
    same_dtype(a, b)
    if not broadcast and min(a.ndim, b.ndim) > 1 and a.shape[:-2] != b.shape[:-2]:
        raise ShapeError(f"the batch axes of {a.shape} and {b.shape} differ, which needs broadcast=1")
    y = tr.matmul(a.mT if trans_a and a.ndim > 1 else a, b.mT if trans_b and b.ndim > 1 else b)
    return y if y.ndim else y.reshape(1)
