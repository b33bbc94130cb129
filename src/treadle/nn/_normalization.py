"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import treadle as tr
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import accumulator
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.nn import functional, init
from treadle.nn._layer import Functional, Layer, Sizes


class _Norm(Layer):
    def _add_affine(self, shape: Sequence[int] | None, bias: bool, device: str | None, dtype: Any) -> None:
        self._add_parameter("weight", shape, device, dtype)
        self._add_parameter("bias", shape if bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


def _as_shape(sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


class LayerNorm(_Norm):
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._add_affine(shape if elementwise_affine else None, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._add_parameter("weight", shape if elementwise_affine else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}")
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        self._add_affine((num_channels,) if affine else None, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _RunningNorm(_Norm):
    """A norm over channels that may keep averages of its statistics, for use in evaluation."""

    _optional_state = ("num_batches_tracked",)
    _ranks: ClassVar[tuple[int, int] | tuple[int]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            track_running_stats=track_running_stats,
        )
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, tr.zeros(num_features, dtype=dtype, device=device))
        self.register_buffer("num_batches_tracked", tr.zeros((), dtype=tr.int64, device=device))
        if not track_running_stats:
            self.running_mean = self.running_var = self.num_batches_tracked = None
        self._add_affine((num_features,) if affine else None, bias, device, dtype)

    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _normalize(self, input: Tensor, mean: Any, variance: Any, count: Any) -> Tensor:
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {input.shape}, but needs {ranks} axes"
            )
        state = self.running_mean, self.running_var, self.num_batches_tracked
        if not self.training:
            return self._normalize(input, *state)
        if not self.track_running_stats:
            return self._normalize(input, None, None, None)
        # The averages are computed at once and on copies: left pending, they would keep every batch
        # alive, and one with a bad index under it would spoil them for good.
        mean, variance, count = copies = [detached(x) for x in state]
        result = self._normalize(input, mean, variance, count)
        tr.eval(copies)
        for buffer, copy in zip(state, copies, strict=True):
            buffer._rebind(copy)
        return result


class _BatchNorm(_RunningNorm):
    def _normalize(self, input: Tensor, mean: Any, variance: Any, count: Any) -> Tensor:
        momentum: Any = self.momentum or 0.0
        if self.training and count is not None:
            count += 1
            if self.momentum is None:  # a plain average of all batches
                momentum = 1 / count.astype(accumulator(mean.dtype))
        from_batch = self.training or mean is None
        return functional.batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _normalize(self, input: Tensor, mean: Any, variance: Any, count: Any) -> Tensor:
        batch = input if input.ndim == self._ranks[-1] else input[None]
        from_batch = self.training or not self.track_running_stats
        return functional.instance_norm(
            batch, mean, variance, self.weight, self.bias, from_batch, self.momentum or 0.0, self.eps
        ).reshape(input.shape)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _ranks = (4, 5)


class LocalResponseNorm(Functional, function=functional.local_response_norm):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)
