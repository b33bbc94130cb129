"""Norms and condition numbers. Where a norm is zero, so is its gradient."""

import math
from numbers import Real

from treadle._errors import ArgumentError, AxisError, ShapeError
from treadle._graph.composites import Length
from treadle._graph.linalg.solvers import Inverse
from treadle._graph.linalg.spectra import ValuesAlone
from treadle._graph.reduction import Reduce
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Axes, Operand, as_axes
from treadle._tensor.functions.primitives import moved, reshaped
from treadle._tensor.tensor import Tensor
from treadle.linalg._operands import inexact, matrices, real_part, squared, squares

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]

Order = float | str
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _extreme(sizes: Tensor, axes: tuple[int, ...], order: float) -> Tensor:
    """The greatest, or for a negative order the least. The axes stay. Of none at all, it is 0 or infinity."""
    if not axes:
        return sizes
    found = apply(Reduce("maximum" if order > 0 else "minimum", tuple(sorted(axes))), sizes)
    return tr.clip(found, min=0)


def _of_vectors(x: Tensor, axes: tuple[int, ...], order: float) -> Tensor:
    """The axes stay."""
    if order == 2:
        return apply(Length(), tr.sum(squared(x), axes, keepdims=True))
    sizes = tr.abs(x)
    if order in (0, 1):
        return tr.sum(sizes if order else cast(sizes != 0, sizes.dtype), axes, keepdims=True)
    if math.isinf(order):
        return _extreme(sizes, axes, order)
    # Beside the element that matters most, no power overflows.
    scale = _extreme(sizes.detach(), axes, order)
    usual = (scale > 0) & (scale < math.inf)
    counted = usual & (sizes > 0) & (sizes < math.inf)
    powers = tr.where(counted, (tr.where(counted, sizes, 1) / tr.where(counted, scale, 1)) ** order, 0)
    root = tr.where(usual, tr.sum(powers, axes, keepdims=True), 1) ** (1 / order)
    return root * scale


def _of_matrices(name: str, a: Tensor, order: Order) -> Tensor:
    if not isinstance(order, str | Real) or order not in _MATRIX_ORDERS:
        raise ArgumentError(f"{name}: a matrix has norms of the orders {_MATRIX_ORDERS}, not {order!r}")
    rows, columns = a.ndim - 2, a.ndim - 1
    if order == "fro":
        result = _of_vectors(a, (rows, columns), 2)
    elif isinstance(order, str):
        result = apply(ValuesAlone(name), a).sum(-1)
    elif abs(order) == 2:
        result = _extreme(apply(ValuesAlone(name), a), (rows,), order)
    else:
        result = _extreme(_of_vectors(a, (rows if abs(order) == 1 else columns,), 1), (rows, columns), order)
    return reshaped(result, a.shape[:-2])


def _norm(name: str, x: Operand, order: Order, axis: Axes, keepdims: bool, of_matrices: bool) -> Tensor:
    [x], dtype = inexact(name, x)
    axes = as_axes(name, axis, x.ndim)
    if of_matrices:
        result = _of_matrices(name, moved(x, axes, x.ndim - 2), order)
    elif isinstance(order, str) or not isinstance(order, Real) or math.isnan(order):
        raise ArgumentError(f"{name}: the order of a vector's norm is a number, not {order!r}")
    else:
        result = _of_vectors(x, axes, float(order))
    shape = [1 if n in axes else size for n, size in enumerate(x.shape) if keepdims or n not in axes]
    return real_part(reshaped(result, tuple(shape)), dtype)


def vector_norm(x: Operand, /, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, with its limits at the infinities. Order 0 counts the nonzeros."""
    return _norm("vector_norm", x, ord, axis, keepdims, of_matrices=False)


def matrix_norm(x: Operand, /, ord: Order = "fro", *, keepdims: bool = False) -> Tensor:
    """Frobenius's norm, or "nuc" for the sum of the singular values.

    The orders 1, 2 and `inf` give the greatest column sum, singular value and row sum. Negated, the least.
    """
    matrices("matrix_norm", x)
    return _norm("matrix_norm", x, ord, (-2, -1), keepdims, of_matrices=True)


def norm(x: Operand, /, ord: Order | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`vector_norm` along one axis, or `matrix_norm` along two. By default, the length of all elements."""
    x = asarray(x)
    count = len(as_axes("norm", axis, x.ndim))
    if ord is not None and count not in (1, 2):
        raise AxisError(f"norm: ord={ord!r} needs one axis or two, not {count}; vector_norm takes any number")
    return _norm("norm", x, 2 if ord is None else ord, axis, keepdims, ord is not None and count == 2)


def cond(x: Operand, /, p: Order | None = None) -> Tensor:
    """The condition number in `matrix_norm` of order `p`, by default 2. A singular matrix's is infinite."""
    p = 2 if p is None else p
    a, dtype = matrices("cond", x) if p in (2, -2) else squares("cond", x)
    if not a.shape[-1] or not a.shape[-2]:
        raise ShapeError(f"cond: the matrices of shape {a.shape} are empty")
    if p in (2, -2):
        values = apply(ValuesAlone("cond"), a)
        result = values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    else:
        result = _of_matrices("cond", a, p) * _of_matrices("cond", apply(Inverse("cond", strict=False), a), p)
    return real_part(tr.where(tr.isnan(result) & ~tr.isnan(a).any((-2, -1)), math.inf, result), dtype)
