"""Parameters, whose shapes may wait for the first input."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from treadle.compat._engine import Shape, ShapeError, tracing
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd, initializer, symbol
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.context import Context, current_context, usable
from treadle.compat.mxnet.gluon._errors import insist

_REQUESTS = ("write", "add", "null")


class DeferredInitializationError(MXNetError):
    """A parameter has no value yet, because its shape waits for the first input."""


class Parameter(Partial):
    """It has an array in each of its contexts. Plans hold on to those, so only a move replaces them."""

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
        known = ("default", "row_sparse", "csr")
        insist(stype in known and grad_stype in known, f"{name}: {stype=} or {grad_stype=} is not in {known}")
        if (stype, grad_stype) != ("default", "default"):
            raise NotImplementedByTreadle(
                f"{name}: sparse storage (stype, grad_stype, sparse_grad) is not implemented"
            )
        self.name, self._dtype, self.lr_mult, self.wd_mult, self.init = name, dtype, lr_mult, wd_mult, init
        self.allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._shape: Any = None
        self._data: list[nd.NDArray] | None = None
        self._pending: tuple[Any, Any] | None = None
        self._contexts, self._moves = [usable(None)], 0
        self._var: tuple[Any, symbol.Symbol] | None = None
        self.shape, self.grad_req = shape, grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={np.dtype(self.dtype)})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_var": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for x in self._data or ():  # a copy of an array has no gradient
            x.attach_grad(self.grad_req)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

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
        insist(request in _REQUESTS, f"{self.name}: grad_req is one of {_REQUESTS}, not {request!r}")
        old, self._grad_req = vars(self).get("_grad_req"), request if self._differentiable else "null"
        for x in self._data or () if old != self._grad_req else ():
            x.attach_grad(self._grad_req)

    def initialize(
        self, init: Any = None, ctx: Any = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """The first of `init`, the parameter's own, `default_init` and `Uniform()` gives the values."""
        if self._data is not None and not force_reinit:
            warnings.warn(f"{self.name} is already initialized; see force_reinit=True", stacklevel=3)
            return
        known = self.shape is not None and all(self.shape)
        if not (known or self.allow_deferred_init):
            raise ShapeError(
                f"{self.name}: shape {self.shape} is not known in full; pass allow_deferred_init=True"
            )
        default = _initializer(default_init or "uniform")
        chosen = _initializer(init or self.init or default)
        self.reset_ctx(ctx)
        # Mixed and Load go by the name. The others fill whatever they are given.
        self._pending = (default, chosen) if isinstance(chosen, initializer.Initializer) else (chosen, None)
        if known:
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if self._pending is not None:
            default, chosen = self._pending
            caller = default if chosen is None or isinstance(default, initializer.Initializer) else chosen
            with tracing.untraced(), autograd.pause():
                value = nd.zeros(self.shape, dtype=self.dtype)
                caller(initializer.InitDesc(self.name, {"__init__": chosen}), value)
                self._take(value)

    def _take(self, value: nd.NDArray) -> None:
        """Hold a copy of the value in each context, in the parameter's dtype."""
        self.shape, self._pending = value.shape, None
        with autograd.pause():
            copies = [nd.array(value, context, self.dtype) for context in self._contexts]
            self._data = self._data or copies
            for x, copy in zip(self._data, copies, strict=True):
                copy.wait_to_read()
                if x is not copy:
                    x._assign(copy._tensor)
                if x.grad is None or x.grad.dtype != copy.dtype:
                    x.attach_grad(self.grad_req)

    def list_data(self) -> list[nd.NDArray]:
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

    def data(self, ctx: Context | None = None) -> nd.NDArray:
        """The only array, or else that of `ctx`, which by default is the current context."""
        if len(arrays := self.list_data()) == 1:
            return arrays[0]
        ctx = ctx or current_context()
        if (found := next((x for x in arrays if _place(x.context) == _place(ctx)), None)) is None:
            raise MXNetError(f"{self.name} was initialized on {self._contexts}, not on {ctx}")
        return found

    def _reduce(self) -> nd.NDArray:
        """The mean over the contexts, whose running statistics drift apart."""
        first, *others = self.list_data()
        with autograd.pause():
            arrays = [first, *[x.as_in_context(first.context) for x in others]]
            return nd.add_n(*arrays) / len(arrays) if others else first

    def set_data(self, data: Any) -> None:
        self._take(data if isinstance(data, nd.NDArray) else nd.array(data, dtype=self.dtype))

    def _load_init(
        self, data: nd.NDArray, ctx: Any, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Scripts call this to move a Module's weights into a block."""
        if ctx is not None:
            self.reset_ctx(ctx)
        if cast_dtype and dtype_source == "saved":
            self._dtype = data.dtype
        self.set_data(data)

    def _gradient(self, x: nd.NDArray) -> nd.NDArray:
        if x.grad is None:
            raise MXNetError(f"{self.name} has no gradient, because its grad_req is 'null'")
        return x.grad

    def grad(self, ctx: Context | None = None) -> nd.NDArray:
        return self._gradient(self.data(ctx))

    def list_grad(self) -> list[nd.NDArray]:
        return list(map(self._gradient, self.list_data()))

    @property
    def _grad(self) -> list[nd.NDArray] | None:
        """Scripts test this to find the parameters that have gradients."""
        return None if self._data is None or self.grad_req == "null" else self.list_grad()

    def zero_grad(self) -> None:
        for gradient in self._grad or ():
            gradient[:] = 0

    def list_ctx(self) -> list[Context]:
        return list(self._contexts)

    def reset_ctx(self, ctx: Any) -> None:
        contexts = [usable(x) for x in as_list(ctx) or [None]]
        moved = self._reduce() if self._data is not None and contexts != self._contexts else None
        self._contexts = contexts
        if moved is not None:
            self._data, self._moves = None, self._moves + 1
            self._take(moved)

    def cast(self, dtype: Any) -> None:
        self._dtype = dtype
        if self._data is not None:
            self._take(self._reduce())

    def var(self) -> symbol.Symbol:
        """One variable for all uses, until what it describes changes."""
        described = isinstance(self.init, str | initializer.Initializer) and not isinstance(self, Constant)
        facts = self.name, None, self.shape, self.lr_mult, self.wd_mult, np.dtype(self.dtype)
        if self._var is None or self._var[0] != facts:
            self._var = facts, symbol.var(*facts, init=self.init if described else None)
        return self._var[1]


def _place(ctx: Context) -> tuple[bool, int]:
    return ctx.device_type == "gpu", ctx.device_id


def _initializer(choice: Any) -> Any:
    return choice if callable(choice) else initializer.create(choice)


class Constant(Parameter):
    """A parameter that training leaves alone."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, nd.NDArray) else nd.array(value)
        init = initializer.Constant(self.value)
        super().__init__(
            name, shape=self.value.shape, dtype=self.value.dtype, init=init, differentiable=False
        )
