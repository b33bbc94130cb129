"""A schedule that follows a metric."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.calls import explained
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._base import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiply by `factor` once a metric has not improved by `threshold` for more than `patience` steps."""

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        check_option(type(self).__name__, "mode", mode, ("min", "max"))
        check_option(type(self).__name__, "threshold_mode", threshold_mode, ("rel", "abs"))
        self._require(0 <= factor < 1, f"factor must be in [0, 1), not {factor}")
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    @explained
    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Take the metric's latest value, such as an epoch's validation loss."""
        value = self._number("metrics", metrics)
        self._take(lambda: self._observe(value))

    def _observe(self, value: float) -> None:
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._is_better(value):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        elif self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._reduce()

    def _is_better(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _reduce(self) -> None:
        """A group that was added later has the floor of the last one that had any."""
        floors = itertools.chain(self.min_lrs, itertools.repeat(self.min_lrs[-1]))
        for group, floor in zip(self.optimizer.param_groups, floors, strict=False):
            rate = float(group["lr"])
            if rate - (lower := max(rate * self.factor, floor)) > self.eps:
                group["lr"] = lower
