"""Losses. Each takes a `reduction` of "mean", "sum" or "none"."""

import math
import warnings
from typing import Any

from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._graph.composites import BinaryCrossEntropy, MaskGradient
from treadle._graph.dtypes import DType
from treadle._graph.sizes import example, mapped
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.operands import beside, real
from treadle._tensor.neural import activation, loss
from treadle._tensor.neural.common import is_zero, per_channel, widen
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import check_fraction, floating, optional


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """For logits of `[batch, classes, ...]` or `[classes]`. The target holds labels or probabilities.

    A label out of range raises an IndexError when the loss is evaluated.
    """
    name, x = "cross_entropy", floating(beside(input, target, weight))
    target, weight = beside(target, x), optional(weight, x)
    check_fraction(name, "label_smoothing", label_smoothing)
    if x.ndim < 2:
        options: dict[str, Any] = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
        result = cross_entropy(x.reshape(1, -1), target[None], weight, reduction=reduction, **options)
        return result.reshape(())
    if not (dtypes.is_float(target.dtype) and target.shape == x.shape):
        # The softmax's gradient of an ignored row is not zero if the row holds a NaN or an infinity.
        counted = loss.counted_labels(name, x, target, ignore_index)[:, None]
        logs = activation.log_softmax(apply(MaskGradient(), widen(x), counted), 1)
        result = loss.negative_log_likelihood(
            name, logs, target, weight, ignore_index, reduction, label_smoothing
        )
        return cast(result, x.dtype)
    logs = activation.log_softmax(widen(x), 1)
    shares = cast(target, logs.dtype)
    if not is_zero(label_smoothing):
        shares = shares * (1 - label_smoothing) + label_smoothing / real(x.shape[1])
    if weight is not None:
        shares = shares * per_channel(name, cast(weight, logs.dtype), x)
    return cast(loss.reduce(name, -xp.sum(logs * shares, axis=1), reduction), x.dtype)


def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """For log-probabilities of `[batch, classes, ...]` or `[classes]`, and labels."""
    x, labels = floating(beside(input, weight)), asarray(target)
    if x.ndim == 1:
        result = nll_loss(x[None], labels[None], weight, ignore_index=ignore_index, reduction=reduction)
        return result.reshape(())
    return loss.negative_log_likelihood("nll_loss", x, labels, optional(weight, x), ignore_index, reduction)


def _pair(name: str, input: Any, target: Any, *, broadcast: bool) -> tuple[Tensor, Tensor, DType]:
    """The input widened, the target in the same dtype, and the dtype of the loss."""
    scores = beside(input, target)
    x = widen(scores)
    y = asarray(target, x.dtype)
    if x.shape != y.shape:
        ours, theirs = mapped((x.shape, y.shape), example)
        problem = f"{name}: the input has shape {ours} but the target {theirs}"
        if not broadcast:
            raise ShapeError(f"{problem}; reshape one to match the other")
        warnings.warn(f"{problem}; they broadcast, which is rarely what is meant", stacklevel=4)
    return x, y, scores.dtype if dtypes.is_float(scores.dtype) else x.dtype


def _finish(name: str, dtype: DType, losses: Tensor, reduction: str, weight: Any = None) -> Tensor:
    if weight is not None:
        losses = losses * xp.broadcast_to(asarray(weight, losses.dtype), losses.shape)
    return cast(loss.reduce(name, losses, reduction), dtype)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    x, y, dtype = _pair("mse_loss", input, target, broadcast=True)
    return _finish("mse_loss", dtype, xp.square(x - y), reduction)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    x, y, dtype = _pair("l1_loss", input, target, broadcast=True)
    return _finish("l1_loss", dtype, abs(x - y), reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    size = abs(error)
    near = xp.where(size < delta, error, 0)  # an infinity in the unused branch would make the gradient NaN
    return xp.where(size < delta, near * near * 0.5, (size - delta / 2) * delta)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    if delta <= 0:
        raise ArgumentError(f"huber_loss: delta must be positive, not {delta}")
    x, y, dtype = _pair("huber_loss", input, target, broadcast=True)
    return _finish("huber_loss", dtype, _huber(x - y, delta), reduction)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute error, rounded off within `beta` of zero."""
    if beta < 0:
        raise ArgumentError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    x, y, dtype = _pair("smooth_l1_loss", input, target, broadcast=True)
    return _finish("smooth_l1_loss", dtype, _huber(x - y, beta) / beta if beta else abs(x - y), reduction)


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """For probabilities. One outside [0, 1] gives NaN."""
    x, y, dtype = _pair("binary_cross_entropy", input, target, broadcast=False)
    return _finish("binary_cross_entropy", dtype, apply(BinaryCrossEntropy(), x, y), reduction, weight)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """For logits, which is stabler than a sigmoid and `binary_cross_entropy`."""
    name = "binary_cross_entropy_with_logits"
    x, y, dtype = _pair(name, input, target, broadcast=False)
    positive = y if pos_weight is None else y * asarray(pos_weight, x.dtype)
    losses = positive * activation.softplus(-x) + (1 - y) * activation.softplus(x)
    return _finish(name, dtype, losses, reduction, weight)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """For log-probabilities. The reduction "batchmean" gives the divergence's mean over the batch."""
    check_option("kl_div", "reduction", reduction, ("none", "sum", "mean", "batchmean"))
    x, y, dtype = _pair("kl_div", input, target, broadcast=True)
    losses = xp.exp(y) * (y - x) if log_target else y * (xp.log(xp.where(y == 0, 1, y)) - x)
    if reduction == "batchmean":
        losses, reduction = losses / (x.shape[0] if x.ndim else 1), "sum"
    return _finish("kl_div", dtype, losses, reduction)


def gaussian_nll_loss(
    input: Any, target: Any, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """For a normal distribution's mean and variance, of which `eps` is the least. `full` adds the constant.

    The variance may lack the input's last axis. A negative one gives NaN.
    """
    x, y, dtype = _pair("gaussian_nll_loss", input, target, broadcast=True)
    variance = asarray(var, x.dtype)
    if variance.ndim == x.ndim - 1:
        variance = variance[..., None]
    given = xp.broadcast_to(variance, x.shape)
    variance = xp.maximum(given.detach(), eps) + (
        given - given.detach()
    )  # the floor lets the gradient through
    losses = (xp.log(variance) + xp.square(x - y) / variance + math.log(math.tau) * full) / 2
    return _finish("gaussian_nll_loss", dtype, xp.where(given < 0, math.nan, losses), reduction)


def poisson_nll_loss(
    input: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """For a Poisson rate, or its logarithm. `full` adds Stirling's formula for `log(target!)`."""
    x, y, dtype = _pair("poisson_nll_loss", input, target, broadcast=True)
    losses = xp.exp(x) - y * x if log_input else x - y * xp.log(x + eps)
    if full:
        count = xp.where(y > 1, y, 1)
        losses = losses + xp.where(y > 1, count * (xp.log(count) - 1) + xp.log(count * math.tau) / 2, 0)
    return _finish("poisson_nll_loss", dtype, losses, reduction)
