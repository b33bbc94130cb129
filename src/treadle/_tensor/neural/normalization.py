"""The norms. Statistics and affine maps are carried in at least float32."""

import math

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.composites import Length, Normalize
from treadle._graph.dtypes import DType
from treadle._graph.windows import Window
from treadle._limits import check_shape
from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.neural.common import per_channel, spatial_axes, split_axis, widen
from treadle._tensor.neural.pooling import sum_pool
from treadle._tensor.neural.windows import split_padding
from treadle._tensor.tensor import Tensor

Axes = tuple[int, ...]


def moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, widened. The axes stay."""
    wide = widen(x)
    mean = xp.mean(wide, axis=axes, keepdims=True)
    deviation = wide - mean
    return mean, xp.mean(deviation * deviation, axis=axes, keepdims=True)


def batch_axes(x: Tensor) -> Axes:
    return 0, *range(2, x.ndim)


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """`moments` as vectors, with one value for each channel."""
    mean, variance = moments(x, batch_axes(x))
    return mean.ravel(), variance.ravel()


def layer_norm(
    x: Tensor, axes: Axes, weight: Tensor | None, bias: Tensor | None, epsilon: float, centre: bool = True
) -> Tensor:
    """Uncentred, this is RMS norm. `weight` and `bias` broadcast against `x`."""
    return _affine(apply(Normalize(axes, float(epsilon), centre), widen(x)), weight, bias, x.dtype)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, dtype: DType) -> Tensor:
    if weight is not None:
        y = y * cast(weight, y.dtype)
    if bias is not None:
        y = y + cast(bias, y.dtype)
    return cast(y, dtype)


def _per_channel(name: str, x: Tensor, *parameters: Tensor | None) -> list[Tensor | None]:
    if x.ndim < 2:
        raise ShapeError(f"{name}: shape {x.shape} is not [batch, channels, ...]")
    return [None if values is None else per_channel(name, values, x) for values in parameters]


def batch_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    """By the statistics of this batch."""
    weight, bias = _per_channel("batch_norm", x, weight, bias)
    return layer_norm(x, batch_axes(x), weight, bias, epsilon)


def frozen_batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    """By given statistics: one scale and one shift for each channel, which a convolution can absorb."""
    weight, bias = _per_channel("batch_norm", x, weight, bias)
    wide = widen(x)
    mean, variance = (cast(per_channel("batch_norm", values, x), wide.dtype) for values in (mean, variance))
    scale = _affine(1 / xp.sqrt(variance + epsilon), weight, None, wide.dtype)
    return _affine(wide, scale, _affine(-mean, scale, bias, wide.dtype), x.dtype)


def moving_average(old: Tensor, new: Tensor, rate: Tensor | float) -> Tensor:
    """A running statistic, moved toward `new` by the fraction `rate`."""
    return cast(widen(old) * (1 - rate) + new.reshape(old.shape) * rate, old.dtype)


def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    weight, bias = _per_channel("instance_norm", x, weight, bias)
    return layer_norm(x, spatial_axes(x), weight, bias, epsilon)


def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    weight, bias = _per_channel("group_norm", x, weight, bias)
    if groups < 1 or x.shape[1] % groups:
        raise ShapeError(f"group_norm: the {x.shape[1]} channels of {x.shape} do not make {groups} groups")
    grouped = split_axis(widen(x), 1, groups, x.shape[1] // groups)
    y = apply(Normalize(tuple(range(2, grouped.ndim)), float(epsilon)), grouped)
    return _affine(y.reshape(x.shape), weight, bias, x.dtype)


def local_response_norm(
    x: Tensor, size: int, alpha: float, beta: float, bias: float, extra_first: bool = False
) -> tuple[Tensor, Tensor]:
    """`x / base ** beta`, and that base: `bias` plus `alpha` times the mean square of `size` nearby channels.

    An even size reaches further after a channel than before it, unless `extra_first`.
    """
    if x.ndim < 2:
        raise ShapeError(f"local_response_norm: shape {x.shape} is not [batch, channels, ...]")
    if size < 1:
        raise ArgumentError(f"local_response_norm: size must be positive, not {size}")
    check_shape("the window", [size])
    wide, reach = widen(x), split_padding(size - 1, extra_first)
    squares = (wide * wide).reshape(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    sums = sum_pool(squares, Window((size, 1), (1, 1), (1, 1), (reach, (0, 0))))
    base = sums.reshape(x.shape) * (alpha / size) + bias
    return cast(wide / base**beta, x.dtype), cast(base, x.dtype)


def norm(x: Tensor, axes: Axes, power: float) -> Tensor:
    """The `power`-norm, widened. The axes stay. Its gradient at the origin is zero."""
    sizes = abs(widen(x))
    if math.isinf(power):
        return (xp.max if power > 0 else xp.min)(sizes, axis=axes, keepdims=True)
    if power == 0:
        return xp.sum(xp.sign(sizes), axis=axes, keepdims=True)
    if power == 1:
        return xp.sum(sizes, axis=axes, keepdims=True)
    if power == 2:
        return apply(Length(), xp.sum(sizes * sizes, axis=axes, keepdims=True))
    total = xp.sum(sizes**power, axis=axes, keepdims=True)
    return xp.where(total == 0, 0, xp.where(total == 0, 1, total) ** (1 / power))


def unit(x: Tensor, axes: Axes, power: float, least: float) -> Tensor:
    """Divided by its `power`-norm, or by `least` if that is larger."""
    return cast(x / xp.clip(norm(x, axes, power), least), x.dtype)
