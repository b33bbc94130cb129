"""A loss for sequences whose labels are not aligned with their steps."""

import math
from typing import Any

from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph.dtypes import INTEGERS
from treadle._graph.sizes import least
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import gathered, iota
from treadle._tensor.neural import alignment, loss
from treadle._tensor.neural.common import known_integers, widen
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import floating


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification, for log-probabilities of `[time, batch, classes]`.

    The targets are `[batch, longest]`, or all in one row. "mean" first divides each loss by its target's
    length. A target that cannot be aligned has an infinite loss, or with `zero_infinity` none.
    """
    x, labels = floating(log_probs), asarray(targets)
    if x.ndim not in (2, 3) or labels.ndim not in (1, 2):
        raise ShapeError(
            f"ctc_loss: shapes {x.shape} and {labels.shape} are not [time, batch, classes], [batch, length]"
        )
    if labels.size and labels.dtype not in INTEGERS:
        raise DTypeError(f"ctc_loss: targets must be integers, not {labels.dtype}")
    logs = widen(x if x.ndim == 3 else x[:, None])
    time, batch, classes = logs.shape
    if not 0 <= blank < classes:
        raise ArgumentError(f"ctc_loss: blank={blank} is not among {classes} classes")
    steps = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, labels.shape[-1])
    if labels.ndim == 1:
        labels = _rows(labels, lengths, time)
    elif labels.shape[0] != batch:
        raise ShapeError(
            f"ctc_loss: targets of shape {labels.shape} need a row for each of {batch} sequences"
        )
    losses = alignment.ctc(logs, cast(labels, xp.int64), steps, lengths, blank)
    if zero_infinity:
        losses = xp.where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / cast(xp.maximum(lengths, 1), losses.dtype)
    return cast(loss.reduce("ctc_loss", losses if x.ndim == 3 else losses.reshape(()), reduction), x.dtype)


def _lengths(argument: str, values: Any, batch: int, most: int) -> Tensor:
    lengths = asarray(values).ravel()
    if lengths.size != batch:
        raise ShapeError(f"ctc_loss: {argument} has {lengths.size} entries, for {batch} sequences")
    if (known := known_integers("ctc_loss", argument, lengths)) and not 0 <= min(known) <= max(known) <= most:
        raise ArgumentError(
            f"ctc_loss: {argument} must be from 0 to {most}, but span {min(known)} to {max(known)}"
        )
    return as_index("ctc_loss", lengths, most + 1, wrap=False)


def _rows(labels: Tensor, lengths: Tensor, time: int) -> Tensor:
    """Targets that lie end to end, as rows. Labels past the number of steps could never be reached."""
    known = known_integers("ctc_loss", "target_lengths", lengths)
    if known is not None and sum(known) > labels.size:
        raise ShapeError(
            f"ctc_loss: target_lengths add up to {sum(known)}, but there are {labels.size} targets"
        )
    offsets = iota(least(labels.size, time) if known is None else max(known, default=0))
    places = xp.where(offsets < lengths[:, None], (lengths.cumsum() - lengths)[:, None] + offsets, 0)
    return gathered(labels, as_index("ctc_loss", places, labels.size, wrap=False))
