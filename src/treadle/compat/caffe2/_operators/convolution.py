"""Convolutions."""

from treadle import Tensor
from treadle.compat._engine import ArgumentError, ShapeError, Window, linear
from treadle.compat.caffe2._operators.common import channels_first, in_order, same_dtype
from treadle.compat.caffe2._operators.registry import Ints, operator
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
