"""Adadelta, and the relatives of Adam. `foreach` tunes PyTorch, and changes nothing here."""

from __future__ import annotations

import treadle as tr
from treadle._errors import ArgumentError
from treadle._graph.dtypes import accumulator, real_of
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explained
from treadle._tensor.neural import updates
from treadle._tensor.tensor import Tensor
from treadle.optim._elementwise import Rule
from treadle.optim._optimizer import Group, Parameters, State
from treadle.optim._rules import _count


class Adadelta(Rule):
    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, rates | {"maximize": maximize})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["rho"] > 1:
            raise ArgumentError(f"Adadelta: rho must be in [0, 1], not {group['rho']}")

    def _slots(self, group: Group) -> dict[str, float]:
        return {"step": 0, "square_avg": 0, "acc_delta": 0}

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        _count(state)
        gradient = updates.decayed(gradient, value, settings["weight_decay"])
        rho, eps = settings["rho"], settings["eps"]
        square = state["square_avg"] = updates.average(state["square_avg"], gradient * gradient, rho)
        change = updates.over_smoothed_root(tr.sqrt(state["acc_delta"] + eps) * gradient, square, eps)
        state["acc_delta"] = updates.average(state["acc_delta"], change * change, rho)
        return value - change * cast(settings["lr"], value.dtype)


class Adamax(Rule):
    """Adam, with a fading maximum of the gradient's size in place of its root mean square."""

    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, rates | {"maximize": maximize})

    def _slots(self, group: Group) -> dict[str, float]:
        return {"step": 0, "exp_avg": 0, "exp_inf": 0}

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        gradient, (first, second) = (
            updates.decayed(gradient, value, settings["weight_decay"]),
            settings["betas"],
        )
        mean = state["exp_avg"] = updates.average(state["exp_avg"], gradient, first)
        peak = state["exp_inf"] = tr.maximum(state["exp_inf"] * second, abs(gradient) + settings["eps"])
        return value - mean * cast(settings["lr"] / (1 - first ** _count(state)), value.dtype) / peak


class _Moments(Rule):
    """Adam's two averages and its two kinds of weight decay, under another formula for the move."""

    def _later_settings(self, present: Group) -> Group:
        return super()._later_settings(present) | {"decoupled_weight_decay": False}

    def _slots(self, group: Group) -> dict[str, float]:
        return {"step": 0, "exp_avg": 0, "exp_avg_sq": 0}

    def _move(self, gradient: Tensor, step: Tensor, state: State, settings: Group) -> Tensor:
        """What to subtract from the parameter. The averages in `state` have taken the gradient in."""
        raise NotImplementedError

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        if not settings["decoupled_weight_decay"]:
            gradient = updates.decayed(gradient, value, settings["weight_decay"])
        elif settings["weight_decay"]:
            value = value * cast(1 - settings["lr"] * settings["weight_decay"], value.dtype)
        state["exp_avg"], state["exp_avg_sq"] = updates.moments(
            state["exp_avg"], state["exp_avg_sq"], gradient, *settings["betas"]
        )
        return value - self._move(gradient, _count(state), state, settings)


class NAdam(_Moments):
    """Adam with Nesterov's momentum, which grows from half of `betas[0]` at the pace of `momentum_decay`."""

    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, rates | {"momentum_decay": momentum_decay} | flags)

    def _slots(self, group: Group) -> dict[str, float]:
        return super()._slots(group) | {"mu_product": 1}

    def _initial_state(self, parameter: Tensor, group: Group) -> State:
        product = tr.ones((), dtype=real_of(accumulator(parameter.dtype)), device=parameter.device)
        return super()._initial_state(parameter, group) | {"mu_product": product}

    def _move(self, gradient: Tensor, step: Tensor, state: State, settings: Group) -> Tensor:
        lr, (first, second), dtype = settings["lr"], settings["betas"], gradient.dtype
        now, coming = (first * (1 - 0.96 ** (n * settings["momentum_decay"]) / 2) for n in (step, step + 1))
        product = state["mu_product"] * now
        state["mu_product"] = cast(product, dtype)
        push = gradient * cast(lr * (1 - now) / (1 - product), dtype)
        push = push + state["exp_avg"] * cast(lr * coming / (1 - product * coming), dtype)
        square = state["exp_avg_sq"] * cast(1 / (1 - second**step), dtype)
        return updates.over_root(push, square, settings["eps"])


class RAdam(_Moments):
    """Adam, which moves by momentum alone until the average of the squares rests on enough steps."""

    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, rates | flags)

    def _move(self, gradient: Tensor, step: Tensor, state: State, settings: Group) -> Tensor:
        (first, second), dtype = settings["betas"], gradient.dtype
        filled = 1 - second**step
        # The length of the plain average that varies as much as the fading one: in the end, and by now.
        longest = 2 / (1 - second) - 1
        length = longest - 2 * step * second**step / filled
        trust = (length - 4) * (length - 2) * longest / (length * (longest - 4) * (longest - 2))
        push = state["exp_avg"] * cast(settings["lr"] / (1 - first**step), dtype)
        rectified = push * cast(tr.sqrt(trust * filled), dtype)
        return tr.where(length > 5, updates.over_root(rectified, state["exp_avg_sq"], settings["eps"]), push)
