"""Batches of data sets that are whole arrays: one gather from each array, on a thread that works ahead."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treadle._errors import BoundsError
from treadle._storage import Array, MappedBuffer
from treadle._tensor import trees
from treadle._tensor.conversion import asarray
from treadle._tensor.tensor import Tensor
from treadle.data._datasets import Table, TensorDataset
from treadle.data._joining import Subset
from treadle.data._reading import Order, Outcome, Share


@dataclass(frozen=True)
class Rows:
    columns: list[Array | Tensor]
    outline: trees.Outline
    chosen: Array | None = None
    """The row of each example, in a subset."""

    def batches(self, orders: Iterable[Order], share: Share, depth: int) -> Iterator[tuple[Order, Outcome]]:
        takers = list(map(_taker, self.columns))

        def read(order: Order) -> list[Array]:
            rows = self.locate(share.of(order.indices))
            return [take(rows) for take in takers]

        for order, arrays in _ahead(read, iter(orders), depth):
            tensors = [asarray(x, copy=False if x.dtype.isnative else None) for x in arrays]
            yield order, Outcome(trees.unflatten(self.outline, tensors))

    def locate(self, indices: Any) -> slice | Array:
        size = len(self.columns[0] if self.chosen is None else self.chosen)
        if isinstance(indices, range) and indices.step == 1 and 0 <= indices.start <= indices.stop <= size:
            rows: slice | Array = slice(indices.start, indices.stop)
        elif isinstance(indices, np.ndarray):  # a part of the loader's own permutation
            rows = indices
        else:
            rows = _checked(indices, size)
        return rows if self.chosen is None else self.chosen[rows]


def rows_of(dataset: Any) -> Rows | None:
    """The arrays under a data set, if stacking its examples comes to the same as gathering their rows."""
    if isinstance(dataset, range | np.ndarray | Tensor):
        dataset = Table("DataLoader", dataset)
    if type(dataset) is Table:
        for column in dataset.columns:
            if isinstance(column, np.ndarray):
                asarray(column[:0])  # an unusable dtype is refused now
        return Rows(dataset.columns, dataset.outline)
    if type(dataset) is TensorDataset:
        if all(
            not x.requires_grad if isinstance(x, Tensor) else x.dtype.kind not in "OSU"
            for x in dataset.tensors
        ):
            return Rows(*trees.flatten(list(dataset.tensors)))
    elif type(dataset) is Subset and (whole := rows_of(dataset.dataset)):
        return replace(whole, chosen=np.asarray(whole.locate(list(dataset.indices))))
    return None


def _checked(indices: Any, size: int) -> Array:
    rows = np.asarray(indices, None if len(indices) else np.int64)
    if rows.dtype.kind not in "iu":
        raise BoundsError(f"DataLoader: the indices of rows must be integers, not {indices[0]!r}")
    if (outside := rows[(rows < -size) | (rows >= size)]).size:
        raise BoundsError(f"DataLoader: index {outside[0]} is out of range for {size} examples")
    return rows


def _taker(column: Array | Tensor) -> Callable[[slice | Array], Array]:
    """A function that copies some rows of the column's present value. Any thread may call it."""
    buffer = column._local()._node.buffer if isinstance(column, Tensor) else None
    mapped = buffer if isinstance(buffer, MappedBuffer) else None  # NumPy would be given a copy of it all
    array = np.asarray(column) if mapped is None else mapped.array
    check: Callable[[], None] = (lambda: None) if mapped is None else mapped.file.check

    def take(rows: slice | Array) -> Array:
        check()
        taken = array[rows].copy() if isinstance(rows, slice) else np.ascontiguousarray(array[rows])
        check()
        return taken

    return take


def _ahead(function: Callable[[Any], Any], items: Iterator[Any], depth: int) -> Iterator[tuple[Any, Any]]:
    """Each item with the function's result, from a thread that works up to `depth` items ahead."""
    if not depth:
        yield from ((item, function(item)) for item in items)
        return
    waiting = deque(itertools.islice(items, depth + 1))
    while waiting:  # a forked child has lost the thread, and starts its own at the next item
        process = os.getpid()
        with ThreadPoolExecutor(1, "treadle-data") as pool:
            pending: deque[Future[Any]] = deque()
            while waiting and os.getpid() == process:
                pending += [pool.submit(function, waiting[at]) for at in range(len(pending), len(waiting))]
                yield waiting.popleft(), pending.popleft().result()
                waiting.extend(itertools.islice(items, 1))
