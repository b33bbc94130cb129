"""Batches of images from .rec files."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Literal

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import Array
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import recordio
from treadle.compat.mxnet._operators import pixels
from treadle.compat.mxnet._operators.table import require
from treadle.compat.mxnet._pictures import decode, read_list
from treadle.compat.mxnet.io._augmenting import Colours, Geometry
from treadle.compat.mxnet.io._files import Batching, MXDataIter, files_in

_COLOR_FLAGS = {1: 0, 3: 1, 4: -1}


@dataclass(kw_only=True)
class _Records(Batching, Geometry, Colours):
    path_imgrec: str
    path_imgidx: str = ""
    path_imglist: str = ""
    label_width: int = 1
    shuffle: bool = False
    seed: int = 0
    seed_aug: int | None = None
    mean_img: str = ""
    preprocess_threads: int = 4
    aug_seq: Literal["aug_default"] = "aug_default"
    dtype: Literal["float32", "float16", "float64", "uint8", "int8"] = "float32"


class ImageRecordIter(MXDataIter):
    """Decoded, augmented and normalized images, as RGB with the channels first."""

    _Options = _Records

    def _open(self) -> None:
        given = self._options
        shape = given.data_shape
        require(
            len(shape) == 3 and shape[0] in _COLOR_FLAGS,
            f"data_shape {shape} is not (1, 3 or 4, height, width)",
        )
        if given.path_imgidx:
            self._files: list[Any] = [recordio.MXIndexedRecordIO(given.path_imgidx, given.path_imgrec, "r")]
            places = [(0, offset) for offset in sorted(self._files[0].idx.values())]
        else:
            self._files = [recordio.MXRecordIO(path, "r") for path in files_in(given.path_imgrec)]
            places = [(number, x) for number, file in enumerate(self._files) for x in file._offsets()]
        self._places = np.array(places[given.part_of(len(places))], np.int64)
        self._count = len(self._places)
        self._listed = read_list(Path(given.path_imglist)) if given.path_imglist else None
        self._shuffler = np.random.default_rng(given.seed % 2**32)
        # Without `seed_aug`, the augmentation follows `mx.random.seed`.
        seed = nd.random.randint(0, 2**31 - 1).asscalar() if given.seed_aug is None else given.seed_aug
        self._chance = np.random.default_rng(int(seed) % 2**32)
        self._decoders = ThreadPoolExecutor(max(given.preprocess_threads, 1))
        self._mean = (
            self._mean_image() if given.mean_img and self._count else given.per_channel("mean", shape[0])
        )

    def _pass(self) -> Array:
        return self._shuffler.permutation(self._count) if self._options.shuffle else super()._pass()

    def _mean_image(self) -> Tensor:
        """From its file, which is written first if there is none."""
        given = self._options
        if not Path(given.mean_img).exists():
            total = tr.zeros((), tr.float64)
            for start in range(0, self._count, self.batch_size):
                images = self._images(np.arange(start, min(start + self.batch_size, self._count)))[0]
                tr.eval(total := total + tr.sum(tr.astype(images, tr.float64), 0))
            mean = tr.astype(tr.moveaxis(total, -1, 0) / self._count, tr.float32)
            nd.save(given.mean_img, {"mean_img": nd.NDArray(mean)})
        saved = nd.load(given.mean_img)
        arrays = list(saved.values()) if isinstance(saved, dict) else saved
        require(
            [x.shape for x in arrays] == [given.data_shape],
            f"{given.mean_img} is not one image of {given.data_shape}",
        )
        return tr.moveaxis(tr.astype(arrays[0]._tensor, tr.float32), 0, -1)

    def _decoded(self, record: bytes) -> tuple[recordio.IRHeader, Array]:
        (header, encoded), channels = recordio.unpack(record), self._options.data_shape[0]
        image = np.atleast_3d(decode(f"image {header.id}", encoded, _COLOR_FLAGS[channels]))
        require(
            image.shape[2] == channels, f"image {header.id} has {image.shape[2]} channels, not {channels}"
        )
        return header, image

    def _label(self, header: recordio.IRHeader) -> Array:
        require(self._listed is None or header.id in self._listed, f"path_imglist lacks image {header.id}")
        width = self._options.label_width
        label = np.ravel(header.label if self._listed is None else self._listed[header.id][0][:width])
        require(label.size == width, f"image {header.id} has {label.size} labels, but label_width is {width}")
        return label

    def _images(self, rows: Array) -> tuple[Tensor, list[recordio.IRHeader]]:
        records = [self._files[number]._read_at(offset) for number, offset in self._places[rows].tolist()]
        chance, headers, framed = Random(int(self._chance.integers(2**62))), [], []
        for header, image in self._decoders.map(self._decoded, records):
            headers.append(header)
            framed.append(self._options.framed(image, chance))
        return self._options.tinted(tr.asarray(np.stack(framed)), self._chance), headers

    def _load(self, rows: Array) -> tuple[nd.NDArray, nd.NDArray, Array]:
        (images, headers), dtype = self._images(rows), np.dtype(self._options.dtype)
        if dtype == np.int8:
            images = pixels.stored(tr.astype(images, tr.float32) - tr.floor(self._mean + 0.5), dtype)
        elif dtype != np.uint8:
            images = tr.astype(self._options.normalized(images, self._mean, self._chance), dtype)
        tr.eval(images := tr.moveaxis(images, -1, 1))
        labels = nd.array(np.stack(list(map(self._label, headers))))
        return nd.NDArray(images), labels, np.array([x.id for x in headers], np.uint64)


class ImageRecordUInt8Iter(ImageRecordIter):
    """Bytes, which are not normalized."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "uint8"})


class ImageRecordInt8Iter(ImageRecordIter):
    """Signed bytes, from which only the mean is taken."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "int8"})
