"""MXNet's update rules, which differ from PyTorch's in where they decay, clip and add epsilon.

A rule takes a step and its states, and gives the new weight and the new states. Its keyword parameters are
the options of its optimizer, in MXNet's order. The update operators call the same rules.
"""

from dataclasses import dataclass

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import updates

Updated = tuple[Tensor, ...]


@dataclass(frozen=True)
class Step:
    """One update of one parameter."""

    weight: Tensor
    gradient: Tensor
    """Already rescaled."""
    lr: float
    wd: float
    limit: float | None
    count: int = 0
    """Which update this is, from 1. An operator has none, as its caller folds that into `lr`."""

    def decayed(self, x: Tensor) -> Tensor:
        return updates.decayed(x, self.weight, self.wd)

    def clipped(self, x: Tensor) -> Tensor:
        return _within(x, self.limit)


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
