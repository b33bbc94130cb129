"""MXNet's update rules, which differ from PyTorch's in where they decay, clip and add epsilon.

A rule takes a step and its states, and gives the new weight and the new states. Its keyword parameters are
the options of its optimizer, in MXNet's order. The update operators call the same rules.
"""

import math
from dataclasses import dataclass
from typing import Any

import treadle as tr
from treadle import Tensor, random
from treadle.compat._engine import ArgumentError, updates

Updated = tuple[Tensor, ...]


@dataclass(frozen=True)
class Step:
    """One update of one parameter."""

    weight: Tensor
    gradient: Tensor
    """Already rescaled."""
    lr: Any
    """A number, or a tensor where it depends on the weight."""
    wd: float
    limit: float | None
    count: int = 0
    """Which update this is, from 1. An operator has none, as its caller folds that into `lr`."""

    def decayed(self, x: Tensor) -> Tensor:
        return updates.decayed(x, self.weight, self.wd)

    def clipped(self, x: Tensor) -> Tensor:
        return _within(x, self.limit)


def norm(x: Tensor) -> Tensor:
    return tr.sqrt(tr.sum(x * x))


def _within(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None or limit < 0 else tr.clip(x, -limit, limit)


def sgd(step: Step, *velocity: Tensor, momentum: float = 0.0) -> Updated:
    gradient = step.decayed(step.clipped(step.gradient))
    change, *states = updates.sgd(gradient, *velocity, rate=-step.lr, momentum=momentum)
    return step.weight + change, *states


def nag(step: Step, *velocity: Tensor, momentum: float = 0.0) -> Updated:
    gradient = step.decayed(step.clipped(step.gradient))
    change, *states = updates.sgd(gradient, *velocity, rate=-step.lr, momentum=momentum, nesterov=True)
    # MXNet decays the velocity by the weight after the change.
    return step.weight + change, *[x - step.lr * step.wd * change for x in states]


def adam(
    step: Step,
    mean: Tensor,
    square: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Updated:
    rate = step.lr * updates.bias_correction(step.count, beta1, beta2) if step.count else step.lr
    gradient = step.clipped(step.decayed(step.gradient))
    move, *states = updates.adam(gradient, mean, square, rate=rate, betas=(beta1, beta2), epsilon=epsilon)
    return step.weight - move, *states


def adamax(step: Step, mean: Tensor, peak: Tensor, *, beta1: float = 0.9, beta2: float = 0.999) -> Updated:
    gradient = step.clipped(step.decayed(step.gradient))
    mean, peak = updates.average(mean, gradient, beta1), tr.maximum(beta2 * peak, abs(gradient))
    return step.weight - step.lr / (1 - beta1**step.count) * mean / peak, mean, peak


def adagrad(step: Step, total: Tensor, *, eps: float = 1e-7) -> Updated:
    gradient = step.clipped(step.gradient)
    total = total + gradient * gradient
    return step.weight - step.lr * step.decayed(updates.over_smoothed_root(gradient, total, eps)), total


def adadelta(
    step: Step, square: Tensor, moved: Tensor, *, rho: float = 0.9, epsilon: float = 1e-5
) -> Updated:
    gradient = step.clipped(step.gradient)
    square = updates.average(square, gradient * gradient, rho)
    move = updates.over_smoothed_root(tr.sqrt(moved + epsilon), square, epsilon) * gradient
    return step.weight - step.decayed(move), square, updates.average(moved, move * move, rho)


def rmsprop(
    step: Step,
    square: Tensor,
    *more: Tensor,
    gamma1: float = 0.9,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    centered: bool = False,
    clip_weights: float | None = None,
) -> Updated:
    gradient = step.clipped(step.decayed(step.gradient))
    spread = square = updates.average(square, gradient * gradient, gamma1)
    if centered:
        mean = updates.average(more[0], gradient, gamma1)
        spread = square - mean * mean
    change = updates.over_smoothed_root(-step.lr * gradient, spread, epsilon)
    if centered:
        change, velocity = updates.accelerate(more[1], change, gamma2)
        more = mean, velocity
    return _within(step.weight + change, clip_weights or None), square, *more


def group_adagrad(step: Step, total: Tensor, *, eps: float = 1e-5) -> Updated:
    if step.wd:
        raise ArgumentError(f"GroupAdaGrad has no weight decay, but wd is {step.wd}")
    gradient = step.clipped(step.gradient)
    total = total + tr.mean(gradient * gradient, 1).reshape(total.shape)
    return step.weight - step.lr * updates.over_smoothed_root(gradient, total.reshape(-1, 1), eps), total


def signum(step: Step, *velocity: Tensor, momentum: float = 0.9, wd_lh: float = 0.0) -> Updated:
    if not velocity:
        return (step.weight - step.lr * step.decayed(tr.sign(step.gradient)),)
    mean = updates.average(velocity[0], -step.decayed(step.clipped(step.gradient)), momentum)
    return (1 - step.lr * wd_lh) * step.weight + step.lr * tr.sign(mean), mean


def langevin(step: Step) -> Updated:
    noise = random.normal(0, math.sqrt(step.lr), step.weight.shape, dtype=step.weight.dtype)
    return (step.weight - step.lr / 2 * step.decayed(step.clipped(step.gradient)) + noise,)


def accumulate(step: Step, _: Tensor) -> Updated:
    return (step.weight + step.gradient,) * 2


def delay_compensated(step: Step, *states: Tensor, momentum: float = 0.0, lamda: float = 0.04) -> Updated:
    *velocity, previous = states
    gradient = step.clipped(step.gradient)
    corrected = step.decayed(gradient) + lamda * gradient * gradient * (step.weight - previous)
    change, *velocity = updates.sgd(corrected, *velocity, rate=-step.lr, momentum=momentum)
    return step.weight + change, *velocity, step.weight.copy()


def trust(step: Step, eta: float, eps: float) -> Tensor:
    """The factor of LARS on the learning rate."""
    weight, gradient = norm(step.weight), norm(step.gradient)
    return tr.where((weight > 0) & (gradient > 0), eta * weight / (gradient + step.wd * weight + eps), 1)


def warming_momentum(count: int, beta1: float, schedule_decay: float) -> float:
    return beta1 * (1 - 0.5 * math.pow(0.96, count * schedule_decay))


def nadam(
    step: Step,
    mean: Tensor,
    square: Tensor,
    schedule: float,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    schedule_decay: float = 0.004,
) -> Updated:
    """`schedule` is the product of the momenta so far."""
    gradient = step.clipped(step.decayed(step.gradient))
    now, coming = (warming_momentum(step.count + ahead, beta1, schedule_decay) for ahead in (0, 1))
    mean, square = updates.moments(mean, square, gradient, beta1, beta2)
    blend = (1 - now) / (1 - schedule) * gradient + coming / (1 - schedule * coming) * mean
    move = updates.over_root(step.lr * blend, square / (1 - beta2**step.count), epsilon)
    return step.weight - move, mean, square


def ftml(
    step: Step,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> Updated:
    gradient = step.clipped(step.decayed(step.gradient))
    v = updates.average(v, gradient * gradient, beta2)
    divisor = (tr.sqrt(v / (1 - beta2**step.count)) + epsilon) * (1 - beta1**step.count) / step.lr
    z = updates.average(z, gradient, beta1) - (divisor - beta1 * d) * step.weight
    return -z / divisor, divisor, v, z


def ftrl(step: Step, z: Tensor, n: Tensor, *, lamda1: float = 0.01, beta: float = 1) -> Updated:
    gradient = step.clipped(step.gradient)
    total = n + gradient * gradient
    z = z + gradient - (tr.sqrt(total) - tr.sqrt(n)) * step.weight / step.lr
    shrunk = (tr.sign(z) * lamda1 - z) / ((beta + tr.sqrt(total)) / step.lr + step.wd)
    return tr.where(abs(z) > lamda1, shrunk, 0), z, total


def lamb_direction(
    step: Step,
    mean: Tensor,
    square: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    bias_correction: bool = True,
) -> Updated:
    mean, square = updates.moments(mean, square, step.clipped(step.gradient), beta1, beta2)
    first, second = (1 - beta**step.count if bias_correction else 1 for beta in (beta1, beta2))
    return step.decayed(updates.over_root(mean / first, square / second, epsilon)), mean, square


def lamb_ratio(weight_norm: Tensor, move_norm: Tensor, lower: float | None, upper: float | None) -> Tensor:
    bounds = (None if x is None or x < 0 else x for x in (lower, upper))
    weight_norm = tr.clip(weight_norm, *bounds)
    return tr.where((weight_norm == 0) | (move_norm == 0), 1, weight_norm / move_norm)


def lamb(
    step: Step,
    *states: Tensor,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    bias_correction: bool = True,
) -> Updated:
    move, *moments = lamb_direction(
        step, *states, beta1=beta1, beta2=beta2, epsilon=epsilon, bias_correction=bias_correction
    )
    ratio = lamb_ratio(norm(step.weight), norm(move), lower_bound or None, upper_bound or None)
    return step.weight - step.lr * ratio * move, *moments
