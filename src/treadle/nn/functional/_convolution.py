"""Convolutions, and the patches that they read."""

from collections.abc import Callable
from typing import Any

from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.operands import beside
from treadle._tensor.neural import linear, windows
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import Sizes, batched, like_weight, named, optional, per_axis, window


def _check_filters(name: str, weight: Tensor, rank: int) -> None:
    if weight.ndim != rank + 2:
        raise ShapeError(f"{name}: the weight needs {rank + 2} axes, but has shape {weight.shape}")


def _conv(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    @named(name)
    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Cross-correlate with filters of `[out_channels, in_channels / groups, *kernel_size]`.

        `padding` may also be "valid" (none) or "same" (keep the size).
        """
        weight = beside(weight, input, bias)
        _check_filters(name, weight, rank)
        x, restore = batched(name, like_weight(name, input, weight), rank)
        sliding = window(
            name, rank, weight.shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation
        )
        if isinstance(padding, str):
            check_option(name, "a named padding", padding, ("valid", "same"))
        if padding == "same":
            if set(sliding.stride) != {1}:
                raise ArgumentError(f"{name}: padding='same' needs a stride of 1, not {stride}")
            sliding = windows.pad_same(sliding, x.shape[2:])
        return restore(linear.conv(x, weight, optional(bias, weight), sliding, groups))

    return conv


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    @named(name)
    def conv_transpose(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """A convolution's adjoint. Filters are `[in_channels, out_channels / groups, *kernel_size]`."""
        weight = beside(weight, input, bias)
        _check_filters(name, weight, rank)
        x, restore = batched(name, like_weight(name, input, weight), rank)
        sliding = window(name, rank, weight.shape[2:], stride, padding, dilation)
        extra = per_axis(name, "output_padding", output_padding, rank, least=0)
        if any(
            more >= max(*pair) for more, *pair in zip(extra, sliding.stride, sliding.dilation, strict=True)
        ):
            raise ArgumentError(
                f"{name}: output_padding {extra} must be less than the stride or the dilation"
            )
        return restore(linear.conv_transpose(x, weight, optional(bias, weight), sliding, groups, extra))

    return conv_transpose


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))


def unfold(
    input: Any, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Every patch of an image, as a column of `[batch, channels * taps, places]`."""
    x, restore = batched("unfold", asarray(input), 2)
    return restore(windows.to_columns(x, window("unfold", 2, kernel_size, stride, padding, dilation)))


def fold(
    input: Any,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Columns as `unfold` makes them, added up into an image."""
    columns, restore = batched("fold", asarray(input), 1)
    sliding = window("fold", 2, kernel_size, stride, padding, dilation)
    return restore(
        windows.from_columns("fold", columns, sliding, per_axis("fold", "output_size", output_size, 2))
    )
