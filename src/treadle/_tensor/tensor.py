"""The Tensor: a mutable handle to an immutable node."""

from __future__ import annotations

import copy
import importlib
import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, GradientError, ShapeError
from treadle._graph.dtypes import DType, is_inexact
from treadle._graph.node import Node, Shape
from treadle._graph.shapes import real_dtype
from treadle._storage import Array
from treadle._tensor import misuse
from treadle._tensor.evaluation import evaluate
from treadle._tensor.modes import TRACE

if TYPE_CHECKING:
    from treadle._tensor.functions.arguments import Axes, Operand
    from treadle._tensor.tracing import Trace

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


class Tensor:
    """An array whose value is computed when it is read. Make one with `asarray`."""

    # fmt: off
    __slots__ = (
        "__weakref__", "_device", "_entry", "_grad", "_hooks", "_node", "_place", "_requires_grad", "_trace",
    )
    # fmt: on

    def __init__(self, node: Node, device: str = "cpu", entry: tape.Entry | None = None) -> None:
        if type(node) is not Node:
            raise ArgumentTypeError("Tensor is not called; make one with tr.asarray(data) or tr.zeros(shape)")
        self._node = node
        self._device = device
        self._entry = entry
        self._requires_grad = False
        self._grad: Tensor | None = None
        self._hooks: hooks.Hooks | None = None
        self._place: views.Place | None = None
        self._trace: Trace | None = TRACE.get()
        if self._trace is not None:
            self._trace.adopt(self)

    def _local(self) -> Tensor:
        """The handle to read and write: inside a trace, a tensor from outside has a stand-in."""
        trace = TRACE.get()
        if self._place is not None:
            self._fresh()
        return self if trace is None or trace is self._trace else trace.capture(self)

    def _fresh(self) -> Tensor:
        """This very handle, brought up to date if it is a view whose base has been written."""
        if self._place is not None and self._place.stale:
            views.refresh(self, self._place)
        return self

    def _source(self) -> tape.Entry | None:
        """Where a cotangent of this tensor's present value goes."""
        return tape.Leaf(self) if self._requires_grad else self._entry

    def _rebind(self, value: Tensor, route: routes.Route = ()) -> None:
        """Take the value of another tensor, at the end of a route. Every write goes through here."""
        target = self._local()
        views.check_writable(target)
        views.write(target, route, value._local())

    @property
    def shape(self) -> Shape:
        return (self if TRACE.get() is None else self._local())._node.shape

    @property
    def dtype(self) -> DType:
        return (self if TRACE.get() is None else self._local())._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> int:
        return self._local()._node.size

    @property
    def device(self) -> str:
        return self._device

    def numpy(self) -> Array:
        """The value, without a copy and so read-only."""
        node, trace = self._local()._node, TRACE.get()
        if node.buffer is None:
            if trace is not None and node.fed:
                trace.reveal(node)
            else:
                evaluate([node], self._device)
        assert node.buffer is not None
        return node.buffer.export()

    @property
    def requires_grad(self) -> bool:
        """Whether calls on this tensor go on the tape. Set it to make the tensor a leaf."""
        return self._local()._source() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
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
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has brought to this leaf."""
        target = self._local()
        if target._trace is not None:
            target._trace.reading_grad(target)
        return target._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        target = self._local()
        if gradient is not None:
            gradient = conversion.asarray(gradient, dtype=self.dtype)._local()
            if gradient.shape != self.shape:
                raise ShapeError(f"grad: shape {gradient.shape} is not the tensor's, {self.shape}")
        if target._trace is not None:
            target._trace.writing_grad(target)
        target._grad = gradient

    def detach(self) -> Tensor:
        """A view of the same elements, off the tape."""
        return views.view(self, detach=True)

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of each leaf under it, and free the tape.

        `gradient` weighs the elements, and may be left out if there is only one.
        """
        autograd.backward(self, gradient, retain_graph)

    def register_hook(self, hook: Callable[[Tensor], Any]) -> hooks.Handle:
        """Call `hook` with this tensor's gradient, once that is complete.

        What it returns replaces the gradient. The handle's `remove()` ends that.
        """
        return hooks.register(self, hook)

    def retain_grad(self) -> None:
        """Have `backward` fill the `grad` of this tensor too, though it is no leaf."""
        hooks.retain(self)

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
    __hash__ = object.__hash__
    __array_priority__ = 100  # for masked arrays and matrices, which do not ask `__array_ufunc__` first

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __neg__(self) -> Tensor:
        return functions.negative(self)

    def __pos__(self) -> Tensor:
        return functions.positive(self)

    def __abs__(self) -> Tensor:
        return functions.abs(self)

    def __invert__(self) -> Tensor:
        return functions.bitwise_invert(self)

    def __getitem__(self, key: Any) -> Tensor:
        return subscripts.read(self, key)

    def __setitem__(self, key: Any, values: Operand) -> None:
        subscripts.write(self, key, values)

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a tensor of shape () has no length or items; read it with item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(functions.any(functions.equal(self, value)))

    # Reading the value.

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("item", "index or reduce it first, or use tolist()")

    def _only_element(self, name: str, advice: str = "index or reduce it first") -> Any:
        if self._local()._node.size != 1:
            raise ShapeError(f"{name}: shape {self.shape} is not one element; {advice}")
        return self.numpy().item()

    def _only_real(self, name: str) -> Any:
        real_dtype(name, self.dtype)
        return self._only_element(name)

    def tolist(self) -> Any:
        """Nested lists of Python numbers."""
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self._only_element("bool", "use any() or all()"))

    def __int__(self) -> int:
        return int(self._only_real("int"))

    def __float__(self) -> float:
        return float(self._only_real("float"))

    def __complex__(self) -> complex:
        return complex(self._only_element("complex"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise ArgumentTypeError(f"only one integer is an index, not {self.dtype} of shape {self.shape}")
        return operator.index(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._only_element("round", "use tr.round"), digits)

    def __format__(self, specification: str) -> str:
        return format(self._only_element("format"), specification) if specification else str(self)

    def __repr__(self) -> str:
        return display.describe(self)

    # Other libraries.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return interchange.to_array(self, dtype, copy)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_calls.call_function(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return numpy_calls.call_ufunc(ufunc, method, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"api_version {api_version!r} is not one of {', '.join(API_VERSIONS)}")
        return importlib.import_module("treadle")

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = True,
    ) -> Any:
        """A consumer that omits `copy` gets one. PyTorch omits it, and ignores the read-only mark."""
        return interchange.to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return interchange.CPU

    # Copies keep the class, its attributes, and whether the tensor is a leaf.

    def _attributes(self) -> dict[str, Any]:
        state: Any = object.__getstate__(self)
        attributes = {**(state[0] or {}), **state[1]}  # the dict, and the slots
        return {name: x for name, x in attributes.items() if name not in Tensor.__slots__}

    def __getstate__(self) -> tuple[Any, ...]:
        return self.numpy(), str(self.device), self.requires_grad, self._attributes()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        value, device, requires_grad, attributes = state
        Tensor.__init__(self, conversion.asarray(value, value.dtype, device)._node, device)
        self._requires_grad = requires_grad
        for name, attribute in attributes.items():
            setattr(self, name, attribute)

    def __copy__(self) -> Self:
        source, twin = self._local(), object.__new__(type(self))
        twin.__setstate__((source, self.device, source._requires_grad, self._attributes()))
        twin._entry = source._entry
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin._grad = copy.deepcopy(self.grad, memo)
        for name, attribute in self._attributes().items():
            setattr(twin, name, copy.deepcopy(attribute, memo))
        return twin

    # NumPy's methods. The functions of the same names describe them.

    @property
    def T(self) -> Tensor:
        return functions.transpose(self)

    @property
    def mT(self) -> Tensor:
        return functions.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return functions.real(self)

    @property
    def imag(self) -> Tensor:
        return functions.imag(self)

    def conj(self) -> Tensor:
        return functions.conj(self)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def to_device(self, device: str, /, *, stream: Any = None) -> Tensor:
        """A copy on `device`. Gradients flow back through it."""
        if stream is not None:
            raise ArgumentError(f"to_device: there are no streams, so stream must be None, not {stream!r}")
        return conversion.asarray(self, device=device, copy=True)

    def copy(self) -> Tensor:
        """A tensor that can be written apart from this one. Gradients flow through it."""
        return conversion.asarray(self, copy=True)

    def fill(self, value: Operand) -> None:
        """`x[...] = value`."""
        self[...] = value

    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        return functions.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Any) -> Tensor:
        return functions.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        if self.ndim == len(axes) == 2 and axes[0] in (0, -2) and axes[1] in (1, -1):
            raise ArgumentError(
                f"transpose: {axes} lists the axes in the order that they have, so nothing would move; "
                f"to exchange them, use x.T or x.swapaxes{axes}"
            )
        return functions.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return functions.swapaxes(self, axis1, axis2)

    def ravel(self) -> Tensor:
        return functions.ravel(self)

    def flatten(self, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs:
            raise ArgumentTypeError(
                "flatten: it merges all axes; to keep the first, use x.reshape(len(x), -1)"
            )
        return conversion.alias(functions.ravel(self))

    def clip(self, min: Operand = None, max: Operand = None) -> Tensor:
        return functions.clip(self, min, max)

    def round(self, decimals: int = 0) -> Tensor:
        return functions.round(self, decimals)

    def dot(self, other: Operand) -> Tensor:
        return functions.dot(self, other)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return functions.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return functions.trace(self, offset, axis1, axis2)

    def nonzero(self) -> tuple[Tensor, ...]:
        return functions.nonzero(self)

    def searchsorted(self, values: Operand, side: str = "left", sorter: Operand = None) -> Tensor:
        return functions.searchsorted(self, values, side, sorter)

    def squeeze(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.squeeze(self, axis, **options)

    def repeat(self, repeats: Operand, axis: int | None = None, **options: Any) -> Tensor:
        return functions.repeat(self, repeats, axis, **options)

    def take(self, indices: Operand, axis: int | None = None, **options: Any) -> Tensor:
        return functions.take(self, indices, axis, **options)

    def argsort(self, axis: int | None = -1, **options: Any) -> Tensor:
        return functions.argsort(self, axis, **options)

    def sum(self, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.sum(self, axis, dtype, **options)

    def prod(self, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.prod(self, axis, dtype, **options)

    def mean(self, axis: Axes = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.mean(self, axis, dtype, **options)

    def cumsum(self, axis: int | None = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.cumsum(self, axis, dtype, **options)

    def cumprod(self, axis: int | None = None, dtype: Any = None, **options: Any) -> Tensor:
        return functions.cumprod(self, axis, dtype, **options)

    def var(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.var(self, axis, **options)

    def std(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.std(self, axis, **options)

    def max(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.max(self, axis, **options)

    def min(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.min(self, axis, **options)

    def all(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.all(self, axis, **options)

    def any(self, axis: Axes = None, **options: Any) -> Tensor:
        return functions.any(self, axis, **options)

    def argmax(self, axis: int | None = None, **options: Any) -> Tensor:
        return functions.argmax(self, axis, **options)

    def argmin(self, axis: int | None = None, **options: Any) -> Tensor:
        return functions.argmin(self, axis, **options)


misuse.explain_attributes(Tensor)


class Number(Tensor):
    """A Python float whose value arrives when a plan runs. Like any Python float, it has no say in dtypes."""

    __slots__ = ()


from treadle._tensor import autograd, conversion, display, functions, hooks, routes, tape, views  # noqa: E402
from treadle._tensor.functions import interchange, numpy_calls, subscripts  # noqa: E402
