"""Optimizer steps. All but those with momentum add their step, so their rate is negative."""

from dataclasses import dataclass

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, updates
from treadle.compat.caffe2._operators.common import alike, scalar, vector
from treadle.compat.caffe2._operators.registry import NONE, operator

_LEAST_NORM = 1e-12


def _norm(x: Tensor) -> Tensor:
    return tr.sqrt(tr.sum(x * x))


@operator("MomentumSGD", gradient=NONE)
def momentum_step(
    gradient: Tensor, velocity: Tensor, rate: Tensor, *, momentum: float = 0.0, nesterov: int = 0
) -> list[Tensor]:
    alike(gradient, velocity)
    rate = scalar("the rate", rate)
    return list(updates.sgd(gradient, velocity, rate=rate, momentum=momentum, nesterov=bool(nesterov)))


@operator("MomentumSGDUpdate", gradient=NONE)
def momentum_update(
    gradient: Tensor, velocity: Tensor, rate: Tensor, x: Tensor, *, momentum: float = 0.0, nesterov: int = 0
) -> list[Tensor]:
    alike(gradient, x)
    step, velocity = momentum_step(gradient, velocity, rate, momentum=momentum, nesterov=nesterov)
    return [step, velocity, x - step]


@operator("Adam", gradient=NONE)
def adam(
    x: Tensor,
    mean: Tensor,
    square: Tensor,
    gradient: Tensor,
    rate: Tensor,
    count: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    alike(x, mean, square, gradient)
    steps = tr.astype(scalar("the iteration", count), tr.float64) + 1
    correction = tr.astype(updates.bias_correction(steps, beta1, beta2), x.dtype)
    direction, mean, square = updates.adam(
        gradient, mean, square, rate=correction, betas=(beta1, beta2), epsilon=epsilon
    )
    return [x + scalar("the rate", rate) * direction, mean, square, direction]


@operator("Adagrad", gradient=NONE)
def adagrad(
    x: Tensor,
    square: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    epsilon: float = 1e-5,
    decay: float = 1.0,
    weight_decay: float = 0.0,
) -> list[Tensor]:
    alike(x, square, gradient)
    gradient = updates.decayed(gradient, x, weight_decay)
    square = decay * square + gradient * gradient
    rates = updates.over_root(scalar("the rate", rate), square, epsilon)
    step = rates * gradient
    return [x + step, square, rates, step]


@operator("RmsProp", gradient=NONE)
def rms_prop(
    gradient: Tensor,
    square: Tensor,
    velocity: Tensor,
    rate: Tensor,
    *,
    decay: float = 0.9,
    momentum: float = 0.0,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    alike(gradient, square, velocity)
    square = updates.average(square, gradient * gradient, decay)
    push = updates.over_smoothed_root(scalar("the rate", rate) * gradient, square, epsilon)
    step, velocity = updates.accelerate(velocity, push, momentum)
    return [step, square, velocity]


@operator("Adadelta", gradient=NONE)
def adadelta(
    x: Tensor,
    square: Tensor,
    moved: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    epsilon: float = 1e-5,
    decay: float = 0.95,
) -> list[Tensor]:
    alike(x, square, moved, gradient)
    square = updates.average(square, gradient * gradient, decay)
    step = updates.over_smoothed_root(tr.sqrt(moved + epsilon) * gradient, square, epsilon)
    return [x + scalar("the rate", rate) * step, square, updates.average(moved, step * step, decay)]


@operator("Wngrad", gradient=NONE)
def wngrad(
    x: Tensor, scale: Tensor, gradient: Tensor, rate: Tensor, *, epsilon: float = 1e-5
) -> list[Tensor]:
    alike(x, gradient)
    divisor = scalar("the scale", scale) + epsilon
    rate = scalar("the rate", rate) / divisor
    step = rate * gradient
    return [x + step, scale + tr.sum(gradient * gradient) / divisor, rate.reshape(scale.shape), step]


def storm_step(x: Tensor, mean: Tensor, gradient: Tensor, rate: Tensor, momentum: float) -> list[Tensor]:
    mean = updates.average(mean, gradient, 1 - momentum * rate * rate)
    return [x + rate * mean, mean]


def storm_rate(total: Tensor, gradient: Tensor, rate: Tensor, beta: float) -> tuple[Tensor, Tensor]:
    """The next sum of squares, and the rate that follows from it."""
    total = total + tr.sum(gradient * gradient)
    return total, scalar("the rate", rate) * (beta + scalar("the sum of squares", total)) ** (-1 / 3)


@operator("Storm", gradient=NONE)
def storm(
    x: Tensor,
    mean: Tensor,
    total: Tensor,
    gradient: Tensor,
    rate: Tensor,
    *,
    momentum: float = 10.0,
    beta: float = 0.1,
) -> list[Tensor]:
    alike(x, mean, gradient)
    total, rate = storm_rate(total, gradient, rate, beta)
    return [*storm_step(x, mean, gradient, rate, momentum), total]


@dataclass(frozen=True, kw_only=True)
class Penalties:
    alpha: float = 0.005
    beta: float = 1.0
    lambda1: float = 0.001
    lambda2: float = 0.001


def ftrl(
    x: Tensor, sums: Tensor, gradient: Tensor, rate: Tensor | None, given: Penalties, grouped: bool = False
) -> list[Tensor]:
    """`sums` holds a pair for each weight: of the squares, and of the adjusted gradients."""
    alike(x, gradient)
    alpha = given.alpha if rate is None else scalar("alpha", rate)
    pairs = vector("the sums", sums, 2 * x.size).reshape(*x.shape, 2)
    square = pairs[..., 0] + gradient * gradient
    total = pairs[..., 1] + gradient - (tr.sqrt(square) - tr.sqrt(pairs[..., 0])) / alpha * x
    size = tr.sqrt(tr.mean(total * total, axis=0)) if grouped else abs(total)
    x = total * (given.lambda1 / size - 1) / ((given.beta + tr.sqrt(square)) / alpha + given.lambda2)
    return [tr.where(size > given.lambda1, x, 0), tr.stack([square, total], axis=-1).reshape(sums.shape)]


@operator("Ftrl", gradient=NONE)
def single_ftrl(
    x: Tensor, sums: Tensor, gradient: Tensor, rate: Tensor | None = None, *, given: Penalties
) -> list[Tensor]:
    return ftrl(x, sums, gradient, rate, given)


@operator("GFtrl", gradient=NONE)
def group_ftrl(
    x: Tensor, sums: Tensor, gradient: Tensor, rate: Tensor | None = None, *, given: Penalties
) -> list[Tensor]:
    """A whole column becomes zero at once."""
    return ftrl(x, sums, gradient, rate, given, grouped=True)


@operator("Lars", gradient=NONE)
def layer_rate(
    x: Tensor,
    gradient: Tensor,
    decay: Tensor,
    trust: Tensor,
    most: Tensor,
    *,
    offset: float = 0.5,
    lr_min: float = 0.02,
) -> Tensor:
    size = _norm(x)
    rate = scalar("the trust", trust) / (_norm(gradient) / size + scalar("the decay", decay) + offset)
    return tr.maximum(tr.minimum(tr.where(size > 0, rate, 1), scalar("the limit", most)), lr_min).reshape(1)


@operator("LearningRateAdaption", gradient=NONE)
def adapted_rate(
    rate: Tensor,
    gradient: Tensor,
    direction: Tensor,
    *,
    lr_alpha: float = 0.01,
    normalized_lr_adaption: int = 1,
) -> Tensor:
    agreement = lr_alpha * tr.sum(gradient.ravel() * vector("the direction", direction, gradient.size))
    if not normalized_lr_adaption:
        return rate - agreement
    first, second = (tr.maximum(_norm(x), _LEAST_NORM) for x in (gradient, direction))
    return rate * (1 - agreement / (first * second))


@operator("ClipTensorByScaling", gradient=NONE)
def clip_by_scaling(x: Tensor, norm: Tensor, factor: Tensor | None = None, *, threshold: float) -> Tensor:
    if threshold <= 0:
        raise ArgumentError(f"threshold must be positive, not {threshold}")
    norm, most = (
        scalar("the norm", norm),
        threshold if factor is None else threshold * scalar("the factor", factor),
    )
    return x * tr.where(norm > most, most / norm, 1)


@operator("WeightScale", gradient=NONE)
def scale_at_intervals(
    x: Tensor,
    count: Tensor,
    *,
    stepsize: int = 2**63 - 1,
    upper_bound_iter: int = 2**63 - 1,
    scale: float = 1.0,
) -> Tensor:
    step = scalar("the iteration", count) + 1
    return tr.where((step % stepsize == 0) & (step < upper_bound_iter), x * scale, x)
