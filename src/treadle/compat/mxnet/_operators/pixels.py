"""Operators on an image of shape (height, width, channels), or on a batch of them. Colours run to 255."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor, random
from treadle.compat._engine import Array, resize, sizes, tables
from treadle.compat.mxnet._operators.table import Floats, Ints, operator, require

LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours.
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def _sides(image: Tensor) -> tuple[int, int]:
    require(
        image.ndim in (3, 4), lambda: f"needs (height, width, channels) or a batch of that, not {image.shape}"
    )
    return image.shape[-3], image.shape[-2]


def _real(image: Tensor) -> Tensor:
    _sides(image)
    return tr.astype(image, tr.float64 if image.dtype == tr.float64 else tr.float32, copy=False)


def stored(values: Tensor, dtype: Any, rounded: bool = False) -> Tensor:
    """Integers are kept within their range. OpenCV rounds them, where MXNet's own operators truncate."""
    if np.issubdtype(dtype, np.integer):
        values = tr.clip(
            tr.floor(values + 0.5) if rounded else values, np.iinfo(dtype).min, np.iinfo(dtype).max
        )
    return tr.astype(values, dtype)


@dataclass(frozen=True)
class _Lanczos(resize.Linear):
    radius = 4

    def __call__(self, distance: Any) -> Any:
        return np.sinc(distance) * np.sinc(distance / self.radius)


def _areas(old: int, new: int) -> tuple[Array, Array]:
    """The pixels that each new one covers, and their shares of it."""
    edges = np.arange(new + 1) * old
    positions = edges[:-1, None] // new + np.arange(math.ceil(old / new) + 1)
    overlaps = np.minimum(edges[1:, None], (positions + 1) * new) - np.maximum(
        edges[:-1, None], positions * new
    )
    return np.minimum(positions, old - 1), np.maximum(overlaps, 0) / old


def _resampled(x: Tensor, axis: int, new: int, method: int, enlarges: bool) -> Tensor:
    old = x.shape[axis]
    if method == AREA and not enlarges:
        return resize.blend(x, axis, *_areas(int(old), int(new)))
    if method == AREA:  # OpenCV then blends only the new pixels that lie across an edge
        firsts = np.arange(new := int(new)) * (old := int(old)) // new
        beyond = np.maximum(np.arange(1, new + 1) * old - (firsts + 1) * new, 0) % old
        return resize.interpolate(x, axis, firsts + beyond / old, resize.Linear())
    if method == LANCZOS:
        old, new = int(old), int(new)
    centres = (tables.arange(new, np.float64) + 0.5) * tables.Ratio(old, new).value - 0.5
    kernel = resize.Linear() if method == LINEAR else resize.Cubic() if method == CUBIC else _Lanczos()
    return resize.interpolate(x, axis, centres, kernel)


def method_for(interp: int, old: Sequence[int], new: Sequence[int], chance: Any) -> int:
    """Besides OpenCV's five, 9 chooses by whether the image grows or shrinks, and 10 at random."""
    if interp == 9:
        changes = {int(np.sign(b - a)) for a, b in zip(old, new, strict=True)}
        return CUBIC if changes == {1} else AREA if changes == {-1} else LINEAR
    return int(chance.randint(0, 4)) if interp == 10 else interp


@operator("_cvimresize")
def resized(src: Tensor, *, w: int, h: int, interp: int = LINEAR) -> Tensor:
    """As OpenCV resizes, and by its numbers for the methods."""
    require(interp in range(5), f"the interpolation is a number from 0 to 4, not {interp}")
    require(
        w > 0 and h > 0 and min(_sides(src)) > 0, lambda: f"cannot resize shape {src.shape} to {h} by {w}"
    )
    axes = {src.ndim - 3: h, src.ndim - 2: w}
    if interp == NEAREST:
        return resize.pick(
            src,
            {
                a: tables.arange(n) * tables.integer(src.shape[a]) // tables.integer(n)
                for a, n in axes.items()
            },
        )
    x, enlarges = _real(src), interp == AREA and any(n > src.shape[a] for a, n in axes.items())
    for axis, new in axes.items():
        x = _resampled(x, axis, new, interp, enlarges)
    return stored(x, src.dtype, rounded=True)


