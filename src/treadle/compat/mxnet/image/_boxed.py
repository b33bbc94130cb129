"""Batches of images with the boxes of their objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import Array, PathLike, ShapeError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.image._detection import CreateDetAugmenter
from treadle.compat.mxnet.image._iterators import ImageIter, NoObjectsError, Sample


class ImageDetIter(ImageIter):
    """A stored label is the header's length, an object's length, the rest of the header, and the objects.

    In a batch, each image has as many rows as the fullest, of which those to spare are -1.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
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
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        sources = path_imgrec, path_imglist, path_root, path_imgidx, shuffle, part_index, num_parts
        steps = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        names = data_name, label_name, "float32", last_batch_handle
        super().__init__(batch_size, data_shape, 1, *sources, steps, imglist, *names)
        self.reset()
        shapes = [self._parse_label(self.next_sample()[0]).shape for _ in self.seq]
        self.label_shape: tuple[int, ...] = max(shapes, default=(0, 5))
        self.reshape(None, self.label_shape)
        self.reset()

    def _parse_label(self, label: Any) -> Array:
        flat = np.ravel(np.asarray(label))
        start, width = (int(x) for x in flat[:2]) if flat.size >= 7 else (0, 0)
        if width < 5 or start < 2 or flat[start:].size % width:
            raise FormatError(
                f"a label of {flat.size} numbers that begins {flat[:2]} is not a header and objects"
            )
        return _with_area(flat[start:].reshape(-1, width))

    def augmentation_transform(self, data: Any, *label: Any) -> Any:
        sample = data, *label
        for step in self.auglist:
            sample = step(*sample)
        return sample

    def _prepared(self, image: nd.NDArray, label: Any) -> Sample:
        image, boxes = self.augmentation_transform(image, self._parse_label(label))
        _with_area(boxes[boxes[:, 0] >= 0])
        return image, np.pad(boxes, ((0, self.label_shape[0] - len(boxes)), (0, 0)), constant_values=-1)

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        if tuple(label_shape[1:]) != self.label_shape[1:] or label_shape[0] < self.label_shape[0]:
            raise ShapeError(
                f"the labels of shape {self.label_shape} can only gain rows, not become {label_shape}"
            )

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give both iterators the larger number of rows."""
        shape = max(self.label_shape, it.label_shape)
        for iterator in (self, it):
            iterator.reshape(None, shape)
        return it


def _with_area(boxes: Array) -> Array:
    real: Array = boxes[(boxes[:, 3:5] > boxes[:, 1:3]).all(axis=1)]
    if not len(real):
        raise NoObjectsError("an image has no box with an area")
    return real
