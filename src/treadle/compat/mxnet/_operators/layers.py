"""Dense layers and convolutions, and the attributes that pooling shares with them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import Window, limits, linear, windows
from treadle.compat.mxnet._operators import shapes
from treadle.compat.mxnet._operators.table import Arguments, Ints, ShapeRule, operator, require

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


def _bias(bias: Tensor | None, no_bias: bool) -> Tensor | None:
    require(no_bias or bias is not None, "needs a bias, or no_bias=True")
    return None if no_bias else bias


def _check_weight(weight: Tensor, wanted: Ints) -> None:
    require(weight.shape == wanted, lambda: f"the weight has shape {weight.shape}, but needs {wanted}")


def _with_bias(weight: ShapeRule, size: int, no_bias: bool) -> dict[str, ShapeRule]:
    return {"weight": weight} | ({} if no_bias else {"bias": lambda data: (size,)})


def _dense_weights(given: Arguments) -> dict[str, ShapeRule]:
    def weight(data: Ints) -> Ints:
        return given["num_hidden"], math.prod(data[1:]) if given["flatten"] else data[-1]

    return _with_bias(weight, given["num_hidden"], given["no_bias"])


def _filters(given: Arguments, transposed: bool = False) -> dict[str, ShapeRule]:
    def weight(data: Ints) -> Ints:
        last = given["layout"] is not None and given["layout"][1] != "C"
        channels = given["num_filter"], data[-1 if last else 1]
        whole, split = channels[::-1] if transposed else channels
        part = split // given["num_group"]
        return (whole, *given["kernel"], part) if last else (whole, part, *given["kernel"])

    return _with_bias(weight, given["num_filter"], given["no_bias"])


@operator("FullyConnected", implied=_dense_weights)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    data, bias = shapes.flatten(data) if flatten else data, _bias(bias, no_bias)
    _check_weight(weight, (num_hidden, data.shape[-1]))
    return F.linear(data, weight, None if bias is None else bias.reshape(num_hidden))


def window_over(shape: Ints, kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> Window:
    rank = len(kernel)
    require(
        rank and len(shape) == rank + 2, lambda: f"a kernel of {kernel} does not fit data of shape {shape}"
    )
    stride, dilate, pad = stride or (1,) * rank, dilate or (1,) * rank, pad or (0,) * rank
    require(
        len(stride) == len(dilate) == len(pad) == rank and min(*kernel, *stride, *dilate) > 0 <= min(pad),
        lambda: f"stride {stride}, dilate {dilate} and pad {pad} do not suit a kernel of {kernel}",
    )
    window = Window(kernel, stride, dilate, tuple(zip(pad, pad, strict=True)))
    limits.check_window(window.span, window.padding)
    return window


def in_layout(layout: str | None, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """Call a function that wants its channels on axis 1."""
    if layout is None or layout[1] == "C":
        return function(*operands)
    return tr.moveaxis(function(*[tr.moveaxis(x, -1, 1) for x in operands]), 1, -1)


@operator("Convolution", "Convolution_v1", implied=_filters)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    window = window_over(data.shape, kernel, stride, dilate, pad)

    def convolve(x: Tensor, filters: Tensor) -> Tensor:
        _check_weight(filters, (num_filter, x.shape[1] // max(num_group, 1), *kernel))
        return linear.conv(x, filters, _bias(bias, no_bias), window, num_group)

    return in_layout(layout, convolve, data, weight)


@operator("Deconvolution", implied=lambda given: _filters(given, transposed=True))
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_filter: int,
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Tensor:
    """A `target_shape` takes the place of `pad` and `adj`."""
    given, zeros = window_over(data.shape, kernel, stride, dilate, pad), (0,) * len(kernel)
    require(
        {len(adj), len(target_shape)} <= {0, len(kernel)},
        lambda: f"adj {adj} and target_shape {target_shape} do not suit a kernel of {kernel}",
    )

    def spread(x: Tensor, filters: Tensor) -> Tensor:
        _check_weight(filters, (x.shape[1], num_filter // max(num_group, 1), *kernel))
        window, extra = given, adj or zeros
        if any(target_shape):
            most = windows.transposed_size(window.unpadded, x.shape[2:], zeros)
            excess = [size - wanted for size, wanted in zip(most, target_shape, strict=True)]
            require(min(excess) >= 0, lambda: f"target_shape {target_shape} is larger than {most}")
            window = replace(window, padding=tuple(((n + 1) // 2,) * 2 for n in excess))
            extra = tuple(n % 2 for n in excess)
        return linear.conv_transpose(x, filters, _bias(bias, no_bias), window, num_group, extra)

    return in_layout(layout, spread, data, weight)
