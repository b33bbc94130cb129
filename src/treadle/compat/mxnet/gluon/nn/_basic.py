"""Dense, embedding, dropout and reshaping layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.compat.mxnet.gluon._hybrid import HybridBlock
from treadle.compat.mxnet.gluon.nn._activations import optional_activation


class Dense(HybridBlock):
    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        self._kwargs = {"num_hidden": units, "no_bias": not use_bias, "flatten": flatten}
        self.weight = self._deferred("weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = self._deferred("bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        self.act = optional_activation(self, activation)

    def _summary(self) -> str:
        units, inputs = self.weight.shape
        return f"{inputs or None} -> {units}, {'linear' if self.act is None else self.act}"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)


class Embedding(HybridBlock):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim}
        storage = "row_sparse" if sparse_grad else "default"
        self.weight = self._deferred(
            "weight", (input_dim, output_dim), weight_initializer, dtype=dtype, grad_stype=storage
        )

    def _summary(self) -> str:
        return "{input_dim} -> {output_dim}, {0}".format(np.dtype(self.weight.dtype), **self._kwargs)

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, dtype=self.weight.dtype, name="fwd", **self._kwargs)


class Dropout(HybridBlock):
    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, tuple(axes)

    def _summary(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate else F.identity(x)


class Flatten(HybridBlock):
    def __repr__(self) -> str:
        return type(self).__name__

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.flatten(x)


class ReflectionPad2D(HybridBlock):
    def __init__(self, padding: int | Sequence[int] = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = tuple(padding) if isinstance(padding, Sequence) else (0,) * 4 + (padding,) * 4

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
