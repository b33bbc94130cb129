"""Batches of images that pass through augmenters, from a .rec file or from a list of files."""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import ArgumentError, PathLike, ShapeError, as_path, reporting
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import recordio
from treadle.compat.mxnet._pictures import read_list
from treadle.compat.mxnet.image._augmenters import CreateAugmenter
from treadle.compat.mxnet.image._files import imdecode
from treadle.compat.mxnet.io._batches import DataBatch, DataIter

Sample = tuple[nd.NDArray, Any]


class ImageIter(DataIter):
    """Further options are those of `CreateAugmenter`. Each step is a method that a subclass can replace."""

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        name = type(self).__name__
        if not (path_imgrec or path_imglist or imglist is not None):
            raise ArgumentError(f"{name}: needs path_imgrec, path_imglist or imglist")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ArgumentError(f"{name}: {last_batch_handle=} is not 'pad', 'discard' or 'roll_over'")
        if batch_size < 1 or not 0 <= part_index < num_parts:
            raise ArgumentError(
                f"{name}: needs a positive {batch_size=}, and {part_index=} below {num_parts=}"
            )
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.path_root = tuple(data_shape), label_width, path_root
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.provide_data = [(data_name, (batch_size, *data_shape))]
        self.provide_label: Any = [(label_name, (batch_size, label_width)[: 1 + (label_width > 1)])]
        self.auglist = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list

        listed: dict[Any, Any] = {
            str(n): (np.ravel(row[:-1]), row[-1]) for n, row in enumerate(imglist or (), 1)
        }
        listed = read_list(as_path(name, path_imglist)) if path_imglist else listed
        self.imglist = {
            key: (np.asarray(label, dtype), file) for key, (label, file) in listed.items()
        } or None
        self.imgrec: Any = None
        keys = list(listed)
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self._offsets, keys = self.imgrec.idx, self.imgrec.keys
        elif path_imgrec:  # as in MXNet, a list's labels need the index
            self.imgrec, self.imglist = recordio.MXRecordIO(path_imgrec, "r"), None
            self._offsets = dict(enumerate(self.imgrec._offsets()))
            keys = list(self._offsets)
        self.num_image = len(keys) // num_parts
        self.seq = keys[part_index * self.num_image :][: self.num_image]
        self._left_over: list[Sample] = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur, self._finished = 0, False

    def hard_reset(self) -> None:
        """Start again, and forget the images that were to roll over."""
        self._left_over = []
        self.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """A label, and the bytes of an image."""
        if self.cur >= len(self.seq):
            raise StopIteration
        key, self.cur = self.seq[self.cur], self.cur + 1
        if self.imgrec is None:
            label, file = (self.imglist or {})[key]
            return nd.array(label, dtype=label.dtype), self.read_image(file)
        header, encoded = recordio.unpack(self.imgrec._read_at(self._offsets[key]))
        return (self.imglist[key][0] if self.imglist else header.label), encoded

    def read_image(self, fname: PathLike) -> bytes:
        with reporting("read", path := Path(self.path_root or "", fname)):
            return path.read_bytes()

    def imdecode(self, s: bytes) -> nd.NDArray:
        try:
            return imdecode(s)
        except FormatError as error:
            key = self.seq[self.cur - 1]
            raise type(error)(f"at image {self.imglist[key][1] if self.imglist else key}, {error}") from None

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ShapeError(f"{type(self).__name__}: data_shape is (3, height, width), not {data_shape}")

    def check_valid_image(self, data: Any) -> None:
        """A subclass raises RuntimeError here to have an image skipped."""

    def augmentation_transform(self, data: Any, *label: Any) -> Any:
        for step in self.auglist:
            data = step(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        return datum.transpose((2, 0, 1))

    def _prepared(self, image: nd.NDArray, label: Any) -> Sample:
        shape = self.provide_label[0][1][1:]
        if np.size(label := np.asarray(label)) not in (1, self.label_width):
            raise ShapeError(f"an image has {np.size(label)} labels, but label_width is {self.label_width}")
        return self.augmentation_transform(image), np.resize(label, shape)

    def _fill(self, samples: list[Sample]) -> None:
        """Until there is a batch, or the pass ends."""
        while len(samples) < self.batch_size:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                return
            image = self.imdecode(encoded)
            try:
                self.check_valid_image(image)
                image, label = self._prepared(image, label)
            except RuntimeError as error:
                if type(error) not in (RuntimeError, NoObjectsError):
                    raise
                logging.debug("Skipped an image: %s", error)
                continue
            image = self.postprocess_data(image).astype("float32", copy=False)
            image.wait_to_read()
            samples.append((image, label))

    def next(self) -> DataBatch:
        if self._finished:
            raise StopIteration
        samples, self._left_over = self._left_over, []
        carried = len(samples)
        self._fill(samples)
        pad = self.batch_size - len(samples)
        self._finished = pad > 0
        if pad and (self.last_batch_handle != "pad" or not samples):
            self._left_over = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        for _ in range(pad):  # each pass adds at least one image, unless a subclass skips them all
            if len(samples) < self.batch_size:
                self.cur = 0
                self._fill(samples)
        images, labels = zip(*samples, strict=True)
        if shapes := {x.shape for x in images} - {self.data_shape}:
            raise ShapeError(f"the augmenters gave shape {shapes.pop()}, but data_shape is {self.data_shape}")
        pad = pad or (carried and self.batch_size - carried)
        return DataBatch(
            [nd.array(np.stack([x.asnumpy() for x in images]))], [nd.array(np.stack(labels))], pad
        )


class NoObjectsError(FormatError, RuntimeError):
    """A label has no box."""
