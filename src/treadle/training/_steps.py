"""What `fit` does with one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import treadle as tr
from treadle._errors import ArgumentTypeError, GradientError
from treadle.nn import Module
from treadle.optim import LBFGS, Optimizer
from treadle.optim._elementwise import Rule
from treadle.training._finite import Inspector
from treadle.training._team import Measure, Measured, Team, Values

Batch = tuple[Any, ...]


class Steps:
    """The plans for training on a batch and for assessing one. Both give its means and its size."""

    def __init__(
        self, model: Module, optimizer: Optimizer, loss: Measure, metrics: Mapping[str, Measure], team: Team
    ) -> None:
        self._model, self._optimizer, self._team = model, optimizer, team
        self._loss, self._metrics = loss, metrics
        self._inspector = Inspector(model, optimizer)
        self._differentiate = tr.jit(self._gradients)
        # A user's own step may count in Python, or read values.
        self._update: Callable[..., object]
        self._update = tr.jit(optimizer.step) if type(optimizer).step is Rule.step else optimizer.step
        self._assess = tr.jit(lambda *batch: self._over_team(self._measure, batch))

    def train(self, number: int, batch: Any) -> Measured:
        """Take a whole step, or raise and leave everything as it was."""
        before = self._inspector.remember()
        try:
            values, examples = self._differentiate(*_checked(batch))
            if not math.isfinite(loss := float(values["loss"])):
                raise _refusal(f"the loss is {loss}", number)
            if isinstance(self._optimizer, LBFGS):
                self._update(lambda: self._differentiate(*batch)[0]["loss"])
            else:
                self._update()
            if name := self._team.first_fault(self._inspector.spoiled(before)):
                raise _refusal(f"{name} would not be finite", number)
        except BaseException:
            before.restore()
            raise
        return values, examples

    @tr.no_grad()
    def assess(self, batch: Any) -> Measured:
        return self._assess(*_checked(batch))

    def _gradients(self, *batch: Any) -> Measured:
        self._optimizer.zero_grad()
        measured = self._over_team(self._backward, batch)
        self._team.average_gradients(_examples(batch))
        return measured

    def _over_team(self, measure: Callable[[Measure, Batch], Values], batch: Batch) -> Measured:
        loss = self._team.loss_for_share(self._loss, batch[-1], _examples(batch))
        return self._team.mean(lambda: measure(loss, batch), ["loss", *self._metrics], _examples(batch))

    def _backward(self, loss: Measure, batch: Batch) -> Values:
        values = self._measure(loss, batch)
        values["loss"].backward()
        if all(x.grad is None for group in self._optimizer.param_groups for x in group["params"]):
            raise GradientError(
                "fit: the loss depends on none of the optimizer's parameters; was it made for another model?"
            )
        return values

    def _measure(self, loss: Measure, batch: Batch) -> Values:
        output, target = self._model(*batch[:-1]), batch[-1]
        return {"loss": loss(output, target).mean()} | {
            name: tr.asarray(metric(output, target), tr.float32).mean().detach()
            for name, metric in self._metrics.items()
        }


def _refusal(fault: str, number: int) -> GradientError:
    return GradientError(
        f"fit: {fault} at step {number}, so that step was not taken; "
        "lower the learning rate, or look for values in the data that are not finite"
    )


def _checked(batch: Any) -> Batch:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise ArgumentTypeError(
            f"fit: a batch must be a tuple (*inputs, target), not a {type(batch).__name__}"
        )
    return tuple(batch)


def _examples(batch: Batch) -> int:
    return next((x.shape[0] for x in batch if getattr(x, "shape", ())), 1)
