"""Learning rates as functions of the number of updates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


class LRScheduler(Partial):
    """A warm-up, and then a decay of `base_lr`, which an optimizer sets to its `learning_rate`."""

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        self._require(warmup_steps >= 0, f"warmup_steps must not be negative, but is {warmup_steps}")
        self._require(warmup_begin_lr <= base_lr, f"warmup_begin_lr {warmup_begin_lr} exceeds {base_lr=}")
        self._require(warmup_mode in ("linear", "constant"), f"{warmup_mode=} is not 'linear' or 'constant'")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def _require(self, condition: bool, problem: str) -> None:
        if not condition:
            raise ArgumentError(f"{type(self).__name__}: {problem}")

    def get_warmup_lr(self, num_update: int) -> float:
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * progress

    def _decayed(self, num_update: int) -> float:
        raise UnsupportedError(f"{type(self).__name__} must define __call__(self, num_update)")

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        self.base_lr = self._decayed(num_update)
        return self.base_lr


class FactorScheduler(LRScheduler):
    """Multiplies by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._require(step >= 1 and factor <= 1, f"needs step >= 1 and factor <= 1, not {step} and {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr
        self.count = 0

    def _decayed(self, num_update: int) -> float:
        if (drops := math.ceil((num_update - self.count) / self.step) - 1) <= 0:
            return self.base_lr
        self.count += drops * self.step
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr)


class MultiFactorScheduler(LRScheduler):
    """Multiplies by `factor` after each of the update counts in `step`."""

    def __init__(self, step: Sequence[int], factor: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rising = isinstance(step, Sequence) and all(a < b for a, b in pairwise([0, *step]))
        self._require(rising and factor <= 1, f"needs rising steps and factor <= 1, not {step} and {factor}")
        self.step, self.factor = step, factor
        self.cur_step_ind = 0

    def _decayed(self, num_update: int) -> float:
        drops = sum(num_update > step for step in self.step[self.cur_step_ind :])
        self.cur_step_ind += drops
        return self.base_lr * self.factor**drops


class _Annealing(LRScheduler):
    """Falls to `final_lr` at `max_update`, from its own `base_lr` whatever the optimizer's is."""

    def __init__(
        self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(base_lr, *args, **kwargs)
        self._require(max_update > self.warmup_steps, f"{max_update=} must exceed warmup_steps")
        self.max_update, self.base_lr_orig, self.final_lr = max_update, base_lr, final_lr

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError

    def _decayed(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)


class PolyScheduler(_Annealing):
    def __init__(
        self, max_update: int, base_lr: float = 0.01, pwr: float = 2, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(max_update, base_lr, *args, **kwargs)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Annealing):
    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


explain_module(__name__)
