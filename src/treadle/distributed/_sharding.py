"""A loader that gives each rank its share, and what `fit` does with one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError
from treadle.data import DataLoader
from treadle.distributed._averaging import average
from treadle.distributed._checkpoint import load_checkpoint, save_checkpoint
from treadle.distributed._job import job
from treadle.distributed._losses import for_share
from treadle.distributed._replica import Replica, require_alike
from treadle.nn import Module
from treadle.optim import Optimizer
from treadle.training._team import FITTING, Measure, Measured, Team, Values, team_for


class ShardedLoader(DataLoader):
    """A `DataLoader` that reads only this rank's share of each batch. Every rank is given the whole dataset.

    `batch_size` counts the rows of all ranks together, and the order is that of rank 0. Shares differ by at
    most one row, so a batch with fewer rows than there are ranks leaves some with none.
    """

    def __iter__(self) -> Iterator[Any]:
        outline = [f"{name}={value}" for name, value in self._layout().items()]
        outline += [f"{x.dtype.name} rows of shape {x.shape[1:]}" for x in self._columns]
        outline.append(f"batch {self._batch if self._resuming else 0} next")
        require_alike("ShardedLoader", "loaders", outline)
        self._generator.load_state_dict(job().from_first("starting an epoch", self._generator.state_dict))
        return (_checked_taker(share) for share in super().__iter__())

    def _span(self, number: int) -> slice:
        batch, rank = super()._span(number), job().rank
        each, extra = divmod(batch.stop - batch.start, job().size)
        start = batch.start + rank * each + min(rank, extra)
        return slice(start, start + each + (rank < extra))


def _checked_taker(share: Any) -> Any:
    if type(FITTING.get()) is Team and job().size > 1:
        raise ArgumentError(
            "fit: a ShardedLoader is being read, but data is not one, so each rank would see only its share; "
            "pass the ShardedLoader itself as data, and transform batches in the model or in a subclass of it"
        )
    return share


class Ranks(Team):
    save_checkpoint = staticmethod(save_checkpoint)
    load_checkpoint = staticmethod(load_checkpoint)

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        parameters = set(model.parameters())
        if any(x not in parameters for group in optimizer.param_groups for x in group["params"]):
            raise ArgumentError(
                "fit: the optimizer has a parameter that is not the model's, so ranks would not share it; "
                "make it an attribute of the model"
            )
        self._replica, self._device = Replica(model), next(model.parameters()).device
        self.leads = job().rank == 0

    def mean(self, measure: Callable[[], Values], names: Sequence[str], examples: int) -> Measured:
        values = measure() if examples else dict.fromkeys(names, 0)  # many models refuse an empty batch
        wide = {name: tr.asarray(x, tr.float64, self._device) for name, x in values.items()}
        return average("fit", wide, examples)

    def loss_for_share(self, loss: Measure, target: Any, examples: int) -> Measure:
        return for_share(loss, target, examples) if job().size > 1 else loss

    def first_fault(self, fault: str | None) -> str | None:
        return next(filter(None, job().gather("checking a step", fault)), None)

    def average_gradients(self, examples: int) -> None:
        self._replica.average_gradients(examples)


@team_for.register
def _(data: ShardedLoader, model: Module, optimizer: Optimizer) -> Team:
    return Ranks(model, optimizer)
