"""Schedules that are made of others."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from treadle._errors import ArgumentError
from treadle._tensor.functions.calls import explained
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._base import LRScheduler
from treadle.optim.lr_scheduler._plateau import ReduceLROnPlateau
from treadle.optim.lr_scheduler._resuming import Lineup, lineups


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def _adopt(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        self._attach(optimizer)
        self._require(
            all(x.optimizer is optimizer for x in schedulers), "a schedule is for another optimizer"
        )
        self._require(
            not any(isinstance(x, ReduceLROnPlateau) for x in schedulers),
            "ReduceLROnPlateau needs a metric at each step, so step it yourself",
        )
        self._schedulers = list(schedulers)

    def _driven(self) -> list[str]:
        return list(dict.fromkeys(name for x in self._schedulers for name in x._driven()))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        super()._check_state(state_dict)
        states, count = state_dict.get("_schedulers"), len(self._schedulers)
        if not isinstance(states, list | tuple) or len(states) != count:
            raise ArgumentError(
                f"{type(self).__name__}: the state dict must hold a list of {count} schedules"
            )
        spare = copy.copy(self.optimizer)
        spare.param_groups = list(map(dict, spare.param_groups))
        for scheduler, state in zip(self._schedulers, states, strict=True):
            copy.deepcopy(scheduler, {id(self.optimizer): spare}).load_state_dict(state)  # a trial

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_state(state_dict)
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """One schedule after another. Each milestone is the step at which the next starts from its beginning."""

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._adopt(optimizer, schedulers)
        self._require(
            len(milestones) == len(schedulers) - 1,
            f"{len(schedulers)} schedules need {len(schedulers) - 1} milestones, not {len(milestones)}",
        )
        self._require(sorted(milestones) == list(milestones), f"milestones must rise, but are {milestones}")
        self._milestones = list(milestones)
        lineups.get(optimizer, Lineup()).dismiss(self._schedulers)
        super().__init__(optimizer, last_epoch)

    def _current(self) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]

    def get_lr(self) -> list[float]:
        return self._current().get_lr()

    def _advance(self) -> None:
        self.last_epoch += 1
        current = self._current()
        if self.last_epoch in (0, *self._milestones):
            current._restart()
        else:
            current._advance()


class ChainedScheduler(_Combined):
    """Several schedules at once: each step is a step of every one, in turn."""

    @explained
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._require(bool(schedulers), "give at least one schedule")
        self._adopt(optimizer or schedulers[0].optimizer, schedulers)

    def _advance(self) -> None:
        for scheduler in self._schedulers:
            scheduler._advance()

    def _restart(self) -> None:
        self._schedulers[0]._restart()
        for scheduler in self._schedulers[1:]:
            scheduler.last_epoch = -1
            scheduler._advance()
