"""Convolutions."""

import math

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, Shape, ShapeError, Window, linear, windows
from treadle.compat.caffe2._operators.common import channels_first, in_order, same_dtype
from treadle.compat.caffe2._operators.registry import FIRST, Ints, operator
from treadle.compat.caffe2._operators.windows import CAFFE, Geometry, per_axis


def _operands(x: Tensor, weight: Tensor, bias: Tensor | None, at: Geometry) -> tuple[Tensor, Tensor, Window]:
    """The input and the weight with their channels first, and the window."""
    same_dtype(x, weight, bias)
    x, weight = channels_first(x, at.order), channels_first(weight, at.order)
    window = at.stated(x.ndim - 2)
    if weight.shape[2:] != window.size:
        raise ShapeError(f"the kernel is given as {window.size}, but the weight's is {weight.shape[2:]}")
    return x, weight, window


@operator("Conv", "Conv1D", "Conv2D", "Conv3D")
def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, no_bias: int = 0, at: Geometry
) -> Tensor:
    """`no_bias` only repeats what the number of inputs says."""
    x, weight, window = _operands(x, weight, bias, at)
    return in_order(linear.conv(x, weight, bias, at.padded(window, x.shape[2:]), group), at.order)


@operator("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    no_bias: int = 0,
    adj: int | None = None,
    adjs: Ints = (),
    adj_h: int | None = None,
    adj_w: int | None = None,
    at: Geometry,
) -> Tensor:
    x, weight, window = _operands(x, weight, bias, at)
    extra = per_axis("adj", window.rank, 0, adj, adjs, adj_h, adj_w)
    if not all(0 <= more <= step for more, step in zip(extra, window.stride, strict=True)):
        raise ArgumentError(f"adj must be from 0 to the stride {window.stride}, but is {extra}")
    if at.legacy_pad == CAFFE:
        raise ArgumentError("legacy_pad=3 is for pooling")
    return in_order(linear.conv_transpose(x, weight, bias, window, group, extra), at.order)


@operator("Im2Col")
def to_patches(x: Tensor, *, at: Geometry) -> Tensor:
    x = channels_first(x, at.order)
    window = at.stated(x.ndim - 2)
    patches = windows.to_columns(x, window).reshape(
        *x.shape[:2], math.prod(window.size), *_places(window, x.shape[2:])
    )
    patches = tr.swapaxes(patches, 1, 2) if at.order == "NHWC" else patches
    return in_order(patches.reshape(x.shape[0], -1, *patches.shape[3:]), at.order)


@operator("Col2Im", gradient=FIRST)
def from_patches(patches: Tensor, like: Tensor, *, at: Geometry) -> Tensor:
    result: Tensor = tr.grad(lambda x: tr.sum(to_patches(x, at=at) * patches))(tr.zeros_like(like))
    return result


def _places(window: Window, spatial: Shape) -> Shape:
    axes = zip(window.padded(spatial), window.span, window.stride, strict=True)
    return tuple((size - span) // step + 1 for size, span, step in axes)


@operator("LC", "LC1D", "LC2D", "LC3D")
def locally_connected(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, no_bias: int = 0, at: Geometry
) -> Tensor:
    """A convolution with other weights at each place."""
    same_dtype(x, weight, bias)
    patches = tr.moveaxis(channels_first(to_patches(x, at=at), at.order), 1, -1)
    filters = weight.reshape(*patches.shape[1:-1], -1, patches.shape[-1])
    y = tr.moveaxis(tr.moveaxis(patches, 0, -2) @ filters.mT, -2, 0)
    return in_order(tr.moveaxis(y if bias is None else y + bias.reshape(y.shape[1:]), -1, 1), at.order)
