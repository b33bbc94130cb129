"""An optimizer's update of all the weights, in a form that a plan can repeat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import treadle as tr
from treadle.compat._engine import tracing, updates, widened
from treadle.compat.mxnet import _rules, optimizer
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.optimizer._updater import arrays_in

_STEADY = {"AdaDelta", "AdaGrad", "Adam", "Ftrl", "NAG", "RMSProp", "SGD", "Signum"}
"""From one step to the next, their formulas change only in the rate."""


@dataclass(eq=False)
class Update:
    updater: Any
    indices: Sequence[int]
    gradients: Sequence[NDArray]
    weights: Sequence[NDArray]

    def is_steady(self) -> bool:
        """Whether `repeatable` may stand for the updater. If so, the states are made ready."""
        chosen, name = self.updater.optimizer, type(self.updater.optimizer).__name__
        if name not in _STEADY or type(chosen) is not getattr(optimizer, name) or not self.weights:
            return False
        if "update" in vars(chosen) or any(
            x._memory is not None or chosen._has_master(x) for x in self.weights
        ):
            return False
        for pair in zip(self.indices, self.weights, strict=True):
            self.updater._state(*pair)
        return True

    def _settings(self) -> Any:
        chosen, states = self.updater.optimizer, [self.updater.states[index] for index in self.indices]
        arrays = [id(x._tensor) for x in (*self.weights, *self.gradients, *arrays_in(states))]
        numbers = chosen._options(), chosen.rescale_grad, chosen.clip_gradient, chosen._get_wds(self.indices)
        return id(chosen), arrays, numbers

    def _next_rates(self) -> list[float]:
        chosen, rates = self.updater.optimizer, []
        for index in self.indices:
            chosen._update_count(index)
            rates.append(chosen._get_lr(index))
            if isinstance(chosen, optimizer.Adam):
                rates[-1] *= updates.bias_correction(
                    chosen._index_update_count[index], chosen.beta1, chosen.beta2
                )
        return rates

    def repeatable(self) -> None:
        tracing.guard(self._settings)
        chosen, rates = self.updater.optimizer, tracing.feed(self._next_rates, tr.float64)
        for index, rate, gradient, weight in zip(
            self.indices, rates, self.gradients, self.weights, strict=True
        ):
            targets = [x._tensor for x in (weight, *arrays_in(self.updater.states[index]))]
            value, scaled = (
                widened(targets[0]),
                widened(gradient._tensor) * float(chosen.rescale_grad),
            )
            rate = tr.asarray(rate, value.dtype, device=value.device)
            step = _rules.Step(value, scaled, rate, chosen._get_wd(index), chosen.clip_gradient or None)
            for target, new in zip(
                targets, chosen._rule(step, *targets[1:], **chosen._options()), strict=True
            ):
                target._rebind(tr.astype(new, target.dtype, copy=False))
