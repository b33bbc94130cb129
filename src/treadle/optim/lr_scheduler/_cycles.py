"""Schedules that follow a cosine, or rise and fall."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

from treadle._tensor.functions.calls import explained
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._base import CURVES, LRScheduler, cosine, line
from treadle.optim.lr_scheduler._resuming import set_rates


class CosineAnnealingLR(LRScheduler):
    """Fall to `eta_min` along half a cosine in `T_max` steps. Past that, the cosine goes on."""

    @explained
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self.get_last_lr()
        before, now = (cosine(1, 0, x / self.T_max) for x in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # nothing is left to scale
            return [line(self.eta_min, rate, now) for rate in self.base_lrs]
        return [line(self.eta_min, rate, now / before) for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Fall to `eta_min` along half a cosine in `T_0` steps; then again, `T_mult` times as slowly."""

    @explained
    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            self._require(
                isinstance(value, numbers.Integral) and value >= 1,
                f"{name} must be a positive integer, not {value!r}",
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._locate(last_epoch + 1)
        super().__init__(optimizer, last_epoch)

    def _locate(self, epoch: float) -> None:
        """Set `T_i`, the length of the cycle in which an epoch lies, and `T_cur`, its place there."""
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i

    def step(self, epoch: float | None = None) -> None:
        """Move on by one step; or to an `epoch`, which may be a fraction: `epoch + batch / batches`."""
        if epoch is None:
            return super().step()
        position = self._number("epoch", epoch)
        self._require(0 <= position < math.inf, f"epoch must be a number from 0 up, not {position}")
        return self._take(lambda: self._go_to(position))

    def _advance(self) -> None:
        self._go_to(0 if self.last_epoch < 0 else self.last_epoch + 1 + self.T_cur % 1)

    def _go_to(self, epoch: float) -> None:
        self.last_epoch = math.floor(epoch)
        self._locate(epoch)
        set_rates(self.optimizer, self.get_lr())

    def get_lr(self) -> list[float]:
        return [cosine(rate, self.eta_min, self.T_cur / self.T_i) for rate in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rise to `max_lr` and fall far below the start, while the momentum does the opposite."""

    _unsaved = ("optimizer", "_bounds")

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "give a positive total_steps, or epochs and steps_per_epoch")
        self._require(last_epoch < total, f"last_epoch={last_epoch} is past total_steps={total}")
        self._require(0 <= pct_start <= 1, f"pct_start must be in [0, 1], not {pct_start}")
        self._require(
            anneal_strategy in CURVES, f"anneal_strategy {anneal_strategy!r} is not 'cos' or 'linear'"
        )
        self._require(
            not cycle_momentum or bool(optimizer.defaults.keys() & {"momentum", "betas"}),
            f"{type(optimizer).__name__} has no momentum; pass cycle_momentum=False",
        )
        self.total_steps, self.anneal_strategy, self.cycle_momentum = total, anneal_strategy, cycle_momentum
        peak = pct_start * total - 1
        # The corners of the schedule: a step, and the entries of a group that hold its rate and momentum.
        self._corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        self._corners += [(2 * peak, "initial_lr", "max_momentum")] * three_phase
        self._corners += [(total - 1, "min_lr", "max_momentum")]
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        options = {name: self._per_group(name, value) for name, value in given.items()}
        self._bounds: list[dict[str, float]] = []
        """For a group that lacks them, as after loading an optimizer that had no schedule."""
        for number, group in enumerate(optimizer.param_groups):
            bounds = {name: values[number] for name, values in options.items()}
            bounds["initial_lr"] = bounds["max_lr"] / div_factor
            bounds["min_lr"] = bounds["initial_lr"] / final_div_factor
            self._bounds.append(bounds)
            if last_epoch == -1 or "max_lr" not in group:
                group.update(bounds)
        super().__init__(optimizer, last_epoch)

    def _driven(self) -> list[str]:
        momenta = [name for name in ("momentum", "betas") if name in self.optimizer.defaults]
        return ["lr", *momenta] if self.cycle_momentum else ["lr"]

    def get_lr(self) -> list[float]:
        step, corners, curve = self.last_epoch, self._corners, CURVES[self.anneal_strategy]
        self._require(step <= self.total_steps, f"step {step} is past total_steps={self.total_steps}")
        phase = next((n for n in range(1, len(corners)) if step <= corners[n][0]), len(corners) - 1)
        (start, from_rate, from_momentum), (stop, to_rate, to_momentum) = corners[phase - 1 : phase + 1]
        progress = (step - start) / (stop - start) if stop != start else 1
        for group, bounds in zip(self.optimizer.param_groups, self._bounds, strict=False):
            group.update(bounds | group if "max_lr" in group else bounds)
        groups = [group for group in self.optimizer.param_groups if "max_lr" in group]
        for group in groups if self.cycle_momentum else ():
            momentum = curve(group[from_momentum], group[to_momentum], progress)
            group.update(
                {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
            )
        return [curve(group[from_rate], group[to_rate], progress) for group in groups]
