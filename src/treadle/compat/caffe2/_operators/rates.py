"""Counting iterations, and the learning rate's policies. Each policy maps the iteration to a factor."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import INTEGERS
from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat.caffe2._messages import make_argument
from treadle.compat.caffe2._operators.common import scalar
from treadle.compat.caffe2._operators.registry import NONE, Ints, operator, read_known

_LONG_WARMUP = 10_000_000
_ROUNDING = 1e-12
"""Without it, a cycle could begin one step late."""


@operator("AtomicIter", accepts=INTEGERS, gradient=NONE, locks=1)
@operator("Iter", accepts=INTEGERS, gradient=NONE)
def count_up(count: Tensor) -> Tensor:
    return count + 1


def _switch(n: Tensor, at: int, before: Tensor | float, after: Tensor | float) -> Tensor:
    return tr.where(n < at, before, after + tr.zeros_like(n))


def _positive(**values: float) -> None:
    if min(values.values()) <= 0:
        raise ArgumentError(f"the policy needs positive values, but has {values}")


def _step(n: Tensor, *, gamma: float, stepsize: int) -> Tensor:
    _positive(gamma=gamma, stepsize=stepsize)
    return gamma ** (n // stepsize)


def _exp(n: Tensor, *, gamma: float) -> Tensor:
    return _step(n, gamma=gamma, stepsize=1)


def _inv(n: Tensor, *, gamma: float = 0.0, power: float = 0.0) -> Tensor:
    return (1 + gamma * n) ** -power


def _poly(n: Tensor, *, max_iter: int, power: float) -> Tensor:
    _positive(max_iter=max_iter)
    return (1 - n / max_iter) ** power


def _alter(n: Tensor, *, active_period: int, inactive_period: int, active_first: int = 1) -> Tensor:
    first, on = active_period if active_first else inactive_period, float(bool(active_first))
    return _switch(n % (active_period + inactive_period), first, on, 1 - on)


def _gate(n: Tensor, *, num_iter: int = 0, multiplier_1: float = 1.0, multiplier_2: float = 1.0) -> Tensor:
    return _switch(n, num_iter, multiplier_1, multiplier_2)


def _linear_warmup(n: Tensor, *, num_iter: int = 0, start_multiplier: float = 0.0) -> Tensor:
    return _switch(n, num_iter, start_multiplier + (1 - start_multiplier) * n / num_iter, 1)


def _constant_warmup(n: Tensor, *, num_iter: int = 0, multiplier: float = 0.5) -> Tensor:
    return _switch(n, num_iter, multiplier, 1)


def _piece_warmup(
    n: Tensor, *, n1: int = 0, n2: int = 0, m1: float = 0.5, m2: float = 0.5, m3: float = 0.5
) -> Tensor:
    return _switch(n, n1, m1, _switch(n, n2, m2, m3))


def _hill(
    n: Tensor,
    *,
    num_iter: int = 0,
    start_multiplier: float = 0.0,
    gamma: float = 0.0,
    power: float = 0.0,
    end_multiplier: float = 0.0,
) -> Tensor:
    rise = _linear_warmup(n, num_iter=num_iter, start_multiplier=start_multiplier)
    return _switch(
        n, num_iter, rise, tr.maximum(_inv(n - num_iter, gamma=gamma, power=power), end_multiplier)
    )


def _slope(
    n: Tensor,
    *,
    num_iter_1: int = 0,
    num_iter_2: int = 0,
    multiplier_1: float = 0.0,
    multiplier_2: float = 0.0,
) -> Tensor:
    line = multiplier_1 + (n - num_iter_1) * (multiplier_2 - multiplier_1) / (num_iter_2 - num_iter_1)
    return _switch(n, num_iter_1, multiplier_1, tr.maximum(line, multiplier_2))


def _cyclical(
    n: Tensor, *, base_lr: float, stepsize: int, max_lr: float = 0.005, decay: float = 1.0
) -> Tensor:
    cycle = n // (2 * stepsize)
    return 1 + (abs(max_lr / base_lr) - 1) * (1 - abs(n / stepsize - 2 * cycle - 1)) * decay**cycle


def _cosine(
    n: Tensor,
    *,
    max_lr: float = 0.5,
    min_lr: float = 0.1,
    period: int = 50,
    t_mult: float = 1.0,
    lr_shrink: float = 0.99,
) -> Tensor:
    if t_mult == 1:
        cycle, phase = n // period, n % period / period
    else:
        cycle = tr.floor(tr.log(1 - n / period * (1 - t_mult)) / math.log(t_mult) + _ROUNDING)
        phase = (n / period - (1 - t_mult**cycle) / (1 - t_mult)) / t_mult**cycle
    return lr_shrink**cycle * (min_lr + (max_lr - min_lr) * (1 + tr.cos(math.pi * phase)) / 2)


def _two_warmups(
    n: Tensor,
    after: Callable[[Tensor], Tensor] = tr.ones_like,
    *,
    start_warmup_multiplier: float = 0.1,
    constant_warmup_num_iter: int = _LONG_WARMUP,
    linear_warmup_num_iter: int = _LONG_WARMUP,
) -> Tensor:
    n = n - constant_warmup_num_iter
    rise = _linear_warmup(n, num_iter=linear_warmup_num_iter, start_multiplier=start_warmup_multiplier)
    rest = _switch(n, linear_warmup_num_iter, rise, after(n - linear_warmup_num_iter))
    return _switch(n, 0, start_warmup_multiplier, rest)


_POLICIES: dict[str, Callable[..., Tensor]] = {
    "fixed": lambda n: tr.ones_like(n),
    "step": _step,
    "exp": _exp,
    "inv": _inv,
    "poly": _poly,
    "alter": _alter,
    "gate": _gate,
    "hill": _hill,
    "slope": _slope,
    "cyclical": _cyclical,
    "cosine": _cosine,
    "linearWarmup": _linear_warmup,
    "constantWarmup": _constant_warmup,
    "pieceWarmup": _piece_warmup,
    "constantThenLinearWarmup": _two_warmups,
}
# Each of these warms up, and then follows a policy whose arguments carry its name, with these defaults.
_WARMED = {
    "compositeCosine": ("cosine", {}),
    "compositeCyclical": ("cyclical", {"max_lr": 0.05, "stepsize": 1_000_000}),
}


def _under(prefix: str, given: Mapping[str, Any]) -> dict[str, Any]:
    found = {name.removeprefix(prefix): x for name, x in given.items() if name.startswith(prefix)}
    return found | {"base_lr": given["base_lr"]}


def _part(*, policy: str, lr_scale: float = 1.0) -> None:
    """The arguments of each part of a composite."""


def _parts(*, sub_policy_num_iters: Ints) -> None:
    """Those of the whole."""


def _factor(policy: str, n: Tensor, given: Mapping[str, Any]) -> Tensor:
    if policy in _POLICIES:
        return _POLICIES[policy](n, **read_known(_POLICIES[policy], given))
    if policy in _WARMED:
        inner, defaults = _WARMED[policy]
        own = {name.replace("step_size", "stepsize"): x for name, x in _under(f"{inner}_", given).items()}
        own = {name: make_argument(name, value) for name, value in defaults.items()} | own
        return _two_warmups(n, lambda rest: _factor(inner, rest, own), **read_known(_two_warmups, given))
    if policy != "composite":
        raise UnsupportedError(
            f"policy {policy!r} is not one of {', '.join([*_POLICIES, *_WARMED])}, composite"
        )
    lengths, factor = read_known(_parts, given)["sub_policy_num_iters"], n
    _positive(sub_policy_num_iters=min(lengths, default=0))
    for number, start in enumerate(itertools.accumulate(lengths[:-1], initial=1)):
        part = read_known(_part, own := _under(f"sub_policy_{number}_", given))
        factor = _switch(
            n, start if number else 0, factor, part["lr_scale"] * _factor(part["policy"], n, own)
        )
    return factor


@operator("LearningRate", accepts=INTEGERS, gradient=NONE)
def learning_rate(count: Tensor, *, base_lr: float, policy: str, others: Mapping[str, Any]) -> Tensor:
    """Optimizers pass on every keyword that they do not know, so those that the policy lacks are ignored."""
    n = tr.astype(scalar("the iteration", count), tr.float64)
    return tr.astype(base_lr * _factor(policy, n, others), tr.float32)
