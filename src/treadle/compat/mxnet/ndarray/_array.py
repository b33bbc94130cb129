"""The NDArray: a tensor with MXNet's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle._errors import ArgumentError, ShapeError
from treadle._graph import dtypes
from treadle._graph.node import Node, Shape
from treadle._storage import Array
from treadle._tensor import evaluation
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Tensor
from treadle.compat._gaps import Partial
from treadle.compat.mxnet._modes import RECORDS, taping
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet._operators.arithmetic import scalar_as
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, numeric_types
from treadle.compat.mxnet.context import Context, context_of, placed, usable
from treadle.compat.mxnet.ndarray import _blocks, _calls

Method = Callable[["NDArray", Any], Any]


class Variable(Tensor):
    """A leaf of the tape, which knows where its gradient goes and whether to add it or write it."""

    __slots__ = ("fresh", "gradient", "request")
    fresh: bool
    gradient: NDArray
    request: str


def _operators(name: str) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place forms."""
    return (
        lambda self, other: _calls.binary(name, self, other),
        lambda self, other: _calls.binary(name, other, self),
        lambda self, other: _calls.binary(name, self, other, out=self),
    )


class NDArray(Partial):
    """An array of at least one axis. Make one with `nd.array`."""

    __slots__ = ("__weakref__", "_base", "_handle", "_seen", "_start", "context")
    __array_priority__ = 1000.0

    def __init__(self, tensor: Tensor, ctx: Context | None = None) -> None:
        self.context = ctx or context_of(tensor)
        self._handle = placed(tensor, self.context)
        # A view is the run of its base's elements from `_start` on, as of the base's value `_seen`.
        self._base: NDArray | None = None
        self._start = 0
        self._seen: Node | None = None

    @property
    def _tensor(self) -> Tensor:
        base = self._base
        if base is not None and self._seen is not base._handle._local()._node:
            with changed(RECORDING, False):
                self._handle._rebind(_blocks.read(base._handle, self._start, self.shape))
            self._seen = base._handle._local()._node
        return self._handle

    def _view(self, tensor: Tensor, start: int = 0) -> NDArray:
        view, base = NDArray(tensor, self.context), self if self._base is None else self._base
        view._base, view._start, view._seen = base, self._start + start, base._handle._local()._node
        return view

    def _assign(self, value: Tensor) -> None:
        """Take a new value of the same shape and dtype. Every write goes through here."""
        source = self._handle._local()._source()
        if RECORDS.get() and source is not None and not source.spent:
            raise MXNetError(
                "in-place operations (+=, x[:] = ..., out=) on a recorded array are not supported within "
                "autograd.record(); write x = x + y, or use autograd.pause()"
            )
        with taping():
            self._handle._rebind(placed(value, self.context))
        self._write_through()

    def _write_through(self) -> None:
        if self._base is not None:
            whole = self._base._handle
            with changed(RECORDING, RECORDS.get() and not whole._requires_grad):
                whole._rebind(_blocks.written(whole, self._start, self._handle))
            self._seen = whole._local()._node

    @property
    def shape(self) -> Shape:
        return self._handle.shape

    @property
    def ndim(self) -> int:
        return self._handle.ndim

    @property
    def size(self) -> int:
        return self._handle._local()._node.size

    @property
    def dtype(self) -> Any:
        return self._handle.dtype.type

    @property
    def ctx(self) -> Context:
        return self.context

    @property
    def stype(self) -> str:
        return "default"

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else self.transpose()

    # Reading the value.

    def asnumpy(self) -> Array:
        """A new, writable NumPy array. One that exceeds the memory limit is backed by a file."""
        tensor = self._tensor
        if TRACE.get() is not None:
            return tensor.numpy().copy()
        return evaluation.writable_array(tensor._node, tensor.device)

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"asscalar: shape {self.shape} is not one element")
        return self._tensor.numpy().reshape(())[()]

    def wait_to_read(self) -> None:
        self._tensor.numpy()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(f"the truth value of an NDArray of shape {self.shape} is ambiguous")
        return bool(self.asscalar())

    def __repr__(self) -> str:
        return f"\n{self._tensor.numpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.asnumpy().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._tensor.detach(), self.context)

    def __copy__(self) -> Any:
        return self.copy()

    # Copies and views.

    def copy(self) -> Any:
        return self.copyto(self.context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        with taping():
            if not isinstance(other, NDArray):
                return NDArray(self._tensor.copy(), usable(other))
            if other.shape != self.shape:
                raise MXNetError(f"copyto: shape {self.shape} is not the target's, {other.shape}")
            other._assign(cast(self._tensor, other._handle.dtype))
        return other

    def as_in_context(self, context: Context) -> NDArray:
        return self if context == self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        return _calls.call(OPERATORS["Cast"], self, dtype=dtype)

    def tostype(self, stype: str) -> Any:
        _require_dense(stype)
        return self.copy()

    def reshape(self, *shape: Any, **options: Any) -> NDArray:
        """A view. Sizes may be MXNet's codes: 0 keeps, -1 infers, -2 keeps the rest, -3 merges, -4 splits."""
        if shape:
            options["shape"] = shape[0] if len(shape) == 1 else shape
        return self._view(_calls.call(OPERATORS["Reshape"], self, **options)._handle)

    def flatten(self, inplace: bool = False) -> Any:
        result = _calls.call(OPERATORS["Flatten"], self)
        return self._view(result._handle) if inplace else result

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        result = _calls.call(OPERATORS["expand_dims"], self, axis)
        return self._view(result._handle) if inplace else result

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        result = _calls.call(OPERATORS["squeeze"], self, axis)
        return self._view(result._handle) if inplace else result

    def transpose(self, *axes: Any, **options: Any) -> Any:
        if axes:
            options["axes"] = axes[0] if len(axes) == 1 else axes
        return _calls.call(OPERATORS["transpose"], self, **options)

    def all(self, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        """What `np.all` calls."""
        return _calls.call(OPERATORS["min"], self != 0, axis, keepdims, out=out)

    def any(self, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        """What `np.any` calls."""
        return _calls.call(OPERATORS["max"], self != 0, axis, keepdims, out=out)

    # Indexing.

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> NDArray:
        entries = _entries(key)
        with taping():
            part = self._tensor[entries]
            part = part if part.ndim else part.reshape(1)
        start = _blocks.start_of(self.shape, entries) if part.size else None
        return NDArray(part, self.context) if start is None else self._view(part, start)

    def __setitem__(self, key: Any, value: Any) -> None:
        dtype = self._handle.dtype
        if isinstance(value, NDArray):
            value = value._tensor
        elif isinstance(value, numeric_types):
            value = scalar_as(value.item() if isinstance(value, np.generic) else value, dtype)
        with taping():
            result = self._tensor.copy()
            result[_entries(key)] = asarray(value, dtype)
        self._assign(result)

    # Gradients.

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make this a leaf, with a gradient of zeros that `backward` will "write" or "add" to."""
        _require_dense(stype or "default")
        self._mark(_calls.call(OPERATORS["zeros_like"], self.detach()), grad_req)

    def _mark(self, gradient: NDArray, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise ArgumentError(f"grad_req is 'write', 'add' or 'null', not {request!r}")
        leaf = self._tensor
        if not isinstance(leaf, Variable):
            leaf = self._handle = Variable(leaf._local()._node, leaf.device)
        leaf.gradient, leaf.request, leaf.fresh = gradient, request, False
        leaf.requires_grad = request != "null" and dtypes.is_float(leaf.dtype)

    @property
    def grad(self) -> NDArray | None:
        leaf = self._handle
        return leaf.gradient if isinstance(leaf, Variable) and leaf.request != "null" else None

    @property
    def _fresh_grad(self) -> bool:
        """Whether `backward` has written the gradient since a trainer last cleared this."""
        return isinstance(self._handle, Variable) and self._handle.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if isinstance(self._handle, Variable):
            self._handle.fresh = fresh

    def detach(self) -> NDArray:
        """A view that is off the tape."""
        return self._view(self._tensor.detach())

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        from treadle.compat.mxnet import autograd  # which imports this module

        autograd.backward([self], [out_grad], retain_graph, train_mode)

    __add__, __radd__, __iadd__ = _operators("plus")
    __sub__, __rsub__, __isub__ = _operators("minus")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = __div__, __rdiv__, __idiv__ = _operators("div")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__ = _operators("power")[:2]
    __eq__ = _operators("equal")[0]
    __ne__ = _operators("not_equal")[0]
    __lt__ = _operators("lesser")[0]
    __le__ = _operators("lesser_equal")[0]
    __gt__ = _operators("greater")[0]
    __ge__ = _operators("greater_equal")[0]
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return _calls.call(OPERATORS["negative"], self)

    def __abs__(self) -> Any:
        return _calls.call(OPERATORS["abs"], self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The operators that are also methods, which the package adds."""


def _require_dense(stype: str) -> None:
    if stype != "default":
        raise NotImplementedByTreadle(f"stype {stype!r} is not implemented; arrays are dense ('default')")


def _entries(key: Any) -> tuple[Any, ...]:
    return tuple(map(_entry, key if isinstance(key, tuple) else (key,)))


def _entry(item: Any) -> Any:
    """Arrays of any dtype hold positions, so there are no masks."""
    if isinstance(item, NDArray):
        return cast(item._tensor.detach(), dtypes.int64)
    if isinstance(item, np.ndarray | list | tuple | range):
        return np.asarray(item).astype(np.int64)
    return operator.index(item) if isinstance(item, int | np.integer) else item
