"""Learning-rate schedules. They change an optimizer's groups, which causes no new trace."""

from __future__ import annotations

import bisect
import copy
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from treadle._tensor import tracing
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.nn._state import duplicate
from treadle.optim._optimizer import Optimizer
from treadle.optim._resuming import Lineup, lineups, rates_of, set_rates

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "SequentialLR",
    "StepLR",
]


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

    def get_lr(self) -> list[float]:
        """Each group's rate for step `last_epoch`."""
        raise UnsupportedError(f"{type(self).__name__} defines no get_lr method")

    def get_last_lr(self) -> list[float]:
        return rates_of(self.optimizer)

    def step(self) -> None:
        """Move on to the next rates. Call it after `optimizer.step()`, in or out of a jitted function."""
        lineups.pop(self.optimizer, None)
        tracing.repeat(self._advance)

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
        before, now = (_line(self.start_factor, self.end_factor, x / total) for x in (step - 1, step))
        return now / before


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
        before, now = (_cosine(1, 0, x / self.T_max) for x in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # nothing is left to scale
            return [_line(self.eta_min, rate, now) for rate in self.base_lrs]
        return [_line(self.eta_min, rate, now / before) for rate in self.get_last_lr()]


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
            anneal_strategy in _CURVES, f"anneal_strategy {anneal_strategy!r} is not 'cos' or 'linear'"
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
        step, corners, curve = self.last_epoch, self._corners, _CURVES[self.anneal_strategy]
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


class SequentialLR(LRScheduler):
    """One schedule after another. Each milestone is the step at which the next starts from its beginning."""

    _unsaved = ("optimizer", "_schedulers")

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(
            all(x.optimizer is optimizer for x in schedulers), "a schedule is for another optimizer"
        )
        self._require(
            len(milestones) == len(schedulers) - 1,
            f"{len(schedulers)} schedules need {len(schedulers) - 1} milestones, not {len(milestones)}",
        )
        self._require(sorted(milestones) == list(milestones), f"milestones must rise, but are {milestones}")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        lineups.get(optimizer, Lineup()).dismiss(self._schedulers)
        super().__init__(optimizer, last_epoch)

    def _current(self) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]

    def _driven(self) -> list[str]:
        return list(dict.fromkeys(name for x in self._schedulers for name in x._driven()))

    def get_lr(self) -> list[float]:
        return self._current().get_lr()

    def _advance(self) -> None:
        self.last_epoch += 1
        current = self._current()
        if self.last_epoch in (0, *self._milestones):
            current._restart()
        else:
            current._advance()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def _check_state(self, state_dict: Mapping[str, Any]) -> None:
        super()._check_state(state_dict)
        states, count = state_dict.get("_schedulers"), len(self._schedulers)
        if not isinstance(states, list | tuple) or len(states) != count:
            raise ArgumentError(f"SequentialLR: the state dict must hold a list of {count} schedules")
        spare = copy.copy(self.optimizer)
        spare.param_groups = list(map(dict, spare.param_groups))
        for scheduler, state in zip(self._schedulers, states, strict=True):
            copy.deepcopy(scheduler, {id(self.optimizer): spare}).load_state_dict(state)  # a trial

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_state(state_dict)
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


def _is_like(saved: object, present: object) -> bool:
    """A number stands for a number, text for text, and a list for a list. All else is a subclass's affair."""
    if isinstance(present, list):
        return isinstance(saved, list | tuple) and all(map(_is_like, saved, present))
    return all(isinstance(saved, kind) for kind in (numbers.Real | Tensor, str) if isinstance(present, kind))


def _line(start: float, stop: float, progress: float) -> float:
    return start + (stop - start) * progress


def _cosine(start: float, stop: float, progress: float) -> float:
    return stop + (start - stop) * (1 + math.cos(math.pi * progress)) / 2


_CURVES = {"cos": _cosine, "linear": _line}
