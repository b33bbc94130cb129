"""The formats in which images are stored: those that Pillow knows, and MNIST's."""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import ArgumentError, Array, UnsupportedError, reporting
from treadle.compat.mxnet.base import MXNetError


class DamagedImageError(MXNetError, FormatError):
    """The bytes are not a whole image."""


def _pillow(name: str) -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError(f"{name} needs Pillow: pip install 'treadle[images]'") from None
    return Image


def decode(name: str, encoded: bytes, color: int) -> Array:
    """Pixels as RGB (`color` is 1), as grey without a channel axis (0), or as they were stored (-1)."""
    if color not in (-1, 0, 1):
        raise UnsupportedError(f"{name}: the color flag must be 1, 0 or -1, not {color!r}")
    pillow = _pillow(name)
    try:
        with pillow.open(io.BytesIO(encoded)) as image:
            stored = "RGBA" if image.has_transparency_data else pillow.getmodebase(image.mode)
            return np.array(image.convert(("L", "RGB", "RGB" if stored == "P" else stored)[color]))
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise DamagedImageError(f"{name}: {len(encoded)} bytes are not a whole image: {error}") from None


def encode(name: str, pixels: Array, suffix: str, quality: int) -> bytes:
    """For PNG, `quality` is the level of compression."""
    pillow, file = _pillow(name), io.BytesIO()
    try:
        kind = pillow.registered_extensions()[suffix.lower()]
        pillow.fromarray(pixels).save(file, kind, quality=quality, compress_level=min(quality, 9))
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"{name}: shape {pixels.shape} cannot be written as {suffix!r}: {error}"
        ) from None
    return file.getvalue()


def read_idx(path: Path, rank: int) -> Array:
    """An IDX file of bytes: a header that ends in the count of axes, their sizes, and the data."""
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


def read_list(path: Path) -> dict[int, tuple[list[float], str]]:
    """A .lst file, whose lines have an index, labels and a file's name, with tabs between them."""
    entries = {}
    with reporting("read", path), path.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if not line.isspace():
                    key, *labels, name = line.strip().split("\t")
                    entries[int(key)] = list(map(float, labels)), name
            except ValueError:
                raise FormatError(
                    f"{path}: line {number} is not an index, labels and a file's name"
                ) from None
    return entries
