"""Decoding images, with Pillow, and preparing them. An image has shape (height, width, channels)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import PathLike, ShapeError, UnsupportedError, as_path, reporting
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._modes import taping
from treadle.compat.mxnet.recordio import decode_image
from treadle.nn.functional import interpolate

__all__ = ["center_crop", "color_normalize", "imdecode", "imread", "imresize", "resize_short"]

_INTERPOLATIONS = {0: "nearest", 1: "bilinear", 2: "bicubic"}


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> nd.NDArray:
    """Pixels of shape (height, width, channels) in uint8: three channels, or one if `flag` is 0."""
    encoded = bytes(buf.asnumpy() if isinstance(buf, nd.NDArray) else buf)
    pixels = np.atleast_3d(decode_image("imdecode", encoded, int(bool(flag))))
    return nd.array(pixels if to_rgb else pixels[..., ::-1], dtype=np.uint8)


def imread(filename: PathLike, flag: int = 1, to_rgb: bool = True) -> nd.NDArray:
    with reporting("read", filename):
        return imdecode(as_path("imread", filename).read_bytes(), flag, to_rgb)


def size_of(name: str, image: nd.NDArray) -> tuple[int, int]:
    """Width and height."""
    if image.ndim not in (3, 4):
        raise ShapeError(f"{name}: needs (height, width, channels) or a batch of that, not {image.shape}")
    return image.shape[-2], image.shape[-3]


def interpolation_of(name: str, code: int) -> str:
    if code not in _INTERPOLATIONS:
        raise UnsupportedError(
            f"{name}: interpolation {code!r} is not implemented; these are: {_INTERPOLATIONS}"
        )
    return _INTERPOLATIONS[code]


def imresize(src: nd.NDArray, w: int, h: int, interp: int = 1) -> nd.NDArray:
    """Integer pixels are rounded, and kept within their dtype's range."""
    size_of("imresize", src)
    with taping():
        batch = tr.moveaxis(tr.astype(src._tensor, tr.float32).reshape(-1, *src.shape[-3:]), -1, 1)
        resized = tr.moveaxis(interpolate(batch, (h, w), mode=interpolation_of("imresize", interp)), 1, -1)
        if np.issubdtype(src.dtype, np.integer):
            resized = tr.clip(tr.floor(resized + 0.5), np.iinfo(src.dtype).min, np.iinfo(src.dtype).max)
        pixels = tr.astype(resized, src._tensor.dtype).reshape(*src.shape[:-3], *resized.shape[1:])
    return nd.NDArray(pixels, src.context)


def resize_short(src: nd.NDArray, size: int, interp: int = 2) -> nd.NDArray:
    """The same proportions, with `size` as the shorter side."""
    sides = size_of("resize_short", src)
    width, height = (side * size // min(sides) for side in sides)
    return imresize(src, width, height, interp)


def center_crop(
    src: nd.NDArray, size: Sequence[int], interp: int = 2
) -> tuple[nd.NDArray, tuple[int, int, int, int]]:
    """The middle `(width, height)`, and its left, top, width and height in `src`.

    From an image that is too small, the largest part of the same proportions is enlarged.
    """
    (most_width, most_height), (wanted_width, wanted_height) = size_of("center_crop", src), size
    width = min(wanted_width, most_width, wanted_width * most_height // wanted_height)
    height = min(wanted_height, most_height, wanted_height * most_width // wanted_width)
    left, top = (most_width - width) // 2, (most_height - height) // 2
    part = src[..., top : top + height, left : left + width, :]
    if (width, height) != (wanted_width, wanted_height):
        part = imresize(part, wanted_width, wanted_height, interp)
    return part, (left, top, width, height)


def color_normalize(src: nd.NDArray, mean: Any, std: Any = None) -> nd.NDArray:
    """As in MXNet, this writes to `src`."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


explain_module(__name__)
