"""The steps of which optimizers are made.

A front end decides their order, and where the learning rate, the decay and the clipping come in.
"""

from typing import TypeVar

from treadle._graph.dtypes import promote
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.tensor import Tensor

Count = TypeVar("Count", float, Tensor)


def decayed(change: Tensor, weight: Tensor, decay: float) -> Tensor:
    return change + weight * decay if decay else change


def average(old: Tensor, new: Tensor, kept: Tensor | float) -> Tensor:
    return old * kept + new * (1 - kept)


def accelerate(
    velocity: Tensor, push: Tensor, momentum: Tensor | float, nesterov: bool = False
) -> tuple[Tensor, Tensor]:
    """The move, and the next velocity. Nesterov's move looks one such push ahead."""
    velocity = velocity * momentum + push
    return push + velocity * momentum if nesterov else velocity, velocity


def sgd(
    gradient: Tensor,
    velocity: Tensor | None = None,
    /,
    *,
    rate: Tensor | float,
    momentum: Tensor | float,
    nesterov: bool = False,
    rate_last: bool = False,
) -> tuple[Tensor, ...]:
    """The move, and the next velocity if there is one.

    The rate scales the gradient as it joins the velocity, or with `rate_last` the move that comes out.
    """
    if velocity is None:
        return (gradient * rate,)
    move, velocity = accelerate(velocity, gradient if rate_last else gradient * rate, momentum, nesterov)
    return move * rate if rate_last else move, velocity


def adam(
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None = None,
    /,
    *,
    rate: Tensor | float,
    betas: tuple[Tensor | float, float],
    epsilon: float,
    root_scale: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The move, and the next of each state. AMSGrad divides by the `peak` of the square.

    The caller corrects the bias: all in `rate`, or the square's in `root_scale`, which precedes epsilon.
    """
    mean, square = moments(mean, square, gradient, *betas)
    squares = [square] if peak is None else [square, xp.maximum(peak, square)]
    root = xp.sqrt(widened(squares[-1]))
    root = root if root_scale is None else root * root_scale
    return _over(mean * rate, root + epsilon, square), mean, *squares


def moments(
    mean: Tensor, square: Tensor, gradient: Tensor, beta1: Tensor | float, beta2: float
) -> tuple[Tensor, Tensor]:
    """Adam's averages of the gradient and of its square."""
    new_square = average(widened(square), xp.square(widened(gradient)), beta2)
    return average(mean, gradient, beta1), cast(new_square, promote(square.dtype, gradient.dtype))


def bias_correction(count: Count, beta1: float, beta2: float) -> Count:
    """Both of Adam's corrections as one factor on the step, which leaves epsilon uncorrected."""
    factor: Count = (1 - beta2**count) ** 0.5 / (1 - beta1**count)
    return factor


def over_root(change: Tensor, square: Tensor, epsilon: float) -> Tensor:
    return _over(change, xp.sqrt(widened(square)) + epsilon, square)


def over_smoothed_root(change: Tensor, square: Tensor, epsilon: float) -> Tensor:
    return _over(change, xp.sqrt(widened(square) + epsilon), square)


def _over(change: Tensor, root: Tensor, square: Tensor) -> Tensor:
    """The root is widened, as a usual epsilon is zero in float16."""
    return cast(change / root, promote(change.dtype, square.dtype))
