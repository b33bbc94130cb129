"""The ways to fill a weight."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import treadle as tr
from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.initializer._base import InitDesc, Initializer, alias, create, register


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = self.value


@register
@alias("zeros")
class Zero(Initializer):
    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    _init_weight = Initializer._init_one


@register
class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = nd.random.uniform(-self.scale, self.scale, arr.shape, dtype=arr.dtype)


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = nd.random.normal(0, self.sigma, arr.shape, dtype=arr.dtype)


@register
class Xavier(Initializer):
    """A uniform bound, or a standard deviation, of `sqrt(magnitude / fan)`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            raise ArgumentError(
                f"{type(self).__name__}: rnd_type is 'uniform' or 'gaussian' and factor_type is 'avg', 'in' "
                f"or 'out', not {rnd_type!r} and {factor_type!r}"
            )
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: Any) -> None:
        if arr.ndim < 2:
            raise ShapeError(
                f"{type(self).__name__}: {name} needs two axes or more, but has shape {arr.shape}"
            )
        outputs, inputs, *window = arr.shape
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        scale = math.sqrt(self.magnitude / (fan * math.prod(window)))
        (Uniform if self.rnd_type == "uniform" else Normal)(scale)._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution interpolates."""

    _init_weight = Initializer._init_bilinear


@register
class Orthogonal(Initializer):
    """Orthonormal rows, or columns if those are fewer, times `scale`."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        if rand_type not in ("uniform", "normal"):
            raise ArgumentError(f"Orthogonal: rand_type is 'uniform' or 'normal', not {rand_type!r}")
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: Any) -> None:
        shape = len(arr), arr.size // len(arr)
        draw = (
            nd.random.uniform(-1, 1, shape) if self.rand_type == "uniform" else nd.random.normal(0, 1, shape)
        )
        left, _, right = tr.linalg.svd(draw._tensor, full_matrices=False)
        arr[:] = nd.NDArray(left if left.shape == shape else right).reshape(arr.shape) * self.scale


@register
class LSTMBias(Initializer):
    """Zeros, but for the forget gate, which is the second of four."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = 0
        arr[len(arr) // 4 : len(arr) // 2] = self.forget_bias


@register
class FusedRNN(Initializer):
    """For the one vector of the `RNN` operator: each gate's weights and biases are initialized apart."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = init and create(init)
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "bidirectional": bidirectional}
        super().__init__(init=init and self._init.dumps(), mode=mode, forget_bias=forget_bias, **sizes)

    def _init_weight(self, name: Any, arr: Any) -> None:
        hidden, layers = self._kwargs["num_hidden"], self._kwargs["num_layers"]
        gates = {"lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}.get(self._kwargs["mode"], [""])
        sides = "lr" if self._kwargs["bidirectional"] else "l"
        deeper = (layers - 1) * (hidden * len(sides) + hidden + 2)
        inputs, start = arr.size // (len(sides) * len(gates) * hidden) - deeper - hidden - 2, 0
        for kind, layer, side, source, gate in product(("weight", "bias"), range(layers), sides, "ih", gates):
            columns = hidden if source == "h" else hidden * len(sides) if layer else inputs
            part = nd.zeros((hidden, columns) if kind == "weight" else hidden, dtype=arr.dtype)
            if (gate, kind) == ("_f", "bias"):
                part[:] = self._kwargs["forget_bias"]
            else:
                (self._init or name.global_init)(InitDesc(f"{side}{layer}_{source}2h{gate}_{kind}"), part)
            arr[start : start + part.size] = part.reshape(-1)
            start += part.size
