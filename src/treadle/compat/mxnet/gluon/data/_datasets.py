"""Samples by number."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from treadle.compat._engine import PathLike, ShapeError, UnsupportedError, as_path
from treadle.compat._gaps import Partial
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.recordio import MXIndexedRecordIO


class Dataset(Partial):
    """Subclass it and define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise UnsupportedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """Samples that have passed through `fn`: on each access, or once and now if not `lazy`."""

        def read(number: Any) -> Any:
            sample = self[number]
            return fn(*sample) if isinstance(sample, tuple) else fn(sample)

        derived = _Derived(read, len(self))
        return derived if lazy else SimpleDataset(list(derived))

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        return self.transform(lambda first, *rest: (fn(first), *rest) if rest else fn(first), lazy)

    def sample(self, sampler: Any) -> Dataset:
        chosen = list(sampler)
        return _Derived(lambda number: self[chosen[number]], len(chosen))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` runs of samples, whose lengths differ by one at most."""
        insist(0 <= index < num_shards, f"shard: {index=} is not one of {num_shards} shards")
        each, extra = divmod(len(self), num_shards)
        return self.sample(range(*(each * x + min(x, extra) for x in (index, index + 1))))

    def take(self, count: int | None) -> Dataset:
        return self.sample(range(len(self))[:count])

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        return self.sample(number for number, sample in enumerate(self) if fn(sample))


class _Derived(Dataset):
    def __init__(self, read: Callable[[Any], Any], length: int) -> None:
        self._read, self._length = read, length

    def __getitem__(self, idx: Any) -> Any:
        return self._read(idx)

    def __len__(self) -> int:
        return self._length


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class ArrayDataset(Dataset):
    """The rows of one array, or tuples of the rows of several."""

    def __init__(self, *args: Any) -> None:
        if len(set(lengths := list(map(len, args)))) != 1:
            raise ShapeError(f"ArrayDataset: needs arrays of the same length, but got lengths {lengths}")
        # An element of an NDArray has shape (1,), which would give labels an extra axis.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, idx: Any) -> Any:
        return tuple([x[idx] for x in self._data]) if len(self._data) > 1 else self._data[0][idx]

    def __len__(self) -> int:
        return len(self._data[0])


class RecordFileDataset(Dataset):
    """The records of a .rec file that has its .idx file beside it."""

    def __init__(self, filename: PathLike) -> None:
        path = as_path(type(self).__name__, filename)
        self._record = MXIndexedRecordIO(path.with_suffix(".idx"), path, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)
