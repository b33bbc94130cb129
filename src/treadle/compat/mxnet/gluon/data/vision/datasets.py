"""Labelled images in local files. Nothing is downloaded."""

import gzip
import math
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import Array, MissingFileError, PathLike, as_path, reporting
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import image, recordio
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.gluon.data._datasets import Dataset, RecordFileDataset

__all__ = ["MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

_Transform = Callable[[Any, Any], Any] | None


def _sample(transform: _Transform, pixels: Any, label: Any) -> Any:
    return (pixels, label) if transform is None else transform(pixels, label)


def _read_idx(folder: Path, stem: str, rank: int) -> Array:
    """An IDX file of bytes: a header that ends in the count of axes, their sizes, and the data."""
    names = [f"{stem}{joint}idx{rank}-ubyte{suffix}" for joint in "-." for suffix in (".gz", "")]
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        raise MissingFileError(f"{folder} has no {names[0]}; Treadle downloads nothing, so put it there")
    with reporting("read", path):
        data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        header, *shape = struct.unpack_from(f">{1 + rank}I", data)
    except (EOFError, OSError, struct.error, zlib.error) as error:
        raise FormatError(f"{path} is damaged or cut off: {error}") from None
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * rank)
    if header != 0x800 + rank or values.size != math.prod(shape):
        raise FormatError(f"{path} is not a whole IDX file of bytes with {rank} axes")
    return values.reshape(shape)


class MNIST(Dataset):
    """Images of shape (28, 28, 1) in uint8, with int32 labels."""

    _root = "~/.mxnet/datasets/mnist"

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: _Transform = None
    ) -> None:
        folder = as_path(type(self).__name__, root or self._root).expanduser()
        part = "train" if train else "t10k"
        self._pixels = _read_idx(folder, f"{part}-images", 3)[..., None]
        self._label = _read_idx(folder, f"{part}-labels", 1).astype(np.int32)
        self._transform = transform
        if len(self._pixels) != len(self._label):
            raise FormatError(f"{folder} has {len(self._pixels)} images, but {len(self._label)} labels")

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._transform, nd.array(self._pixels[idx], dtype=np.uint8), self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class FashionMNIST(MNIST):
    _root = "~/.mxnet/datasets/fashion-mnist"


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
