"""Optimizer steps on some rows of a table. A row that is named twice takes two steps, one after the other."""

import functools
import math
from collections.abc import Callable, Sequence

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import INTEGERS
from treadle.compat._engine import ArgumentError, ShapeError, as_index, updates, widened
from treadle.compat.caffe2._operators import updates as dense
from treadle.compat.caffe2._operators.common import scalar, vector
from treadle.compat.caffe2._operators.registry import NONE, operator

_RECTIFIED_FROM, _LEAST_NORM = 5, 1e-12


def _in_turn(
    step: Callable[..., Sequence[Tensor]], tables: Sequence[Tensor], indices: Tensor, gradient: Tensor
) -> list[Tensor]:
    """The new tables, and the last result of `step` for each index, in the shape of `gradient` if it fits.

    `step` takes a row of each table and of the gradient, and gives the new rows first.
    """
    first, count = tables[0], indices.size
    if not first.ndim or any(table.shape[:1] != first.shape[:1] for table in tables):
        raise ShapeError(f"the tables need the same number of rows, but are {[x.shape for x in tables]}")
    rows = vector("the gradient", gradient, count * math.prod(first.shape[1:])).reshape(
        count, *first.shape[1:]
    )
    if not count:
        return [*tables, gradient]
    indices = as_index("the indices", indices, first.shape[0], wrap=False).reshape(-1)
    # In sorted order the steps of a row are neighbours, so only one row is carried.
    order = tr.argsort(indices, stable=True)
    picks = tr.take(indices, order)
    fresh = (picks != tr.roll(picks, 1)) | (tr.arange(count) == 0)

    def turn(
        carried: list[Tensor], given: tuple[Tensor, list[Tensor], Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        is_fresh, stored, row = given
        results = list(step(*[tr.where(is_fresh, *pair) for pair in zip(stored, carried, strict=True)], row))
        return results[: len(tables)], [*results[: len(tables)], results[-1]]

    stored = [tr.take(table, picks, axis=0) for table in tables]
    _, results = tr.scan(turn, [x[0] for x in stored], (fresh, stored, tr.take(rows, order, axis=0)))
    last, new = tr.searchsorted(picks, picks, side="right") - 1, [table.copy() for table in tables]
    for table, stack in zip(new, results, strict=False):
        table[picks] = tr.take(stack, last, axis=0)
    extra = tr.take(results[-1], tr.argsort(order), axis=0)
    return [*new, extra.reshape(gradient.shape) if extra.shape == rows.shape else extra]


@operator("SparseMomentumSGDUpdate", gradient=NONE)
def momentum_update(
    gradient: Tensor,
    velocity: Tensor,
    rate: Tensor,
    x: Tensor,
    indices: Tensor,
    *,
    momentum: float = 0.0,
    nesterov: int = 0,
) -> list[Tensor]:
    def step(x: Tensor, velocity: Tensor, row: Tensor) -> list[Tensor]:
        return dense.momentum_update(row, velocity, rate, x, momentum=momentum, nesterov=nesterov)[::-1]

    return _in_turn(step, [x, velocity], indices, gradient)[::-1]


@operator("SparseAdagrad", gradient=NONE)
def adagrad(
    x: Tensor,
    square: Tensor,
    indices: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
) -> list[Tensor]:
    def step(*rows: Tensor) -> list[Tensor]:
        return dense.adagrad(rows[0], rows[1], rows[2], rate, epsilon=epsilon, weight_decay=weight_decay)[:2]

    return _in_turn(step, [x, square], indices, gradient)[:2]


@operator("RowWiseSparseAdagrad", gradient=NONE)
def row_adagrad(
    x: Tensor,
    square: Tensor,
    indices: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    epsilon: float = 1e-5,
    weight_decay: float = 0.0,
) -> list[Tensor]:
    def step(x: Tensor, square: Tensor, row: Tensor) -> list[Tensor]:
        row = updates.decayed(row, x, weight_decay)
        square = square + tr.mean(row * row)
        return [x + updates.over_root(scalar("the rate", rate), square.reshape(()), epsilon) * row, square]

    return _in_turn(step, [x, square], indices, gradient)[:2]


@operator("SparseAdadelta", gradient=NONE)
def adadelta(
    x: Tensor,
    square: Tensor,
    moved: Tensor,
    indices: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    epsilon: float = 1e-5,
    decay: float = 0.95,
) -> list[Tensor]:
    def step(*rows: Tensor) -> list[Tensor]:
        return dense.adadelta(rows[0], rows[1], rows[2], rows[3], rate, epsilon=epsilon, decay=decay)

    return _in_turn(step, [x, square, moved], indices, gradient)[:3]


def _adam(name: str, by_rows: bool) -> None:
    @operator(name, gradient=NONE)
    def adam(
        x: Tensor,
        mean: Tensor,
        square: Tensor,
        indices: Tensor,
        gradient: Tensor,
        rate: Tensor,
        count: Tensor,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-5,
        enableRAdam: int = 0,
    ) -> list[Tensor]:
        steps = tr.astype(scalar("the iteration", count), tr.float64) + 1
        # RAdam goes by the length of the average of squares, and takes plain steps while that is short.
        longest = 2 / (1 - beta2) - 1
        length = longest - 2 * steps * beta2**steps / (1 - beta2**steps)
        damping = tr.sqrt((length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length))
        damping, plain = (tr.astype(factor, x.dtype) for factor in (damping, 1 / (1 - beta1**steps)))
        correction = tr.astype(updates.bias_correction(steps, beta1, beta2), x.dtype)

        def step(x: Tensor, mean: Tensor, square: Tensor, row: Tensor) -> list[Tensor]:
            if by_rows:
                mean, square = (
                    updates.average(mean, row, beta1),
                    updates.average(square, tr.mean(row * row), beta2),
                )
                move = updates.over_root(mean * correction, square.reshape(()), epsilon)
            else:
                move, mean, square = updates.adam(
                    row, mean, square, rate=correction, betas=(beta1, beta2), epsilon=epsilon
                )
            if enableRAdam:
                move = tr.where(length >= _RECTIFIED_FROM, move * damping, mean * plain)
            return [x + scalar("the rate", rate) * move, mean, square, move]

        return _in_turn(step, [x, mean, square], indices, gradient)


_adam("SparseAdam", by_rows=False)
_adam("RowWiseSparseAdam", by_rows=True)


@operator("SparseWngrad", gradient=NONE)
def wngrad(
    x: Tensor, scale: Tensor, indices: Tensor, gradient: Tensor, rate: Tensor, *, epsilon: float = 1e-5
) -> list[Tensor]:
    x, _ = _in_turn(
        lambda x, row: dense.wngrad(x, scale, row, rate, epsilon=epsilon)[:1], [x], indices, gradient
    )
    return [x, scale + tr.sum(gradient * gradient) / scale if indices.size else scale]


@operator("SparseStorm", gradient=NONE)
def storm(
    x: Tensor,
    mean: Tensor,
    total: Tensor,
    gradient: Tensor,
    indices: Tensor,
    rate: Tensor,
    *,
    momentum: float = 10.0,
    beta: float = 0.1,
) -> list[Tensor]:
    total, rate = dense.storm_rate(total, gradient, rate, beta)
    step = functools.partial(dense.storm_step, rate=rate, momentum=momentum)
    return [*_in_turn(step, [x, mean], indices, gradient)[:2], total]


@operator("SparseFtrl", gradient=NONE)
def ftrl(
    x: Tensor,
    sums: Tensor,
    indices: Tensor,
    gradient: Tensor,
    rate: Tensor | None = None,
    *,
    given: dense.Penalties,
) -> list[Tensor]:
    return _in_turn(functools.partial(dense.ftrl, rate=rate, given=given), [x, sums], indices, gradient)[:2]


@operator("RowWiseCounter", accepts=INTEGERS, gradient=NONE)
def count_rows(
    seen: Tensor, uses: Tensor, indices: Tensor, count: Tensor, *, counter_halflife: int = -1
) -> list[Tensor]:
    """When each row was last used, and a count of its uses that fades."""
    now = scalar("the iteration", count)

    def step(seen: Tensor, uses: Tensor, _: Tensor) -> list[Tensor]:
        idle = tr.astype(tr.maximum(now - seen.reshape(()), 0), uses.dtype)
        return [tr.maximum(seen, now), 1 + uses * 0.5 ** (idle / counter_halflife)]

    return _in_turn(step, [seen, uses], indices, indices)[:2] if counter_halflife > 0 else [seen, uses]


def _on_rows(change: Callable[[Tensor], Tensor], x: Tensor, indices: Tensor) -> Tensor:
    unused = tr.zeros((indices.size, *x.shape[1:]), dtype=x.dtype)
    return _in_turn(lambda row, _: [tr.astype(change(row), x.dtype)], [x], indices, unused)[0]


@operator("SparseNormalize", "Float16SparseNormalize", gradient=NONE)
def normalize_rows(
    x: Tensor, indices: Tensor, _: Tensor | None = None, *, use_max_norm: int = 1, norm: float = 1.0
) -> Tensor:
    def change(row: Tensor) -> Tensor:
        size = tr.sqrt(tr.sum(tr.square(widened(row))))
        return tr.where(size <= (norm if use_max_norm else -1), row, row * (norm / (size + _LEAST_NORM)))

    return _on_rows(change, x, indices)


@operator("SparseLpRegularizer", gradient=NONE)
def shrink_rows(
    x: Tensor, indices: Tensor, _: Tensor | None = None, *, p: float = 2.0, reg_lambda: float = 1e-5
) -> Tensor:
    if p not in (1, 2):
        raise ArgumentError(f"p must be 1 or 2, not {p}")
    return _on_rows(
        lambda row: row - (tr.clip(row, -reg_lambda, reg_lambda) if p == 1 else row * reg_lambda), x, indices
    )


@operator("EnsureClipped", gradient=NONE)
def clip_rows(
    x: Tensor,
    indices: Tensor | None = None,
    _: Tensor | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Tensor:
    return (
        tr.clip(x, min, max) if indices is None else _on_rows(lambda row: tr.clip(row, min, max), x, indices)
    )
