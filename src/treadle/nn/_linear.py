"""Layers around one matrix."""

from __future__ import annotations

from typing import Any

from treadle._tensor.tensor import Tensor
from treadle.nn import functional
from treadle.nn._layer import Affine


class Linear(Affine):
    """`input @ weight.T + bias`, over the last axis."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._add_parameter("weight", (out_features, in_features), device, dtype)
        self._add_parameter("bias", (out_features,) if bias else None, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)
