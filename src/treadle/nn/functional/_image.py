"""Padding, resizing, sampling and rearranging images."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.sizes import greatest, is_open, least, sizes_in, surely
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.handles import alias
from treadle._tensor.neural import blocks, pooling, resize, sampling, tables
from treadle._tensor.neural.common import widen
from treadle._tensor.neural.tables import ONE, Ratio, Table
from treadle._tensor.shape_arithmetic import scaled
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import Sizes, floating, per_axis

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SMOOTH_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_SAMPLING_MODES: dict[str, sampling.Mode] = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
_MOST_EVEN_REPEATS = 40
"""In float32, 41 * (1 / 41) falls short of 1."""


def pad(input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` holds (before, after) for the last axis, then the one before it, and so on. Negative crops."""
    check_option("pad", "mode", mode, [*_PAD_MODES])
    x = asarray(input)
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ArgumentError(f"pad: {pad} must hold two widths for each of the last axes of shape {x.shape}")
    if mode != "constant" and value:
        raise ArgumentError(f"pad: mode {mode!r} takes no value")
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape, widths, strict=True)):
        raise ShapeError(f"pad: {pad} crops more than there is of shape {x.shape}")
    growth = [(greatest(before, 0), greatest(after, 0)) for before, after in widths]
    kept = tuple(slice(greatest(-before, 0), after if after < 0 else None) for before, after in widths)
    if mode == "circular":  # PyTorch wraps what is left, but reflects and replicates before it crops
        return xp.pad(x[kept], growth, "wrap")
    return alias(xp.pad(x, growth, _PAD_MODES[mode], constant_values=0 if value is None else value)[kept])


def interpolate(
    input: Any,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes of `[batch, channels, *spatial]` to `size`, or by `scale_factor`."""
    x = asarray(input)
    _check_mode(x, mode, align_corners, antialias)
    counts, steps = _targets(x.shape[2:], size, scale_factor, bool(recompute_scale_factor))
    # Whatever the factor, some of PyTorch's modes go by the sizes where an axis stays or doubles.
    shortcuts = {"nearest": (1, 2), "nearest-exact": (), "bicubic": (1,) if antialias else ()}.get(mode, (1,))
    if size is None and not recompute_scale_factor:
        for times in shortcuts:
            steps = [_by_sizes(times, *axis) for axis in zip(x.shape[2:], counts, steps, strict=True)]
    targets = list(zip(range(2, x.ndim), counts, steps, strict=True))
    if mode.startswith("nearest"):
        shift = 0.5 if mode == "nearest-exact" else 0
        return alias(resize.pick(x, {axis: _nearest(count, step, shift) for axis, count, step in targets}))
    x = floating(x)
    if mode == "area":
        return alias(pooling.adaptive_average_pool(x, counts))
    kernel = resize.Cubic(-0.5 if antialias else -0.75) if mode == "bicubic" else resize.Linear()
    y = widen(x)
    for axis, count, step in targets:
        if align_corners:
            gaps = greatest(count - 1, 0)
            step = Ratio((x.shape[axis] - 1) * least(gaps, 1), greatest(gaps, 1))
        # With antialiasing, PyTorch keeps the half-pixel shift even when it aligns the corners.
        shift = 0 if align_corners and not antialias else 0.5
        coordinates = (tables.arange(count, np.float64) + shift) * step.value - shift
        narrow = not antialias or surely(operator.le, *step)
        stretch = ONE if narrow else Ratio(greatest(*step), step.denominator)
        y = resize.interpolate(y, axis, coordinates, kernel, stretch, antialias)
    return alias(cast(y, x.dtype))


def _by_sizes(times: int, old: int, new: int, step: Ratio) -> Ratio:
    """The step, or `1 / times` if the axis grows just so many times."""
    if not is_open(operator.eq, new, times * old):
        return Ratio(1, times) if new == times * old else step
    if not sizes_in(step) and not times - 1e-9 < step.denominator / step.numerator < times + 1:
        return step
    differs = least(greatest(new - times * old, times * old - new), 1)
    return Ratio(1 + (step.numerator - 1) * differs, times + (step.denominator - times) * differs)


def _check_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    check_option("interpolate", "mode", mode, ("nearest", "nearest-exact", *_SMOOTH_RANKS, "area"))
    if x.ndim < 3 or x.ndim - 2 != _SMOOTH_RANKS.get(mode, x.ndim - 2) or 0 in x.shape[2:]:
        raise ShapeError(
            f"interpolate: mode {mode!r} needs [batch, channels] and {_SMOOTH_RANKS.get(mode, 'some')} "
            f"spatial axes that are not empty, but got shape {x.shape}"
        )
    if mode not in _SMOOTH_RANKS and (align_corners is not None or antialias):
        raise ArgumentError(f"interpolate: mode {mode!r} takes neither align_corners nor antialias")


def _targets(
    spatial: Sequence[int], size: Sizes | None, scale_factor: Any, recompute: bool
) -> tuple[Sequence[int], Sequence[Ratio]]:
    """The new sizes, and the distances between new elements in terms of old ones."""
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give either size or scale_factor")
    if size is None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(spatial)
        if len(factors) != len(spatial):
            raise ArgumentError(f"interpolate: scale_factor {scale_factor} does not fit sizes {spatial}")
        if not all(0 < factor < math.inf for factor in factors):
            raise ArgumentError(f"interpolate: scale_factor must be positive, not {scale_factor}")
        size = [scaled(old, float(factor)) for old, factor in zip(spatial, factors, strict=True)]
    counts = per_axis("interpolate", "the new size", size, len(spatial))
    if scale_factor is None or recompute:
        return counts, [Ratio(old, count) for old, count in zip(spatial, counts, strict=True)]
    return counts, [Ratio(*float(factor).as_integer_ratio()).inverse for factor in factors]


def _nearest(count: int, step: Ratio, shift: float) -> Table | int:
    """In float32, so that ties fall as PyTorch's do."""
    if (times := resize.repeats(step.inverse)) and times <= _MOST_EVEN_REPEATS:
        return times
    return np.floor((tables.arange(count, np.float32) + shift) * step.value)


def grid_sample(
    input: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: sampling.Padding = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The input at the points of `grid`, whose last axis holds (x, y) or (x, y, z) between -1 and 1."""
    check_option("grid_sample", "mode", mode, [*_SAMPLING_MODES])
    x, points = floating(input), floating(grid)
    return alias(sampling.grid_sample(x, points, _SAMPLING_MODES[mode], padding_mode, bool(align_corners)))


def affine_grid(theta: Any, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies the affine maps `theta` and gives shape `size`."""
    return sampling.affine_grid(floating(theta), tuple(size), bool(align_corners))


def pixel_shuffle(input: Any, upscale_factor: int) -> Tensor:
    """`[..., C * r * r, H, W]` as `[..., C, H * r, W * r]`."""
    return alias(blocks.depth_to_space("pixel_shuffle", asarray(input), upscale_factor, interleaved=False))


def pixel_unshuffle(input: Any, downscale_factor: int) -> Tensor:
    """`[..., C, H * r, W * r]` as `[..., C * r * r, H, W]`."""
    x = asarray(input)
    return alias(blocks.space_to_depth("pixel_unshuffle", x, downscale_factor, interleaved=False))
