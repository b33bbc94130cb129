"""A loader that gives each rank its share, and what `fit` does with one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError
from treadle.data import DataLoader
from treadle.data._reading import Outcome, Share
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
        if not self._batched:
            raise ArgumentError(
                "ShardedLoader: needs a batch_size or a batch_sampler, to have batches to share"
            )
        first, states = self._position.upcoming()
        outline = [f"{name}={value}" for name, value in self._layout().items()]
        if rows := self._rows():
            outline += [f"{x.dtype.name} rows of shape {x.shape[1:]}" for x in rows.columns]
        outline += [f"batch {first} next", f"{len(states) - 1} sampler states"]
        if self._streams:  # one that divides itself has another order for each number of workers
            outline.append(f"num_workers={self.num_workers}")
        require_alike("ShardedLoader", "loaders", outline)
        self._position.adopt(job().from_first("starting an epoch", lambda: states))
        return super().__iter__()

    def _share(self) -> Share:
        return Share(job().rank, job().size)

    def _epoch(self) -> Generator[Outcome]:
        for outcome in super()._epoch():
            if type(FITTING.get()) is Team and job().size > 1:
                raise ArgumentError(
                    "fit: a ShardedLoader is being read, but data is not one, so each rank would see only "
                    "its share; pass the ShardedLoader itself as data, and transform batches in the model, "
                    "in a collate_fn or in a subclass of it"
                )
            yield outcome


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
