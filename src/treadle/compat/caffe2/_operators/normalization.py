"""The norms, with the statistics that Caffe2 gives as further outputs."""

import math

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import ArgumentError, along, normalization, sizes, tables
from treadle.compat.caffe2._operators.common import channels_first, in_order, matrix_at, vector
from treadle.compat.caffe2._operators.registry import ALL, FIRST, operator

_SMALLEST_NORM = 1e-12


@operator("SpatialBN", gradient=slice(3))
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_test: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: str = "NCHW",
) -> list[Tensor]:
    x = channels_first(x, order)
    named = {"the scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    scale, bias, mean, variance = (vector(what, values, x.shape[1]) for what, values in named.items())
    if is_test:
        return [in_order(normalization.frozen_batch_norm(x, mean, variance, scale, bias, epsilon), order)]
    count = x.shape[0] * math.prod(x.shape[2:])
    if not count:
        return [in_order(x, order), mean, variance, tr.zeros_like(mean), tr.zeros_like(mean)]
    centre, spread = normalization.batch_moments(x)
    return [
        in_order(normalization.batch_norm(x, scale, bias, epsilon), order),
        normalization.moving_average(mean, centre, 1 - momentum),
        normalization.moving_average(
            variance, spread * tables.Ratio(count, sizes.greatest(count - 1, 1)).value, 1 - momentum
        ),
        centre,
        tr.rsqrt(spread + epsilon),
    ]


def _statistics(x: Tensor, groups: int, epsilon: float) -> list[Tensor]:
    """The mean and the reciprocal of the deviation, as `[batch, groups]`."""
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    mean, variance = normalization.moments(grouped, (2,))
    return [mean[..., 0], tr.rsqrt(variance[..., 0] + epsilon)]


@operator("InstanceNorm")
def instance_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, order: str = "NCHW"
) -> list[Tensor]:
    x = channels_first(x, order)
    y = normalization.instance_norm(x, scale, bias, epsilon)
    return [in_order(y, order), *_statistics(x, x.shape[1], epsilon)]


@operator("GroupNorm")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, group: int = 32, epsilon: float = 1e-5, order: str = "NCHW"
) -> list[Tensor]:
    x = channels_first(x, order)
    y = normalization.group_norm(x, group, scale, bias, epsilon)
    return [in_order(y, order), *_statistics(x, group, epsilon)]


@operator("LayerNorm")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: int = 0,
) -> list[Tensor]:
    if not (scale is None) == (bias is None) == (not elementwise_affine):
        raise ArgumentError("it takes a scale and a bias with elementwise_affine=1, and neither without")
    rows = matrix_at(x, axis)
    if scale is not None and bias is not None:
        scale, bias = vector("the scale", scale, rows.shape[1]), vector("the bias", bias, rows.shape[1])
    mean, variance = (part.reshape(*x.shape[:axis], 1) for part in normalization.moments(rows, (1,)))
    y = normalization.layer_norm(rows, (1,), scale, bias, epsilon)
    return [y.reshape(x.shape), mean, tr.sqrt(variance + epsilon)]


@operator("AffineChannel", gradient=lambda given: ALL if given.get("is_learnable") else FIRST)
def affine_channel(
    x: Tensor, scale: Tensor, bias: Tensor, *, order: str = "NCHW", is_learnable: int = 0
) -> Tensor:
    x = channels_first(x, order)
    scale, bias = vector("the scale", scale, x.shape[1]), vector("the bias", bias, x.shape[1])
    return in_order(x * along(scale, 1, x.ndim) + along(bias, 1, x.ndim), order)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float, beta: float, bias: float = 1.0, order: str = "NCHW"
) -> list[Tensor]:
    results = normalization.local_response_norm(channels_first(x, order), size, alpha, beta, bias)
    return [in_order(y, order) for y in results]


@operator("Normalize")
def normalize(x: Tensor, *, axis: int = -1) -> Tensor:
    return F.normalize(x, 2, axis, _SMALLEST_NORM)


@operator("NormalizeL1")
def normalize_by_sum(x: Tensor, *, axis: int = -1) -> Tensor:
    return F.normalize(x, 1, axis, _SMALLEST_NORM)


@operator("RMSNorm")
def rms_norm(x: Tensor, scale: Tensor, bias: Tensor, *, axis: int = 1, eps: float = 0.0) -> list[Tensor]:
    rows = matrix_at(x, axis)
    y = F.rms_norm(rows, rows.shape[1], vector("the scale", scale, rows.shape[1]), eps) + bias.ravel()
    return [y.reshape(x.shape), tr.rsqrt(tr.mean(rows * rows, axis=1) + eps).reshape(x.shape[:axis])]
