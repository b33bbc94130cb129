"""Showing images and filters. Drawing needs Matplotlib."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.compat._engine import Array, ShapeError
from treadle.compat._gaps import explain_module

__all__ = ["NCHW", "NHWC", "ChannelFirst", "ChannelLast", "PatchVisualizer"]


def ChannelFirst(arr: Array) -> Array:
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Array) -> Array:
    return np.moveaxis(arr, -3, -1)


@dataclass
class PatchVisualizer:
    gap: int = 1
    _channels_first: bool = False

    def _pictures(self, patches: Array) -> Array:
        """As `[count, height, width]`, with a last axis if they have colours. A vector is a square."""
        if patches.ndim == 2:
            colours = 1 if math.isqrt(patches.shape[1]) ** 2 == patches.shape[1] else 3
            patches = patches.reshape(len(patches), *[math.isqrt(patches.shape[1] // colours)] * 2, colours)
        elif patches.ndim == 4 and self._channels_first:
            patches = ChannelLast(patches)
        if patches.shape[3:] not in ((), (1,), (3,)):
            raise ShapeError(f"an image needs 1 channel or 3, but these have {patches.shape[3:]}")
        return patches[..., 0] if patches.shape[3:] == (1,) else patches

    def ShowMultiple(
        self,
        patches: Array,
        ncols: int | None = None,
        cmap: Any = None,
        bg_func: Callable[[Array], Any] = np.mean,
    ) -> Array:
        pictures, pyplot = self._pictures(patches), importlib.import_module("matplotlib.pyplot")
        count, height, width, *colours = pictures.shape
        columns = ncols or math.ceil(math.sqrt(count))
        down, across = height + self.gap, width + self.gap
        sheet = np.full(
            (math.ceil(count / columns) * down - self.gap, columns * across - self.gap, *colours),
            bg_func(pictures),
            float,
        )
        for number, picture in enumerate(pictures):
            sheet[number // columns * down :, number % columns * across :][:height, :width] = picture
        pyplot.imshow(sheet, cmap=cmap or "gray", interpolation="nearest")
        pyplot.axis("off")
        return sheet

    def ShowSingle(self, patch: Array, cmap: Any = None) -> Array:
        return self.ShowMultiple(patch[None], cmap=cmap)

    def ShowImages(self, patches: Array, *args: Any, **kwargs: Any) -> Array:
        """Scaled to lie between 0 and 1."""
        return self.ShowMultiple((patches - patches.min()) / (np.ptp(patches) or 1), *args, **kwargs)

    def ShowChannels(
        self, patch: Array, cmap: Any = None, bg_func: Callable[[Array], Any] = np.mean
    ) -> Array:
        return self.ShowMultiple(patch if self._channels_first else ChannelFirst(patch), None, cmap, bg_func)


NHWC, NCHW = PatchVisualizer(), PatchVisualizer(_channels_first=True)

explain_module(__name__)