@operator("_image_resize")
def resize_to(data: Tensor, *, size: Ints = (), keep_ratio: bool = False, interp: int = LINEAR) -> Tensor:
    """`size` is the width and the height, or both at once, or with `keep_ratio` the shorter side."""
    require(len(size) in (1, 2), lambda: f"size is one or two numbers, not {size}")
    width, height = size[0], size[-1]
    if keep_ratio and len(size) == 1:
        height, width = (side * size[0] // sizes.least(*_sides(data)) for side in _sides(data))
    return resized(data, w=width, h=height, interp=interp)


@operator("_image_crop")
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    rows, columns = _sides(data)
    inside = 0 <= x < x + width <= columns and 0 <= y < y + height <= rows
    require(inside, lambda: f"{width} by {height} pixels at ({x}, {y}) are not within shape {data.shape}")
    return data[..., y : y + height, x : x + width, :]


@operator("_cvcopyMakeBorder")
def bordered(
    src: Tensor,
    *,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Floats = (),
) -> Tensor:
    """`type` is OpenCV's: a constant, the edge, a mirror, a wrap, or a mirror without the edge."""
    kind, margins = (
        type & ~16,
        ((top, bot), (left, right)),
    )  # 16 means only that the image is no part of another
    require(
        kind in range(5) and min(top, bot, left, right) >= 0,
        "needs a type from 0 to 4, and no negative margin",
    )
    mode: Any = ("edge", "edge", "symmetric", "wrap", "reflect")[kind]
    rows, columns = (
        np.pad(np.arange(n), margin, mode) for n, margin in zip(_sides(src), margins, strict=True)
    )
    padded = tr.take(tr.take(src, tr.asarray(rows), axis=-3), tr.asarray(columns), axis=-2)
    if kind:
        return padded
    inside = np.pad(np.ones(_sides(src), bool), margins)[..., None]
    colour = [*(values or (value,)), 0, 0, 0][: src.shape[-1]]
    return tr.where(
        tr.asarray(inside), padded, stored(tr.asarray(colour, tr.float64), src.dtype, rounded=True)
    )


def _enter_flips(direction: str, axis: int) -> None:
    @operator(f"_image_flip_{direction}")
    def flipped(data: Tensor) -> Tensor:
        _sides(data)
        return tr.flip(data, axis)

    @operator(f"_image_random_flip_{direction}")
    def perhaps_flipped(data: Tensor) -> Tensor:
        return tr.where(random.uniform() < 0.5, flipped(data), data)


_enter_flips("left_right", -2)
_enter_flips("top_bottom", -3)


def _gray(x: Tensor) -> Tensor:
    return x if x.shape[-1] == 1 else tr.sum(x[..., :3] * tr.asarray(LUMA, x.dtype), -1, keepdims=True)


def to_hls(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue in turns, and the lightness and the saturation from 0 to 1."""
    red, green, blue = (x[..., n : n + 1] / 255 for n in range(3))
    most, least = tr.maximum(tr.maximum(red, green), blue), tr.minimum(tr.minimum(red, green), blue)
    spread, light = most - least, (most + least) / 2
    others = tr.where(most == green, blue - red + 2 * spread, red - green + 4 * spread)
    sixths = tr.where(most == red, green - blue, others) / tr.where(spread > 0, spread, 1)
    room = 2 * tr.minimum(light, 1 - light)
    return sixths / 6 % 1, light, spread / tr.where(room == 0, 1, room)


def from_hls(hue: Tensor, light: Tensor, saturation: Tensor) -> Tensor:
    twelfths = (hue * 12 + tr.asarray([0, 8, 4], hue.dtype)) % 12
    wave = tr.clip(tr.minimum(twelfths - 3, 9 - twelfths), -1, 1)
    return 255 * (light - saturation * tr.minimum(light, 1 - light) * wave)


def adjusted(x: Tensor, kind: int, factor: Tensor) -> Tensor:
    """A factor of 1 changes nothing: it is a whole turn of the hue."""
    if kind == HUE and x.shape[-1] > 1:
        hue, *rest = to_hls(x)
        return from_hls(hue + factor, *rest)
    if kind == CONTRAST:
        return x * factor + tr.mean(_gray(x), (-3, -2), keepdims=True) * (1 - factor)
    return x * factor if kind == BRIGHTNESS else x * factor + _gray(x) * (1 - factor)


def jittered(
    image: Tensor, kinds: Sequence[int], factors: Tensor, order: Tensor, rounded: bool = False
) -> Tensor:
    """The first axes go with `kinds`. `order` says which comes at each turn, perhaps for each image."""
    for turn in range(len(kinds)):
        x = result = _real(image)
        for number, kind in enumerate(kinds):
            result = tr.where(order[turn] == number, adjusted(x, kind, factors[number]), result)
        image = stored(result, image.dtype, rounded)
    return image


def _enter_adjustment(name: str, kind: int) -> None:
    @operator(f"_image_random_{name}")
    def adjust(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
        return stored(adjusted(_real(data), kind, random.uniform(min_factor, max_factor)), data.dtype)


for _kind, _name in enumerate(("brightness", "contrast", "saturation", "hue")):
    _enter_adjustment(_name, _kind)


@operator("_image_random_color_jitter")
def color_jitter(
    data: Tensor, *, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    limits = {kind: x for kind, x in enumerate((brightness, contrast, saturation, hue)) if x > 0}
    if not limits:
        return data
    factors = 1 + random.uniform(-1, 1, len(limits)) * tr.asarray(list(limits.values()), tr.float32)
    return jittered(data, list(limits), factors, random.permutation(len(limits)))


def lit(image: Tensor, alpha: Tensor) -> Tensor:
    """Adds `alpha` of each principal colour."""
    shift = tr.sum(alpha[..., None, :] * tr.asarray(EIGENVECTORS * EIGENVALUES, alpha.dtype), -1)
    return image if image.shape[-1] == 1 else stored(_real(image) + shift, image.dtype)


@operator("_image_adjust_lighting")
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    require(len(alpha) == 3, f"alpha is three numbers, not {alpha}")
    return lit(data, tr.asarray(alpha, tr.float32))


@operator("_image_random_lighting")
def random_lighting(data: Tensor, *, alpha_std: float = 0.05) -> Tensor:
    return lit(data, random.normal(0, alpha_std, 3))
