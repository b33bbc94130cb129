"""Transforms of an image of shape (height, width, channels), or of a batch of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import image
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock
from treadle.compat.mxnet.gluon.nn import Sequential

# fmt: off
__all__ = [
    "Cast", "CenterCrop", "Compose", "Normalize", "RandomFlipLeftRight", "RandomFlipTopBottom", "Resize",
    "ToTensor",
]
# fmt: on


class Compose(Sequential):
    def __init__(self, transforms: Iterable[Block]) -> None:
        super().__init__()
        self.add(*transforms)


class Cast(HybridBlock):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class ToTensor(HybridBlock):
    """Channels first, and from [0, 255] to [0, 1] in float32."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if F is nd:
            image.size_of("ToTensor", x)
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """For images whose channels come first, as after `ToTensor`."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = (tuple(np.ravel(np.asarray(x)).tolist()) for x in (mean, std))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.normalize(x, self._mean, self._std)


class RandomFlipLeftRight(Block):
    _axis = -2

    def forward(self, x: Any) -> Any:
        image.size_of(type(self).__name__, x)
        return nd.flip(x, axis=x.ndim + self._axis) if nd.random.uniform().asscalar() < 0.5 else x


class RandomFlipTopBottom(RandomFlipLeftRight):
    _axis = -3


class Resize(Block):
    """To `(width, height)`, or to a square. With `keep_ratio`, one number is the shorter side."""

    def __init__(self, size: int | Sequence[int], keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        image.interpolation_of(type(self).__name__, interpolation)
        self._size = tuple(size) if isinstance(size, Sequence) else (size, size)
        self._keep_ratio, self._interpolation = keep_ratio and np.isscalar(size), interpolation

    def forward(self, x: Any) -> Any:
        width, height = self._size
        if self._keep_ratio:
            return image.resize_short(x, width, self._interpolation)
        return image.imresize(x, width, height, self._interpolation)


class CenterCrop(Resize):
    """From an image that is too small, the largest part of the same proportions is enlarged."""

    def __init__(self, size: int | Sequence[int], interpolation: int = 1) -> None:
        super().__init__(size, False, interpolation)

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, self._size, self._interpolation)[0]


explain_module(__name__)
