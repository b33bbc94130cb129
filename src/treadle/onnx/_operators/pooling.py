"""Pooling over windows, whole channels and regions of interest."""

import math
from dataclasses import replace

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._graph.node import Shape
from treadle._graph.windows import Window
from treadle._tensor.neural import normalization, pooling, regions
from treadle._tensor.neural.common import spatial_axes
from treadle._tensor.neural.windows import round_up, transposed_size
from treadle.onnx._operators.common import cast, check_choice, check_rank, integers
from treadle.onnx._operators.convolution import window_of
from treadle.onnx._operators.registry import Site, operator


def _reaching(window: Window, spatial: Shape, ceil_mode: int) -> Window:
    """Padded for a last place that overhangs.

    Without `ceil_mode`, onnxruntime still allows one if it is the only place. Small inputs rely on that.
    """
    axes = zip(
        window.padding, round_up(window, spatial).padding, window.padded(spatial), window.span, strict=True
    )
    return replace(
        window, padding=tuple(up if ceil_mode or size < span else given for given, up, size, span in axes)
    )


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    site: Site,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    storage_order: int = 0,
    strides: Shape = (),
) -> Tensor | tuple[Tensor, Tensor]:
    spatial = x.shape[2:]
    window = _reaching(
        window_of(spatial, kernel_shape, strides, dilations, pads, auto_pad), spatial, ceil_mode
    )
    y = pooling.max_pool(x, window)
    if site.outputs < 2:
        return y
    channels = tr.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * window.rank)
    return y, channels * math.prod(spatial) + pooling.max_positions(x, window, bool(storage_order))


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    site: Site,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    reaching = _reaching(window, x.shape[2:], ceil_mode)
    if not ceil_mode and (site.opset < 19 or reaching == window):  # before 19, an overhang counts as padding
        return pooling.average_pool(x, reaching, False, bool(count_include_pad))
    y = pooling.average_pool(x, window, True, bool(count_include_pad))
    return y[..., *map(slice, reaching.places("AveragePool", x.shape))]


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Shape,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Shape = (),
    p: float = 2,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return pooling.power_pool(x, _reaching(window, x.shape[2:], ceil_mode), p)


operator("GlobalAveragePool")(pooling.global_average_pool)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    ones = (1,) * len(spatial_axes(x))
    return pooling.first_maximum(x.reshape(*x.shape[:2], math.prod(x.shape[2:]))).reshape(x.shape[:2] + ones)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    if not p > 0:
        raise ArgumentError(f"p must be positive, not {p}")
    return cast(normalization.norm(x, spatial_axes(x), p), x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Shape,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, (), pads)
    least = x.shape[:2] + transposed_size(window, x.shape[2:], (0,) * window.rank)
    shape = integers(output_shape, "output_shape") or least
    return pooling.unpool("MaxUnpool", x, indices, 0, math.prod(shape)).reshape(shape)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Shape, spatial_scale: float = 1.0) -> Tensor:
    check_rank(rois, "rois", 2)
    images = cast(rois[:, 0], tr.int64)
    return regions.max_pool(x, images, rois[:, 1:], pooled_shape, spatial_scale)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    site: Site,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    convention = coordinate_transformation_mode or ("half_pixel" if site.opset >= 16 else "output_half_pixel")
    check_choice("coordinate_transformation_mode", convention, ("half_pixel", "output_half_pixel"))
    check_choice("mode", mode, ("avg", "max"))
    if sampling_ratio < 0:
        raise ArgumentError(f"sampling_ratio must not be negative, but is {sampling_ratio}")
    bins, aligned = (output_height, output_width), convention == "half_pixel"
    return regions.align(x, batch_indices, rois, bins, spatial_scale, sampling_ratio, aligned, mode == "max")
