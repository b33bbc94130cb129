"""The norm layers."""

from collections.abc import Callable
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import along, as_axis, normalization
from treadle.compat.mxnet._modes import is_training
from treadle.compat.mxnet._operators.table import FIRST, Arguments, operator, require, vectors
from treadle.compat.mxnet.base import MXNetError


def _with_statistics(spread: str) -> Callable[[Arguments], list[str]]:
    return lambda given: ["output", "mean", spread] if given["output_mean_var"] else ["output"]


_MOVING = "moving_mean", "moving_var"
_BATCH_NORM = {
    "mixed": True,
    "alike": FIRST,
    "implied": lambda given: vectors("gamma", "beta", *_MOVING, axis=given.get("axis", 1)),
    "outputs": _with_statistics("var"),
    "states": _MOVING,
}


@operator("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", **_BATCH_NORM)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
) -> list[Tensor]:
    """Training moves the two statistics in place. The third output is really an inverse deviation."""
    axis = as_axis("axis", axis, data.ndim)
    x = data[None] if data.ndim == 1 else tr.moveaxis(data, axis, 1)
    weight = None if fix_gamma else gamma
    if is_training() and not use_global_stats:
        y = normalization.batch_norm(x, weight, beta, eps)
        with tr.no_grad():
            mean, variance = normalization.batch_moments(x)
            for moving, new in ((moving_mean, mean), (moving_var, variance)):
                moving._rebind(normalization.moving_average(moving, new, 1 - momentum))
            if fix_gamma:
                gamma._rebind(tr.ones_like(gamma))
    else:
        mean, variance = moving_mean.detach(), moving_var.detach()
        y = normalization.frozen_batch_norm(x, mean, variance, weight, beta, eps)
    y = y[0] if data.ndim == 1 else tr.moveaxis(y, 1, axis)
    return [y, mean, tr.rsqrt(variance + eps)] if output_mean_var else [y]


@operator("_contrib_SyncBatchNorm", **_BATCH_NORM)
def synchronized_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
) -> list[Tensor]:
    """The whole batch is on one device, so there is nothing to synchronize."""
    return batch_norm(
        *(data, gamma, beta, moving_mean, moving_var),
        eps=eps,
        momentum=momentum,
        fix_gamma=fix_gamma,
        use_global_stats=use_global_stats,
        output_mean_var=output_mean_var,
    )


def _along_axis(x: Tensor, axis: int, *parameters: Tensor) -> list[Tensor]:
    for values in parameters:
        if values.shape != (x.shape[axis],):
            raise MXNetError(f"gamma and beta need shape ({x.shape[axis]},), not {values.shape}")
    return [along(values, axis, x.ndim) for values in parameters]


def _statistics(x: Tensor, axes: tuple[int, ...], eps: float) -> list[Tensor]:
    mean, variance = normalization.moments(x.detach(), axes)
    return [tr.astype(mean, x.dtype), tr.astype(tr.sqrt(variance + eps), x.dtype)]


@operator(
    "LayerNorm",
    alike=FIRST,
    implied=lambda given: vectors("gamma", "beta", axis=given["axis"]),
    outputs=_with_statistics("std"),
)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Tensor]:
    axis = as_axis("axis", axis, data.ndim)
    gamma, beta = _along_axis(data, axis, gamma, beta)
    y = normalization.layer_norm(data, (axis,), gamma, beta, eps)
    return [y, *_statistics(data, (axis,), eps)] if output_mean_var else [y]


@operator(
    "GroupNorm",
    alike=FIRST,
    implied=lambda given: dict.fromkeys(("gamma", "beta"), lambda data: (given["num_groups"],)),
    outputs=_with_statistics("std"),
)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Tensor]:
    """`gamma` and `beta` have one value for each group, not for each channel."""
    grouped = data.reshape(data.shape[0], num_groups, -1, *data.shape[2:])
    axes = tuple(range(2, grouped.ndim))
    gamma, beta = _along_axis(grouped, 1, gamma, beta)
    y = normalization.layer_norm(grouped, axes, gamma, beta, eps).reshape(data.shape)
    return [y, *[tr.squeeze(x, axes) for x in _statistics(grouped, axes, eps)]] if output_mean_var else [y]


@operator("InstanceNorm", alike=FIRST, implied=lambda given: vectors("gamma", "beta"))
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    return normalization.instance_norm(data, gamma, beta, eps)


@operator("L2Normalization", alike=FIRST)
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Tensor:
    axes = (1,) if mode == "channel" else tuple(range(1 if mode == "instance" else 2, data.ndim))
    wide = tr.astype(data, tr.result_type(data, tr.float32))
    return tr.astype(wide / tr.sqrt(tr.sum(wide * wide, axes, keepdims=True) + eps), data.dtype)


@operator("LRN", alike=FIRST)
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int
) -> Tensor:
    require(nsize > 0 and nsize % 2, lambda: f"nsize must be odd, not {nsize}")
    return normalization.local_response_norm(data, nsize, alpha, beta, knorm)[0]
