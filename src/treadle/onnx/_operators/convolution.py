"""Convolutions, and the window attributes that pooling shares with them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.windows import Window
from treadle._limits import check_window
from treadle._tensor.neural import linear, sampling, windows
from treadle._tensor.neural.activation import swish
from treadle._tensor.neural.common import rounded_once, weigh, widen
from treadle.onnx._operators.common import cast, check_choice, check_rank, integers
from treadle.onnx._operators.registry import operator

SAME = ("SAME_UPPER", "SAME_LOWER")


def window_of(
    spatial: Shape,
    size: Sequence[int],
    strides: Shape = (),
    dilations: Shape = (),
    pads: Shape = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """The window that a node's attributes describe, over an input whose spatial sizes are `spatial`."""
    check_choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", *SAME, "VALID"))
    rank = len(spatial)
    if not rank or len(size) != rank:
        raise ShapeError(f"a kernel of {tuple(size)} does not fit the spatial sizes {spatial}")
    if not pads or auto_pad == "VALID":
        pads = (0,) * (2 * rank)
    if len(pads) != 2 * rank:
        raise ArgumentError(f"pads {pads} must hold {rank} beginnings and then {rank} ends")
    padding = tuple(zip(pads[:rank], pads[rank:], strict=True))
    window = Window(tuple(size), strides or (1,) * rank, dilations or (1,) * rank, padding)
    check_window(window.span, window.padding)
    return windows.pad_same(window, spatial, auto_pad == "SAME_LOWER") if auto_pad in SAME else window


def _kernel(weight: Tensor, kernel_shape: Shape) -> Shape:
    if kernel_shape and kernel_shape != weight.shape[2:]:
        raise ShapeError(f"kernel_shape {kernel_shape} is not that of the weight, {weight.shape}")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    window = window_of(x.shape[2:], _kernel(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return linear.conv(x, weight, bias, window, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    places = x.shape[2:]
    window = window_of(places, _kernel(weight, kernel_shape), strides, dilations, pads, auto_pad)
    extra = output_padding or (0,) * window.rank
    if len(extra) != window.rank or 0 < len(output_shape) < window.rank:
        raise ShapeError(f"output_padding and output_shape need an entry for each spatial axis of {x.shape}")
    if output_shape or auto_pad in SAME:
        wanted = output_shape[-window.rank :] or [
            n * step for n, step in zip(places, window.stride, strict=True)
        ]
        whole = windows.transposed_size(window.unpadded, places, extra)
        padding = [
            windows.split_padding(have - want, auto_pad != "SAME_UPPER") if have > want else (0, have - want)
            for have, want in zip(whole, wanted, strict=True)
        ]
        window = replace(window, padding=tuple(padding))
    return linear.conv_transpose(x, weight, bias, window, group, extra)


@operator("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Shape = (),
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    spatial = tuple(integers(image_shape, "image_shape"))
    window = window_of(spatial, integers(block_shape, "block_shape"), strides, dilations, pads)
    return windows.from_columns("Col2Im", columns, window, spatial)


@operator("DeformConv")
@rounded_once
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Shape = (),
    group: int = 1,
    kernel_shape: Shape = (),
    offset_group: int = 1,
    pads: Shape = (),
    strides: Shape = (),
) -> Tensor:
    """Sample each tap of each place into a channel of its own; what is left is a pointwise convolution."""
    window = window_of(x.shape[2:], _kernel(weight, kernel_shape), strides, dilations, pads)
    (batch, channels), rank = x.shape[:2], window.rank
    taps, places = math.prod(window.size), window.places("DeformConv", x.shape)
    needed = (batch, offset_group * taps * rank, *places)
    if offset.shape != needed or offset_group < 1 or channels % offset_group:
        raise ShapeError(f"offset must have shape {needed} for an input of {x.shape}, not {offset.shape}")
    images = batch * offset_group
    shifts = widen(offset).reshape(images, *window.size, rank, *places)
    taps_by_axis = []
    for axis, reads in enumerate(windows.reads(window, x.shape[2:])):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = reads.T.shape
        regular = tr.asarray(reads.T.reshape(shape), shifts.dtype)
        taps_by_axis.append(sampling.taps(shifts[*[slice(None)] * (rank + 1), axis] + regular, "linear"))
    samples = sampling.sample(widen(x).reshape(images, channels // offset_group, *x.shape[2:]), taps_by_axis)
    if mask is not None:
        samples = weigh(samples, mask.reshape(images, 1, *window.size, *places))
    columns = cast(samples, x.dtype).reshape(batch, channels * taps, *places)
    return conv(columns, weight.reshape(weight.shape[0], -1, *[1] * rank), bias, group=group)


@operator("CausalConvWithState")
def causal_conv_with_state(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    check_rank(x, "input", 3)
    check_rank(weight, "weight", 3)
    batch, channels, length = x.shape
    remembered = (batch, channels, max((weight.shape[2] - 1) * dilation, 0))
    if past_state is None:
        past_state = tr.zeros(remembered, dtype=x.dtype)
    if past_state.shape != remembered:
        raise ShapeError(f"past_state must have shape {remembered}, not {past_state.shape}")
    if not length:
        return x, past_state
    history = tr.concat([past_state, x], axis=2)
    y = conv(widen(history), widen(weight), bias, dilations=(dilation,), group=channels)
    return cast(y if activation == "none" else swish(y), x.dtype), history[:, :, length:]
