"""Functions that draw: dropout of elements and of whole channels, and the Gumbel softmax."""

from collections.abc import Callable
from typing import Any

from treadle import random
from treadle._graph.node import Shape
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import as_axis
from treadle._tensor.handles import alias
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import is_zero, widen
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import check_fraction, deliver, floating, named


def _drop(name: str, x: Tensor, p: float, training: bool, draws: Shape) -> Tensor:
    check_fraction(name, "p", p)
    if not training or is_zero(p):
        return alias(x)
    return activation.drop(x, random.bernoulli(1 - p, draws), p)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    x = asarray(input)
    return deliver(input, _drop("dropout", x, p, training, x.shape), inplace)


def _channel_dropout(rank: int) -> Callable[..., Tensor]:
    name = f"dropout{rank}d"

    @named(name)
    def channel_dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """Zero whole channels with probability `p`, and scale the others to keep the mean."""
        x = asarray(input)
        # PyTorch's dropout2d reads three axes as a batch of lines.
        unbatched = x.ndim == rank + 1 and rank != 2
        channels = x.shape[: 1 if unbatched else 2]
        draws = channels + (1,) * (x.ndim - len(channels))
        return deliver(input, _drop(name, x, p, training, draws), inplace)

    return channel_dropout


dropout1d, dropout2d, dropout3d = map(_channel_dropout, (1, 2, 3))


def gumbel_softmax(logits: Any, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A draw from `softmax(logits)`, blurred by `tau`. If `hard` it is one-hot, with the same gradient."""
    x = floating(logits)
    axis, wide = as_axis("gumbel_softmax", dim, x.ndim), widen(x)
    waits = random.exponential(shape=x.shape, dtype=wide.dtype)
    soft = activation.softmax((wide - xp.log(xp.maximum(waits, xp.finfo(wide).smallest_normal))) / tau, axis)
    if hard:
        soft = xp.one_hot(soft.argmax(axis), x.shape[axis], axis=axis, dtype=soft.dtype) + (
            soft - soft.detach()
        )
    return cast(soft, x.dtype)
