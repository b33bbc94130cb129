"""Reductions over chosen, leading or trailing axes."""

import functools
import math
from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS, NUMBERS
from treadle.compat._engine import ArgumentError, along, arithmetic, normalization, rounded_once, widened
from treadle.compat.caffe2._operators.common import as_matrix, axis_of, integer, vector
from treadle.compat.caffe2._operators.registry import FIRST, NONE, Ints, operator

Fold = Callable[[Tensor, Ints], Tensor]
"""It keeps the axes that it reduces."""
_LEAST_NORM = 1e-12


def _sum(x: Tensor, axes: Ints) -> Tensor:
    return tr.sum(x, axis=axes, dtype=x.dtype, keepdims=True)


def _mean(x: Tensor, axes: Ints) -> Tensor:
    return tr.mean(x, axis=axes, keepdims=True) if x.size else _sum(x, axes)


def _length(x: Tensor, axes: Ints) -> Tensor:
    def measured(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y = normalization.norm(x, axes, power=2)
        return y, lambda g: tr.where(y < _LEAST_NORM, g, g * (x / y))  # Caffe2's choice of a slope at 0

    result: Tensor = tr.custom_gradient(measured)(x)
    return result


def _reduced(fold: Fold, x: Tensor, axes: Ints, keepdims: int) -> Tensor:
    axes = tuple(sorted({axis_of(axis, x.ndim) for axis in axes or range(x.ndim)}))
    y = tr.astype(fold(x, axes), x.dtype)
    return y if keepdims else tr.squeeze(y, axis=axes)


def _over_axes(name: str, fold: Fold) -> None:
    @operator(name, accepts=NUMBERS)
    def reduce(x: Tensor, *, axes: Ints = (), keepdims: int = 1) -> Tensor:
        return _reduced(fold, x, axes, keepdims)


_maximum = functools.partial(arithmetic.extremum, tr.max)
_over_axes("ReduceSum", _sum)
_over_axes("ReduceMean", _mean)
_over_axes("ReduceMax", _maximum)
_over_axes("ReduceMin", functools.partial(arithmetic.extremum, tr.min))
_over_axes("ReduceL1", functools.partial(normalization.norm, power=1))
_over_axes("ReduceL2", _length)


@operator("RowwiseMax")
def row_maxima(x: Tensor) -> Tensor:
    return _reduced(_maximum, x, (2,), keepdims=0)


@operator("ColwiseMax")
def column_maxima(x: Tensor) -> Tensor:
    return _reduced(_maximum, x, (1,), keepdims=0)


@operator("Moments")
def moments(x: Tensor, *, axes: Ints = (), keepdims: int = 1) -> list[Tensor]:
    def variance(x: Tensor, axes: Ints) -> Tensor:
        return normalization.moments(x, axes)[1]

    return [_reduced(fold, x, axes, keepdims) for fold in (_mean, variance)]


def _over_end(name: str, fold: Fold, axis: int) -> None:
    """Seen as a matrix, the input loses its rows (the front, axis 0) or its columns."""

    @operator(name, accepts=NUMBERS, gradient=FIRST)
    def reduce(x: Tensor, lengths: Tensor | None = None, *, num_reduce_dim: int = 1) -> Tensor:
        if not 0 <= num_reduce_dim <= x.ndim:
            raise ArgumentError(f"num_reduce_dim is {num_reduce_dim}, but the input has shape {x.shape}")
        cut = x.ndim - num_reduce_dim if axis else num_reduce_dim
        matrix, shape = as_matrix(x, cut), x.shape[:cut] if axis else x.shape[cut:]
        if lengths is None:
            return tr.astype(fold(matrix, (axis,)), x.dtype).reshape(shape)
        lengths = along(vector("the lengths", lengths, math.prod(shape)), 1 - axis, 2)
        counted = along(tr.arange(matrix.shape[axis]), axis, 2) < lengths
        lowest = -math.inf if x.dtype in FLOATS else tr.iinfo(x.dtype).min
        masked = tr.where(counted, matrix, lowest if fold is _maximum else 0)
        y = _sum(widened(masked), (axis,)) / lengths if fold is _mean else fold(masked, (axis,))
        return tr.astype(y, x.dtype).reshape(shape)


for _axis, _end in enumerate(("Front", "Back")):
    _over_end(f"Reduce{_end}Sum", _sum, _axis)
    _over_end(f"Reduce{_end}Mean", _mean, _axis)
    _over_end(f"Reduce{_end}Max", _maximum, _axis)


@operator("SumElements", "SumElementsInt", accepts=NUMBERS)
def sum_elements(x: Tensor, *, average: int = 0) -> Tensor:
    return _reduced(_mean if average else _sum, x, (), keepdims=0)


@operator("SumSqrElements")
@rounded_once
def sum_squares(x: Tensor, *, average: int = 0) -> Tensor:
    return sum_elements(x * x, average=average)


@operator("LpNorm")
@rounded_once
def sum_powers(x: Tensor, *, p: int = 2, average: int = 0) -> Tensor:
    """Despite the name, it takes no root."""
    if p not in (1, 2):
        raise ArgumentError(f"p must be 1 or 2, not {p}")
    return sum_elements(abs(x) if p == 1 else x * x, average=average).reshape(1)


@operator("ArgMax", accepts=NUMBERS, gradient=NONE)
def argmax(x: Tensor, *, axis: int = -1, keepdims: int = 1) -> Tensor:
    return tr.argmax(x, axis=axis, keepdims=bool(keepdims))


@operator("ArgMin", accepts=NUMBERS, gradient=NONE)
def argmin(x: Tensor, *, axis: int = -1, keepdims: int = 1) -> Tensor:
    return tr.argmin(x, axis=axis, keepdims=bool(keepdims))


@operator("TopK", accepts=NUMBERS, gradient=FIRST)
def top_k(x: Tensor, count: Tensor | None = None, *, k: int = -1, axis: int = -1) -> list[Tensor]:
    k = k if count is None else integer("k", count)
    if k < 1:
        raise ArgumentError(f"k must be at least 1, not {k}")
    size = x.shape[axis_of(axis, x.ndim)]
    values, indices = tr.top_k(x, min(k, size), axis)
    flat = tr.take_along_axis(tr.arange(x.size).reshape(x.shape), indices, axis=axis)
    filler = {axis: (0, max(k - size, 0))}
    indices, flat = (tr.pad(places, filler, constant_values=-1) for places in (indices, flat))
    return [tr.pad(values, filler), indices, flat.reshape(-1)]
