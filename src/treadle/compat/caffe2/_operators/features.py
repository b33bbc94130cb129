"""Preparing features: buckets, percentiles, one-hot codes, and rows of sparse values."""

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, INTEGERS, NUMBERS
from treadle.compat._engine import ArgumentError, ShapeError, along, as_index
from treadle.compat.caffe2._operators.common import integer, vector
from treadle.compat.caffe2._operators.indexing import highest, row_count, rows_at
from treadle.compat.caffe2._operators.registry import FIRST, NONE, Floats, Ints, operator
from treadle.compat.caffe2._operators.sequences import places, rows_or, starts_of

_LEAST_BASE = 1e-6


def _below(x: Tensor, bounds: Tensor, lengths: Tensor) -> Tensor:
    """For each value, how many of its column's sorted bounds are less: a bisection, one bit at a time."""
    places(lengths := vector("the lengths", lengths, x.shape[-1]), bounds.size)
    starts, found = starts_of(lengths), tr.zeros(x.shape, dtype=tr.int64)
    for bit in reversed(range(int(bounds.size).bit_length())):
        more = found + (1 << bit)
        found = tr.where(rows_or(bounds, starts + more - 1, more <= lengths, tr.inf) < x, more, found)
    return found


@operator("Bucketize", gradient=NONE)
def bucketize(x: Tensor, *, boundaries: Floats | Ints) -> Tensor:
    if sorted(boundaries) != list(boundaries):
        raise ArgumentError("the boundaries must be sorted")
    return tr.astype(tr.searchsorted(tr.asarray(boundaries, x.dtype), x), tr.int32)


@operator("BatchBucketize", gradient=NONE)
def bucketize_columns(x: Tensor, columns: Tensor, bounds: Tensor, lengths: Tensor) -> Tensor:
    return tr.astype(_below(rows_at(x.T, columns).T, bounds, lengths), tr.int32)


@operator("BatchBucketOneHot", gradient=NONE)
def bucket_codes(x: Tensor, lengths: Tensor, bounds: Tensor) -> Tensor:
    """A value that equals several bounds goes to the middle of their buckets."""
    buckets = (_below(x, bounds, lengths) + _below(tr.nextafter(x, tr.inf), bounds, lengths)) // 2
    columns, offsets = places(lengths + 1, bounds.size + lengths.size)
    return tr.astype(tr.take(buckets, columns, axis=1) == offsets, x.dtype)


@operator("BatchOneHot", accepts=NUMBERS, gradient=NONE)
def value_codes(x: Tensor, lengths: Tensor, values: Tensor) -> Tensor:
    columns, _ = places(vector("the lengths", lengths, x.shape[1]), values.size)
    return tr.astype(tr.take(x, columns, axis=1) == values, x.dtype)


@operator("SegmentOneHot", accepts=INTEGERS, gradient=NONE)
def segment_codes(lengths: Tensor, indices: Tensor, size: Tensor) -> Tensor:
    return to_matrix(lengths, indices, tr.ones(indices.size), dense_last_dim=integer("the size", size))


def _percentile(
    x: Tensor, lengths: Tensor, values: Tensor, at: Tensor, before: Tensor, after: Tensor
) -> Tensor:
    """Each known value has a percentile `at` it, and those just `before` and `after` it."""
    count, starts = _below(x, values, lengths), starts_of(lengths)
    low, high = starts + tr.maximum(count - 1, 0), starts + tr.minimum(count, lengths - 1)
    left, right, base = tr.take(values, low), tr.take(values, high), tr.take(after, low)
    between = base + (tr.take(before, high) - base) * (x - left) / (right - left)
    return tr.where(
        x == right, tr.take(at, high), tr.where(count == 0, 0, tr.where(count == lengths, 1, between))
    )


@operator("Percentile", gradient=NONE)
def percentile(x: Tensor, pairs: Tensor, lengths: Tensor) -> Tensor:
    return _percentile(x, lengths, pairs[:, 0], pairs[:, 1], pairs[:, 1], pairs[:, 1])


@operator("BisectPercentile", gradient=NONE)
def stepped_percentile(
    x: Tensor,
    *,
    lengths: Ints,
    percentile_raw: Floats,
    percentile_mapping: Floats,
    percentile_lower: Floats,
    percentile_upper: Floats,
) -> Tensor:
    tables = percentile_raw, percentile_mapping, percentile_lower, percentile_upper
    return _percentile(x, tr.asarray(lengths), *map(tr.asarray, tables))


@operator("PiecewiseLinearTransform", gradient=NONE)
def piecewise(
    x: Tensor,
    *given: Tensor,
    bounds: Floats | Ints = (),
    slopes: Floats | Ints = (),
    intercepts: Floats | Ints = (),
    binary: int = 0,
    pieces: int = 0,
) -> Tensor:
    """With `binary`, only the last column is transformed, and any other is its complement."""
    edges, gains, shifts = [y.ravel() for y in given] or [
        tr.asarray(y, x.dtype) for y in (bounds, slopes, intercepts)
    ]
    matrix = x.reshape(row_count(x), -1)
    y, groups = matrix[:, -1:] if binary else matrix, edges.size - gains.size
    if groups != y.shape[1] or gains.size != shifts.size or gains.size % groups:
        raise ShapeError(
            f"each of {y.shape[1]} columns needs its slopes, as many intercepts, and one more bound"
        )
    table, count = edges.reshape(groups, -1), gains.size // groups
    y = tr.clip(y, table[:, 0], table[:, -1])
    piece = tr.maximum(_below(y, edges, tr.full(groups, count + 1)) - 1, 0) + tr.arange(groups) * count
    y = tr.take(gains, piece) * y + tr.take(shifts, piece)
    return (tr.concat([1 - y, y], axis=1) if binary and matrix.shape[1] == 2 else y).reshape(x.shape)


