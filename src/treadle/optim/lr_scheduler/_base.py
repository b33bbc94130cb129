"""What all schedules share: their position, and saving and loading it."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, TraceError, UnsupportedError
from treadle._tensor import tracing
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.nn._state import duplicate
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._resuming import Lineup, lineups, rates_of, set_rates


class LRScheduler:
    """Subclass it and define `get_lr`, from `base_lrs` and `last_epoch`, the number of steps so far."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    @explained
    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self._require(
            isinstance(last_epoch, numbers.Integral) and last_epoch >= -1,
            f"last_epoch must be an integer from -1 up, not {last_epoch!r}",
        )
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", duplicate(group["lr"]))
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = -1 if last_epoch == -1 else last_epoch + 1
        lineups.setdefault(optimizer, Lineup()).join(self)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ArgumentTypeError(
                f"{type(self).__name__}: got a {type(optimizer).__name__}, not an optimizer"
            )
        self.optimizer = optimizer

    def _require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise ArgumentError(f"{type(self).__name__}: {complaint}")

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} entries, for {count} groups")
        return values

    def _number(self, name: str, value: Any) -> float:
        """An argument of `step`. A schedule is Python's state, so it moves before a plan runs."""
        if isinstance(value, Tensor) and value._local()._node.traced:
            raise TraceError(
                f"{type(self).__name__}: step needs the value of {name}, which a jitted function lacks; "
                "call it outside, which causes no new trace"
            )
        if not hasattr(value, "__float__"):
            raise ArgumentTypeError(f"{type(self).__name__}: {name} must be a number, not {value!r}")
        return float(value)

    def get_lr(self) -> list[float]:
        """Each group's rate for step `last_epoch`."""
        raise UnsupportedError(f"{type(self).__name__} defines no get_lr method")

    def get_last_lr(self) -> list[float]:
        return rates_of(self.optimizer)

    def step(self) -> None:
        """Move on to the next rates. Call it after `optimizer.step()`, in or out of a jitted function."""
        self._take(self._advance)

    def _take(self, step: Callable[[], None]) -> None:
        lineups.pop(self.optimizer, None)
        tracing.repeat(step)

    def _advance(self) -> None:
        self.last_epoch += 1
        set_rates(self.optimizer, self.get_lr())

    def _restart(self) -> None:
        set_rates(self.optimizer, self.base_lrs)
        self.last_epoch = -1
        self._advance()

    def _saved(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in self._unsaved}

    def state_dict(self) -> dict[str, Any]:
        """The position, the options, and the present values of the settings that the schedule drives."""
        groups = [{name: group[name] for name in self._driven()} for group in self.optimizer.param_groups]
        return copy.deepcopy(self._saved() | {"_groups": groups})

    def _driven(self) -> list[str]:
        return ["lr"]

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        self._require(
            isinstance(state_dict, Mapping), f"a state dict is a dict, not a {type(state_dict).__name__}"
        )
        missing = [name for name in self._saved() if name not in state_dict]
        self._require(not missing, f"the state dict lacks {missing}; is it from another kind of schedule?")
        for name, present in self._saved().items():
            self._require(
                _is_like(state_dict[name], present),
                f"{name!r} in the state dict is {state_dict[name]!r}, but should be like {present!r}",
            )
        groups = state_dict.get("_groups", [])
        self._require(
            isinstance(groups, list | tuple)
            and all(isinstance(x, Mapping) and x.keys() <= {"lr", "momentum", "betas"} for x in groups),
            "'_groups' in the state dict must be a list with a dict of rates for each group",
        )
        for group, settings in zip(self.optimizer.param_groups, groups, strict=False):
            self._require(
                all(_is_like(x, group.get(name)) for name, x in settings.items()),
                f"'_groups' in the state dict holds {settings!r}, which are not rates",
            )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a saved step, with its rates, whether the optimizer is loaded before or after."""
        self._check_state(state_dict)
        vars(self).update({name: copy.deepcopy(state_dict[name]) for name in self._saved()})
        if "_groups" in state_dict:
            for group, settings in zip(self.optimizer.param_groups, state_dict["_groups"], strict=False):
                group.update(copy.deepcopy(settings))
        elif lineup := lineups.get(self.optimizer):
            lineup.start(self)


def _is_like(saved: object, present: object) -> bool:
    """A number stands for a number, text for text, and a list for a list. All else is a subclass's affair."""
    if isinstance(present, list):
        return isinstance(saved, list | tuple) and all(map(_is_like, saved, present))
    return all(isinstance(saved, kind) for kind in (numbers.Real | Tensor, str) if isinstance(present, kind))


def line(start: float, stop: float, progress: float) -> float:
    return start + (stop - start) * progress


def cosine(start: float, stop: float, progress: float) -> float:
    return stop + (start - stop) * (1 + math.cos(math.pi * progress)) / 2


CURVES = {"cos": cosine, "linear": line}
