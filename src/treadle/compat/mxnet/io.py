"""Batches for `Module`."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treadle.compat._engine import ArgumentError, ArgumentTypeError, Array, ShapeError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import ndarray as nd

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter"]


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """Unpacks as `(name, shape)`."""

    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str = "NCHW") -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description


@dataclass(eq=False)
class DataBatch:
    """`data` and `label` are lists of arrays, whose last `pad` rows only fill the batch."""

    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        for name, arrays in (("data", self.data), ("label", self.label)):
            if not isinstance(arrays, list | tuple | None):
                raise ArgumentTypeError(f"DataBatch: {name} is a list of arrays, as in DataBatch([x])")


class DataIter(Partial):
    """Subclass it and define `next`, which gives a DataBatch or raises StopIteration, and `reset`."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def reset(self) -> None:
        """Go back to the first batch."""

    def next(self) -> DataBatch:
        raise UnsupportedError(f"{type(self).__name__} must define next(self)")

    def __iter__(self) -> Iterator[DataBatch]:
        return self

    def __next__(self) -> DataBatch:
        return self.next()


class NDArrayIter(DataIter):
    """One pass over arrays, until `reset`. A short last batch is padded from the start, or discarded."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        if last_batch_handle not in ("pad", "discard"):
            raise UnsupportedError(
                f"NDArrayIter: {last_batch_handle=} is not implemented; use 'pad' or 'discard'"
            )
        if batch_size < 1:
            raise ArgumentError(f"NDArrayIter: batch_size must be positive, not {batch_size}")
        self._data, self._label = _named(data, data_name), _named(label, label_name)
        lengths = {len(x) for x in (*self._data.values(), *self._label.values())}
        if len(lengths) != 1:
            raise ShapeError(f"NDArrayIter: needs arrays of one length, but got lengths {sorted(lengths)}")
        self.num_data, self.batch_size = lengths.pop(), batch_size
        self._shuffle, self._most_padding = shuffle, batch_size - 1 if last_batch_handle == "pad" else 0
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *x.shape[1:]), x.dtype.type) for name, x in arrays.items()]
            for arrays in (self._data, self._label)
        )
        self.reset()

    def reset(self) -> None:
        self._order = (np.random.permutation if self._shuffle else np.arange)(self.num_data)
        self._cursor = 0

    def next(self) -> DataBatch:
        end = self._cursor + self.batch_size
        if end > self.num_data + self._most_padding:
            raise StopIteration
        rows = self._order.take(range(self._cursor, end), mode="wrap")
        data, label = (
            [nd.array(x[rows], dtype=x.dtype) for x in arrays.values()]
            for arrays in (self._data, self._label)
        )
        self._cursor = end
        return DataBatch(data, label, max(end - self.num_data, 0))


def _named(given: Any, name: str) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        arrays = [] if given is None else given if isinstance(given, list) else [given]
        given = {name if len(arrays) == 1 else f"_{number}_{name}": x for number, x in enumerate(arrays)}
    else:
        given = dict(sorted(given.items()))
    return {key: (x if isinstance(x, nd.NDArray) else nd.array(x)).asnumpy() for key, x in given.items()}


explain_module(__name__)
