"""Layers that change only a shape or a size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from treadle._errors import AxisError, ShapeError
from treadle._tensor.tensor import Tensor
from treadle.nn import functional
from treadle.nn._layer import Functional, Layer, Sizes


def _axis(name: str, dim: int, shape: tuple[int, ...]) -> int:
    if not -len(shape) <= dim < len(shape):
        raise AxisError(f"{name}: an input of shape {shape} has no dim {dim}")
    return dim % len(shape)


class Flatten(Layer):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        shape = input.shape or (1,)
        start, stop = _axis("Flatten", self.start_dim, shape), _axis("Flatten", self.end_dim, shape) + 1
        if start >= stop:
            raise ShapeError(
                f"Flatten: start_dim {self.start_dim} is after end_dim {self.end_dim} in {shape}"
            )
        return input.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


class Unflatten(Layer):
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim=dim, unflattened_size=tuple(unflattened_size))

    def forward(self, input: Tensor) -> Tensor:
        axis = _axis("Unflatten", self.dim, input.shape)
        return input.reshape((*input.shape[:axis], *self.unflattened_size, *input.shape[axis + 1 :]))


class Upsample(Functional, function=functional.interpolate):
    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