@operator("BatchBoxCox", gradient=NONE)
def box_cox(x: Tensor, powers: Tensor, shifts: Tensor, *, min_block_size: int = 0, naive: int = 0) -> Tensor:
    """The arguments only tuned Caffe2's loop."""
    powers, shifts = powers.reshape(x.shape[1:]), shifts.reshape(x.shape[1:])
    logs = tr.log(tr.maximum(x + shifts, _LEAST_BASE))
    return tr.where(powers == 0, logs, tr.expm1(powers * logs) / powers)


def _last_of(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted key last occurs, and whether it does."""
    order = tr.argsort(keys, stable=True)
    ordered = tr.take(keys, order)
    ends = tr.searchsorted(ordered, wanted, side="right")
    found = ends > tr.searchsorted(ordered, wanted)
    return rows_or(order, ends - 1, found, 0), found


@operator("Find", accepts=INTEGERS, gradient=NONE)
def find(keys: Tensor, wanted: Tensor, *, missing_value: int = -1) -> Tensor:
    where, found = _last_of(keys.ravel(), wanted)
    return tr.astype(tr.where(found, where, missing_value), keys.dtype)


@operator("IsMemberOf", accepts=ANY, gradient=NONE)
def is_member(x: Tensor, *, value: Ints, dtype: int = 0) -> Tensor:
    return tr.isin(tr.astype(x, tr.int64), tr.asarray(value, tr.int64))


@operator("SparseToDenseMask", accepts=INTEGERS, gradient=slice(1, 2))
def to_masked_rows(
    keys: Tensor,
    values: Tensor,
    default: Tensor,
    lengths: Tensor | None = None,
    *,
    mask: Ints,
    return_presence_mask: int = 0,
) -> list[Tensor]:
    """For each example, the values of the keys in `mask`. Any other key is skipped."""
    if len(set(mask)) < len(mask):
        raise ArgumentError(f"mask names a key twice: {mask}")
    counts = tr.full(1, keys.size) if lengths is None else lengths
    columns, known = _last_of(tr.asarray(mask, tr.int64), tr.astype(keys, tr.int64))
    cells = tr.where(known, places(counts, keys.size)[0] * len(mask) + columns, -1)
    shape = (len(mask),) if lengths is None else (lengths.size, len(mask))
    where, present = _last_of(cells, tr.arange(counts.size * len(mask)).reshape(shape))
    return [rows_or(values, where, present, default), present]


@operator("BatchSparseToDense", accepts=INTEGERS, gradient=slice(2, 3))
def to_matrix(
    lengths: Tensor,
    indices: Tensor,
    values: Tensor,
    like: Tensor | None = None,
    *,
    dense_last_dim: int = -1,
    default_value: float = 0.0,
) -> Tensor:
    width = (
        like.shape[1] if like is not None else dense_last_dim if dense_last_dim >= 0 else highest(indices) + 1
    )
    cells = places(lengths, indices.size)[0] * width + as_index("the indices", indices, width, wrap=False)
    return rows_or(
        values, *_last_of(cells, tr.arange(lengths.size * width).reshape(lengths.size, width)), default_value
    )


@operator("BatchDenseToSparse", accepts=INTEGERS, gradient=slice(2, 3))
def from_matrix(lengths: Tensor, indices: Tensor, x: Tensor) -> Tensor:
    return x[places(lengths, indices.size)[0], as_index("the indices", indices, x.shape[1], wrap=False)]


@operator("GatherRangesToDense", accepts=ANY, gradient=NONE)
def ranges_to_rows(x: Tensor, ranges: Tensor, keys: Tensor | None = None, *, lengths: Ints) -> list[Tensor]:
    """A matrix for each feature, with zeros for a range of another length."""
    if ranges.shape[1:] != (len(lengths), 2):
        raise ShapeError(f"the ranges must be [examples, {len(lengths)}, 2], not {ranges.shape}")
    results = []
    for feature, length in enumerate(lengths):
        picks, valid = ranges[:, feature, :1] + tr.arange(length), ranges[:, feature, 1:] == length
        if keys is not None:
            picks = tr.take_along_axis(picks, tr.argsort(rows_or(keys, picks, valid, 0), axis=1), axis=1)
        results.append(rows_or(x, picks, valid, 0))
    return results


@operator("SquareRootDivide", gradient=FIRST)
def divide_by_root(x: Tensor, scale: Tensor) -> Tensor:
    scale = tr.astype(vector("the scale", scale, row_count(x)), x.dtype)
    return x / along(tr.where(scale == 0, 1, tr.sqrt(scale)), 0, x.ndim)


@operator("SinusoidPositionEncoding", accepts=INTEGERS, gradient=NONE)
def encode_positions(
    positions: Tensor, *, embedding_size: int = 100, alpha: float = 10000.0, amplitude: float = 1.0
) -> Tensor:
    places = tr.arange(embedding_size, dtype=tr.float32)
    angles = tr.astype(positions, tr.float32)[..., None] / alpha ** (places / embedding_size)
    return amplitude * tr.where(places % 2 == 0, tr.sin(angles), tr.cos(angles))
