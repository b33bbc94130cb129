"""Making one batch from examples. It is the same work in the loop's own process as in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from treadle._tensor.tensor import Tensor
from treadle.data._chance import SeededIterator, derived, seeded
from treadle.data._collate import default_collate, default_convert, map_items
from treadle.data._datasets import examples_at
from treadle.data._samplers import grouped
from treadle.data._worker_info import WorkerInfo


class Order(NamedTuple):
    """A request for a batch."""

    seed: int
    """That of the epoch."""
    number: int
    indices: Any = None
    last: bool = False
    """Whether it is known to end the epoch."""
    skipped: bool = False
    """Whether it was handed out before a checkpoint, so that a stream need only get past it."""
    loop: int = 0
    """For a stream: a count that tells the loader's loops apart, whatever its seed."""


class Outcome(NamedTuple):
    batch: Any = None
    error: BaseException | None = None
    ended: bool = False
    """Whether a stream has no more batches to give."""
    shares: int = 1
    """The number of workers among which the stream is divided."""


class Share(NamedTuple):
    """Which part of each batch is this process's, in a job of `size` ranks."""

    rank: int = 0
    size: int = 1

    def of(self, items: Any) -> Any:
        if self.size == 1:
            return items
        each, extra = divmod(len(items), self.size)
        start = self.rank * each + min(self.rank, extra)
        return items[start : start + each + (self.rank < extra)]


@dataclass
class Reader:
    """Reads a data set by index."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    share: Share

    def attempt(self, order: Order, worker: WorkerInfo | None = None) -> Outcome:
        try:
            return self._read(order, worker)
        except Exception as error:
            return Outcome(error=error)

    def _read(self, order: Order, worker: WorkerInfo | None) -> Outcome:
        return self._made(order, 0, order.indices, ready=type(self.dataset) is list)

    def _made(self, order: Order, worker: int, items: Any, ready: bool) -> Outcome:
        """Seeding costs more than a small batch, and is not needed to stack examples that are `ready`."""
        if ready and self.collate in (default_collate, default_convert):
            return Outcome(self._batch(items))
        seed = derived(order.seed, "batch", order.number, worker, self.share.rank)
        return Outcome(seeded(seed, self._batch, items))

    def _batch(self, items: Any) -> Any:
        ours = self.share.of(items)
        if self.share.size > 1 and not len(ours):  # a rank with no examples still needs a batch's form
            return _emptied(self.collate(self._examples(items[:1])))
        return self.collate(self._examples(ours))

    def _examples(self, indices: Any) -> Any:
        if not self.batched:
            return self.dataset[indices]
        return examples_at(
            self.dataset, indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
        )


@dataclass
class StreamReader(Reader):
    """Reads an iterable. Its orders come in sequence, and number 0 starts it again."""

    batch_size: int
    drop_last: bool
    _groups: Iterator[Any] | None = None

    def _read(self, order: Order, worker: WorkerInfo | None) -> Outcome:
        number = worker._number if worker else 0
        try:
            if order.number == 0:
                self._groups = None
                self._groups = SeededIterator(derived(order.seed, "stream", number), self._start)
            examples = next(self._groups or iter(()), _END)
        finally:
            if worker and not worker._consulted:
                worker._workers = 1  # the others stay idle, so whatever asks later must not leave them a part
        if examples is _END or order.skipped:
            return Outcome(ended=examples is _END)
        return self._made(order, number, examples, ready=True)

    def _start(self) -> Any:
        return grouped(self.dataset, self.batch_size, self.drop_last) if self.batched else self.dataset

    def _examples(self, indices: Any) -> Any:
        return indices


_END = object()


def _emptied(batch: Any) -> Any:
    if isinstance(batch, Tensor | np.ndarray):
        return batch[:0] if batch.ndim else batch
    if isinstance(batch, list | tuple) and all(isinstance(x, str | bytes) for x in batch):
        return batch[:0]
    return map_items(_emptied, batch)
