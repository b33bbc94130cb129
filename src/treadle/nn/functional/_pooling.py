"""Pooling in one, two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle._errors import ArgumentError
from treadle._graph.node import Shape
from treadle._graph.windows import Window
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.neural import pooling
from treadle._tensor.neural.common import widen
from treadle._tensor.neural.windows import round_up, transposed_size
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import Sizes, batched, floating, named, per_axis, window

OutputSize = int | Sequence[int | None]


def _window(
    name: str, rank: int, size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes
) -> Window:
    sliding = window(name, rank, size, size if stride in (None, (), []) else stride, padding, dilation)
    if any(width > span // 2 for (width, _), span in zip(sliding.padding, sliding.span, strict=True)):
        raise ArgumentError(f"{name}: padding {padding} is more than half of the window, {sliding.span}")
    return sliding


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    @named(name)
    def max_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The maximum of each window; with `return_indices`, also its flat position within its channel."""
        x, restore = batched(name, asarray(input), rank)
        sliding = _window(name, rank, kernel_size, stride, padding, dilation)
        if ceil_mode:
            sliding = round_up(sliding, x.shape[2:])
        y = restore(pooling.max_pool(x, sliding))
        return (y, restore(pooling.max_positions(x, sliding))) if return_indices else y

    return max_pool


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    name = f"max_unpool{rank}d"

    @named(name)
    def max_unpool(
        input: Any,
        indices: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put maxima back where max pooling found them, with zeros elsewhere."""
        x, restore = batched(name, asarray(input), rank)
        positions, _ = batched(name, asarray(indices), rank)
        spatial = transposed_size(
            _window(name, rank, kernel_size, stride, padding, 1), x.shape[2:], (0,) * rank
        )
        if output_size is not None:
            spatial = per_axis(name, "output_size", output_size[-rank:], rank)
        y = pooling.unpool(name, x, positions, 2, math.prod(spatial))
        return restore(y.reshape(*x.shape[:2], *spatial))

    return max_unpool


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    @named(name)
    def avg_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window."""
        x, restore = batched(name, floating(input), rank)
        sliding = _window(name, rank, kernel_size, stride, padding, 1)
        if divisor_override is None:
            return restore(pooling.average_pool(x, sliding, ceil_mode, count_include_pad))
        if not divisor_override:
            raise ArgumentError(f"{name}: divisor_override must not be 0")
        sums = pooling.sum_pool(widen(x), round_up(sliding, x.shape[2:]) if ceil_mode else sliding)
        return restore(cast(sums / divisor_override, x.dtype))

    return avg_pool


def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    return _avg_pool(1)(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _bin_counts(name: str, output_size: OutputSize, spatial: Shape) -> Shape:
    if isinstance(output_size, Sequence) and len(output_size) == len(spatial):
        output_size = [size if n is None else n for n, size in zip(output_size, spatial, strict=True)]
    return per_axis(name, "output_size", output_size, len(spatial))  # type: ignore[arg-type]


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    @named(name)
    def adaptive_avg_pool(input: Any, output_size: OutputSize) -> Tensor:
        """The means of `output_size` bins that cover the input. None keeps an axis as it is."""
        x, restore = batched(name, floating(input), rank)
        return restore(pooling.adaptive_average_pool(x, _bin_counts(name, output_size, x.shape[2:])))

    return adaptive_avg_pool


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    @named(name)
    def adaptive_max_pool(
        input: Any, output_size: OutputSize, return_indices: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The maxima of `output_size` bins that cover the input. None keeps an axis as it is."""
        x, restore = batched(name, asarray(input), rank)
        y, positions = pooling.adaptive_max_pool(x, _bin_counts(name, output_size, x.shape[2:]))
        return (restore(y), restore(positions)) if return_indices else restore(y)

    return adaptive_max_pool


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
