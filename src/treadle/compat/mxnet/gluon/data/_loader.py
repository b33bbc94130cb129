"""Choosing samples, and joining them into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, ShapeError, UnsupportedError, trees
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.context import cpu_pinned
from treadle.compat.mxnet.gluon._errors import insist


class Sampler:
    """Subclass it and define `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise UnsupportedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._numbers: Sequence[int] = range(start, start + length)

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class RandomSampler(SequentialSampler):
    """As in MXNet, the order follows `np.random.seed`."""

    def __iter__(self) -> Iterator[int]:
        return map(int, np.random.permutation(self._numbers))


class FilterSampler(SequentialSampler):
    """The samples of a data set for which `fn` holds."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._numbers = [number for number, sample in enumerate(dataset) if fn(sample)]


class IntervalSampler(SequentialSampler):
    """Every `interval`th sample from 0, and with `rollover` then from 1, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        insist(0 < interval <= length, f"IntervalSampler: {interval=} must be between 1 and {length=}")
        starts = range(interval if rollover else 1)
        self._numbers = [number for start in starts for number in range(start, length, interval)]


class BatchSampler(Sampler):
    """A short last batch is kept, discarded, or rolled over to begin the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ArgumentError(f"batch_size must be a positive integer, not {batch_size!r}")
        if last_batch not in ("keep", "discard", "rollover"):
            raise ArgumentError(f"last_batch must be 'keep', 'discard' or 'rollover', not {last_batch!r}")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._left_over = self._left_over, []
        for number in self._sampler:
            batch.append(number)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left_over = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return int(whole) + bool(rest and self._last_batch == "keep")


def default_batchify_fn(samples: Sequence[Any]) -> Any:
    if isinstance(samples[0], tuple):
        return [default_batchify_fn(column) for column in zip(*samples, strict=True)]
    rows = [x.asnumpy() if isinstance(x, nd.NDArray) else np.asarray(x) for x in samples]
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ShapeError(f"DataLoader: samples have shapes {sorted(shapes)[:4]}; pad them in a batchify_fn")
    batch = np.array(rows)
    return nd.array(batch, dtype=batch.dtype)


class DataLoader(Partial):
    """Batches are made on the calling thread, so the options for workers have nothing to tune."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is None and batch_size is not None and not (shuffle and sampler is not None):
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif batch_sampler is None or shuffle or (batch_size, sampler, last_batch) != (None, None, None):
            raise ArgumentError(
                "DataLoader: pass batch_size with at most one of shuffle and sampler, or batch_sampler alone"
            )
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn
        self._pinned = cpu_pinned(pin_device_id) if pin_memory else None

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batch_sampler:
            made = self._batchify_fn([self._dataset[number] for number in batch])
            yield made if self._pinned is None else trees.map_leaves(self._moved, made)

    def _moved(self, x: Any) -> Any:
        return nd.NDArray(x._tensor, self._pinned) if isinstance(x, nd.NDArray) else x

    def __len__(self) -> int:
        return len(self._batch_sampler)
