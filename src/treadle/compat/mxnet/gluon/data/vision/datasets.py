"""Labelled images in local files. Nothing is downloaded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import Array, MissingFileError, PathLike, as_path, reporting
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import image, recordio
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._pictures import read_idx
from treadle.compat.mxnet.gluon._folders import folder_of
from treadle.compat.mxnet.gluon.data._datasets import Dataset, RecordFileDataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

_Transform = Callable[[Any, Any], Any] | None


def _sample(transform: _Transform, pixels: Any, label: Any) -> Any:
    return (pixels, label) if transform is None else transform(pixels, label)


def _first_file(folder: Path, *names: str) -> Path:
    if (path := next((folder / name for name in names if (folder / name).is_file()), None)) is None:
        raise MissingFileError(f"{folder} has no {names[0]}; Treadle downloads nothing, so put it there")
    return path


class _Stored(Dataset):
    """Images of shape (height, width, channels) in uint8, with int32 labels."""

    _folder: str

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: _Transform = None
    ) -> None:
        folder, self._transform = folder_of(root, "datasets", self._folder), transform
        self._pixels, labels = self._read(folder, train)
        self._label = labels.astype(np.int32)
        if len(self._pixels) != len(self._label):
            raise FormatError(f"{folder} has {len(self._pixels)} images, but {len(self._label)} labels")

    def _read(self, folder: Path, train: bool) -> tuple[Array, Array]:
        raise NotImplementedError

    @property
    def _data(self) -> nd.NDArray:
        """Scripts take all the images from here."""
        return nd.array(self._pixels, dtype=np.uint8)

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._transform, nd.array(self._pixels[idx], dtype=np.uint8), self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_Stored):
    _folder = "mnist"

    def _read(self, folder: Path, train: bool) -> tuple[Array, Array]:
        def read(kind: str, rank: int) -> Array:
            stem = f"{'train' if train else 't10k'}-{kind}"
            names = [f"{stem}{joint}idx{rank}-ubyte{suffix}" for joint in "-." for suffix in (".gz", "")]
            return read_idx(_first_file(folder, *names), rank)

        return read("images", 3)[..., None], read("labels", 1)


class FashionMNIST(MNIST):
    _folder = "fashion-mnist"


class CIFAR10(_Stored):
    """From the binary files, whose rows are the labels and then three planes of 32 by 32."""

    _folder, _unpacked, _labels, _chosen = "cifar10", "cifar-10-batches-bin", 1, 0

    def _stems(self, train: bool) -> list[str]:
        return [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]

    def _read(self, folder: Path, train: bool) -> tuple[Array, Array]:
        tables, width = [], self._labels + 3 * 32 * 32
        for stem in self._stems(train):
            with reporting(
                "read", path := _first_file(folder, f"{stem}.bin", f"{self._unpacked}/{stem}.bin")
            ):
                values = np.fromfile(path, np.uint8)
            if not values.size or values.size % width:
                raise FormatError(f"{path} is not whole rows of {width} bytes")
            tables.append(values.reshape(-1, width))
        rows = np.concatenate(tables)
        return rows[:, self._labels :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, self._chosen]


class CIFAR100(CIFAR10):
    _folder, _unpacked, _labels = "cifar100", "cifar-100-binary", 2

    def __init__(
        self,
        root: PathLike | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: _Transform = None,
    ) -> None:
        self._chosen = int(fine_label)
        super().__init__(root, train, transform)

    def _stems(self, train: bool) -> list[str]:
        return ["train" if train else "test"]


class ImageRecordDataset(RecordFileDataset):
    def __init__(self, filename: PathLike, flag: int = 1, transform: _Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        header, encoded = recordio.unpack(super().__getitem__(idx))
        return _sample(self._transform, image.imdecode(encoded, self._flag), header.label)


class ImageFolderDataset(Dataset):
    """JPEG and PNG files in a folder for each class. `synsets` names the classes, in the order of labels."""

    def __init__(self, root: PathLike, flag: int = 1, transform: _Transform = None) -> None:
        self._flag, self._transform = flag, transform
        with reporting("read", root):
            folders = sorted(
                x for x in as_path("ImageFolderDataset", root).expanduser().iterdir() if x.is_dir()
            )
            self.synsets = [folder.name for folder in folders]
            self.items = [
                (str(path), label)
                for label, folder in enumerate(folders)
                for path in sorted(folder.iterdir())
                if path.suffix.lower() in (".jpg", ".jpeg", ".png") and not path.name.startswith("._")
            ]

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _sample(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)


explain_module(__name__)
