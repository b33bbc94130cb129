"""The data loader."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from treadle import random
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._storage import Array, MappedBuffer
from treadle._tensor import files, trees
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor

_ADVICE = "pass arrays, tensors or paths, as in DataLoader((inputs, labels))"


class DataLoader:
    """Batches of rows. Each `for` loop over it is one epoch.

    `dataset` is an array, a tensor or the path of a file that `tr.load` reads, or a tuple or dict of those,
    with one row for each example. A batch is nested alike. Arrays are not copied, and large files are mapped.

    Without a `seed`, one is drawn from `tr.random`. A thread reads `prefetch` batches ahead.
    """

    @explained
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int | None = None,
        prefetch: int = 2,
    ) -> None:
        for name, value, least in (("batch_size", batch_size, 1), ("prefetch", prefetch, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise ArgumentError(f"DataLoader: {name} must be an integer from {least} up, not {value!r}")
        if isinstance(dataset, list):  # PyTorch's list of examples could pass for columns
            raise ArgumentTypeError(f"DataLoader: got a list; stack its examples, and {_ADVICE}")
        columns, self._outline = trees.flatten(trees.map_leaves(_opened, dataset))
        self._columns = list(map(_rows, columns))
        if len({len(x) for x in self._columns}) != 1:
            shapes = [x.shape for x in self._columns]
            raise ShapeError(f"DataLoader: needs arrays with the same number of rows, not of shapes {shapes}")
        self.batch_size, self.shuffle, self.drop_last = int(batch_size), bool(shuffle), bool(drop_last)
        self.prefetch = prefetch
        self._generator = random.Generator(0 if seed is None else seed)
        if seed is None and shuffle:
            self._generator._start(int(random.integers(1 << 62)), random._shared._unseeded)
        self._before_shuffle = self._generator.state_dict()
        self._epoch = self._batch = 0
        self._resuming = False

    @property
    def epoch(self) -> int:
        """The number of epochs whose last batch has been handed out."""
        return self._epoch

    @property
    def batch(self) -> int:
        """The number of batches handed out since then."""
        return self._batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._columns[0]), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        first = self._batch = self._batch if self._resuming else 0
        self._resuming, self._before_shuffle = False, self._generator.state_dict()
        order = self._generator.permutation(len(self._columns[0])).numpy() if self.shuffle else None
        count = len(self)

        takers = list(map(_taker, self._columns))

        def read(number: int) -> list[Array]:
            span = self._span(number)
            return [take(span if order is None else order[span]) for take in takers]

        for number, arrays in enumerate(_ahead(read, range(first, count), self.prefetch), first + 1):
            self._epoch, self._batch = self._epoch + (number == count), number % count
            yield trees.unflatten(
                self._outline, [asarray(x, copy=False if x.dtype.isnative else None) for x in arrays]
            )

    def _span(self, number: int) -> slice:
        """Where a batch lies in the epoch's order."""
        start = number * self.batch_size
        return slice(start, min(start + self.batch_size, len(self._columns[0])))

    def _layout(self) -> dict[str, int]:
        options = {"batch_size": self.batch_size, "shuffle": self.shuffle, "drop_last": self.drop_last}
        return {"rows": len(self._columns[0]), **options}

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out."""
        generator = self._before_shuffle if self._batch else self._generator.state_dict()
        return {"epoch": self._epoch, "batch": self._batch, "generator": dict(generator), **self._layout()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position."""
        if not isinstance(state_dict, Mapping):
            raise ArgumentTypeError(f"DataLoader: the state is a {type(state_dict).__name__}, not a dict")
        if missing := [name for name in self.state_dict() if name not in state_dict]:
            raise ArgumentError(f"DataLoader: the state dict lacks {missing}")
        for name, value in self._layout().items():
            if not isinstance(state_dict[name], int) or state_dict[name] != value:
                raise ArgumentError(
                    f"DataLoader: the position was saved with {name}={state_dict[name]}, but this has {value}"
                )
        epoch, batch = state_dict["epoch"], state_dict["batch"]
        if not all(isinstance(x, int) and x >= 0 for x in (epoch, batch)) or batch >= max(len(self), 1):
            raise ArgumentError(f"DataLoader: there is no batch {batch!r} of epoch {epoch!r}")
        self._generator.load_state_dict(state_dict["generator"])
        self._before_shuffle = self._generator.state_dict()
        self._epoch, self._batch, self._resuming = epoch, batch, True


def _opened(source: Any) -> Any:
    return files.load(source) if isinstance(source, str | os.PathLike) else source


def _rows(column: Any) -> Array | Tensor:
    if isinstance(column, Tensor) and column.ndim:
        return column
    # NumPy would read a Dataset object whole, one example at a time.
    is_array = hasattr(column, "__array__") or isinstance(column, range)
    if not is_array or (array := np.asarray(column)).ndim == 0:
        raise ArgumentTypeError(f"DataLoader: got {type(column).__name__}, which has no rows; {_ADVICE}")
    asarray(array[:0])  # an unusable dtype is refused now
    return array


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


def _ahead(function: Callable[[int], Any], items: range, depth: int) -> Iterator[Any]:
    """`map`, with a thread working up to `depth` items ahead."""
    if not depth:
        yield from map(function, items)
        return
    while items:  # a forked child has lost the thread, and starts its own at the next item
        process = os.getpid()
        with ThreadPoolExecutor(1, "treadle-data") as pool:
            pending: deque[Future[Any]] = deque()
            while items and os.getpid() == process:
                pending += [pool.submit(function, item) for item in items[len(pending) : depth + 1]]
                items = items[1:]
                yield pending.popleft().result()
