"""Losses over class labels, and the reductions of all losses."""

from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import filled, gathered, iota
from treadle._tensor.neural.common import along, is_zero, per_channel, widen
from treadle._tensor.tensor import Tensor


def reduce(name: str, losses: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """A "mean" divides by the sum of `shares`, if there are any."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return xp.sum(losses)
    if reduction == "mean":
        return xp.mean(losses) if shares is None else xp.sum(losses) / xp.sum(shares)
    raise ArgumentError(f"{name}: reduction is 'none', 'sum' or 'mean', not {reduction!r}")


def counted_labels(name: str, x: Tensor, labels: Tensor, ignored: int | None) -> Tensor:
    """Which of the labels for the scores `x` take part."""
    if x.ndim < 2 or labels.shape != x.shape[:1] + x.shape[2:]:
        raise ShapeError(
            f"{name}: input {x.shape} and target {labels.shape} do not fit: "
            "an input of [batch, classes, ...] needs labels of [batch, ...]"
        )
    return filled(labels.shape, True, dtypes.bool_) if ignored is None else labels != ignored


def negative_log_likelihood(
    name: str,
    log_probabilities: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignored: int | None,
    reduction: str,
    smoothing: float | Tensor = 0.0,
) -> Tensor:
    """Classes lie along axis 1. `smoothing` is the part of each label that is spread over all classes."""
    wide, shape = widen(log_probabilities), log_probabilities.shape
    if labels.dtype in dtypes.INTEGERS:
        labels = cast(labels, dtypes.int64)  # so that `ignored` fits
    counted = counted_labels(name, wide, labels, ignored)
    labels = as_index(name, xp.where(counted, labels, 0), shape[1], wrap=False)
    # Unlike a gather, a masked sum joins the softmax's pass over each row, and so does its gradient.
    chosen = labels[:, None] == along(iota(shape[1]), 1, len(shape))
    likelihoods = xp.sum(xp.where(chosen, wide, 0), axis=1)
    shares = cast(counted, wide.dtype)
    if weight is not None:
        weight = cast(weight, wide.dtype)
        wide = wide * per_channel(name, weight, wide)
        # Each label reads only its own weight: that of a class which never occurs may be 1 / 0.
        shares = xp.where(counted, gathered(weight, labels), 0)
        likelihoods = likelihoods * shares
    if not is_zero(smoothing):
        spread = xp.mean(wide, axis=1) * smoothing
        if isinstance(smoothing, Tensor):  # none of a class at -inf is 0
            spread = xp.where(smoothing == 0, 0, spread)
        likelihoods = likelihoods * (1 - smoothing) + spread
    return cast(reduce(name, xp.where(counted, -likelihoods, 0), reduction, shares), log_probabilities.dtype)
