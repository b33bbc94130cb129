"""The kinds of data set, and which kind an object is."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from treadle._errors import ArgumentTypeError, ShapeError, UnsupportedError
from treadle._storage import Array
from treadle._tensor import files, trees
from treadle._tensor.tensor import Tensor

if TYPE_CHECKING:
    from treadle.data._joining import ChainDataset, ConcatDataset

Example = TypeVar("Example", covariant=True)


class Dataset(Generic[Example]):
    """A base for data sets that are indexed. Define `__getitem__` and `__len__`.

    A loader calls `__getitems__(indices)`, if there is one, for the list of a batch's examples.
    """

    def __getitem__(self, index: Any) -> Example:
        raise UnsupportedError(f"{type(self).__name__} cannot be indexed: it does not define __getitem__")

    def __add__(self, other: Any) -> ConcatDataset[Example] | ChainDataset[Example]:
        from treadle.data._joining import ChainDataset, ConcatDataset

        parts: list[Any] = [self, other]
        return ChainDataset(parts) if is_stream(self) else ConcatDataset(parts)


class IterableDataset(Dataset[Example], Iterable[Example]):
    """A base for data sets that are read from start to end. Define `__iter__`."""


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Example `i` is the tuple of row `i` of each tensor or array."""

    def __init__(self, *tensors: Any) -> None:
        self.tensors = tuple(_columns("TensorDataset", tensors))

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Table(Dataset[Any]):
    """Arrays, tensors and files, nested in tuples and dicts. An example is a row of each, nested alike."""

    def __init__(self, call: str, source: Any) -> None:
        leaves, self.outline = trees.flatten(trees.map_leaves(_opened, source))
        self.columns = _columns(call, leaves)

    def __getitem__(self, index: Any) -> Any:
        return trees.unflatten(self.outline, [x[index] for x in self.columns])

    def __len__(self) -> int:
        return len(self.columns[0])


def as_dataset(call: str, source: Any) -> Any:
    """Something to index or to iterate: `source` itself, unless it is made of columns."""
    if isinstance(source, Dataset | list | range) or _has_rows(source):
        return source
    if isinstance(source, Mapping):
        if all(isinstance(key, str) for key in source):
            return Table(call, source if isinstance(source, dict) else dict(source))
        numbered_columns = isinstance(source, dict) and all(map(_is_column, trees.flatten(source)[0]))
        return Table(call, source) if numbered_columns else source
    if isinstance(source, tuple) or _is_column(source):
        return Table(call, source)
    if hasattr(type(source), "__getitem__") or isinstance(source, Iterable):
        return source
    return Table(call, source)  # a dataclass of arrays, or else a mistake


def is_stream(dataset: Any) -> bool:
    """Whether it is iterated rather than indexed. Other libraries' streams have a `__getitem__` too."""
    kind = type(dataset)
    if any(base.__name__ == "IterableDataset" for base in kind.__mro__):
        return True
    return isinstance(dataset, Iterable) and not (hasattr(kind, "__getitem__") and hasattr(kind, "__len__"))


def length(call: str, dataset: Any) -> int:
    if not hasattr(dataset, "__len__"):
        raise ArgumentTypeError(
            f"{call}: the length of a {type(dataset).__name__} is unknown: it has no __len__"
        )
    return len(dataset)


def examples_at(dataset: Any, indices: list[Any]) -> Any:
    """A batch's examples. A subclass that redefines only `__getitem__` is not bypassed."""
    for base in type(dataset).__mro__:
        if vars(base).get("__getitems__"):
            return dataset.__getitems__(indices)
        if "__getitem__" in vars(base):
            break
    return [dataset[index] for index in indices]


def _opened(source: Any) -> Any:
    return files.load(source) if isinstance(source, str | os.PathLike) else source


def _has_rows(column: Any) -> bool:
    return isinstance(column, Tensor | np.ndarray) and column.ndim > 0


def _is_column(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | range) or hasattr(type(source), "__array__")


def _columns(call: str, sources: Iterable[Any]) -> list[Array | Tensor]:
    columns = []
    for source in sources:
        # NumPy would read a data set whole, one example at a time.
        column = np.asarray(source) if _is_column(source) and not isinstance(source, Tensor) else source
        if not _has_rows(column):
            raise ArgumentTypeError(
                f"{call}: got {type(source).__name__}, which has no rows; pass a data set, a list of "
                "examples, or arrays that have a row for each, as in DataLoader((inputs, labels))"
            )
        columns.append(column)
    if len({len(x) for x in columns}) != 1:
        shapes = [x.shape for x in columns]
        raise ShapeError(f"{call}: needs arrays with the same number of rows, not of shapes {shapes}")
    return columns
