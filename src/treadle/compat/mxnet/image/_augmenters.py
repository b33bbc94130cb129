"""Steps in the preparing of an image. As in MXNet, those that change colours write to their input."""

import json
import random
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._operators.pixels import EIGENVALUES, EIGENVECTORS, LUMA
from treadle.compat.mxnet.image import _geometry
from treadle.compat.mxnet.image._geometry import Size

# fmt: off
__all__ = [
    "Augmenter", "BrightnessJitterAug", "CastAug", "CenterCropAug", "ColorJitterAug", "ColorNormalizeAug",
    "ContrastJitterAug", "CreateAugmenter", "ForceResizeAug", "HorizontalFlipAug", "HueJitterAug",
    "LightingAug", "RandomCropAug", "RandomGrayAug", "RandomOrderAug", "RandomSizedCropAug", "ResizeAug",
    "SaturationJitterAug", "SequentialAug",
]
# fmt: on

_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])
_IMAGENET = {"mean": [123.68, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}


class Described(Partial):
    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            k: np.asarray(x).tolist() if hasattr(x, "__array__") else x for k, x in kwargs.items()
        }

    def dumps(self) -> Any:
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def __call__(self, *sample: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define __call__")


class Augmenter(Described):
    """Subclass it and define `__call__(src)`."""


def augmenter(function: Callable[..., Any], base: type[Described] = Augmenter) -> Any:
    """The class of a function's name. Its attributes are the parameters that follow the `/`."""
    declared = signature(function)
    options = declared.replace(
        parameters=[x for x in declared.parameters.values() if x.kind != x.POSITIONAL_ONLY]
    )

    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        (given := options.bind(*args, **kwargs)).apply_defaults()
        base.__init__(self, **given.arguments)
        vars(self).update(given.arguments)

    def call(self: Any, *sample: Any) -> Any:
        return function(*sample, **{name: getattr(self, name) for name in options.parameters})

    members = {"__init__": construct, "__call__": call, "__doc__": function.__doc__}
    return type(function.__name__, (base,), members | {"__module__": function.__module__})


@augmenter
def ResizeAug(src: Any, /, size: int, interp: int = 2) -> Any:
    return _geometry.resize_short(src, size, interp)


@augmenter
def ForceResizeAug(src: Any, /, size: Size, interp: int = 2) -> Any:
    return _geometry.imresize(src, size[0], size[1], interp)


@augmenter
def CenterCropAug(src: Any, /, size: Size, interp: int = 2) -> Any:
    return _geometry.center_crop(src, size, interp)[0]


@augmenter
def RandomCropAug(src: Any, /, size: Size, interp: int = 2) -> Any:
    return _geometry.random_crop(src, size, interp)[0]


@augmenter
def RandomSizedCropAug(src: Any, /, size: Size, area: Any, ratio: Any, interp: int = 2) -> Any:
    return _geometry.random_size_crop(src, size, area, ratio, interp)[0]


@augmenter
def HorizontalFlipAug(src: Any, /, p: float) -> Any:
    return src.flip(axis=1) if random.random() < p else src


@augmenter
def CastAug(src: Any, /, typ: Any = "float32") -> Any:
    return src.astype(typ)


def _like(src: Any, values: Any) -> Any:
    return nd.array(values, src.context, src.dtype)


def _gray(src: Any) -> Any:
    return (src * _like(src, LUMA)).sum(axis=2, keepdims=True)


def _toward(src: Any, other: Any, limit: float) -> Any:
    factor = 1 + random.uniform(-limit, limit)
    return (src * factor + other * (1 - factor)).copyto(src)


@augmenter
def BrightnessJitterAug(src: Any, /, brightness: float) -> Any:
    return _toward(src, 0, brightness)


@augmenter
def ContrastJitterAug(src: Any, /, contrast: float) -> Any:
    return _toward(src, _gray(src).mean(), contrast)


@augmenter
def SaturationJitterAug(src: Any, /, saturation: float) -> Any:
    return _toward(src, _gray(src), saturation)


@augmenter
def HueJitterAug(src: Any, /, hue: float) -> Any:
    """Turns the plane of colours in YIQ."""
    angle = random.uniform(-hue, hue) * np.pi
    turn = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]])
    return nd.dot(src, _like(src, (_FROM_YIQ @ turn @ _TO_YIQ).T))


@augmenter
def LightingAug(src: Any, /, alphastd: float, eigval: Any, eigvec: Any) -> Any:
    src += _like(src, np.dot(np.asarray(eigvec) * np.random.normal(0, alphastd, 3), np.asarray(eigval)))
    return src


@augmenter
def RandomGrayAug(src: Any, /, p: float) -> Any:
    return nd.dot(src, _like(src, [[0.21] * 3, [0.72] * 3, [0.07] * 3])) if random.random() < p else src


@augmenter
def ColorNormalizeAug(src: Any, /, mean: Any, std: Any) -> Any:
    return _geometry.color_normalize(src, *[None if x is None else _like(src, x) for x in (mean, std)])


class SequentialAug(Augmenter):
    def __init__(self, ts: Sequence[Any]) -> None:
        super().__init__()
        self.ts = list(ts)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [x.dumps() for x in self.ts]]

    def __call__(self, *sample: Any) -> Any:
        (src,) = sample
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    def __call__(self, *sample: Any) -> Any:
        random.shuffle(self.ts)
        return super().__call__(*sample)


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = {
            BrightnessJitterAug: brightness,
            ContrastJitterAug: contrast,
            SaturationJitterAug: saturation,
        }
        super().__init__([kind(limit) for kind, limit in kinds.items() if limit > 0])


def colour_steps(
    mean: Any, std: Any, jitter: Sequence[float], hue: float, pca_noise: float, rand_gray: float
) -> list[Any]:
    """A `mean` or a `std` of True is ImageNet's."""
    mean, std = (_IMAGENET[name] if x is True else x for name, x in zip(_IMAGENET, (mean, std), strict=True))
    steps = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, EIGENVALUES, EIGENVECTORS)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Any]:
    if rand_resize and not rand_crop:
        raise ArgumentError("CreateAugmenter: rand_resize needs rand_crop")
    size = data_shape[2], data_shape[1]
    crop = (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    return [
        *[ResizeAug(resize, inter_method)] * (resize > 0),
        RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method) if rand_resize else crop,
        *[HorizontalFlipAug(0.5)] * bool(rand_mirror),
        *colour_steps(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray),
    ]
