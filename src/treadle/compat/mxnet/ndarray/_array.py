"""The NDArray: a tensor with MXNet's rules."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import (
    ArgumentError,
    Array,
    Shape,
    ShapeError,
    as_subclass,
    has_history,
    operand,
    sizes,
    standing_for,
    views,
    watch,
    writable_copy,
)
from treadle.compat._gaps import Partial
from treadle.compat.mxnet._modes import RECORDS, taping
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet._operators.arithmetic import scalar_as
from treadle.compat.mxnet._operators.table import as_float, is_taped_integer, with_axis
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, numeric_types
from treadle.compat.mxnet.context import Context, context_of, placed, usable
from treadle.compat.mxnet.ndarray import _calls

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
    """Make one with `nd.array`."""

    __slots__ = ("__weakref__", "_memory", "_seen", "_tensor", "context")
    _seen: Array
    __array_priority__ = 1000.0

    def __init__(self, tensor: Tensor, ctx: Context | None = None) -> None:
        self.context = ctx or context_of(tensor)
        self._tensor = placed(tensor, self.context)
        self._memory: Array | None = None
        """The part of a NumPy array that this shares, if it is a SharedArray."""

    def _write_back(self, key: tuple[Any, ...] = (...,)) -> None:
        """Called after each write."""

    def _sharing(self, view: NDArray, key: tuple[Any, ...] = (...,)) -> NDArray:
        """Called with each new view."""
        return view

    def _recordable(self) -> Tensor:
        """An array whose backward pass is over counts as a constant from then on, as a carried state does."""
        x = self._tensor
        return x.detach() if RECORDS.get() and has_history(x) and not has_history(x, unspent=True) else x

    def _reshaped(self, name: str, inplace: bool, *args: Any, **options: Any) -> Any:
        """The result of an operator that only changes the shape: as a view, if `inplace`."""
        result = _calls.call(OPERATORS[name], self, *args, **options)
        if inplace and not (RECORDS.get() and is_taped_integer(self._tensor)):
            with taping():
                result._tensor = self._recordable().reshape(result.shape)
            self._sharing(result)
        return result

    def _assign(self, value: Tensor, key: tuple[Any, ...] | None = None) -> None:
        """Take a new value of the same dtype. Every write goes through here."""
        if RECORDS.get() and has_history(self._tensor, unspent=True):
            raise MXNetError(
                "in-place operations (+=, x[:] = ..., out=) on a recorded array are not supported within "
                "autograd.record(); write x = x + y, or use autograd.pause()"
            )
        with taping():
            if key is None:
                self._tensor._rebind(placed(value, self.context))
            else:
                self._tensor[key] = value
        self._write_back(key or (...,))

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    @property
    def ndim(self) -> int:
        return self._tensor.ndim

    @property
    def size(self) -> int:
        return self._tensor.size

    @property
    def dtype(self) -> Any:
        return self._tensor.dtype.type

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
        return writable_copy(self._tensor)

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"asscalar: shape {self.shape} is not one element")
        return self._tensor.numpy().reshape(())[()]

    def wait_to_read(self) -> None:
        self._tensor.numpy()
        self._write_back()

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ShapeError(f"the truth value of an NDArray of shape {self.shape} is ambiguous")
        return bool(self.size and self.asscalar())

    def __repr__(self) -> str:
        return f"\n{self._tensor.numpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.asnumpy().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._tensor.detach().copy(), self.context)

    def __copy__(self) -> Any:
        return self.copy()

    # Copies and views.

    def copy(self) -> Any:
        return self.copyto(self.context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        with taping():
            if not isinstance(other, NDArray):
                return NDArray(self._recordable().copy(), usable(other))
            if other.shape != self.shape:
                raise MXNetError(f"copyto: shape {self.shape} is not the target's, {other.shape}")
            other._assign(tr.astype(self._tensor, other._tensor.dtype))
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
        return self._reshaped("Reshape", True, **options)  # type: ignore[no-any-return]

    def flatten(self, inplace: bool = False) -> Any:
        return self._reshaped("Flatten", inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        return self._reshaped("expand_dims", inplace, axis)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        return self._reshaped("squeeze", inplace, axis)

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
        """A view where the selection is one run of the elements, and otherwise a copy."""
        return self._selected(key)[0]

    def _selected(self, key: Any) -> tuple[NDArray, tuple[Any, ...] | None]:
        """The selection, and its key if it is a view."""
        entries = _entries(key)
        entries = entries if any(x is ... for x in entries) else (*entries, ...)
        with taping():
            part = with_axis(self._recordable()[entries])
            if is_taped_integer(self._tensor):
                part = standing_for(part, with_axis(as_float(self._tensor)[entries]))
            is_run = all(x is None or x is ... or type(x) in (int, sizes.Size, slice) for x in entries)
            if is_run and views.is_contiguous(part):
                return NDArray(part, self.context), entries
            return NDArray(part.copy(), self.context), None

    def __setitem__(self, key: Any, value: Any) -> None:
        dtype = self._tensor.dtype
        if isinstance(value, NDArray):
            value = value._tensor
        elif isinstance(value, numeric_types):
            value = scalar_as(value.item() if isinstance(value, np.generic) else value, dtype)
        with taping():
            self._assign(operand(value, dtype), _entries(key))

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
            self._tensor = leaf = as_subclass(Variable, leaf)
        leaf.gradient, leaf.request, leaf.fresh = gradient, request, False
        watch(leaf, request != "null")

    @property
    def grad(self) -> NDArray | None:
        leaf = self._tensor
        return leaf.gradient if isinstance(leaf, Variable) and leaf.request != "null" else None

    @property
    def _fresh_grad(self) -> bool:
        """Whether `backward` has written the gradient since a trainer last cleared this."""
        return isinstance(self._tensor, Variable) and self._tensor.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if isinstance(self._tensor, Variable):
            self._tensor.fresh = fresh

    def detach(self) -> NDArray:
        """A view that is off the tape."""
        return self._sharing(NDArray(self._tensor.detach(), self.context))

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
        return tr.astype(item._tensor.detach(), tr.int64)
    if isinstance(item, np.ndarray | list | tuple | range):
        return np.asarray(item).astype(np.int64)
    return operator.index(item) if isinstance(item, int | np.integer) else item
