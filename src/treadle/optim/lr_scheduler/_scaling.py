"""Schedules that multiply the rates."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from treadle._tensor.functions.calls import explained
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._base import LRScheduler, line


class _Scaling(LRScheduler):
    """A schedule that scales the present rates, so that it combines with others and with changes by hand."""

    def _factor(self) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return [rate * self._factor() for rate in self.get_last_lr()]


class StepLR(_Scaling):
    """Multiply by `gamma` every `step_size` steps."""

    @explained
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, f"step_size must be at least 1, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiply by `gamma` at each milestone."""

    @explained
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        return self.gamma ** self.milestones.count(self.last_epoch)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(milestones := state_dict.get("milestones"), Counter):  # as PyTorch keeps them
            state_dict = {**state_dict, "milestones": list(milestones.elements())}
        super().load_state_dict(state_dict)


class ExponentialLR(_Scaling):
    """Multiply by `gamma` at every step."""

    @explained
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        return self.gamma if self.last_epoch else 1


class LinearLR(_Scaling):
    """Go from `start_factor` to `end_factor` times the rate in `total_iters` steps: a warm-up."""

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be in (0, 1], not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        step, total = self.last_epoch, self.total_iters
        if step == 0 or step > total:
            return 1 if step else self.start_factor
        before, now = (line(self.start_factor, self.end_factor, x / total) for x in (step - 1, step))
        return now / before


class ConstantLR(_Scaling):
    """`factor` times the rate for the first `total_iters` steps."""

    @explained
    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self._require(0 < factor <= 1, f"factor must be in (0, 1], not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        return self.factor ** ((self.last_epoch == 0) - (self.last_epoch == self.total_iters))


class PolynomialLR(_Scaling):
    """Fall to zero in `total_iters` steps, as the `power` of the part that is left."""

    @explained
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._require(power >= 0, f"power must not be negative, but is {power}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self) -> float:
        left = self.total_iters - self.last_epoch
        return math.pow(left / (left + 1), self.power) if self.last_epoch and left >= 0 else 1


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. Give one function, or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            rate * scale(self.last_epoch) for rate, scale in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]


class MultiplicativeLR(LambdaLR):
    """Multiply by `lr_lambda(step)` at every step. Give one function, or one for each group."""

    def get_lr(self) -> list[float]:
        pairs = zip(self.get_last_lr(), self.lr_lambdas, strict=True)
        return [rate * scale(self.last_epoch) if self.last_epoch else rate for rate, scale in pairs]
