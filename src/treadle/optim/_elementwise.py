"""The step of the built-in optimizers, which works the same under `jit`."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr
from treadle._errors import ArgumentError
from treadle._graph.dtypes import accumulator, is_complex, real_of
from treadle._graph.movement import full
from treadle._settings import current
from treadle._tensor import tracing
from treadle._tensor.conversion import cast
from treadle._tensor.modes import RECORDING, changed
from treadle._tensor.neural.common import as_pairs, from_pairs
from treadle._tensor.replay import Replayed
from treadle._tensor.tensor import Tensor
from treadle.optim import _unused
from treadle.optim._optimizer import Group, Optimizer, State


def _plain(setting: Any) -> Any:
    """PyTorch lets a setting be a tensor of one element."""
    if isinstance(setting, tuple | list):
        return type(setting)(map(_plain, setting))
    return setting.item() if getattr(setting, "shape", None) in ((), (1,)) else setting


def _is_below(value: Any, limit: float) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < limit


class _Stepper:
    """Replays an optimizer's update, which spares plain code the tracing of every parameter's formula."""

    _shared: tuple[object, ...] = ()

    def step(self, rule: Rule) -> None:
        shared = rule.param_groups, rule.state, rule.defaults
        if [*map(id, shared)] != [*map(id, self._shared)]:
            # A replay keeps what it traced alive, so it gets a twin: a cycle would delay freeing the state.
            twin = object.__new__(type(rule))
            vars(twin).update(vars(rule), _stepper=None)
            self._shared, self._replayed = shared, Replayed(twin._advance_all)
        self._replayed()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Stepper, ()


class Rule(Optimizer):
    """An optimizer whose update is an elementwise formula of a parameter, its gradient and its state."""

    _fed = ("lr", "momentum", "betas")

    @functools.cached_property
    def _stepper(self) -> _Stepper:
        return _Stepper()

    def _check(self, group: Group) -> None:
        for name, default in self.defaults.items():
            value = group[name]
            if isinstance(default, bool):
                fits, wanted = isinstance(value, numbers.Real | np.bool_), "True or False"
            elif name == "betas":
                pair = isinstance(value, tuple | list) and len(value) == 2
                fits, wanted = pair and all(_is_below(x, 1) for x in value), "two numbers in [0, 1)"
            else:
                fed = name == "lr" and isinstance(value, Tensor)
                fits, wanted = fed or _is_below(value, math.inf), "a number from 0 up"
            if not fits:
                raise ArgumentError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}")

    def _upgraded_group(self, saved: Group, present: Group) -> Group:
        later = {name: x for name, x in self._later_settings(present).items() if name in self.defaults}
        group = saved | {name: x for name, x in later.items() if name not in saved}
        for name in self.defaults.keys() & group.keys():
            if not (name == "lr" and isinstance(group[name], Tensor)):
                group[name] = _plain(group[name])
        return group

    def _later_settings(self, present: Group) -> Group:
        """The settings that PyTorch added over the years, with the values that stand for their absence."""
        return dict.fromkeys(["maximize", "nesterov", "amsgrad", "centered"], False)

    def _slots(self, group: Group) -> dict[str, float]:
        """The name and first value of each state tensor."""
        raise NotImplementedError

    def _update(self, value: Tensor, gradient: Tensor, state: State, settings: Group) -> Tensor:
        """The parameter's next value. Replaces the entries of `state` by their next values."""
        raise NotImplementedError

    def _initial_state(self, parameter: Tensor, group: Group) -> State:
        wide = accumulator(parameter.dtype)
        one = 1 + 1j if is_complex(wide) else 1
        return {
            name: tr.full((), first, dtype=tr.int64, device=parameter.device)
            if name == "step"
            else tr.full(parameter.shape, first * one, dtype=wide, device=parameter.device)
            for name, first in self._slots(group).items()
        }

    def _settings(self, number: int) -> Group:
        """A group's settings, in which those that a schedule may change are inputs of the plan."""

        def fed(name: str, *position: int) -> Tensor:
            def read() -> Any:
                value = self.param_groups[number][name]
                return value[position[0]] if position else value

            return read() if isinstance(read(), Tensor) else tracing.feed_number(read)

        group = self.param_groups[number]
        if isinstance(rate := group["lr"], Tensor) and rate._trace is not None:
            group["lr"] = self._kept(number, rate)
        settings = {name: float(x) if isinstance(x, numbers.Real) else x for name, x in group.items()}
        settings["lr"] = fed("lr")
        settings["momentum"] = fed("momentum") if group.get("momentum") else None
        if "betas" in group:
            settings["betas"] = fed("betas", 0), float(group["betas"][1])
        return settings

    def _kept(self, number: int, rate: Tensor) -> Tensor:
        """A rate that was set inside a trace, in a tensor that lasts, so that each run can write it."""
        key = number, type(rate), rate.shape, rate.dtype
        if key not in self._rates:
            first = full(rate.shape, 0, rate.dtype)
            with tracing.untraced():
                self._rates[key] = type(rate)(first, rate._device)
        self._rates[key]._rebind(rate)
        return self._rates[key]

    def _step_structure(self) -> object:
        fed = [
            (not x.get("momentum"), x.get("betas", (0, 0))[1], isinstance(x["lr"], Tensor) and id(x["lr"]))
            for x in self.param_groups
        ]
        tensors = [(id(key), *state, *map(id, state.values())) for key, state in self.state.items()]
        return self._structure(), fed, tensors, _unused.watched()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. `closure` may compute them, and return the loss."""
        with changed(RECORDING, True):
            loss = None if closure is None else closure()
        # What can fail, such as a label out of range, lies under the gradients: it fails before any write.
        tr.eval([x.grad for x in self._parameters()])
        if tracing.is_tracing() or current().device == "reference" or self._reads_tensors():
            self._advance_all()
        else:
            self._stepper.step(self)
        return loss

    def _reads_tensors(self) -> bool:
        """Whether a setting besides the rate has been made a tensor, whose value a replay could not read."""
        return any(
            isinstance(x, Tensor)
            for group in self.param_groups
            for x in (*[group[name] for name in self.defaults if name != "lr"], *group.get("betas", ()))
        )

    def _advance_all(self) -> None:
        written = []
        with tr.no_grad():
            for number, group in enumerate(self.param_groups):
                settings = self._settings(number)
                for x in group["params"]:
                    if x.grad is not None:
                        written += self._advance(x, x.grad, group, settings)
        tracing.guard(self._step_structure)
        tr.eval(written)

    def _advance(self, parameter: Tensor, gradient: Tensor, group: Group, settings: Group) -> list[Tensor]:
        kept, names = self.state[parameter], self._slots(group).keys()
        if not names <= kept.keys():
            with tracing.untraced():
                kept.update(self._initial_state(parameter, group) | kept)
        # The two parts of a complex number move as two real ones would.
        wide = real_of(accumulator(parameter.dtype))
        value, gradient = cast(as_pairs(parameter), wide), cast(as_pairs(gradient), wide)
        before = {name: kept[name] if name == "step" else cast(as_pairs(kept[name]), wide) for name in names}
        state = dict(before)
        result = self._update(value, -gradient if group["maximize"] else gradient, state, settings)
        flags = []
        if unused := _unused.find(parameter):
            skipped = tr.asarray(unused.flag, device=parameter.device)
            result = tr.where(skipped, value, result)
            state = {name: tr.where(skipped, before[name], x) for name, x in state.items()}
            flags.append(unused.flag)
            unused.flag._rebind(tr.zeros_like(unused.flag))
        parameter._rebind(from_pairs(result, parameter.dtype))
        for name, x in state.items():
            kept[name]._rebind(
                from_pairs(x, accumulator(parameter.dtype)) if is_complex(kept[name].dtype) else x
            )
        return [parameter, *kept.values(), *flags]
