"""The optimizers. `foreach` and `fused` tune PyTorch, and change nothing here: updates are always fused."""

from __future__ import annotations

from typing import Any

import treadle as tr
from treadle._errors import ArgumentError
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explained
from treadle._tensor.neural import updates
from treadle._tensor.tensor import Tensor
from treadle.optim._elementwise import Rule
from treadle.optim._optimizer import Group, Parameters, State


def _count(state: State) -> Tensor:
    """Count a step. The result is a float64, because `1 - 0.999**step` loses half of float32's digits."""
    state["step"] = state["step"] + 1
    return cast(state["step"], tr.float64)


class SGD(Rule):
    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, rates | {"nesterov": nesterov, "maximize": maximize})

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError("SGD: nesterov needs a momentum above 0, and no dampening")

    def _upgraded_state(self, saved: dict[str, Any]) -> dict[str, Any]:
        # PyTorch counts no steps: its buffer is None until the first.
        return {"step": 1} | saved if saved.get("momentum_buffer") is not None else {}

    def _slots(self, group: Group) -> dict[str, float]:
        if not group["momentum"]:
            return {}
        return {"momentum_buffer": 0, "step": 0} if group["dampening"] else {"momentum_buffer": 0}

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        gradient, momentum = updates.decayed(gradient, value, settings["weight_decay"]), settings["momentum"]
        slots = [] if momentum is None else ["momentum_buffer"]
        if slots and settings["dampening"]:  # which spares the first step
            gradient = tr.where(_count(state) == 1, gradient, gradient * (1 - settings["dampening"]))
        move, *states = updates.sgd(
            gradient,
            *[state[name] for name in slots],
            rate=cast(settings["lr"], value.dtype),
            momentum=momentum,
            nesterov=settings["nesterov"],
            rate_last=True,
        )
        state.update(zip(slots, states, strict=True))
        return value - move


class Adam(Rule):
    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, rates | flags)

    def _later_settings(self, present: Group) -> Group:
        return super()._later_settings(present) | {
            "decoupled_weight_decay": present["decoupled_weight_decay"]
        }

    def _slots(self, group: Group) -> dict[str, float]:
        return dict.fromkeys(["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]], 0)

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        lr, (first, second), step = settings["lr"], settings["betas"], _count(state)
        if not settings["decoupled_weight_decay"]:
            gradient = updates.decayed(gradient, value, settings["weight_decay"])
        elif settings["weight_decay"]:
            value = value * (1 - lr * settings["weight_decay"])
        slots = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * bool(settings["amsgrad"])]
        # PyTorch corrects the square before it adds epsilon, so the two corrections stay apart.
        move, *states = updates.adam(
            gradient,
            *[state[name] for name in slots],
            rate=cast(lr / (1 - first**step), value.dtype),
            betas=(first, second),
            epsilon=float(settings["eps"]),
            root_scale=cast(1 / tr.sqrt(1 - second**step), value.dtype),
        )
        state.update(zip(slots, states, strict=True))
        return value - move


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the parameters directly."""

    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True
        )

    def _upgraded_group(self, saved: Group, present: Group) -> Group:
        return super()._upgraded_group(saved, present) | {"decoupled_weight_decay": True}


class RMSprop(Rule):
    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, rates | {"centered": centered, "maximize": maximize})

    def _later_settings(self, present: Group) -> Group:
        return super()._later_settings(present) | {"momentum": 0}

    def _slots(self, group: Group) -> dict[str, float]:
        wanted = {
            "step": 1,
            "square_avg": 1,
            "momentum_buffer": group["momentum"],
            "grad_avg": group["centered"],
        }
        return {name: 0 for name, used in wanted.items() if used}

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        _count(state)
        gradient, alpha = updates.decayed(gradient, value, settings["weight_decay"]), settings["alpha"]
        square = state["square_avg"] = updates.average(state["square_avg"], gradient * gradient, alpha)
        if settings["centered"]:
            mean = state["grad_avg"] = updates.average(state["grad_avg"], gradient, alpha)
            square = tr.maximum(square - mean * mean, 0)  # rounding can take it below zero
        change = updates.over_root(gradient, square, settings["eps"])
        if settings["momentum"] is not None:
            change, state["momentum_buffer"] = updates.accelerate(
                state["momentum_buffer"], change, settings["momentum"]
            )
        return value - change * cast(settings["lr"], value.dtype)


class Adagrad(Rule):
    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        rates = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(
            params, rates | {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        )

    def _later_settings(self, present: Group) -> Group:
        return super()._later_settings(present) | {"eps": 1e-10, "initial_accumulator_value": 0}

    def _slots(self, group: Group) -> dict[str, float]:
        return {"step": 0, "sum": group["initial_accumulator_value"]}

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        gradient = updates.decayed(gradient, value, settings["weight_decay"])
        rate = cast(settings["lr"] / (1 + (_count(state) - 1) * settings["lr_decay"]), value.dtype)
        total = state["sum"] = state["sum"] + gradient * gradient
        return value - updates.over_root(gradient * rate, total, settings["eps"])
