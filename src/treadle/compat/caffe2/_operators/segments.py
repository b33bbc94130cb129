"""Combining rows in segments, which are given by their lengths or by a number for each row."""

from collections.abc import Callable, Mapping

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import along, as_index, rounded_once
from treadle.compat.caffe2._operators.common import vector
from treadle.compat.caffe2._operators.indexing import highest, row_count, rows_at, segment_sum
from treadle.compat.caffe2._operators.registry import FIRST, NONE, operator
from treadle.compat.caffe2._operators.sequences import places

Combine = Callable[[Tensor, Tensor, int], Tensor]
"""From rows, the segment of each, and the number of segments."""


def _sizes(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    return along(segment_sum(tr.ones(segments.size, dtype=rows.dtype), segments, count), 0, rows.ndim)


@rounded_once
def _mean(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    return segment_sum(rows, segments, count) / tr.maximum(_sizes(rows, segments, count), 1)


def _max(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    """An empty segment gives 0, and every tie gets the whole gradient."""
    segments = as_index("the segments", vector("the segments", segments, row_count(rows)), count, wrap=False)
    if not rows.size:
        return segment_sum(rows, segments, count)

    def greatest(rows: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        # Sorted by value and then by segment, each segment ends in its maximum.
        by_value = tr.argsort(rows, axis=0)
        order = tr.take_along_axis(
            by_value, tr.argsort(tr.take(segments, by_value), axis=0, stable=True), axis=0
        )
        sizes = segment_sum(tr.ones_like(segments), segments, count)
        last = tr.take(order, tr.maximum(tr.cumsum(sizes) - 1, 0), axis=0)
        y = tr.where(along(sizes, 0, rows.ndim) > 0, tr.take_along_axis(rows, last, axis=0), 0)
        return y, lambda g: tr.where(rows == rows_at(y, segments), rows_at(g, segments), 0)

    result: Tensor = tr.custom_gradient(greatest)(rows)
    return result


def _log_exp(inner: Combine) -> Combine:
    def combine(rows: Tensor, segments: Tensor, count: int) -> Tensor:
        top = _max(rows.detach(), segments, count)
        return tr.log(inner(tr.exp(rows - rows_at(top, segments)), segments, count)) + top

    return combine


def _by_lengths(combine: Combine, rows: Tensor, lengths: Tensor) -> Tensor:
    return combine(rows, places(lengths, row_count(rows))[0], lengths.size)


def _by_segments(combine: Combine, rows: Tensor, segments: Tensor, count: int = -1) -> Tensor:
    return combine(rows, segments, highest(segments) + 1 if count < 0 else count)


def _weighted(rows: Tensor, weights: Tensor) -> Tensor:
    return rows * along(vector("the weights", weights, row_count(rows)), 0, rows.ndim)


def _segmented(name: str, combine: Combine) -> None:
    @operator(f"Lengths{name}", gradient=FIRST)
    def by_lengths(x: Tensor, lengths: Tensor) -> Tensor:
        return _by_lengths(combine, x, lengths)

    @operator(f"SparseLengths{name}", gradient=FIRST, rows=1)
    def picked_by_lengths(x: Tensor, indices: Tensor, lengths: Tensor) -> Tensor:
        return _by_lengths(combine, rows_at(x, indices), lengths)

    @operator(f"UnsortedSegment{name}", f"SortedSegment{name}", f"SortedSegmentRange{name}", gradient=FIRST)
    def by_segments(x: Tensor, segments: Tensor, *, num_segments: int = -1) -> Tensor:
        return _by_segments(combine, x, segments, num_segments)

    @operator(f"SparseUnsortedSegment{name}", f"SparseSortedSegment{name}", gradient=FIRST, rows=1)
    def picked_by_segments(x: Tensor, indices: Tensor, segments: Tensor, *, num_segments: int = -1) -> Tensor:
        return _by_segments(combine, rows_at(x, indices), segments, num_segments)

    @operator(
        f"SparseLengthsIndicesInGradient{name}Gradient",
        f"LengthsIndicesInGradient{name}Gradient",
        gradient=NONE,
    )
    def spread(g: Tensor, lengths: Tensor, like: Tensor) -> Tensor:
        zeros = tr.zeros((row_count(like), *g.shape[1:]), dtype=g.dtype)
        found: Tensor = tr.grad(lambda x: tr.sum(_by_lengths(combine, x, lengths) * g))(zeros)
        return found


_segmented("Sum", segment_sum)
_segmented("Mean", _mean)
for _name, _combine in {
    "Max": _max,
    "LogSumExp": _log_exp(segment_sum),
    "LogMeanExp": _log_exp(_mean),
}.items():
    operator(f"SortedSegmentRange{_name}", gradient=FIRST)(
        (lambda combine: lambda x, segments: _by_segments(combine, x, segments))(_combine)
    )


@operator("LengthsMax", gradient=FIRST)
def max_by_lengths(x: Tensor, lengths: Tensor) -> Tensor:
    return _by_lengths(_max, x, lengths)


def _with_weights(given: Mapping[str, int]) -> slice:
    return slice(2) if given.get("grad_on_weights") else FIRST


def _weighing(plain: str, gather: Callable[..., Tensor]) -> None:
    @operator(f"{plain}WeightedSum", gradient=_with_weights)
    @rounded_once
    def weighted(
        x: Tensor, weights: Tensor, parts: Tensor, *, grad_on_weights: int = 0, num_segments: int = -1
    ) -> Tensor:
        return gather(segment_sum, _weighted(x, weights), parts, num_segments)

    @operator(f"Sparse{plain}WeightedSum", gradient=_with_weights, rows=2)
    def picked(
        x: Tensor,
        weights: Tensor,
        indices: Tensor,
        parts: Tensor,
        *,
        grad_on_weights: int = 0,
        num_segments: int = -1,
    ) -> Tensor:
        return weighted(rows_at(x, indices), weights, parts, num_segments=num_segments)


_weighing("Lengths", lambda combine, rows, lengths, _: _by_lengths(combine, rows, lengths))
_weighing("SortedSegment", _by_segments)
_weighing("UnsortedSegment", _by_segments)


@operator("SparseLengthsPositionalWeightedSum", gradient=slice(2), rows=2)
def weighted_by_position(x: Tensor, weights: Tensor, indices: Tensor, lengths: Tensor) -> Tensor:
    segments, offsets = places(lengths, indices.size)
    return segment_sum(_weighted(rows_at(x, indices), rows_at(weights, offsets)), segments, lengths.size)
