"""First values for parameters."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from types import MappingProxyType
from typing import Any, Self

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, ShapeError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._registry import Registry

# fmt: off
__all__ = [
    "Bilinear", "Constant", "FusedRNN", "InitDesc", "Initializer", "LSTMBias", "Load", "MSRAPrelu", "Mixed",
    "Normal", "One", "Orthogonal", "Uniform", "Xavier", "Zero", "alias", "create", "register",
]
# fmt: on

# The end of a name, and the method that gives such a parameter its value.
_BY_SUFFIX = {
    "weight": "weight", "bias": "bias", "gamma": "gamma", "beta": "beta", "min": "zero", "max": "one",
    "moving_mean": "zero", "moving_var": "one", "moving_inv_var": "zero", "moving_avg": "zero",
}  # fmt: skip


class InitDesc(str):
    """A parameter's name. `attrs["__init__"]` is the initializer that the parameter asks for, if any."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None, global_init: Any = None) -> Self:
        description = super().__new__(cls, name)
        description.attrs, description.global_init = attrs or {}, global_init
        return description


class Initializer(Partial):
    """Subclass it and define `_init_weight(name, array)`, which writes into the array."""

    _report: Callable[[Any], Any] | None = None
    _kwargs: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _options(self) -> dict[str, Any]:
        return {k: np.asarray(x).tolist() if hasattr(x, "__array__") else x for k, x in self._kwargs.items()}

    def dumps(self) -> str:
        self._kwargs = self._options()
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._options() == other._options())

    def __hash__(self) -> int:
        return hash(type(self))

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[Any], Any] | None = None) -> Self:
        """Log `print_func` of each value, which by default is its root mean square."""
        self._report = (print_func or _root_mean_square) if verbose else None
        return self

    def __call__(self, desc: str, arr: Any) -> None:
        if isinstance(desc, InitDesc) and desc.global_init is None:
            desc.global_init = self
        if way := getattr(desc, "attrs", {}).get("__init__"):
            create(way)._init_weight(desc, arr)
        else:
            way = _way_for(desc)
            getattr(self, f"_init_{way}")(desc, arr)
        if self._report is not None:
            logging.info("Initialized %s as %s: %s", desc, way, self._report(arr))

    def _init_weight(self, name: str, arr: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define _init_weight(self, name, array)")

    def _init_default(self, name: str, arr: Any) -> None:
        raise ArgumentError(f"to be initialized by its name, {name!r} must end in {', '.join(_BY_SUFFIX)}")

    def _init_zero(self, name: str, arr: Any) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: Any) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_loc_bias(self, name: str, arr: Any) -> None:
        """The affine map that changes nothing."""
        arr[:] = [1, 0, 0, 0, 1, 0]

    def _init_bilinear(self, name: str, arr: Any) -> None:
        factor = (arr.shape[3] + 1) // 2
        center = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - abs(np.arange(size) / factor - center) for size in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)


def _root_mean_square(x: Any) -> Any:
    return x.square().mean().sqrt().asscalar()


def _way_for(name: str) -> str:
    """A plain string is MXNet's older convention, in which some beginnings count too."""
    way = next((way for suffix, way in _BY_SUFFIX.items() if name.endswith(suffix)), "default")
    if isinstance(name, InitDesc):
        return way
    if name.startswith("stn_loc"):
        return {"weight": "zero", "bias": "loc_bias"}.get(way, way)
    return "bilinear" if name.startswith("upsampling") else way


_registry = Registry(Initializer, "initializer")
register, alias, create = _registry.register, _registry.alias, _registry.build


class Load(Partial):
    """Values by name, from a dict or a .params file. `default_init` gives the others."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        saved = param if isinstance(param, Mapping) else nd.load(param)
        self.param = {re.sub("^(arg|aux):", "", name): x for name, x in saved.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: Any) -> None:
        if name in self.param:
            if arr.shape != self.param[name].shape:
                raise ShapeError(
                    f"Load: {name} has shape {arr.shape}, but was saved as {self.param[name].shape}"
                )
            arr[:] = self.param[name]
        elif self.default_init is None:
            raise ArgumentError(f"Load: there is no value for {name}, and no default_init")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info("Initialized %s by %s", name, "loading" if name in self.param else "default")


class Mixed(Partial):
    """The first initializer whose pattern matches the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise ArgumentError(f"Mixed: got {len(patterns)} patterns for {len(initializers)} initializers")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: Any) -> None:
        chosen = next((init for pattern, init in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ArgumentError(f"Mixed: no pattern matches {name}; end the patterns with '.*'")
        chosen(name, arr)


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


explain_module(__name__)
