"""Products and diagonals."""

import math
from collections.abc import Sequence

from treadle._errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from treadle._graph import dtypes
from treadle._graph.matmul import Matmul
from treadle._graph.movement import Reshape, Slice, Transpose, Update, along
from treadle._graph.sizes import counted, greatest, least
from treadle._tensor import views
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, Sizes, as_axes, as_axis, integer
from treadle._tensor.functions.primitives import filled, flattened, moved, reshaped, widened
from treadle._tensor.tensor import Tensor

__all__ = ["diag", "diagonal", "dot", "matmul", "outer", "tensordot", "trace", "vecdot"]


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == dtypes.bool_:
        return apply(Matmul(), cast(a, dtypes.float32), cast(b, dtypes.float32)) != 0
    return apply(Matmul(), a, b)


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`. A vector counts as a row on the left and a column on the right; leading axes broadcast."""
    a, b = promote("matmul", x1, x2)
    if a.ndim > 1 and b.ndim > 1:
        return _product(a, b)
    if not a.ndim or not b.ndim:
        raise ShapeError(f"matmul: shapes {a.shape} and {b.shape} include a scalar; use * to scale")
    if a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ShapeError(f"matmul: shapes {a.shape} and {b.shape} differ in the size that is summed over")
    if b.ndim == 1:
        return reshaped(_product(a if a.ndim > 1 else a[None], b[:, None]), a.shape[:-1])
    return reshaped(_product(a[None], b), (*b.shape[:-2], b.shape[-1]))


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The dot products along an axis, with `x1` conjugated. The other axes broadcast."""
    a, b = (moved(x, [as_axis("vecdot", axis, x.ndim)], x.ndim - 1) for x in promote("vecdot", x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: sizes {a.shape[-1]} and {b.shape[-1]} along axis {axis} differ")
    products = widened(a).conj() * widened(b)
    return cast(products.sum(-1, products.dtype), a.dtype)


def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[Sizes] = 2) -> Tensor:
    """Sum products over paired axes: two lists of them, or the last `axes` of `x1` and the first of `x2`."""
    a, b = promote("tensordot", x1, x2)
    if not isinstance(axes, Sequence):
        if isinstance(axes, bool):
            raise ArgumentTypeError(f"tensordot: axes must be a number or two lists of axes, not {axes}")
        count = integer("tensordot", "axes", axes)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise AxisError(f"tensordot: shapes {a.shape} and {b.shape} cannot pair {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a number or two lists of axes, not {axes}")
    left, right = as_axes("tensordot", axes[0], a.ndim), as_axes("tensordot", axes[1], b.ndim)
    summed = [a.shape[axis] for axis in left]
    if summed != [b.shape[axis] for axis in right]:
        raise ShapeError(f"tensordot: axes {left} of {a.shape} and {right} of {b.shape} differ in size")
    a, b = moved(a, left, a.ndim - len(left)), moved(b, right, 0)
    rows, depth, columns = a.shape[: a.ndim - len(left)], math.prod(summed), b.shape[len(right) :]
    a, b = reshaped(a, (math.prod(rows), depth)), reshaped(b, (depth, math.prod(columns)))
    return reshaped(a * b if depth == 1 else _product(a, b), rows + columns)


def dot(x1: Operand, x2: Operand, /) -> Tensor:
    """Sum products over the last axis of `x1` and the second to last (or only) axis of `x2`."""
    a, b = promote("dot", x1, x2)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The matrix of every element of `x1` times every element of `x2`."""
    a, b = promote("outer", x1, x2)
    return reshaped(a, (a.size, 1)) * flattened(b)


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements whose position on `axis2` is that on `axis1` plus `offset`, along a new last axis."""
    x, offset = asarray(x), integer("diagonal", "offset", offset)
    axes = as_axes("diagonal", (axis1, axis2), x.ndim)
    order = *(axis for axis in range(x.ndim) if axis not in axes), *axes
    *batch, rows, columns = (x.shape[axis] for axis in order)
    count = greatest(least(rows + least(offset, 0), columns - greatest(offset, 0)), 0)
    flat, start = (*batch, rows * columns), offset if offset > 0 else -offset * columns
    span = Slice(along(flat, len(batch), counted(start, count, columns + 1)))
    refusal = "a diagonal, as in NumPy; write x[i, i] = values, with i = tr.arange(n)"
    return views.view(x, Transpose(order), Reshape(flat), span, refusal=refusal)


def trace(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1)


def diag(x: Operand, /, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix, or a matrix that has a vector there."""
    x, k = asarray(x), integer("diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"diag: shape {x.shape} is neither a vector nor a matrix; use diagonal")
    size = x.size + abs(k)
    span = counted(k if k > 0 else -k * size, x.size, size + 1)
    return reshaped(apply(Update((span,)), filled((size * size,), 0, x.dtype), x), (size, size))
