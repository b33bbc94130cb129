"""Reductions, running totals and the positions of extremes."""

import math
from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle._graph import dtypes
from treadle._graph.reduction import Combiner, Reduce
from treadle._graph.sizes import greatest
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural import normalization
from treadle._tensor.neural.arithmetic import divide
from treadle.onnx._operators.common import Integers, axis_of, integer, integers, select
from treadle.onnx._operators.registry import operator

Axes = tuple[int, ...]
Fold = Callable[[Tensor, Axes, bool], Tensor]
"""Maps a tensor, its non-negative axes and `keepdims` to a result of any dtype."""


def _reduction(name: str) -> Callable[[Fold], Fold]:
    def register(fold: Fold) -> Fold:
        @operator(name)
        def reduce(
            x: Tensor, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            listed = [axis for axis in integers(axes, "axes") if not _is_axis_of_scalar(axis, x)]
            chosen = {axis_of(axis, x.ndim) for axis in listed}
            if not chosen and not noop_with_empty_axes:
                chosen = set(range(x.ndim))
            return cast(fold(x, tuple(sorted(chosen)), bool(keepdims)), x.dtype)

        return fold

    return register


def _is_axis_of_scalar(axis: int, x: Tensor) -> bool:
    """PyTorch lets a scalar be reduced along 0 or -1, and exports that. onnxruntime ignores the axis."""
    return not x.ndim and axis in (0, -1)


def _real(x: Tensor) -> Tensor:
    return widened(x) if dtypes.is_float(x.dtype) else cast(x, tr.float64)


@_reduction("ReduceSum")
def _sum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return tr.sum(x, axis=axes, keepdims=keepdims)


@_reduction("ReduceProd")
def _product(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return tr.prod(x, axis=axes, keepdims=keepdims)


@_reduction("ReduceMean")
def _mean(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    if dtypes.is_float(x.dtype):
        # The standard leaves the mean of nothing open. PyTorch's exported EmbeddingBag relies on 0.
        return _sum(widened(x), axes, keepdims) / greatest(math.prod(x.shape[axis] for axis in axes), 1)
    total = _sum(x, axes, keepdims)
    return divide(total, tr.asarray(math.prod(x.shape[axis] for axis in axes), dtype=total.dtype))


@_reduction("ReduceMax")
def _maximum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _extreme("maximum", x, axes, keepdims)


@_reduction("ReduceMin")
def _minimum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _extreme("minimum", x, axes, keepdims)


def _extreme(kind: Combiner, x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    """Unlike `tr.max`, it gives the identity for nothing."""
    y = apply(Reduce(kind, axes), x) if axes else x
    return y if keepdims else tr.squeeze(y, axes)


@_reduction("ReduceL1")
def _l1(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _sum(tr.abs(x), axes, keepdims)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return _sum(tr.square(widened(x)), axes, keepdims)


@_reduction("ReduceL2")
def _l2(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    y = normalization.norm(_real(x), axes, 2)
    return y if keepdims else tr.squeeze(y, axes)


@_reduction("ReduceLogSum")
def _log_sum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return tr.log(_sum(_real(x), axes, keepdims))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return tr.logsumexp(_real(x), axis=axes, keepdims=keepdims)


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @operator(name)
    def position(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if _is_axis_of_scalar(axis, x):
            return tr.zeros((), dtype=tr.int64)
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        from_end = find(tr.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - from_end


_position("ArgMax", tr.argmax)
_position("ArgMin", tr.argmin)


def _running(name: str, since: int, scan: Callable[..., Tensor]) -> None:
    @operator(name, since=since)
    def running(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        at = axis_of(integer(axis, "axis"), x.ndim)
        y = scan(
            tr.flip(x, axis=at) if reverse else x, axis=at, dtype=x.dtype, include_initial=bool(exclusive)
        )
        if exclusive:
            y = select(y, at, slice(-1))
        return tr.flip(y, axis=at) if reverse else y


_running("CumSum", 11, tr.cumulative_sum)
_running("CumProd", 26, tr.cumulative_prod)


@operator("LogCumSumExp", since=29)
def running_log_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    # Each round doubles the span that every element has summed. No one shift would suit all prefixes.
    axis, y, span = axis_of(axis, x.ndim), widened(x), 1
    while span < x.shape[axis]:
        later = tr.logaddexp(select(y, axis, slice(span, None)), select(y, axis, slice(-span)))
        y = tr.concat([select(y, axis, slice(span)), later], axis=axis)
        span *= 2
    return cast(y, x.dtype)


@operator("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return tr.top_k(x, integer(k, "k"), axis=axis, largest=bool(largest))
