"""Augmenters that move an image's boxes with it.

A label is a NumPy array with a row for each object: its class, and then its left, top, right and bottom, as
shares of the image's sides.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, Array
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.image._augmenters import (
    Described,
    ForceResizeAug,
    ResizeAug,
    augmenter,
    colour_steps,
)
from treadle.compat.mxnet.image._geometry import copyMakeBorder, fixed_crop

# fmt: off
__all__ = [
    "CreateDetAugmenter", "CreateMultiRandCropAugmenter", "DetAugmenter", "DetBorrowAug",
    "DetHorizontalFlipAug", "DetRandomCropAug", "DetRandomPadAug", "DetRandomSelectAug",
]
# fmt: on


class DetAugmenter(Described):
    """Subclass it and define `__call__(src, label)`, which returns both."""


def _with_boxes(function: Callable[..., Any]) -> Any:
    return augmenter(function, DetAugmenter)


class DetBorrowAug(DetAugmenter):
    """An augmenter that leaves the boxes where they are."""

    def __init__(self, augmenter: Any) -> None:
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, *sample: Any) -> Any:
        return self.augmenter(sample[0]), sample[1]


class DetRandomSelectAug(DetAugmenter):
    """One of the augmenters, or with probability `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        self.aug_list, self.skip_prob = as_list(aug_list), skip_prob

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [x.dumps() for x in self.aug_list]]

    def __call__(self, *sample: Any) -> Any:
        if random.random() < self.skip_prob or not self.aug_list:
            return sample
        random.shuffle(self.aug_list)
        return self.aug_list[0](*sample)


@_with_boxes
def DetHorizontalFlipAug(src: Any, label: Array, /, p: float) -> Any:
    if random.random() >= p:
        return src, label
    label = label.copy()
    label[:, [1, 3]] = 1 - label[:, [3, 1]]
    return src.flip(axis=1), label


def _range(given: Any) -> tuple[float, float]:
    return (given, given) if np.isscalar(given) else tuple(given)


def _areas(label: Array) -> Array:
    return np.maximum(label[:, 3:5] - label[:, 1:3], 0).prod(axis=1)  # type: ignore[no-any-return]


def _seen_from(label: Array, corner: Sequence[int], part: Sequence[int], whole: Sequence[int]) -> Array:
    """The boxes as shares of a window on the image, cut to it."""
    moved = label.copy()
    moved[:, 1:5] = np.clip((label[:, 1:5] * np.tile(whole, 2) - np.tile(corner, 2)) / np.tile(part, 2), 0, 1)
    return moved


def _between(low: int, high: int) -> int:
    return random.randint(low, high) if low < high else high


@_with_boxes
def DetRandomCropAug(
    src: Any,
    label: Array,
    /,
    min_object_covered: float = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: float = 0.3,
    max_attempts: int = 50,
) -> Any:
    """A part that covers enough of each object that it touches. Those too little covered are dropped."""
    height, width, _ = src.shape
    least, most = (share * height * width for share in _range(area_range))
    for _ in range(max_attempts if 0 < most >= least and min(_range(aspect_ratio_range)) > 0 else 0):
        ratio = random.uniform(*_range(aspect_ratio_range))
        low, high = (round(math.sqrt(area / ratio)) for area in (least, most))
        h = _between(low, min(high, int((width + 0.4999999) / ratio), height))
        h += h * round(h * ratio) < least
        h -= h * round(h * ratio) > most
        if not (least <= h * (w := round(h * ratio)) <= most and w <= width and h <= height):
            continue
        y, x = random.randint(0, height - h), random.randint(0, width - w)
        if w * h < 2:
            continue
        moved, pixels = _seen_from(label, (x, y), (w, h), (width, height)), _areas(label) * width * height
        covered = _areas(moved) * w * h / np.maximum(pixels, 1e-12)
        touched, kept = covered[(pixels > 2) & (covered > 0)], covered > max(min_eject_coverage, 0)
        if touched.size and touched.min() > min_object_covered and kept.any():
            return fixed_crop(src, x, y, w, h), moved[kept]
    return src, label


@_with_boxes
def DetRandomPadAug(
    src: Any,
    label: Array,
    /,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (1.0, 3.0),
    max_attempts: int = 50,
    pad_val: Any = (128, 128, 128),
) -> Any:
    """The image somewhere on a larger one."""
    (height, width, _), (least, most) = src.shape, _range(area_range)
    for _ in range(max_attempts if 1 < most >= least and min(_range(aspect_ratio_range)) > 0 else 0):
        ratio = random.uniform(*_range(aspect_ratio_range))
        low, high = (round(math.sqrt(share * height * width / ratio)) for share in (least, most))
        h = _between(
            max(low if round(low * ratio) >= width else int((width + 0.499999) / ratio), height), high
        )
        if min(h - height, (w := round(h * ratio)) - width) >= 2:
            y, x = random.randint(0, h - height), random.randint(0, w - width)
            padded = copyMakeBorder(src, y, h - y - height, x, w - x - width, values=np.resize(pad_val, 3))
            return padded, _seen_from(label, (-x, -y), (w, h), (width, height))
    return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among crops. Each option is one value for all of them, or a list with one for each."""
    options = [min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts]
    lists = [x if isinstance(x, list) else [x] for x in options]
    if not {1, count := max(map(len, lists))}.issuperset(map(len, lists)):
        raise ArgumentError(f"the crops' options must be lists of one length, not {options}")
    return DetRandomSelectAug(
        [DetRandomCropAug(*[x[n % len(x)] for x in lists]) for n in range(count)], skip_prob
    )


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[Any]:
    """`rand_crop` and `rand_pad` are probabilities."""
    steps: list[Any] = [DetBorrowAug(ResizeAug(resize, inter_method))] * (resize > 0)
    if rand_crop > 0:
        options = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*options, 1 - rand_crop))
    steps += [DetHorizontalFlipAug(0.5)] * bool(rand_mirror)
    if rand_pad > 0:
        pad = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug([pad], 1 - rand_pad))
    colours = colour_steps(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray)
    return [
        *steps,
        *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *colours]),
    ]
