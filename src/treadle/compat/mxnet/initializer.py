"""First values for parameters."""

from __future__ import annotations

import json
import math
from typing import Any, Self

import numpy as np

from treadle import FormatError
from treadle.compat._engine import ArgumentError, ShapeError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._names import Catalog

# fmt: off
__all__ = [
    "Bilinear", "Constant", "InitDesc", "Initializer", "MSRAPrelu", "Normal", "One", "Uniform", "Xavier",
    "Zero", "create", "register",
]
# fmt: on

_BY_SUFFIX = {"bias": 0, "beta": 0, "gamma": 1, "moving_mean": 0, "moving_var": 1}


class InitDesc(str):
    """A parameter's name. `attrs["__init__"]` is the initializer that the parameter asks for, if any."""

    attrs: dict[str, Any]

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None) -> Self:
        description = super().__new__(cls, name)
        description.attrs = attrs or {}
        return description


class Initializer(Partial):
    """Subclass it and define `_init_weight(name, array)`, which writes into the array."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _options(self) -> dict[str, Any]:
        return {k: np.asarray(x).tolist() if hasattr(x, "__array__") else x for k, x in self._kwargs.items()}

    def dumps(self) -> str:
        return json.dumps([type(self).__name__.lower(), self._options()])

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._options() == other._options())

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, desc: str, arr: Any) -> None:
        if own := getattr(desc, "attrs", {}).get("__init__"):
            create(own)._init_weight(desc, arr)
        elif desc.endswith("weight"):
            self._init_weight(desc, arr)
        elif values := [value for suffix, value in _BY_SUFFIX.items() if desc.endswith(suffix)]:
            arr[:] = values[0]
        else:
            raise ArgumentError(
                f"to be initialized by its name, {desc!r} must end in weight, {', '.join(_BY_SUFFIX)}"
            )

    def _init_weight(self, name: str, arr: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define _init_weight(self, name, array)")


_catalog = Catalog(Initializer, "initializer")
register = _catalog.register


def create(init: str | Initializer, **kwargs: Any) -> Initializer:
    """An initializer from its name, or from what its `dumps` gave."""
    if isinstance(init, str) and init.startswith("["):
        try:
            name, options = json.loads(init)
            init, kwargs = name, {**options}
        except (ValueError, TypeError):
            raise FormatError(f'an initializer is written as ["name", {{options}}], not {init}') from None
    return _catalog.create(init, **kwargs)


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = self.value


@register
class Zero(Initializer):
    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = 0


@register
class One(Initializer):
    def _init_weight(self, name: str, arr: Any) -> None:
        arr[:] = 1


_catalog.classes.update(zeros=Zero, ones=One)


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

    def _init_weight(self, name: str, arr: Any) -> None:
        factor = (arr.shape[3] + 1) // 2
        center = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - abs(np.arange(size) / factor - center) for size in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(rows, columns), arr.shape)


explain_module(__name__)
