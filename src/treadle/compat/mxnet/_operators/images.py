"""Resizing, sampling and regions of images."""

import functools
from typing import Literal

import numpy as np

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import pooling, regions, resize, rounded_once, scaled, tables, windows
from treadle.compat.mxnet._operators.indexing import whole
from treadle.compat.mxnet._operators.layers import deconvolution, window_over
from treadle.compat.mxnet._operators.shapes import image_shape
from treadle.compat.mxnet._operators.table import (
    Arguments,
    Floats,
    Ints,
    ShapeRule,
    operator,
    require,
)
from treadle.compat.mxnet.base import MXNetError


def _kernel(given: Arguments) -> dict[str, ShapeRule]:
    size = 2 * given["scale"] - given["scale"] % 2
    return {"weight": lambda data: (data[1], 1, size, size)} if given["sample_type"] == "bilinear" else {}


@operator("UpSampling", implied=_kernel)
def upsample(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    """Nearest sampling brings every input to the first one's new size. Bilinear takes a weight."""
    require(scale > 0, f"scale must be positive, not {scale}")
    _, channels, height, width = image_shape(data[0])
    if sample_type == "bilinear":
        require(len(data) == 2, "'bilinear' takes the data and a weight")
        kernel, stride, pad = ((size, size) for size in (2 * scale - scale % 2, scale, scale // 2))
        groups = num_filter or channels
        return deconvolution(
            *data, kernel=kernel, stride=stride, pad=pad, num_filter=groups, num_group=groups
        )
    parts = [
        resize.pick(
            x, {2: _nearest(image_shape(x)[2], height * scale), 3: _nearest(x.shape[3], width * scale)}
        )
        for x in data
    ]
    return tr.concat(parts, 1) if multi_input_mode == "concat" else functools.reduce(tr.add, parts)


def _nearest(old: int, new: int) -> tables.Table | int:
    times = old and resize.repeats(tables.Ratio(new, old))
    return times or tables.arange(new) * tables.integer(old) // tables.integer(new)


def _resized(mode: str, old: int, size: int, scale: float | None) -> int:
    if mode.startswith("to_"):
        return old + (old + ("odd" in mode)) % 2 * (1 if mode.endswith("up") else -1)
    if scale is None:
        return size
    odd = old % 2 if mode == "odd_scale" else 0
    return scaled(old - odd, float(np.float32(scale)), tr.float32) + odd


@operator("_contrib_BilinearResize2D")
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Tensor:
    if mode == "like":
        if like is None:
            raise MXNetError("mode 'like' needs a second array")
        (height, width), scale_height, scale_width = image_shape(like)[2:], None, None
    y = tr.astype(data, tr.result_type(data, tr.float32))
    for axis, size, scale in ((2, height, scale_height), (3, width, scale_width)):
        old = image_shape(data)[axis]
        new = _resized(mode, old, size, scale)
        if new < 1:
            raise MXNetError(f"an axis cannot be resized to {new}")
        centres = (tables.arange(new, np.float64) + 0.5) * tables.Ratio(old, new).value - 0.5
        coordinates = resize.corner_to_corner(old, new) if align_corners or new == 1 else centres
        y = resize.interpolate(y, axis, coordinates, resize.Linear())
    return tr.astype(y, data.dtype)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pool(data: Tensor, *, output_size: Ints = ()) -> Tensor:
    image_shape(data)
    require(len(output_size) <= 2, lambda: f"output_size is one or two numbers, not {output_size}")
    return pooling.adaptive_average_pool(data, ((output_size or (1,)) * 2)[:2])


@operator("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(data, tr.moveaxis(grid, 1, -1), align_corners=True)


@operator("GridGenerator")
@rounded_once
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Tensor:
    """`data` is six numbers for each image, or how many pixels each point moves, in x and then in y."""
    if transform_type == "affine":
        require(min(target_shape, default=0) > 0, "'affine' needs target_shape")
        grid = F.affine_grid(data.reshape(-1, 2, 3), (data.shape[0], 1, *target_shape), align_corners=True)
        return tr.moveaxis(grid, -1, 1)
    _, _, height, width = image_shape(data)
    columns, rows = data[:, 0] + tr.arange(width), data[:, 1] + tr.arange(height)[:, None]
    return (
        tr.stack([columns / tables.Ratio(width - 1, 2).value, rows / tables.Ratio(height - 1, 2).value], 1)
        - 1
    )


@operator("SpatialTransformer")
@rounded_once
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    return bilinear_sampler(
        data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape)
    )


@operator("ROIPooling")
def roi_pool(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    return regions.max_pool(data, whole(rois[:, 0]), rois[:, 1:], pooled_size, spatial_scale)


@operator("_contrib_ROIAlign")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """A region with a negative batch index is padding, and gives zeros."""
    images, boxes = whole(rois[:, 0]), rois[:, 1:].detach()
    y = regions.align(
        data, tr.maximum(images, 0), boxes, pooled_size, spatial_scale, max(sample_ratio, 0), aligned
    )
    if position_sensitive:  # each bin has channels of its own
        bins = y.shape[2] * y.shape[3]
        y = tr.diagonal(y.reshape(y.shape[0], -1, bins, bins), 0, 2, 3).reshape(y.shape[0], -1, *y.shape[2:])
    return tr.where(images[:, None, None, None] < 0, 0, y)


@operator("im2col")
def to_columns(data: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()) -> Tensor:
    return windows.to_columns(data, window_over(data.shape, kernel, stride, dilate, pad))


@operator("col2im")
def from_columns(
    data: Tensor, *, output_size: Ints, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    window = window_over((1, 1, *output_size), kernel, stride, dilate, pad)
    return windows.from_columns("data", data, window, output_size)


@operator("_image_to_tensor")
def to_tensor(data: Tensor) -> Tensor:
    """From channels last in 0 to 255, to channels first in 0 to 1."""
    require(
        data.ndim in (3, 4), lambda: f"needs (height, width, channels) or a batch of that, not {data.shape}"
    )
    return tr.moveaxis(tr.astype(data, tr.float32), -1, -3) / 255


@operator("_image_normalize")
@rounded_once
def normalize(data: Tensor, *, mean: Floats = (0,), std: Floats = (1,)) -> Tensor:
    fits = data.ndim in (3, 4) and all(len(x) == 1 or len(x) == data.shape[-3] for x in (mean, std))
    require(fits, lambda: f"{mean=} and {std=} are not for the channels of an image of shape {data.shape}")
    centre, spread = (tr.array(values, data.dtype).reshape(-1, 1, 1) for values in (mean, std))
    return (data - centre) / spread
