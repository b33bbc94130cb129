"""The norms."""

import math
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._tensor import functions as xp
from treadle._tensor.autograd import no_grad
from treadle._tensor.conversion import cast, promote
from treadle._tensor.functions.arguments import as_axes, integers
from treadle._tensor.functions.operands import beside, real
from treadle._tensor.neural import normalization
from treadle._tensor.neural.common import per_channel, spatial_axes, widen
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import Sizes, floating, like_weight, optional


def _input(name: str, input: Any, *parameters: Tensor | None) -> Tensor:
    return like_weight(name, input, next((values for values in parameters if values is not None), None))


def _track(name: str, x: Tensor, axes: tuple[int, ...], mean: Any, variance: Any, momentum: Any) -> None:
    """Move the running statistics, if any, toward those of `x`. The running variance is unbiased."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        raise ShapeError(
            f"{name}: statistics need more than one value for each channel, but the input has shape "
            f"{x.shape}; use a larger batch, or call eval() on the model"
        )
    if not x.size or (mean is None and variance is None):
        return
    for running in (mean, variance):
        if not isinstance(running, Tensor):
            raise ArgumentError(f"{name}: running_mean and running_var are updated, so both must be tensors")
        per_channel(name, running, x)
    with no_grad():
        new_mean, new_variance = (xp.mean(values, axis=0) for values in normalization.moments(x, axes))
        mean._rebind(normalization.moving_average(mean, new_mean, momentum))
        unbiased = new_variance * (real(count) / (count - 1))
        variance._rebind(normalization.moving_average(variance, unbiased, momentum))


def _frozen(
    name: str, x: Tensor, mean: Any, variance: Any, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if mean is None or variance is None:
        raise ArgumentError(f"{name}: outside training, running_mean and running_var are needed")
    return normalization.frozen_batch_norm(x, beside(mean, x), beside(variance, x), weight, bias, eps)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel: in training by the batch's statistics, which also update the running ones."""
    weight, bias = optional(weight, input, bias), optional(bias, input, weight)
    x = _input("batch_norm", input, weight, bias, optional(running_mean, input))
    if not training:
        return _frozen("batch_norm", x, running_mean, running_var, weight, bias, eps)
    y = normalization.batch_norm(x, weight, bias, eps)
    _track("batch_norm", x, normalization.batch_axes(x), running_mean, running_var, momentum)
    return y


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each sample by itself."""
    weight, bias = optional(weight, input, bias), optional(bias, input, weight)
    x = _input("instance_norm", input, weight, bias, optional(running_mean, input))
    if not use_input_stats:
        return _frozen("instance_norm", x, running_mean, running_var, weight, bias, eps)
    y = normalization.instance_norm(x, weight, bias, eps)
    _track("instance_norm", x, spatial_axes(x), running_mean, running_var, momentum)
    return y


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalize each group of channels of each sample."""
    weight, bias = optional(weight, input, bias), optional(bias, input, weight)
    return normalization.group_norm(_input("group_norm", input, weight, bias), num_groups, weight, bias, eps)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes, *parameters: Tensor | None) -> tuple[int, ...]:
    shape = integers(name, "normalized_shape", normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name}: the input's shape {x.shape} must end with normalized_shape, {shape}")
    for values in parameters:
        if values is not None and values.shape != shape:
            raise ShapeError(f"{name}: a parameter has shape {values.shape}, not normalized_shape, {shape}")
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Any, normalized_shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Give the last axes, of `normalized_shape`, zero mean and unit variance."""
    weight, bias = optional(weight, input, bias), optional(bias, input, weight)
    x = _input("layer_norm", input, weight, bias)
    axes = _last_axes("layer_norm", x, normalized_shape, weight, bias)
    return normalization.layer_norm(x, axes, weight, bias, eps)


def rms_norm(input: Any, normalized_shape: Sizes, weight: Any = None, eps: float | None = None) -> Tensor:
    """Give the last axes a unit mean square. `eps` defaults to the precision of the computation."""
    weight = optional(weight, input)
    x = _input("rms_norm", input, weight)
    if eps is None:
        eps = float(np.finfo(dtypes.accumulator(x.dtype)).eps)
    axes = _last_axes("rms_norm", x, normalized_shape, weight)
    return normalization.layer_norm(x, axes, weight, None, eps, centre=False)


def local_response_norm(
    input: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * mean square of size nearby channels) ** beta`."""
    return normalization.local_response_norm(floating(input), size, alpha, beta, k, extra_first=True)[0]


def normalize(input: Any, p: float = 2.0, dim: Sizes = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    x = floating(input)
    return normalization.unit(x, tuple(sorted(as_axes("normalize", dim, x.ndim))), p, eps)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
    first, second = xp.broadcast_arrays(*promote("cosine_similarity", x1, x2, floating=True))
    products = normalize(widen(first), dim=dim, eps=eps) * normalize(widen(second), dim=dim, eps=eps)
    return cast(xp.sum(products, axis=dim), first.dtype)


def pairwise_distance(x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    first, second = promote("pairwise_distance", x1, x2, floating=True)
    gaps = widen(first) - widen(second) + eps
    distances = cast(normalization.norm(gaps, as_axes("pairwise_distance", -1, gaps.ndim), p), first.dtype)
    return distances if keepdim else distances.reshape(gaps.shape[:-1])
