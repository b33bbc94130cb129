"""Random permutations, and the search that turns a uniform draw into a category."""

import treadle as tr
from treadle._graph.dtypes import int64
from treadle._graph.sizes import late
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import flattened, gathered
from treadle._tensor.tensor import Tensor
from treadle.random._stream import Stream, positions

SORT_UP_TO = 1 << 16
"""Sorting random words is exactly uniform. A grid mixes well only once its sides are long."""
ROUNDS = 4
BLOCK = 1 << 12


def permutation(stream: Stream, size: int) -> Tensor:
    if size <= SORT_UP_TO:
        return tr.argsort(stream._words((size,)))
    return rotate_grid(stream, size)


def rotate_grid(stream: Stream, size: int) -> Tensor:
    """Lay `range(size)` out in a near-square grid, and turn every row, then every column, by a random amount.

    This is a Feistel network whose last row may be short: a bijection for any size, with nothing stored.
    """
    shift = int((late(int.bit_length)(size) + 1) // 2)
    width = 1 << shift
    full_rows, rest = divmod(size, width)
    amounts = stream._reserve(2 * ROUNDS * width)
    index = positions((size,))
    row, column = index >> shift, index & (width - 1)
    for start in range(0, 2 * ROUNDS * width, 2 * width):
        row_length = rest + cast(row < full_rows, row.dtype) * (width - rest)
        column = _rotate(column, row_length, amounts.at(start + row))
        column_length = full_rows + cast(column < rest, row.dtype)
        row = _rotate(row, column_length, amounts.at(start + width + column))
    return cast(row << shift | column, int64)


def _rotate(position: Tensor, length: Tensor, word: Tensor) -> Tensor:
    moved = position + ((word >> 32) * length >> 32)
    return tr.where(moved < length, moved, moved - length)


def choose(weights: Tensor, fractions: Tensor, of_total: bool = True) -> Tensor:
    """Where the running total of float64 `weights` first reaches each fraction, or else the last place.

    The fractions are positive, and of the whole total, or of 1.
    """
    *batch, count = weights.shape
    # For a few draws from very many, find a block and then a place in it, and store no running total.
    in_blocks = count >= BLOCK * BLOCK and fractions.size * BLOCK <= weights.size
    if in_blocks:
        blocks = tr.pad(weights, [(0, 0)] * len(batch) + [(0, -count % BLOCK)]).reshape(*batch, -1, BLOCK)
        weights = blocks.sum(-1)
    totals = tr.cumulative_sum(weights, axis=-1, include_initial=in_blocks)
    targets = totals[..., -1] * fractions if of_total else fractions
    if not in_blocks:
        return _first_reaching(totals, targets)
    rows, chosen = cast(positions(tuple(batch)), int64), _first_reaching(totals[..., 1:], targets)
    rest = targets - gathered(totals.reshape(rows.size, -1), rows, chosen)
    inside = tr.cumulative_sum(gathered(blocks.reshape(rows.size, -1, BLOCK), rows, chosen), axis=-1)
    return chosen * BLOCK + _first_reaching(inside, tr.minimum(rest, inside[..., -1]))


def _first_reaching(totals: Tensor, targets: Tensor) -> Tensor:
    """Bisect ascending rows for the first total that reaches each target, or else the last."""
    count = totals.shape[-1]
    flat = flattened(totals)
    origins = cast(positions(totals.shape[:-1]), int64) * count
    found = tr.broadcast_to(origins, targets.shape)
    while half := count // 2:
        found = tr.where(gathered(flat, found + (half - 1)) < targets, found + half, found)
        count -= half
    return found - origins
