"""Batches from arrays in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, Array, ShapeError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, WholeBatches


class NDArrayIter(WholeBatches):
    """One pass over arrays, until `reset`.

    A short last batch is padded from the start, discarded, or rolled over to begin the next pass.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ArgumentError(f"NDArrayIter: {last_batch_handle=} is not 'pad', 'discard' or 'roll_over'")
        if batch_size < 1 or "N" not in layout:
            raise ArgumentError(f"NDArrayIter: needs a positive {batch_size=}, and an N in {layout=}")
        super().__init__(batch_size)
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.data_list = [x for _, x in self.data + self.label]
        self._axis = layout.index("N")
        lengths = [x.shape[self._axis] if x.ndim > self._axis else 0 for x in self.data_list]
        if not self.data or min(lengths) < lengths[0]:  # as in MXNet, rows past the first array's go unread
            raise ShapeError(f"NDArrayIter: needs data, and arrays of its length, but got lengths {lengths}")
        self.num_data, self.num_source = lengths[0], len(self.data_list)
        self._values = [x._tensor.detach().numpy() for x in self.data_list]
        self.idx = self._order = np.arange(self.num_data)
        self.hard_reset()

    def _described(self, arrays: list[tuple[str, nd.NDArray]]) -> list[DataDesc]:
        at = self._axis
        return [
            DataDesc(name, (*x.shape[:at], self.batch_size, *x.shape[at + 1 :]), x.dtype, self.layout)
            for name, x in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def hard_reset(self) -> None:
        """Start again, and forget the rows that were to roll over."""
        self._left_over: Array = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        if self.shuffle:  # MXNet applies its ever more shuffled `idx` to the rows as the last pass left them
            self.idx = np.random.permutation(self.idx)
            self._order = self._order[self.idx]
        self.cursor = -self.batch_size - len(self._left_over)

    def _following(self) -> DataBatch | None:
        self.cursor += self.batch_size
        if self.cursor >= self.num_data:
            return None
        carried = self._left_over if self.cursor < 0 else self._left_over[:0]
        rows = np.concatenate([carried, self._order[max(self.cursor, 0) : self.cursor + self.batch_size]])
        pad = self.batch_size - len(rows)
        self._left_over = rows if pad and self.last_batch_handle == "roll_over" else rows[:0]
        if pad and self.last_batch_handle != "pad":
            return None
        rows = np.concatenate([rows, self._order.take(np.arange(pad), mode="wrap")])
        arrays = [nd.array(x.take(rows, self._axis), dtype=x.dtype) for x in self._values]
        return DataBatch(arrays[: len(self.data)], arrays[len(self.data) :], pad or len(carried))


def _named(given: Any, name: str) -> list[tuple[str, nd.NDArray]]:
    if not isinstance(given, Mapping):
        arrays = [] if given is None else given if isinstance(given, list) else [given]
        given = {name if len(arrays) == 1 else f"_{number}_{name}": x for number, x in enumerate(arrays)}
    return [(key, x if isinstance(x := given[key], nd.NDArray) else nd.array(x)) for key in sorted(given)]
