"""Sequences of different lengths: laid end to end with a vector of their lengths, or padded to one length."""

import itertools
import math

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, FLOATS, INTEGERS
from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat.caffe2._operators.common import axis_of, integer, selected, vector
from treadle.compat.caffe2._operators.indexing import highest, row_count, rows_at, segment_sum
from treadle.compat.caffe2._operators.registry import FIRST, NONE, Call, operator

_SECOND = slice(1, 2)


def starts_of(lengths: Tensor) -> Tensor:
    return tr.cumsum(lengths) - lengths


def places(lengths: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
    """For each of `count` rows, its sequence, and its offset in that."""
    if lengths.ndim != 1 or lengths.dtype not in INTEGERS:
        raise ShapeError(f"the lengths must be a vector of integers, not {lengths.dtype} of {lengths.shape}")
    count = integer("the total length", tr.sum(lengths)) if count is None else count
    # Only the verdict is read, so other lengths share the plan.
    if not tr.all(lengths >= 0) & (tr.sum(lengths) == count):
        raise ShapeError(f"the lengths must not be negative, and must add up to the {count} rows")
    ends = tr.scatter_add(tr.zeros(count + 1, dtype=tr.int64), tr.cumsum(lengths), 1)
    sequences = tr.cumsum(ends)[:count]
    return sequences, tr.arange(count) - tr.take(starts_of(lengths), sequences)


def rows_or(x: Tensor, indices: Tensor, valid: Tensor, filler: Tensor | float) -> Tensor:
    """The filler stands wherever an index is not `valid`."""
    extended = tr.concat([x, tr.broadcast_to(tr.asarray(filler, x.dtype), (1, *x.shape[1:]))])
    return rows_at(extended, tr.where(valid, indices, row_count(x)))


def packed(x: Tensor, lengths: Tensor, width: int, filler: float = 0) -> list[Tensor]:
    places(lengths, row_count(x))
    present = tr.arange(width) < lengths[:, None]
    return [rows_or(x, starts_of(lengths)[:, None] + tr.arange(width), present, filler), present]


@operator("PackSegments", accepts=INTEGERS, gradient=_SECOND)
def pack(
    lengths: Tensor, x: Tensor, *, max_length: int = -1, pad_minf: int = 0, return_presence_mask: int = 0
) -> list[Tensor]:
    filler = -math.inf if pad_minf and x.dtype in FLOATS else 0
    return packed(x, lengths, max(highest(lengths), 0) if max_length < 0 else max_length, filler)


@operator("UnpackSegments", accepts=INTEGERS, gradient=_SECOND)
def unpack(lengths: Tensor, x: Tensor, *, max_length: int = -1) -> Tensor:
    lengths = vector("the lengths", lengths, row_count(x))
    sequences, offsets = places(lengths if max_length < 0 else tr.minimum(lengths, max_length))
    return x[sequences, offsets]


@operator("PackRNNSequence", accepts=ANY, gradient=FIRST)
def pack_by_time(x: Tensor, lengths: Tensor) -> Tensor:
    return tr.swapaxes(pack(lengths, x)[0], 0, 1)


@operator("UnpackRNNSequence", accepts=ANY, gradient=FIRST)
def unpack_by_time(x: Tensor, lengths: Tensor) -> Tensor:
    return unpack(lengths, tr.swapaxes(x, 0, 1))


@operator("ReversePackedSegs", accepts=ANY, gradient=FIRST)
def reverse(x: Tensor, lengths: Tensor) -> Tensor:
    times, lengths = tr.arange(row_count(x))[:, None], vector("the lengths", lengths, x.shape[1])
    return x[tr.where(times < lengths, lengths - 1 - times, times), tr.arange(x.shape[1])]


@operator("LengthsPad", accepts=ANY, gradient=FIRST)
def pad_each(x: Tensor, lengths: Tensor, *, target_length: int, padding_value: float = -1.0) -> Tensor:
    if not tr.all(lengths <= target_length):
        raise ShapeError(f"a sequence is longer than target_length, {target_length}")
    return packed(x, lengths, target_length, padding_value)[0].reshape(
        lengths.size * target_length, *x.shape[1:]
    )


def _margins(x: Tensor, lengths: Tensor | None, before: int, after: int) -> tuple[Tensor, int]:
    """With no lengths, all of `x` is one sequence. A negative width at the end repeats that at the start."""
    if before < 0:
        raise ArgumentError(f"padding_width must not be negative, as {before} is")
    lengths = tr.full(1, row_count(x), dtype=tr.int32) if lengths is None else lengths
    places(lengths, row_count(x))
    return lengths, before if after < 0 else after


@operator("AddPadding", accepts=ANY)
def add_padding(
    x: Tensor,
    lengths: Tensor | None = None,
    first: Tensor | None = None,
    last: Tensor | None = None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
) -> list[Tensor]:
    lengths, after = _margins(x, lengths, padding_width, end_padding_width)
    first = tr.zeros(x.shape[1:], dtype=x.dtype) if first is None else first
    edges = tr.stack([edge.reshape(x.shape[1:]) for edge in (first, first if last is None else last)])
    longer, count = lengths + (padding_width + after), row_count(x)
    sequences, offsets = places(longer, count + lengths.size * (padding_width + after))
    offsets = offsets - padding_width
    inside = tr.where(
        offsets < tr.take(lengths, sequences), tr.take(starts_of(lengths), sequences) + offsets, count + 1
    )
    return [rows_at(tr.concat([x, edges]), tr.where(offsets < 0, count, inside)), longer]


@operator("RemovePadding", accepts=ANY, gradient=FIRST)
def remove_padding(
    x: Tensor, lengths: Tensor | None = None, *, padding_width: int = 1, end_padding_width: int = -1
) -> list[Tensor]:
    lengths, after = _margins(x, lengths, padding_width, end_padding_width)
    sequences, offsets = places(shorter := lengths - (padding_width + after))
    return [rows_at(x, tr.take(starts_of(lengths), sequences) + offsets + padding_width), shorter]


@operator("GatherPadding", accepts=ANY, gradient=NONE)
def sum_padding(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
    call: Call,
) -> list[Tensor]:
    lengths, after = _margins(x, lengths, padding_width, end_padding_width)
    ends = (
        starts_of(lengths)[:, None] + tr.arange(padding_width),
        tr.cumsum(lengths)[:, None] - 1 - tr.arange(after),
    )
    first, last = (tr.sum(rows_at(x, picks), axis=(0, 1), dtype=x.dtype) for picks in ends)
    return [first, last] if len(call.outputs) > 1 else [first + last]


@operator("PadEmptySamples", accepts=INTEGERS, gradient=NONE)
def pad_empty(lengths: Tensor, *features: Tensor) -> list[Tensor]:
    sequences, offsets = places(longer := tr.maximum(lengths, 1))
    picks, real = tr.take(starts_of(lengths), sequences) + offsets, tr.take(lengths, sequences) > 0
    return [longer, *[rows_or(x, picks, real, 0) for x in features]]


@operator("LengthsToSegmentIds", accepts=INTEGERS, gradient=NONE)
def to_segments(lengths: Tensor) -> Tensor:
    return tr.astype(places(lengths)[0], tr.int32)


@operator("SegmentIdsToLengths", accepts=INTEGERS, gradient=NONE)
def to_lengths(segments: Tensor, like: Tensor | None = None) -> Tensor:
    count = highest(segments) + 1 if like is None else row_count(like)
    return segment_sum(tr.ones(segments.size, dtype=tr.int32), segments, count)


@operator("LengthsRangeFill", accepts=INTEGERS, gradient=NONE)
def to_offsets(lengths: Tensor) -> Tensor:
    return tr.astype(places(lengths)[1], tr.int32)


@operator("LengthsToRanges", accepts=INTEGERS, gradient=NONE)
def to_ranges(lengths: Tensor) -> Tensor:
    return tr.stack([tr.astype(starts_of(lengths), lengths.dtype), lengths], axis=1)


@operator("LengthsToShape", accepts=INTEGERS, gradient=NONE)
def to_shape(lengths: Tensor) -> Tensor:
    if not tr.all(lengths == lengths[0]):
        raise ShapeError("the lengths must all be the same")
    return tr.stack([tr.asarray(lengths.size, lengths.dtype), lengths[0]])


@operator("LengthsSplit", accepts=INTEGERS, gradient=NONE)
def split_lengths(lengths: Tensor, count: Tensor | None = None, *, n_split: int = 0) -> Tensor:
    if (parts := n_split if count is None else integer("n_split", count)) < 1:
        raise ArgumentError(f"n_split must be positive, not {parts}")
    return ((lengths[:, None] + (parts - 1 - tr.arange(parts, dtype=lengths.dtype))) // parts).ravel()


@operator("LengthsTile", accepts=ANY, gradient=FIRST)
def repeat_rows(x: Tensor, lengths: Tensor) -> Tensor:
    return rows_at(x, places(vector("the lengths", lengths, row_count(x)))[0])


@operator("GatherRanges", accepts=ANY, gradient=FIRST)
def gather_ranges(x: Tensor, ranges: Tensor) -> list[Tensor]:
    """`ranges` holds a start and a length, for each example and each feature."""
    if ranges.shape[2:] != (2,):
        raise ShapeError(f"the ranges must be [examples, features, 2], not {ranges.shape}")
    which, offsets = places(ranges[..., 1].ravel())
    return [
        rows_at(x, tr.take(ranges[..., 0].ravel(), which) + offsets),
        tr.sum(ranges[..., 1], axis=1, dtype=tr.int32),
    ]


@operator("LengthsGather", accepts=ANY, gradient=FIRST)
def gather_sequences(x: Tensor, lengths: Tensor, indices: Tensor) -> Tensor:
    return gather_ranges(x, rows_at(to_ranges(lengths), indices)[None])[0]


@operator("LengthsTopK", gradient=FIRST)
def top_of_each(x: Tensor, lengths: Tensor, *, k: int) -> list[Tensor]:
    sequences, offsets = places(lengths, row_count(x))
    by_value = tr.argsort(x, descending=True, stable=True)
    order = tr.take(by_value, tr.argsort(tr.take(sequences, by_value), stable=True))
    return [
        packed(rows_at(x, order), lengths, k)[0],
        packed(tr.astype(tr.take(offsets, order), tr.int32), lengths, k, -1)[0],
    ]


@operator("BooleanMask", accepts=ANY, gradient=FIRST)
def boolean_mask(x: Tensor, mask: Tensor) -> list[Tensor]:
    picks = selected(tr.arange(row_count(x)), vector("the mask", mask, row_count(x)))
    return [rows_at(x, picks), picks]


@operator("BooleanMaskLengths", accepts=INTEGERS, gradient=NONE)
def masked_lengths(lengths: Tensor, mask: Tensor) -> Tensor:
    return segment_sum(tr.astype(mask, lengths.dtype), places(lengths, mask.size)[0], lengths.size)


@operator("BooleanUnmask", accepts=[tr.bool], gradient=NONE)
def boolean_unmask(*pairs: Tensor) -> Tensor:
    """Each place takes the next value of the first mask that is true there."""
    masks, values = tr.stack(pairs[::2]), pairs[1::2]
    chosen = masks & (tr.cumsum(masks, axis=0) == 1)
    counts = tr.asarray([x.size for x in values], tr.int64)
    if not tr.all(tr.any(masks, axis=0)) & tr.all(tr.sum(chosen, axis=1) == counts):
        raise ShapeError(
            "the masks must cover every place, and each needs a value for each place that it takes"
        )
    return tr.take(
        tr.concat(values),
        tr.sum(tr.where(chosen, tr.cumsum(chosen.ravel()).reshape(chosen.shape) - 1, 0), axis=0),
    )


@operator("SequenceMask", gradient=FIRST)
def sequence_mask(
    x: Tensor,
    marks: Tensor | None = None,
    *,
    mode: str,
    axis: int = 1,
    radius: int = 10,
    fill_val: float = -math.inf,
    batch: int | None = None,
    repeat_from_axis: int | None = None,
    grad: int = 0,
) -> Tensor:
    """It sees `[batch, rows, columns, repeats]`. `marks` are the rows' lengths, or their windows' centres."""
    cuts = [0 if batch is None else axis_of(batch, x.ndim) + 1, axis_of(axis, x.ndim)]
    cuts.append(x.ndim if repeat_from_axis is None else axis_of(repeat_from_axis, x.ndim))
    shape = [math.prod(x.shape[start:stop]) for start, stop in itertools.pairwise([0, *cuts, x.ndim])]
    if (marks is None) == (mode in ("sequence", "window")):
        raise ArgumentError("the modes 'sequence' and 'window' take a second input, and no other mode does")
    own = tr.arange(shape[1]) if marks is None else vector("the second input", marks, shape[1])
    ahead = tr.arange(shape[2])[:, None] - own[:, None, None]
    hidden = {"upper": ahead > 0, "lower": ahead < 0, "upperdiag": ahead >= 0, "lowerdiag": ahead <= 0}
    hidden |= {"sequence": ahead >= 0, "window": abs(ahead) > radius}
    if mode not in hidden:
        raise ArgumentError(f"mode must be one of {', '.join(hidden)}, not {mode!r}")
    return tr.where(hidden[mode], 0 if grad else fill_val, x.reshape(shape)).reshape(x.shape)
