"""Rearranging, padding and resampling images."""

import math

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY
from treadle.compat._engine import ArgumentError, ShapeError, regions, resize, scaled, tables, widened
from treadle.compat.caffe2._operators.common import channels_first, in_order, vector
from treadle.compat.caffe2._operators.registry import FIRST, operator
from treadle.compat.caffe2._operators.windows import Padding


def _image(x: Tensor, order: str) -> Tensor:
    if x.ndim != 4:
        raise ShapeError(f"the input must have the four axes {order}, but has shape {x.shape}")
    return channels_first(x, order)


@operator("NHWC2NCHW", accepts=ANY)
def to_channels_first(x: Tensor) -> Tensor:
    if x.ndim < 3:
        raise ShapeError(f"the input needs at least three axes, but has shape {x.shape}")
    return channels_first(x, "NHWC")


@operator("NCHW2NHWC", accepts=ANY)
def to_channels_last(x: Tensor) -> Tensor:
    if x.ndim < 3:
        raise ShapeError(f"the input needs at least three axes, but has shape {x.shape}")
    return in_order(x, "NHWC")


@operator("ChannelShuffle")
def channel_shuffle(x: Tensor, *, group: int = 1, order: str = "NCHW", kernel: int = 1) -> Tensor:
    """Older nets carry a `kernel`, from when this operator shared the arguments of pooling."""
    x = channels_first(x, order)
    if group < 1 or x.shape[1] % group:
        raise ShapeError(f"{x.shape[1]} channels do not make {group} groups")
    return in_order(
        tr.swapaxes(x.reshape(x.shape[0], group, x.shape[1] // group, *x.shape[2:]), 1, 2).reshape(x.shape),
        order,
    )


@operator("PadImage")
def pad_image(x: Tensor, *, mode: str = "constant", value: float = 0.0, padding: Padding) -> Tensor:
    if mode not in ("constant", "reflect", "edge"):
        raise ArgumentError(f"mode must be 'constant', 'reflect' or 'edge', not {mode!r}")
    widths = [(0, 0), (0, 0), *padding.widths(2)]
    y = tr.pad(
        _image(x, padding.order), [(max(a, 0), max(b, 0)) for a, b in widths], mode, constant_values=value
    )
    cropped = [slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(y.shape, widths, strict=True)]
    return in_order(y[tuple(cropped)], padding.order)


def _scaled(x: Tensor, given: Tensor | None, *stated: float) -> list[tuple[int, float, int]]:
    """Each spatial axis with its scale and new size, which Caffe2 works out in float32."""
    scales = np.array(stated if given is None else vector("scales", given, 2).tolist(), np.float32)
    if not all(0 < scale < math.inf for scale in scales):
        raise ArgumentError(f"height_scale and width_scale must be positive, not {scales.tolist()}")
    return [(n, scale, scaled(x.shape[n], scale, tr.float32)) for n, scale in enumerate(scales.tolist(), 2)]


@operator("ResizeNearest", gradient=FIRST)
def resize_nearest(
    x: Tensor,
    scales: Tensor | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: str = "NCHW",
) -> Tensor:
    x = _image(x, order)
    axes = _scaled(x, scales, height_scale, width_scale)
    positions = {
        axis: np.floor(tables.arange(size, np.float32) / scale) if scale % 1 else int(scale)
        for axis, scale, size in axes
    }
    return in_order(resize.pick(x, positions), order)


@operator("UpsampleNearest")
def upsample_nearest(x: Tensor, *, scale: int = 2, order: str = "NCHW") -> Tensor:
    return resize_nearest(x, height_scale=scale, width_scale=scale, order=order)


@operator("UpsampleBilinear", gradient=FIRST)
def upsample_bilinear(
    x: Tensor,
    scales: Tensor | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: str = "NCHW",
) -> Tensor:
    y = widened(_image(x, order))
    for axis, _, size in _scaled(y, scales, height_scale, width_scale):
        y = resize.interpolate(y, axis, resize.corner_to_corner(y.shape[axis], size), resize.Linear())
    return in_order(tr.astype(y, x.dtype), order)


def _regions(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The image that each region lies in, and its corners."""
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5):
        raise ShapeError(f"each region is four corners after an optional image index, not {boxes.shape}")
    images = boxes[:, 0] if boxes.shape[1] == 5 else tr.zeros(boxes.shape[0])
    return tr.astype(images, tr.int64), boxes[:, -4:]


@operator("RoIAlign", gradient=FIRST)
def align_regions(
    x: Tensor,
    boxes: Tensor,
    *,
    pooled_h: int = 1,
    pooled_w: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: int = 0,
    order: str = "NCHW",
) -> Tensor:
    bins, samples = (pooled_h, pooled_w), max(sampling_ratio, 0)
    y = regions.align(_image(x, order), *_regions(boxes), bins, spatial_scale, samples, bool(aligned))
    return in_order(y, order)


@operator("RoIPool", gradient=FIRST)
def pool_regions(
    x: Tensor,
    boxes: Tensor,
    *,
    pooled_h: int = 1,
    pooled_w: int = 1,
    spatial_scale: float = 1.0,
    order: str = "NCHW",
) -> Tensor:
    y = regions.max_pool(_image(x, order), *_regions(boxes), (pooled_h, pooled_w), spatial_scale)
    return in_order(y, order)


@operator("IntegralImage")
def integral_image(x: Tensor) -> Tensor:
    return tr.pad(tr.cumsum(tr.cumsum(_image(x, "NCHW"), axis=2), axis=3), [(0, 0), (0, 0), (1, 0), (1, 0)])
