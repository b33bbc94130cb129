"""Parameters, whose shapes may wait for the first input, and dicts of them by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, DTypeError, PathLike, Shape, ShapeError, tracing
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import autograd, initializer, symbol
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.context import usable
from treadle.compat.mxnet.gluon._restoring import read_named, restore

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]


class DeferredInitializationError(MXNetError):
    """A parameter has no value yet, because its shape waits for the first input."""


def _one_context(ctx: Any) -> Any:
    contexts = as_list(ctx)
    if len(contexts) != 1:
        raise NotImplementedByTreadle(
            f"parameters live in one context, not in {ctx}; one CPU uses every core"
        )
    return usable(contexts[0])


class Parameter(Partial):
    """Compiled plans hold on to its array, which stays the same object unless it moves to another context."""

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if (stype, grad_stype) != ("default", "default"):
            raise NotImplementedByTreadle(
                f"{name}: sparse storage (stype, grad_stype, sparse_grad) is not implemented"
            )
        self.name, self.dtype, self.lr_mult, self.wd_mult, self.init = name, dtype, lr_mult, wd_mult, init
        self.allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._shape: Any = None
        self._data: nd.NDArray | None = None
        self._pending: tuple[Any, Any] | None = None
        self._context, self._moves = usable(None), 0
        self.shape, self.grad_req = shape, grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={np.dtype(self.dtype)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.grad_req = self.grad_req  # a copy of an array has no gradient

    @property
    def shape(self) -> Any:
        """An extent of 0 is not known yet. Setting the shape can only fill those in."""
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if shape is not None:
            self._shape = self._merged(tuple(max(int(extent), 0) for extent in np.atleast_1d(shape)))

    def _merged(self, shape: Shape) -> Shape:
        old = self._shape or shape
        if len(old) != len(shape) or any(a and b and a != b for a, b in zip(old, shape, strict=True)):
            raise ShapeError(f"{self.name} has shape {old}, which does not agree with {shape}")
        return tuple(map(max, old, shape))

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ArgumentError(f"{self.name}: grad_req is 'write', 'add' or 'null', not {request!r}")
        self._grad_req = request if self._differentiable else "null"
        if self._data is not None:
            self._data.attach_grad(self._grad_req)

    def initialize(
        self, init: Any = None, ctx: Any = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """The first of `init`, the parameter's own, `default_init` and `Uniform()` gives the values."""
        if self._data is not None and not force_reinit:
            return
        known = self.shape is not None and all(self.shape)
        if not (known or self.allow_deferred_init):
            raise ShapeError(
                f"{self.name}: shape {self.shape} is not known in full; pass allow_deferred_init=True"
            )
        self.reset_ctx(ctx)
        default = initializer.create(default_init or "uniform")
        self._pending = default, initializer.create(init or self.init or default)
        if known:
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if self._pending is not None:
            default, chosen = self._pending
            with tracing.untraced(), autograd.pause():
                value = nd.zeros(self.shape, dtype=self.dtype)
                default(initializer.InitDesc(self.name, {"__init__": chosen}), value)
                self._take(value)

    def _take(self, value: nd.NDArray) -> None:
        """Hold a copy of the value, in the parameter's dtype."""
        self.shape, self._pending = value.shape, None
        with autograd.pause():
            copy = nd.array(value, self._context, self.dtype)
            copy.wait_to_read()
            if self._data is None:
                self._data = copy
            else:
                self._data._assign(copy._tensor)
            if self._data.grad is None or self._data.grad.dtype != copy.dtype:
                self._data.attach_grad(self.grad_req)

    def data(self, ctx: Any = None) -> nd.NDArray:
        if self._data is not None:
            return self._data
        if self._pending is not None:
            raise DeferredInitializationError(
                f"{self.name} gets its shape, and so its value, from the first input; call the network once"
            )
        raise MXNetError(
            f"{self.name} has not been initialized; call initialize() or load_parameters() on the network. "
            "A block that is kept in a list or a dict must be added with register_child"
        )

    def set_data(self, data: Any) -> None:
        self._take(data if isinstance(data, nd.NDArray) else nd.array(data, dtype=self.dtype))

    def _load_init(self, data: nd.NDArray, ctx: Any) -> None:
        """Scripts call this to move a Module's weights into a block."""
        self.reset_ctx(ctx)
        self.set_data(data)

    def grad(self, ctx: Any = None) -> nd.NDArray:
        if (gradient := self.data().grad) is None:
            raise MXNetError(f"{self.name} has no gradient, because its grad_req is 'null'")
        return gradient

    def zero_grad(self) -> None:
        if self._data is not None and self._data.grad is not None:
            self._data.grad[:] = 0

    def list_data(self) -> list[nd.NDArray]:
        return [self.data()]

    def list_grad(self) -> list[nd.NDArray]:
        return [self.grad()]

    def list_ctx(self) -> list[Any]:
        return [self._context]

    def reset_ctx(self, ctx: Any) -> None:
        self._context = _one_context(ctx)
        if self._data is not None and self._data.context != self._context:
            value, self._data = self._data, None
            self._moves += 1
            self._take(value)

    def cast(self, dtype: Any) -> None:
        self.dtype = dtype
        if self._data is not None:
            self._take(self._data)

    def var(self) -> symbol.Symbol:
        return symbol.var(self.name, None, self.shape, self.lr_mult, self.wd_mult, self.dtype)


class Constant(Parameter):
    """A parameter that training leaves alone."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, nd.NDArray) else nd.array(value)
        init = initializer.Constant(self.value)
        super().__init__(
            name, shape=self.value.shape, dtype=self.value.dtype, init=init, differentiable=False
        )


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
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def setattr(self, name: str, value: Any) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: PathLike, strip_prefix: str = "") -> None:
        if strays := [name for name in self if not name.startswith(strip_prefix)]:
            raise ArgumentError(f"save: {strays[0]!r} does not start with strip_prefix {strip_prefix!r}")
        nd.save(filename, {name.removeprefix(strip_prefix): x.data() for name, x in self.items()})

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
        saved = {restore_prefix + name: x for name, x in read_named(filename).items()}
        restore(self._params, saved, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)


explain_module(__name__)
