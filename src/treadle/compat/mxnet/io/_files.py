"""The iterators over files, which MXNet wrote in C++.

As there, options come by keyword, perhaps as text, and those that an iterator does not know are passed over.
"""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from treadle import FormatError, TreadleError
from treadle.compat._engine import Array, Dialect, Schema, reporting
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._operators.table import Ints, _reader, require
from treadle.compat.mxnet._pictures import read_idx
from treadle.compat.mxnet.base import as_mxnet_error
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, WholeBatches

_OPTIONS = Dialect("option", _reader, ignores=lambda name: True)


@dataclass(kw_only=True)
class Batching:
    batch_size: int
    round_batch: bool = True
    data_name: str = "data"
    label_name: str = "softmax_label"
    num_parts: int = 1
    part_index: int = 0

    def part_of(self, count: int) -> slice:
        require(
            0 <= self.part_index < self.num_parts, f"there is no part {self.part_index} of {self.num_parts}"
        )
        return slice(*(count * n // self.num_parts for n in (self.part_index, self.part_index + 1)))


def files_in(paths: str) -> list[Path]:
    """A folder stands for its files, and semicolons part several paths."""
    found = [sorted(x.iterdir()) if x.is_dir() else [x] for x in map(Path, paths.split(";"))]
    return list(itertools.chain(*found))


class MXDataIter(WholeBatches):
    """A short last batch is filled from the next pass, which with `round_batch` then begins after those."""

    _Options: ClassVar[type[Batching]]
    _count: int

    def __init__(self, **kwargs: Any) -> None:
        try:
            given = Schema(_OPTIONS, self._Options).read({k: x for k, x in kwargs.items() if x is not None})
        except TreadleError as error:
            raise as_mxnet_error(type(self).__name__, error) from None
        self._options: Any = self._Options(**given)
        super().__init__(self._options.batch_size)
        require(self.batch_size > 0, f"{type(self).__name__}: batch_size must be positive")
        self._open()
        require(self._count, f"{type(self).__name__}: there are no samples for a batch of {self.batch_size}")
        self._order, self._cursor, self._wrapped = self._pass(), 0, False
        data, label, _ = self._load(np.resize(self._order, self.batch_size))
        self.provide_data = [DataDesc(self._options.data_name, data.shape, data.dtype)]
        self.provide_label = [DataDesc(self._options.label_name, _squeezed(label).shape, label.dtype)]

    def _open(self) -> None:
        raise NotImplementedError

    def _load(self, rows: Array) -> tuple[nd.NDArray, nd.NDArray, Array]:
        """Those samples' data, labels and numbers."""
        raise NotImplementedError

    def _pass(self) -> Array:
        return np.arange(self._count)

    def reset(self) -> None:
        if not (self._wrapped and self._options.round_batch):
            self._order, self._cursor = self._pass(), 0
        self._wrapped = False

    def _following(self) -> DataBatch | None:
        rows = self._order[self._cursor :][: self.batch_size]
        if self._wrapped or not len(rows):
            return None
        self._cursor += len(rows)
        if pad := self.batch_size - len(rows):
            self._order, self._cursor, self._wrapped = self._pass(), pad % self._count, True
            rows = np.concatenate([rows, np.resize(self._order, pad)])
        data, label, numbers = self._load(rows)
        return DataBatch([data], [_squeezed(label)], pad, numbers.astype(np.uint64))

    def getdata(self) -> Any:
        return self.current_batch.data[0]

    def getlabel(self) -> Any:
        return self.current_batch.label[0]


def _squeezed(label: nd.NDArray) -> nd.NDArray:
    return label.reshape(-1) if label.shape[1:] == (1,) else label


@dataclass(kw_only=True)
class _MNIST(Batching):
    image: str = "./train-images-idx3-ubyte"
    label: str = "./train-labels-idx1-ubyte"
    batch_size: int = 128
    shuffle: bool = True
    flat: bool = False
    seed: int = 0


class MNISTIter(MXDataIter):
    """Pixels over 256. The samples are shuffled once, and a short last batch is left out."""

    _Options = _MNIST

    def _open(self) -> None:
        given = self._options
        self._images, self._labels = read_idx(Path(given.image), 3), read_idx(Path(given.label), 1)
        if len(self._images) != len(self._labels):
            raise FormatError(f"{given.image} has {len(self._images)} images for {len(self._labels)} labels")
        self._rows = np.arange(len(self._labels))[given.part_of(len(self._labels))]
        if given.shuffle:
            np.random.default_rng(given.seed % 2**32).shuffle(self._rows)
        self._count = len(self._rows) // self.batch_size * self.batch_size

    def _load(self, rows: Array) -> tuple[nd.NDArray, nd.NDArray, Array]:
        images = nd.array(self._images[rows := self._rows[rows], None]) / 256
        return images.flatten() if self._options.flat else images, nd.array(self._labels[rows]), rows


@dataclass(kw_only=True)
class _CSV(Batching):
    data_csv: str
    data_shape: Ints
    label_csv: str = "NULL"
    label_shape: Ints = (1,)
    dtype: Literal["float32", "int32", "int64"] = "float32"


class _Lines:
    """The rows of CSV files. Only their places are held, so the files may be larger than memory."""

    def __init__(self, paths: str, shape: Ints, dtype: str) -> None:
        self._files, self._shape, self._dtype = files_in(paths), shape, dtype
        places = []
        for number, path in enumerate(self._files):
            with reporting("read", path), path.open("rb") as file:
                starts = (file.tell() - len(line) for line in iter(file.readline, b"") if not line.isspace())
                places.append(np.fromiter(((number, start) for start in starts), (np.int64, 2)))
        self.places = np.concatenate(places) if places else np.empty((0, 2), np.int64)

    def read(self, rows: Array) -> nd.NDArray:
        tables = []
        for number, places in itertools.groupby(self.places[rows].tolist(), lambda place: place[0]):
            with reporting("read", path := self._files[number]), path.open("rb") as file:
                lines = [(file.seek(start), file.readline())[1] for _, start in places]
            try:
                fields = [
                    line.removeprefix(b"\xef\xbb\xbf").strip().removesuffix(b",").split(b",")
                    for line in lines
                ]
                tables.append(np.array([[x or b"0" for x in row] for row in fields], self._dtype))
                tables[-1] = tables[-1].reshape(len(lines), *self._shape)
            except (OverflowError, ValueError) as error:
                count = math.prod(self._shape)
                raise FormatError(
                    f"{path}: each line should be {count} numbers of {self._dtype}: {error}"
                ) from None
        return nd.array(np.concatenate(tables), dtype=self._dtype)


class CSVIter(MXDataIter):
    """A line is a sample. Without `label_csv`, the labels are zeros."""

    _Options = _CSV

    def _open(self) -> None:
        given = self._options
        self._data = _Lines(given.data_csv, given.data_shape, given.dtype)
        self._labels = (
            None if given.label_csv == "NULL" else _Lines(given.label_csv, given.label_shape, given.dtype)
        )
        self._count = len(self._data.places)
        if self._labels is not None and len(self._labels.places) < self._count:
            raise FormatError(
                f"{given.label_csv} has {len(self._labels.places)} lines for {self._count} samples"
            )

    def _load(self, rows: Array) -> tuple[nd.NDArray, nd.NDArray, Array]:
        labels = self._labels.read(rows) if self._labels else nd.zeros(len(rows), dtype=self._options.dtype)
        return self._data.read(rows), labels, rows
