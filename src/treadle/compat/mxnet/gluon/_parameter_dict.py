"""Parameters by name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, DTypeError, PathLike
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import initializer
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.gluon._parameter import Constant, Parameter
from treadle.compat.mxnet.gluon._restoring import read_named, restore


class ParameterDict(Partial, Mapping[str, Parameter]):
    """Parameters by their full names. Those in `shared` are used instead of new ones of the same name."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self.prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}

    def __getitem__(self, name: str) -> Parameter:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        return "\n".join([f"{self.prefix} (".lstrip(), *[f"  {x}" for x in self.values()], ")"])

    def _found(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:  # type: ignore[override]
        """The parameter of this name after the prefix, which is made from `kwargs` if it is new."""
        name = self.prefix + name
        if (parameter := self._found(name)) is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        if np.dtype(kwargs.get("dtype", parameter.dtype)) != np.dtype(parameter.dtype):
            raise DTypeError(f"{parameter} cannot be shared as {np.dtype(kwargs['dtype'])}")
        parameter.shape = kwargs.get("shape")
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        name = self.prefix + name
        if value is None and self._found(name) is None:
            raise ArgumentError(f"get_constant: there is no {name} yet, so it needs a value")
        return self._found(name) or self._params.setdefault(name, Constant(name, value))

    def update(self, other: Mapping[str, Parameter]) -> None:
        if clashes := [name for name, x in other.items() if self._params.get(name, x) is not x]:
            raise ArgumentError(
                f"two parameters are named {clashes[0]!r}; give their blocks different prefixes"
            )
        self._params.update(other)

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        if verbose:
            init = initializer.create(init or "uniform").set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Any]:
        return list(dict.fromkeys(context for x in self.values() for context in x.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        if strays := [name for name in self if not name.startswith(strip_prefix)]:
            raise ArgumentError(f"save: {strays[0]!r} does not start with strip_prefix {strip_prefix!r}")
        nd.save(filename, {name.removeprefix(strip_prefix): x._reduce() for name, x in self.items()})

    def load(
        self,
        filename: PathLike,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        options = allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        self.load_dict(read_named(filename), ctx, *options)

    def load_dict(
        self,
        param_dict: Mapping[str, nd.NDArray],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: PathLike | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        saved = {restore_prefix + re.sub("^(arg|aux):", "", name): x for name, x in param_dict.items()}
        source = filename or "the dict"
        restore(self._params, saved, source, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
