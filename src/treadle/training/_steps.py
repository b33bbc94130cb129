"""What `fit` does with one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import treadle as tr
from treadle._errors import ArgumentTypeError, GradientError
from treadle._tensor.tensor import Tensor
from treadle.nn import Module
from treadle.optim import Optimizer
from treadle.training._team import Measured, Team, Values

Measure = Callable[[Any, Any], Tensor]
Batch = tuple[Any, ...]


class Steps:
    """The plans for training on a batch and for assessing one. Both give its means and its size."""

    def __init__(
        self, model: Module, optimizer: Optimizer, loss: Measure, metrics: Mapping[str, Measure], team: Team
    ) -> None:
        self._model, self._optimizer, self._team = model, optimizer, team
        self._loss, self._metrics = loss, metrics
        self._buffers = list(model.buffers())
        # The update is a plan of its own, so that it can be withheld when the loss is not finite.
        self._differentiate, self._update = tr.jit(self._gradients), tr.jit(optimizer.step)
        self._assess = tr.jit(lambda *batch: self._over_team(self._measure, batch))

    def train(self, number: int, batch: Any) -> Measured:
        before = [x.detach().copy() for x in self._buffers]
        values, examples = self._differentiate(*_checked(batch))
        if not math.isfinite(loss := float(values["loss"])):
            for buffer, value in zip(self._buffers, before, strict=True):
                buffer._rebind(value)
            raise GradientError(
                f"fit: the loss is {loss} at step {number}, so that step was not taken; "
                "lower the learning rate, or look for values in the data that are not finite"
            )
        self._update()
        return values, examples

    @tr.no_grad()
    def assess(self, batch: Any) -> Measured:
        return self._assess(*_checked(batch))

    def _gradients(self, *batch: Any) -> Measured:
        self._optimizer.zero_grad()
        measured = self._over_team(self._backward, batch)
        self._team.average_gradients(_examples(batch))
        return measured

    def _over_team(self, measure: Callable[[Batch], Values], batch: Batch) -> Measured:
        return self._team.mean(lambda: measure(batch), ["loss", *self._metrics], _examples(batch))

    def _backward(self, batch: Batch) -> Values:
        values = self._measure(batch)
        values["loss"].backward()
        if all(x.grad is None for group in self._optimizer.param_groups for x in group["params"]):
            raise GradientError(
                "fit: the loss depends on none of the optimizer's parameters; was it made for another model?"
            )
        return values

    def _measure(self, batch: Batch) -> Values:
        output, target = self._model(*batch[:-1]), batch[-1]
        return {"loss": self._loss(output, target).mean()} | {
            name: tr.asarray(metric(output, target), tr.float32).mean().detach()
            for name, metric in self._metrics.items()
        }


def _checked(batch: Any) -> Batch:
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise ArgumentTypeError(
            f"fit: a batch must be a tuple (*inputs, target), not a {type(batch).__name__}"
        )
    return tuple(batch)


def _examples(batch: Batch) -> int:
    return next((x.shape[0] for x in batch if getattr(x, "shape", ())), 1)
