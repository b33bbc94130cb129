"""What `ImageRecordIter` does to its images: first to the geometry of each, then to the colours of all."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import Array
from treadle.compat.mxnet._operators import pixels
from treadle.compat.mxnet._operators.table import Ints, require


@dataclass(kw_only=True)
class Geometry:
    data_shape: Ints
    resize: int = -1
    inter_method: int = 1
    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: Ints = ()
    max_shear_ratio: float = 0
    max_aspect_ratio: float = 0
    min_aspect_ratio: float | None = None
    max_random_scale: float = 1
    min_random_scale: float = 1
    max_img_size: float = 1e10
    min_img_size: float = 0
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    max_random_area: float = 1
    min_random_area: float = 1
    max_crop_size: int = -1
    min_crop_size: int = -1
    mirror: bool = False
    rand_mirror: bool = False

    @property
    def _aspects(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    def framed(self, image: Array, chance: Random) -> Array:
        """The image at the size of `data_shape`, with its channels still last."""
        if self.resize != -1:
            shorter = min(image.shape[:2])
            image = self._resized(image, [side * self.resize // shorter for side in image.shape[:2]], chance)
        image = self._warped(image, chance)
        if self.pad > 0:
            image = np.pad(image, [(self.pad, self.pad)] * 2 + [(0, 0)], constant_values=self.fill_value)
        part = self._part(image, chance)
        for axis, wanted in enumerate(() if part else self.data_shape[1:]):
            if (side := image.shape[axis]) < wanted:
                image = self._resized(image, [n * wanted // side for n in image.shape[:2]], chance)
        rows, columns = part or self.data_shape[1:]
        at_random = self.rand_crop or (self.random_resized_crop and part)
        top, left = (
            chance.randint(0, x) if at_random else x // 2
            for x in (len(image) - rows, image.shape[1] - columns)
        )
        image = self._resized(image[top : top + rows, left : left + columns], self.data_shape[1:], chance)
        return image[:, ::-1] if self.mirror or (self.rand_mirror and chance.random() < 0.5) else image

    def _resized(self, image: Array, sides: Any, chance: Random) -> Array:
        if image.shape[:2] == tuple(sides):
            return image
        method = pixels.method_for(self.inter_method, image.shape[:2], sides, chance)
        return pixels.resized(tr.asarray(image), h=sides[0], w=sides[1], interp=method).numpy()

    def _part(self, image: Array, chance: Random) -> tuple[int, int] | None:
        """The rows and the columns of a crop that is then resized."""
        height, width, _ = image.shape
        areas = self.min_random_area, self.max_random_area
        if self.random_resized_crop:
            for _ in range(10 if areas + self._aspects != (1, 1, 1, 1) else 0):
                area, ratio = chance.uniform(*areas) * height * width, chance.uniform(*self._aspects)
                rows, columns = chance.sample([round(math.sqrt(area * x)) for x in (ratio, 1 / ratio)], 2)
                if 0 < rows <= height and 0 < columns <= width:
                    return rows, columns
        elif (sizes := (self.min_crop_size, self.max_crop_size)) != (-1, -1):
            require(
                0 < sizes[0] <= sizes[1] <= min(height, width), f"crops of {sizes} do not fit {image.shape}"
            )
            return (side := chance.randint(*sizes)), side
        return None

    def _warped(self, image: Array, chance: Random) -> Array:
        """Sheared, turned and stretched about its centre."""
        shear = chance.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        angle = (
            self.rotate if self.rotate > 0 else chance.randint(-self.max_rotate_angle, self.max_rotate_angle)
        )
        angle = chance.choice(self.rotate_list or (angle,))
        scale, ratio = (
            chance.uniform(self.min_random_scale, self.max_random_scale),
            chance.uniform(*self._aspects),
        )
        scale, ratio = (1, 1) if self.random_resized_crop else (scale, ratio)
        old = np.array(image.shape[1::-1])
        new = np.clip(scale * old, self.min_img_size, self.max_img_size)
        if (shear, angle, scale, ratio) == (0, 0, 1, 1) and (new == old).all():
            return image
        cos, sin, across = (
            math.cos(math.radians(angle)),
            math.sin(math.radians(angle)),
            2 * scale / (1 + ratio),
        )
        forward = np.array([[across, shear * across * ratio], [0, across * ratio]]) @ [
            [cos, sin],
            [-sin, cos],
        ]
        # From a new pixel's column and row to its place on the old image, where the edges are -1 and 1.
        back = np.linalg.inv(forward) * 2 / old[:, None]
        origin = 1 / old - back @ new / 2
        columns, rows = (tr.arange(int(side), dtype=tr.float32)[:, None] for side in new)
        by_column, by_row, start = (tr.asarray(x, tr.float32) for x in (*back.T, origin))
        grid = columns * by_column + rows[:, None] * by_row + start
        planes = tr.moveaxis(tr.astype(tr.asarray(image), tr.float32), -1, 0)[None] - self.fill_value
        method = pixels.method_for(self.inter_method, old.tolist(), new.tolist(), chance)
        mode: Any = ("nearest", "bilinear", "bicubic", "bilinear", "bicubic")[method]
        warped = F.grid_sample(planes, grid[None], mode=mode, align_corners=False)[0] + self.fill_value
        return pixels.stored(tr.moveaxis(warped, 0, -1), np.uint8, rounded=True).numpy()


@dataclass(kw_only=True)
class Colours:
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_l: int = 0
    random_s: int = 0
    pca_noise: float = 0
    max_random_contrast: float = 0
    max_random_illumination: float = 0
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1

    def tinted(self, images: Tensor, chance: np.random.Generator) -> Tensor:
        """A batch of bytes with its channels last. Each image gets draws of its own."""
        each = (len(images), 1, 1, 1)
        limits = {
            kind: x for kind, x in enumerate((self.brightness, self.contrast, self.saturation)) if x > 0
        }
        if limits:
            factors = _floats([1 + chance.uniform(-x, x, each) for x in limits.values()])
            order = tr.asarray(chance.random(factors.shape).argsort(axis=0))
            images = pixels.jittered(images, list(limits), factors, order, rounded=True)
        if (
            any(shifts := (self.random_h / 180, self.random_l / 255, self.random_s / 255))
            and images.shape[-1] == 3
        ):
            moves = [
                _floats(x * (chance.uniform(-1, 1, each) + chance.uniform(-4, 4, each)) / 5) for x in shifts
            ]
            parts = zip(pixels.to_hls(tr.astype(images, tr.float32)), moves, strict=True)
            images = pixels.stored(
                pixels.from_hls(*[tr.clip(x + move, 0, 1) for x, move in parts]), np.uint8, True
            )
        if self.pca_noise > 0:
            images = pixels.lit(images, _floats(chance.normal(0, self.pca_noise, (*each[:3], 3))))
        return images

    def per_channel(self, kind: str, channels: int) -> Tensor:
        return _floats([getattr(self, f"{kind}_{colour}") for colour in "rgba"[:channels]])

    def normalized(self, images: Tensor, mean: Tensor, chance: np.random.Generator) -> Tensor:
        limits = self.max_random_contrast, self.max_random_illumination
        contrast, light = (_floats(chance.uniform(-x, x, (len(images), 1, 1, 1))) for x in limits)
        centred = tr.astype(images, tr.float32) - mean
        return (centred * (1 + contrast) + light) * (self.scale / self.per_channel("std", images.shape[-1]))


def _floats(values: Any) -> Tensor:
    return tr.asarray(np.asarray(values, np.float32))
