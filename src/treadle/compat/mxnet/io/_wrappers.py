"""Iterators over other iterators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, WholeBatches

Renames = Sequence[Mapping[str, str]] | None


def _next_or_none(iterator: Any) -> Any:
    try:
        return iterator.next()
    except StopIteration:
        return None


class ResizeIter(WholeBatches):
    """A pass of `size` batches, for which the other iterator starts again as often as needed."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _following(self) -> Any:
        if self.cur == self.size:
            return None
        self.cur += 1
        if (batch := _next_or_none(self.data_iter)) is None:
            self.data_iter.reset()
        return batch or _next_or_none(self.data_iter)


class PrefetchingIter(WholeBatches):
    """Joins the batches of some iterators, and has a thread for each make the next one meanwhile."""

    def __init__(self, iters: Any, rename_data: Renames = None, rename_label: Renames = None) -> None:
        self.iters, self.rename_data, self.rename_label = as_list(iters), rename_data, rename_label
        if not self.iters:
            raise ArgumentError("PrefetchingIter: needs at least one iterator")
        super().__init__(self.provide_data[0][1][0])
        self.n_iter = len(self.iters)
        self._threads = ThreadPoolExecutor(self.n_iter)
        self._fetch()

    def _fetch(self) -> None:
        self._coming = [self._threads.submit(_next_or_none, x) for x in self.iters]

    def _described(self, side: str, renames: Renames) -> list[Any]:
        return [
            DataDesc(renames[number][x.name], x.shape, x.dtype) if renames and isinstance(x, DataDesc) else x
            for number, iterator in enumerate(self.iters)
            for x in getattr(iterator, side) or ()
        ]

    @property
    def provide_data(self) -> list[Any]:
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return self._described("provide_label", self.rename_label)

    def reset(self) -> None:
        wait(self._coming)
        for iterator in self.iters:
            iterator.reset()
        self._fetch()

    def _following(self) -> DataBatch | None:
        batches = [x.result() for x in self._coming]
        if len({x and ("batch", x.pad) for x in batches}) > 1:
            raise ShapeError("PrefetchingIter: its iterators differ in their numbers of samples")
        if (first := batches[0]) is None:
            return None
        data, label = (
            [x for batch in batches for x in getattr(batch, side) or ()] for side in ("data", "label")
        )
        joined = DataBatch(data, label, first.pad, first.index, None, self.provide_data, self.provide_label)
        self._fetch()
        return joined
