"""The rates of a schedule that knows its position, but not the rates that it had there.

They are found by taking its steps again, together with the schedules that were built alongside it, since
those scale the same rates. A rate that lies nowhere on that course was set by hand, and stays.
"""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from treadle.optim._optimizer import Optimizer

if TYPE_CHECKING:
    from treadle.optim.lr_scheduler._base import LRScheduler


def rates_of(optimizer: Optimizer) -> list[Any]:
    return [group["lr"] for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, rates: Iterable[Any]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        group["lr"] = rate


class Lineup:
    """The schedules of an optimizer that have been built since any of them took a step."""

    def __init__(self) -> None:
        self._members: list[weakref.ref[LRScheduler]] = []
        self._found: list[Any] = []
        """The rates as the user or a load left them, before any schedule's start changed them."""
        self._left: list[Any] = []

    def join(self, schedule: LRScheduler) -> None:
        self._members.append(weakref.ref(schedule))
        self.start(schedule)

    def dismiss(self, schedules: Sequence[LRScheduler]) -> None:
        self._members = [member for member in self._members if member() not in schedules]

    def start(self, schedule: LRScheduler) -> None:
        """Give the optimizer the rates of step `last_epoch`, or of the first step if that is -1."""
        members = [x for member in self._members if (x := member()) is not None]
        if schedule not in members:
            return
        present = rates_of(schedule.optimizer)
        if list(map(id, present)) != list(map(id, self._left)):
            self._found = present
        if schedule.last_epoch == -1:
            schedule._advance()
        else:
            _replay([x for x in members if x.last_epoch == schedule.last_epoch], self._found)
        self._left = rates_of(schedule.optimizer)


lineups: weakref.WeakKeyDictionary[Optimizer, Lineup] = weakref.WeakKeyDictionary()


def _replay(schedules: Sequence[LRScheduler], found: Sequence[Any]) -> None:
    optimizer, position = schedules[0].optimizer, int(schedules[0].last_epoch)
    stand_ins = list(map(copy.copy, schedules))
    for x in stand_ins:
        x.last_epoch = -1
    set_rates(optimizer, schedules[0].base_lrs)
    met = _matching(rates_of(optimizer), found)
    for _ in range(position + 1):
        for x in stand_ins:
            x._advance()
        met |= _matching(rates_of(optimizer), found)
    rates = rates_of(optimizer)
    for x in stand_ins:  # one that gives the same rate whatever the present one is, overrules the hand
        set_rates(optimizer, rates)
        following = x.get_lr()
        set_rates(optimizer, found)
        met |= _matching(x.get_lr(), following)
    set_rates(optimizer, [rates[n] if n in met else rate for n, rate in enumerate(found)])


def _matching(rates: Iterable[Any], others: Iterable[Any]) -> set[int]:
    pairs = enumerate(zip(rates, others, strict=False))
    return {number for number, (a, b) in pairs if math.isclose(a, b)}
