"""The parts of `fit` that depend on how many processes take part."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from treadle._tensor.tensor import Tensor
from treadle.nn import Module
from treadle.optim import Optimizer
from treadle.training._checkpoint import load_checkpoint, save_checkpoint

Measure = Callable[[Any, Any], Tensor]
Values = dict[str, Tensor]
Measured = tuple[Values, Tensor | int]
"""Means, and the number of examples that they are over."""


class Team:
    """One process, which sees every example. `treadle.distributed` has the other kind."""

    leads = True
    """Whether this is the process that prints, and that has the checkpoint's folder."""
    save_checkpoint = staticmethod(save_checkpoint)
    load_checkpoint = staticmethod(load_checkpoint)

    def mean(self, measure: Callable[[], Values], names: Sequence[str], examples: int) -> Measured:
        """The means over the whole batch, of which `measure` covers `examples` rows."""
        return measure(), examples

    def loss_for_share(self, loss: Measure, target: Any, examples: int) -> Measure:
        """A loss for this process's rows, whose `mean` is `loss` of the whole batch."""
        return loss

    def first_fault(self, fault: str | None) -> str | None:
        """What any process found wrong, so that all stop at the same step."""
        return fault

    def average_gradients(self, examples: int) -> None:
        """Turn the gradients of this process's rows into those of the whole batch."""


FITTING: ContextVar[Team | None] = ContextVar("fitting", default=None)
"""The team of the `fit` that is running."""


@functools.singledispatch
def team_for(data: object, model: Module, optimizer: Optimizer) -> Team:
    """The processes among which `data` is shared."""
    return Team()
