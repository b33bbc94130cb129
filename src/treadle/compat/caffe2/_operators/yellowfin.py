"""YellowFin: SGD that tunes its own rate and momentum, from running averages of the gradient's size."""

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import updates
from treadle.compat.caffe2._operators.common import alike, scalar, vector
from treadle.compat.caffe2._operators.registry import NONE, operator


def _tuned(distance: Tensor, variance: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The rate and the momentum, for curvatures from `low` to `high`. Vieta's substitution solves a cubic."""
    p = tr.square(distance * low) / (2 * variance)
    w = tr.cbrt(-(tr.sqrt(p * p + 4 / 27 * p**3) + p) / 2)
    spread = tr.sqrt(high / low)
    root = tr.maximum(abs(w - p / (3 * w) + 1), (spread - 1) / (spread + 1))
    return tr.square(1 - root) / low, root * root


@operator("YellowFin", gradient=NONE)
def yellowfin(
    x: Tensor,
    velocity: Tensor,
    rate: Tensor,
    momentum: Tensor,
    window: Tensor,
    mean: Tensor,
    square: Tensor,
    memory: Tensor,
    gradient: Tensor,
    count: Tensor,
    *,
    curv_win_width: int = 20,
    nesterov: int = 0,
    zero_debias: int = 1,
    epsilon: float = 1e-6,
    beta: float = 0.999,
) -> list[Tensor]:
    alike(x, velocity, mean, square, gradient)
    move, velocity = updates.sgd(
        gradient,
        velocity,
        rate=scalar("the rate", rate),
        momentum=scalar("the momentum", momentum),
        nesterov=bool(nesterov),
    )
    step, places = scalar("the iteration", count), tr.arange(curv_win_width)
    debias = 1 / (1 - beta ** tr.astype(step, x.dtype)) if zero_debias else 1.0
    size = tr.maximum(tr.sum(gradient * gradient), epsilon)
    window = tr.where(
        places == (step - 1) % curv_win_width, tr.log(size), vector("the window", window, curv_win_width)
    )
    seen = tr.where(places < step, window, tr.log(size))
    old, new = vector("the memory", memory, 5), [tr.sqrt(size), size, tr.min(seen), tr.max(seen)]
    kept = [updates.average(old[n], value, beta) for n, value in enumerate(new)]
    kept.append(updates.average(old[4], kept[0] / kept[1], beta))
    mean, square = updates.moments(mean, square, gradient, beta, beta)
    variance = tr.maximum(kept[1] * debias - tr.sum(tr.square(mean * debias)), epsilon)
    low, high = (tr.maximum(tr.exp(value * debias), epsilon) for value in kept[2:4])
    tuned = zip((rate, momentum), _tuned(kept[4] * debias, variance, low, high), strict=True)
    rate, momentum = (tr.where(step > 1, updates.average(before, now, beta), before) for before, now in tuned)
    return [x - move, velocity, rate, momentum, window, mean, square, tr.stack(kept)]
