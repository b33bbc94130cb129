"""How a parameter's name chooses its first value."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from treadle.compat._engine import ArgumentError, ShapeError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._registry import Registry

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
