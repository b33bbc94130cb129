"""The layers that are linear in their input: dense, convolution and transposed convolution."""

from treadle._errors import ShapeError
from treadle._graph.composites import Linear
from treadle._graph.convolution import Conv, ConvTranspose
from treadle._graph.node import Shape
from treadle._graph.windows import Window
from treadle._tensor.dispatch import apply
from treadle._tensor.neural import windows
from treadle._tensor.neural.common import per_channel, rounded_once
from treadle._tensor.tensor import Tensor

_LINEAR = Linear()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    shape, dtype = weight.shape, x.dtype
    usual = (
        dtype.char in "fd" and weight.dtype is dtype and len(shape) == 2 <= x.ndim and x.shape[-1] == shape[1]
    )
    if usual and bias is None:
        return apply(_LINEAR, x, weight)
    if usual and bias is not None and bias.dtype is dtype and bias.shape == shape[:1]:
        return apply(_LINEAR, x, weight, bias)
    return _any_linear(x, weight, bias)


@rounded_once
def _any_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not x.ndim or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[-1]:
        raise ShapeError(
            f"linear: input {x.shape} does not fit weight {weight.shape}: "
            "the weight is [out_features, in_features], and the input's last axis has size in_features"
        )
    y = x @ (weight.T if weight.ndim == 2 else weight)
    return y if bias is None else y + bias


@rounded_once
def conv(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int = 1) -> Tensor:
    """The weight is `[outputs, channels / groups, *window.size]`."""
    y = apply(Conv(window, groups), x, weight)
    return y if bias is None else y + per_channel("conv", bias, y)


@rounded_once
def conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, extra: Shape
) -> Tensor:
    """The weight is `[channels, outputs / groups, *window.size]`. The result grows by `extra` at its ends."""
    if x.shape[1] != weight.shape[0]:
        raise ShapeError(
            f"conv_transpose: input {x.shape} does not fit weight {weight.shape}: "
            f"expected {weight.shape[0]} channels, got {x.shape[1]}"
        )
    spatial = windows.transposed_size(window, x.shape[2:], extra)
    if not all(0 <= more < step for more, step in zip(extra, window.stride, strict=True)):
        # The window would take another number of places. Growing is also cropping less, so say it that way.
        window = windows.extend(window, [-more for more in extra])
    y = apply(ConvTranspose(Conv(window, groups), spatial), x, weight)
    return y if bias is None else y + per_channel("conv_transpose", bias, y)
