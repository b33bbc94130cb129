"""Images from bytes and from files."""

from typing import Any

import numpy as np

from treadle.compat._engine import MissingFileError, PathLike, as_path, reporting
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._pictures import decode
from treadle.compat.mxnet.base import MXNetError

__all__ = ["imdecode", "imread"]


class MissingImageError(MXNetError, MissingFileError):
    """There is no such image file."""


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: nd.NDArray | None = None) -> nd.NDArray:
    """Pixels in uint8: three channels, or one if `flag` is 0."""
    encoded = bytes(buf.asnumpy() if isinstance(buf, nd.NDArray) else buf)
    pixels = np.atleast_3d(decode("imdecode", encoded, int(bool(flag))))
    image = nd.array(pixels if to_rgb else pixels[..., ::-1], dtype=np.uint8)
    return image if out is None else image.copyto(out)


def imread(
    filename: PathLike, flag: int = 1, to_rgb: bool = True, out: nd.NDArray | None = None
) -> nd.NDArray:
    if not (path := as_path("imread", filename)).exists():
        raise MissingImageError(f"imread: there is no file {path}")
    with reporting("read", path):
        return imdecode(path.read_bytes(), flag, to_rgb, out)
