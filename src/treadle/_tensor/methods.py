"""The members of `Tensor` that call functions built on it: defined above those, and then attached."""

# mypy: disable-error-code="misc"
from __future__ import annotations

import copy
import importlib
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, GradientError, ShapeError
from treadle._graph.dtypes import is_complex, is_inexact
from treadle._storage import Array
from treadle._tensor import autograd, conversion, display, functions, hooks, misuse, routes, views
from treadle._tensor.functions import interchange, numpy_calls, subscripts
from treadle._tensor.functions.arguments import Axes, Operand
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Number, Tensor

Kind = TypeVar("Kind", bound=Tensor)

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_OPERANDS = (float, int, complex, np.ndarray, np.generic, list, tuple)

Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(name: str, reflected: bool = False) -> Operator:
    """An operator that calls the function `name`, and leaves unknown operands to their own class."""

    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, Tensor) and not isinstance(other, _OPERANDS):
            return NotImplemented  # type: ignore[no-any-return]
        function: Callable[[Any, Any], Tensor] = getattr(functions, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(name: str) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place forms."""
    plain = _operator(name)

    def in_place(self: Tensor, other: Any) -> Tensor:
        result = plain(self, other)
        if result is NotImplemented or type(self) is Number or self._place is views.ELEMENT:
            return result
        self._rebind(conversion.fitted_in_place(name, result, self))
        return self

    return plain, _operator(name, reflected=True), in_place


class Methods:
    """A type checker takes it for the base of `Tensor`."""

    def _rebind(self: Tensor, value: Tensor, route: routes.Route = ()) -> None:
        """Take the value of another tensor, at the end of a route. Every write goes through here."""
        target = self._local()
        views.check_writable(target)
        views.write(target, route, value._local())

    @property
    def requires_grad(self: Tensor) -> bool:
        """Whether calls on this tensor go on the tape. Set it to make the tensor a leaf."""
        return self._local()._source() is not None

    @requires_grad.setter
    def requires_grad(self: Tensor, wanted: bool) -> None:
        target = self._local()
        if wanted and not is_inexact(self.dtype):
            raise DTypeError(f"requires_grad: only floats have gradients, not {self.dtype}; cast with astype")
        if target._entry is None:
            target._requires_grad = bool(wanted)
            if target._place is views.ELEMENT:  # or an update would make a new tensor, which is no leaf
                target._place = None
        elif not wanted:
            raise GradientError("requires_grad: this tensor was computed on the tape; use detach() instead")

    @property
    def grad(self: Tensor) -> Tensor | None:
        """The sum of the gradients that `backward` has brought to this leaf."""
        target = self._local()
        if target._trace is not None:
            target._trace.reading_grad(target)
        return target._grad

    @grad.setter
    def grad(self: Tensor, gradient: Any) -> None:
        target = self._local()
        if gradient is not None:
            gradient = conversion.asarray(gradient, dtype=self.dtype)._local()
            if gradient.shape != self.shape:
                raise ShapeError(f"grad: shape {gradient.shape} is not the tensor's, {self.shape}")
        if target._trace is not None:
            target._trace.writing_grad(target)
        target._grad = gradient

    def detach(self: Tensor) -> Tensor:
        """A view of the same elements, off the tape."""
        return views.view(self, detach=True)

    def backward(self: Tensor, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of each leaf under it, and free the tape.

        `gradient` weighs the elements, and may be left out if there is only one.
        """
        autograd.backward(self, gradient, retain_graph)

    def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> hooks.Handle:
        """Call `hook` with this tensor's gradient, once that is complete.

        What it returns replaces the gradient. The handle's `remove()` ends that.
        """
        return hooks.register(self, hook)

    def retain_grad(self: Tensor) -> None:
        """Have `backward` fill the `grad` of this tensor too, though it is no leaf."""
        autograd.retain_gradient(self)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __array_priority__ = 100  # for masked arrays and matrices, which do not ask `__array_ufunc__` first

    def __divmod__(self: Tensor, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self: Tensor, other: Operand) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __neg__(self: Tensor) -> Tensor:
        return functions.negative(self)

    def __pos__(self: Tensor) -> Tensor:
        return functions.positive(self)

    def __abs__(self: Tensor) -> Tensor:
        return functions.abs(self)

    def __invert__(self: Tensor) -> Tensor:
        return functions.bitwise_invert(self)

    def __getitem__(self: Tensor, key: Any) -> Tensor:
        return subscripts.read(self, key)

    def __setitem__(self: Tensor, key: Any, values: Operand) -> None:
        subscripts.write(self, key, values)

    def __iter__(self: Tensor) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Tensor, value: Operand) -> bool:
        return bool(functions.any(functions.equal(self, value)))

    def __repr__(self: Tensor) -> str:
        return display.describe(self)

    # Other libraries.

    def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
        return interchange.to_array(self, dtype, copy)

    def __array_function__(
        self: Tensor, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        return numpy_calls.call_function(function, args, kwargs)

    def __array_ufunc__(self: Tensor, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return numpy_calls.call_ufunc(ufunc, method, args, kwargs)

    def __array_namespace__(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"api_version {api_version!r} is not one of {', '.join(API_VERSIONS)}")
        return importlib.import_module("treadle")

    def __dlpack__(
        self: Tensor,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = True,
    ) -> Any:
        """A consumer that omits `copy` gets one. PyTorch omits it, and ignores the read-only mark."""
        return interchange.to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self: Tensor) -> tuple[int, int]:
        return interchange.CPU

    # Copies keep the class, its attributes, and whether the tensor is a leaf.

    def _attributes(self: Tensor) -> dict[str, Any]:
        state: Any = object.__getstate__(self)
        attributes = {**(state[0] or {}), **state[1]}  # the dict, and the slots
        return {name: x for name, x in attributes.items() if name not in Tensor.__slots__}

    def __getstate__(self: Tensor) -> tuple[Any, ...]:
        return self.numpy(), str(self.device), self.requires_grad, self._attributes()

    def __setstate__(self: Tensor, state: tuple[Any, ...]) -> None:
        value, device, requires_grad, attributes = state
        Tensor.__init__(self, conversion.asarray(value, value.dtype, device)._node, device)
        self._requires_grad = requires_grad
        for name, attribute in attributes.items():
            setattr(self, name, attribute)

    def __copy__(self: Kind) -> Kind:
        source, twin = self._local(), object.__new__(type(self))
        twin.__setstate__((source, self.device, source._requires_grad, self._attributes()))
        twin._entry = source._entry
        return twin

    def __deepcopy__(self: Kind, memo: dict[int, Any]) -> Kind:
        twin = memo[id(self)] = copy.copy(self)
        twin._grad = copy.deepcopy(self.grad, memo)
        for name, attribute in self._attributes().items():
            setattr(twin, name, copy.deepcopy(attribute, memo))
        return twin

    # NumPy's methods. The functions of the same names describe them.

    @property
    def T(self: Tensor) -> Tensor:
        return functions.transpose(self)

    @property
    def mT(self: Tensor) -> Tensor:
        return functions.matrix_transpose(self)

    @property
    def real(self: Tensor) -> Tensor:
        return functions.real(self)

    @real.setter
    def real(self: Tensor, values: Operand) -> None:
        functions.real(self)[...] = values

    @property
    def imag(self: Tensor) -> Tensor:
        return functions.imag(self)

    @imag.setter
    def imag(self: Tensor, values: Operand) -> None:
        if not is_complex(self.dtype):
            raise DTypeError(
                "cannot set the imaginary part of a real tensor; cast it to a complex dtype first"
            )
        functions.imag(self)[...] = values

    def conj(self: Tensor) -> Tensor:
        return functions.conj(self)

    @property
    def itemsize(self: Tensor) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self: Tensor) -> int:
        return self.size * self.itemsize

    def to_device(self: Tensor, device: str, /, *, stream: Any = None) -> Tensor:
        """A copy on `device`. Gradients flow back through it."""
        if stream is not None:
            raise ArgumentError(f"to_device: there are no streams, so stream must be None, not {stream!r}")
        return conversion.asarray(self, device=device, copy=True)

    def copy(self: Tensor) -> Tensor:
        """A tensor that can be written apart from this one. Gradients flow through it."""
        return conversion.asarray(self, copy=True)

    def fill(self: Tensor, value: Operand) -> None:
        """`x[...] = value`."""
        self[...] = value

    def astype(self: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
        return functions.astype(self, dtype, copy=copy)

    def reshape(self: Tensor, *shape: Any) -> Tensor:
        return functions.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self: Tensor, *axes: Any) -> Tensor:
        if self.ndim == len(axes) == 2 and axes[0] in (0, -2) and axes[1] in (1, -1):
            raise ArgumentError(
                f"transpose: {axes} lists the axes in the order that they have, so nothing would move; "
                f"to exchange them, use x.T or x.swapaxes{axes}"
            )
        return functions.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self: Tensor, axis1: int, axis2: int) -> Tensor:
        return functions.swapaxes(self, axis1, axis2)

    def ravel(self: Tensor) -> Tensor:
        return functions.ravel(self)

    def flatten(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs:
            raise ArgumentTypeError(
                "flatten: it merges all axes; to keep the first, use x.reshape(len(x), -1)"
            )
        return alias(functions.ravel(self))

    def clip(self: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
        return functions.clip(self, min, max)

    def round(self: Tensor, decimals: int = 0) -> Tensor:
        return functions.round(self, decimals)

    def dot(self: Tensor, other: Operand) -> Tensor:
        return functions.dot(self, other)

    def diagonal(self: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return functions.diagonal(self, offset, axis1, axis2)

    def trace(self: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return functions.trace(self, offset, axis1, axis2)

    def nonzero(self: Tensor) -> tuple[Tensor, ...]:
        return functions.nonzero(self)

    def searchsorted(self: Tensor, values: Operand, side: str = "left", sorter: Operand = None) -> Tensor:
        return functions.searchsorted(self, values, side, sorter)

    def squeeze(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.squeeze(self, axis, **options)

    def repeat(self: Tensor, repeats: Operand, axis: int | None = None, **options: Any) -> Tensor:
        return functions.repeat(self, repeats, axis, **options)

    def take(self: Tensor, indices: Operand, axis: int | None = None, **options: Any) -> Tensor:
        return functions.take(self, indices, axis, **options)

    def argsort(self: Tensor, axis: int | None = -1, **options: Any) -> Tensor:
        return functions.argsort(self, axis, **options)

    def sum(self: Tensor, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.sum(self, axis, dtype, **options)

    def prod(self: Tensor, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.prod(self, axis, dtype, **options)

    def mean(self: Tensor, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.mean(self, axis, dtype, **options)

    def cumsum(self: Tensor, axis: int | None = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.cumsum(self, axis, dtype, **options)

    def cumprod(self: Tensor, axis: int | None = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.cumprod(self, axis, dtype, **options)

    def var(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.var(self, axis, **options)

    def std(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.std(self, axis, **options)

    def max(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.max(self, axis, **options)

    def min(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.min(self, axis, **options)

    def all(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.all(self, axis, **options)

    def any(self: Tensor, axis: Axes = None, **options: Any) -> Tensor:
        return functions.any(self, axis, **options)

    def argmax(self: Tensor, axis: int | None = None, **options: Any) -> Tensor:
        return functions.argmax(self, axis, **options)

    def argmin(self: Tensor, axis: int | None = None, **options: Any) -> Tensor:
        return functions.argmin(self, axis, **options)


def _attach() -> None:
    for name, member in vars(Methods).items():
        if inspect.isfunction(member):
            member.__module__, member.__qualname__ = Tensor.__module__, f"Tensor.{name}"  # where pickle looks
        if name not in ("__dict__", "__doc__", "__hash__", "__module__", "__weakref__"):
            setattr(Tensor, name, member)
    misuse.explain_attributes(Tensor)


_attach()
