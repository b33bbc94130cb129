"""Losses that hold scores or embeddings a margin apart. Unless said otherwise, a target is 1 or -1."""

from typing import Any

from treadle._errors import ArgumentError, ShapeError
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, promote
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import widen
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._loss import _finish, _pair, binary_cross_entropy_with_logits
from treadle.nn.functional._normalization import pairwise_distance


def _of_one_rank(name: str, *inputs: Any) -> list[Tensor]:
    """Or a column and a row would silently broadcast to a matrix."""
    tensors = promote(name, *inputs, floating=True)
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"{name}: shapes {[x.shape for x in tensors]} must have the same number of axes")
    return tensors


def _hinge(x: Tensor) -> Tensor:
    return xp.clip(x, 0)


def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """How far `input1` falls short of being `margin` above `input2`; or for a target of -1, below it."""
    first, second, sign = _of_one_rank("margin_ranking_loss", input1, input2, target)
    losses = _hinge(margin - sign * (widen(first) - second))
    return _finish("margin_ranking_loss", first.dtype, losses, reduction)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """How far `negative` is from lying `margin` further from the anchor than `positive` does.

    With `swap`, it must lie that far from `positive` too.
    """
    name = "triplet_margin_loss"
    if not isinstance(margin, Tensor) and margin <= 0:
        raise ArgumentError(f"{name}: margin must be positive, not {margin}")
    tensors = _of_one_rank(name, anchor, positive, negative)
    centre, near, far = map(widen, tensors)
    gap = pairwise_distance(centre, far, p, eps)
    if swap:
        gap = xp.minimum(gap, pairwise_distance(near, far, p, eps))
    return _finish(
        name, tensors[0].dtype, _hinge(margin + pairwise_distance(centre, near, p, eps) - gap), reduction
    )


def cosine_embedding_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """One minus the cosine of two rows; or for a target of -1, by how much the cosine is above `margin`."""
    name, sign = "cosine_embedding_loss", asarray(target)
    first, second = _of_one_rank(name, input1, input2)
    if first.ndim not in (1, 2) or sign.ndim != first.ndim - 1:
        raise ShapeError(
            f"{name}: inputs of shape {first.shape} need a target for each row, not {sign.shape}"
        )
    a, b = widen(first), widen(second)
    cosine = xp.sum(a * b, -1) * xp.rsqrt((xp.sum(a * a, -1) + 1e-12) * (xp.sum(b * b, -1) + 1e-12))
    losses = xp.where(sign == 1, 1 - cosine, xp.where(sign == -1, _hinge(cosine - margin), 0))
    return _finish(name, first.dtype, losses, reduction)


def hinge_embedding_loss(input: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """A distance; or for a target of -1, how far it falls short of `margin`."""
    x, sign, dtype = _pair("hinge_embedding_loss", input, target, broadcast=True)
    losses = xp.where(sign != -1, x, 0) + xp.where(sign != 1, _hinge(margin - x), 0)
    return _finish("hinge_embedding_loss", dtype, losses, reduction)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`."""
    x, sign, dtype = _pair("soft_margin_loss", input, target, broadcast=False)
    return _finish("soft_margin_loss", dtype, activation.softplus(-sign * x), reduction)


def multilabel_soft_margin_loss(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis. A target is 1 or 0."""
    x, y, dtype = _pair("multilabel_soft_margin_loss", input, target, broadcast=False)
    losses = binary_cross_entropy_with_logits(x, y, weight, reduction="none").mean(axis=-1)
    return _finish("multilabel_soft_margin_loss", dtype, losses, reduction)
