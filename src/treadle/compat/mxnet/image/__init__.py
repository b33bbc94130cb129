"""Decoding images, with Pillow, and preparing them. An image has shape (height, width, channels)."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.image import _augmenters, _detection, _files, _geometry
from treadle.compat.mxnet.image._augmenters import *  # noqa: F403
from treadle.compat.mxnet.image._boxed import ImageDetIter
from treadle.compat.mxnet.image._detection import *  # noqa: F403
from treadle.compat.mxnet.image._files import *  # noqa: F403
from treadle.compat.mxnet.image._geometry import *  # noqa: F403
from treadle.compat.mxnet.image._iterators import ImageIter

__all__ = ["ImageDetIter", "ImageIter"]
__all__ += [*_augmenters.__all__, *_detection.__all__, *_files.__all__, *_geometry.__all__]

explain_module(__name__, "det", "detection", "image")
