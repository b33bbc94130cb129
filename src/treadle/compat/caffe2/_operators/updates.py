"""Optimizer steps and learning rates. Adam and Adagrad add their step, so their rate is negative."""

from collections.abc import Callable

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import INTEGERS
from treadle.compat._engine import ArgumentError, UnsupportedError, updates
from treadle.compat.caffe2._operators.common import alike, scalar
from treadle.compat.caffe2._operators.registry import NONE, operator


@operator("Iter", accepts=INTEGERS, gradient=NONE)
def count_up(count: Tensor) -> Tensor:
    return count + 1


@operator("LearningRate", accepts=INTEGERS, gradient=NONE)
def learning_rate(
    count: Tensor,
    *,
    base_lr: float,
    policy: str,
    gamma: float = 0.0,
    stepsize: int = 0,
    power: float = 0.0,
    max_iter: int = 0,
    num_iter: int = 0,
    start_multiplier: float = 0.0,
    multiplier: float = 0.5,
) -> Tensor:
    step = tr.astype(scalar("the iteration", count), tr.float64)
    # Each policy: the arguments that must be positive, and its factor.
    policies: dict[str, tuple[dict[str, float], Callable[[], Tensor]]] = {
        "fixed": ({}, lambda: tr.ones_like(step)),
        "step": ({"gamma": gamma, "stepsize": stepsize}, lambda: gamma ** (step // stepsize)),
        "exp": ({"gamma": gamma}, lambda: gamma**step),
        "inv": ({"gamma": gamma, "power": power}, lambda: (1 + gamma * step) ** -power),
        "poly": ({"max_iter": max_iter, "power": power}, lambda: (1 - step / max_iter) ** power),
        "linearWarmup": (
            {"num_iter": num_iter},
            lambda: tr.where(step < num_iter, start_multiplier + (1 - start_multiplier) * step / num_iter, 1),
        ),
        "constantWarmup": ({}, lambda: tr.where(step < num_iter, multiplier, tr.ones_like(step))),
    }
    if policy not in policies:
        raise UnsupportedError(f"policy {policy!r} is not one of {', '.join(policies)}")
    needed, factor = policies[policy]
    if min(needed.values(), default=1) <= 0:
        raise ArgumentError(f"policy {policy!r} needs positive values, but has {needed}")
    return tr.astype(base_lr * factor(), tr.float32)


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
