"""Transforms of an image of shape (height, width, channels), or of a batch of them."""

import random
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.nn import Block, HybridBlock, HybridSequential, Lambda, Sequential
from treadle.compat.mxnet.image import _geometry

# fmt: off
__all__ = [
    "Cast", "CenterCrop", "Compose", "CropResize", "Normalize", "RandomApply", "RandomBrightness",
    "RandomColorJitter", "RandomContrast", "RandomFlipLeftRight", "RandomFlipTopBottom", "RandomHue",
    "RandomLighting", "RandomResizedCrop", "RandomRotation", "RandomSaturation", "Resize", "Rotate",
    "ToTensor",
]
# fmt: on

Size = int | Sequence[int]


class Compose(Sequential):
    """Each run of the operators below is one plan."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        for ours, run in groupby(
            transforms, lambda x: isinstance(x, HybridBlock) and x.__module__ == __name__
        ):
            steps = [x if isinstance(x, Block) else Lambda(x) for x in run]
            if ours:
                self.add(plan := HybridSequential())
                plan.add(*steps)
                plan.hybridize()
            else:
                self.add(*steps)


class RandomApply(Block):
    def __init__(self, transforms: Callable[..., Any], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, x: Any) -> Any:
        return x if self.p < random.random() else self.transforms(x)


class Cast(HybridBlock):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class _Operator(HybridBlock):
    """Calls an operator of `F.image` with the constructor's arguments."""

    _operator: ClassVar[str]

    def __init__(self, *args: Any, **block: Any) -> None:
        super().__init__(**block)
        self._args = args

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, *self._args)


class ToTensor(_Operator):
    """Channels first, and from [0, 255] to [0, 1] in float32."""

    _operator = "to_tensor"


class Normalize(_Operator):
    """For images whose channels come first, as after `ToTensor`."""

    _operator = "normalize"

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__(*[tuple(np.ravel(np.asarray(x)).tolist()) for x in (mean, std)])


class Resize(_Operator):
    """To `(width, height)`, or to a square. With `keep_ratio`, one number is the shorter side."""

    _operator = "resize"

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size, keep_ratio, interpolation)


class CropResize(_Operator):
    _operator = "crop"

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Size | None = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__(x, y, width, height)
        self._size, self._interpolation = size, interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        part = super().hybrid_forward(F, x)
        return F.image.resize(part, self._size, False, self._interpolation) if self._size else part


class RandomFlipLeftRight(_Operator):
    _operator = "random_flip_left_right"


class RandomFlipTopBottom(_Operator):
    _operator = "random_flip_top_bottom"


def _factors(limit: float) -> tuple[float, float]:
    return max(0, 1 - limit), 1 + limit


class RandomBrightness(_Operator):
    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(*_factors(brightness))


class RandomContrast(_Operator):
    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(*_factors(contrast))


class RandomSaturation(_Operator):
    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(*_factors(saturation))


class RandomHue(_Operator):
    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(*_factors(hue))


class RandomColorJitter(_Operator):
    """The four changes, in a random order."""

    _operator = "random_color_jitter"

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(brightness, contrast, saturation, hue)


class RandomLighting(_Operator):
    _operator = "random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__(alpha)


def _pair(size: Size) -> Sequence[int]:
    return size if isinstance(size, Sequence) else (size, size)


class CenterCrop(Lambda):
    """From an image that is too small, the largest part of the same proportions is enlarged."""

    def __init__(self, size: Size, interpolation: int = 1) -> None:
        super().__init__(_geometry.center_crop)
        self._args: tuple[Any, ...] = _pair(size), interpolation

    def forward(self, *args: Any) -> Any:
        return super().forward(*args, *self._args)[0]


class RandomResizedCrop(CenterCrop):
    """`scale` is the range of the share of the area, and `ratio` that of the width over the height."""

    def __init__(
        self, size: Size, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        Lambda.__init__(self, _geometry.random_size_crop)
        self._args = _pair(size), scale, ratio, interpolation


class Rotate(Block):
    """For float32 images whose channels come first, as after `ToTensor`."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        return _geometry.imrotate(x, *self._args)


class RandomRotation(Rotate):
    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        if angle_limits[0] >= angle_limits[1] or not 0 <= rotate_with_proba <= 1:
            raise ArgumentError(
                f"RandomRotation: needs rising {angle_limits=}, and a {rotate_with_proba=} in [0, 1]"
            )
        super().__init__(angle_limits, zoom_in, zoom_out)
        self._rotate_with_proba = rotate_with_proba

    def forward(self, x: Any) -> Any:
        return x if np.random.random() > self._rotate_with_proba else _geometry.random_rotate(x, *self._args)


explain_module(__name__)
