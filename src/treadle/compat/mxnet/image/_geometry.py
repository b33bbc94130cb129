"""Resizing, cropping and rotating. Sizes are (width, height), and choices follow Python's `random`."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._operators import OPERATORS, pixels
from treadle.compat.mxnet.base import numeric_types
from treadle.compat.mxnet.ndarray._calls import call

# fmt: off
__all__ = [
    "center_crop", "color_normalize", "copyMakeBorder", "fixed_crop", "imresize", "imrotate", "random_crop",
    "random_rotate", "random_size_crop", "resize_short", "scale_down",
]
# fmt: on

Size = Sequence[int]
Cropped = tuple[nd.NDArray, tuple[int, int, int, int]]
"""The part, and its left, top, width and height in the whole."""


def size_of(name: str, image: nd.NDArray) -> tuple[int, int]:
    if image.ndim not in (3, 4):
        raise ShapeError(f"{name}: needs (height, width, channels) or a batch of that, not {image.shape}")
    return image.shape[-2], image.shape[-3]


def imresize(src: nd.NDArray, w: int, h: int, interp: int = 1, out: nd.NDArray | None = None) -> Any:
    """Integer pixels are rounded, and kept within their dtype's range."""
    method = pixels.method_for(interp, size_of("imresize", src), (w, h), random)
    return call(OPERATORS["_cvimresize"], src, w, h, method, out=out)


def copyMakeBorder(
    src: nd.NDArray, top: int, bot: int, left: int, right: int, *args: Any, **kwargs: Any
) -> Any:
    return call(OPERATORS["_cvcopyMakeBorder"], src, top, bot, left, right, *args, **kwargs)


def resize_short(src: nd.NDArray, size: int, interp: int = 2) -> Any:
    """The same proportions, with `size` as the shorter side."""
    sides = size_of("resize_short", src)
    width, height = (side * size // min(sides) for side in sides)
    return imresize(src, width, height, interp)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, or the largest of its proportions that fits in `src_size`."""
    (most_width, most_height), (width, height) = src_size, size
    if width <= most_width and height <= most_height:
        return int(width), int(height)
    if width * most_height > height * most_width:
        return most_width, int(height * most_width // width)
    return int(width * most_height // height), most_height


def fixed_crop(
    src: nd.NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> Any:
    part = src[..., y0 : y0 + h, x0 : x0 + w, :]
    return part if size is None or (w, h) == tuple(size) else imresize(part, size[0], size[1], interp)


def _cropped(src: nd.NDArray, part: Size, size: Size, interp: int, at_random: bool) -> Cropped:
    spare = (whole - side for whole, side in zip(size_of("crop", src), part, strict=True))
    left, top = (random.randint(0, x) if at_random else x // 2 for x in spare)
    return fixed_crop(src, left, top, part[0], part[1], size, interp), (left, top, part[0], part[1])


def center_crop(src: nd.NDArray, size: Size, interp: int = 2) -> Cropped:
    """From an image that is too small, the largest part of the same proportions is enlarged."""
    return _cropped(src, scale_down(size_of("center_crop", src), size), size, interp, False)


def random_crop(src: nd.NDArray, size: Size, interp: int = 2) -> Cropped:
    return _cropped(src, scale_down(size_of("random_crop", src), size), size, interp, True)


def random_size_crop(
    src: nd.NDArray, size: Size, area: Any = None, ratio: Any = None, interp: int = 2, min_area: Any = None
) -> Cropped:
    """A part with a share of the `area`, and a `ratio` of width to height, from those ranges."""
    (width, height), area = size_of("random_size_crop", src), area if min_area is None else min_area
    if area is None or ratio is None:
        raise ArgumentTypeError("random_size_crop: needs an area and a ratio")
    for _ in range(10):
        wanted = random.uniform(*((area, 1.0) if np.isscalar(area) else area)) * width * height
        aspect = math.exp(random.uniform(*map(math.log, ratio)))
        part = round(math.sqrt(wanted * aspect)), round(math.sqrt(wanted / aspect))
        if 0 < part[0] <= width and 0 < part[1] <= height:
            return _cropped(src, part, size, interp, True)
    return center_crop(src, size, interp)


def color_normalize(src: nd.NDArray, mean: Any, std: Any = None) -> nd.NDArray:
    """As in MXNet, this writes to `src`."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def imrotate(src: nd.NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """For channels first. `zoom_in` leaves no corner empty, and `zoom_out` cuts none off."""
    one_angle = isinstance(rotation_degrees, numeric_types)
    if zoom_in and zoom_out:
        raise ArgumentError("imrotate: pass at most one of zoom_in and zoom_out")
    if src.dtype != np.float32:
        raise DTypeError(f"imrotate: needs float32, as ToTensor gives, not {np.dtype(src.dtype)}")
    if src.ndim == 3 and not one_angle:
        raise ArgumentTypeError("imrotate: one image takes one number as its angle")
    batch = src.expand_dims(0) if src.ndim == 3 else src
    if batch.ndim != 4 or not (one_angle or len(rotation_degrees) == len(batch)):
        raise ShapeError(f"imrotate: needs an image, or a batch with an angle for each, not {src.shape}")
    degrees = nd.array([rotation_degrees] * len(batch) if one_angle else rotation_degrees, src.context)
    cos, sin = degrees.radians().cos(), degrees.radians().sin()
    height, width = batch.shape[2:]
    reach = abs(cos) + abs(sin) * max(height / width, width / height)
    scale = reach if zoom_out else 1 / reach if zoom_in else 1
    aspect, zero = max(height - 1, 1) / max(width - 1, 1), nd.zeros_like(cos)
    rows = nd.stack(*[x * scale for x in (cos, -sin * aspect, zero, sin / aspect, cos, zero)], axis=1)
    turned = nd.BilinearSampler(batch, nd.GridGenerator(rows, "affine", (height, width)))
    return turned[0] if src.ndim == 3 else turned


def random_rotate(
    src: nd.NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> Any:
    """As in MXNet, the angles follow `np.random.seed`."""
    angles = np.random.uniform(angle_limits[0], angle_limits[1], None if src.ndim == 3 else len(src))
    return imrotate(src, angles, zoom_in, zoom_out)
