"""The Tensor: a mutable handle to an immutable node. Its operators and most methods are in `methods`."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from treadle._errors import ArgumentTypeError, ShapeError
from treadle._graph.dtypes import DType
from treadle._graph.node import Node, Shape
from treadle._graph.shapes import real_dtype
from treadle._storage import Array
from treadle._tensor.entries import Entry, Leaf
from treadle._tensor.evaluation import evaluate
from treadle._tensor.modes import TRACE

if TYPE_CHECKING:
    from treadle._tensor import hooks, views
    from treadle._tensor.methods import Methods
    from treadle._tensor.tracing import Trace
else:
    Methods = object


class Tensor(Methods):
    """An array whose value is computed when it is read. Make one with `asarray`."""

    # fmt: off
    __slots__ = (
        "__weakref__", "_device", "_entry", "_grad", "_hooks", "_keeper", "_node", "_place", "_requires_grad",
        "_trace",
    )
    # fmt: on
    __hash__ = object.__hash__

    def __init__(self, node: Node, device: str = "cpu", entry: Entry | None = None) -> None:
        if type(node) is not Node:
            raise ArgumentTypeError("Tensor is not called; make one with tr.asarray(data) or tr.zeros(shape)")
        self._node = node
        self._device = device
        self._entry = entry
        self._requires_grad = False
        self._grad: Tensor | None = None
        self._hooks: hooks.Hooks | None = None
        self._keeper: hooks.Keeper | None = None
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
            self._place.refresh(self)
        return self

    def _source(self) -> Entry | None:
        """Where a cotangent of this tensor's present value goes."""
        return Leaf(self) if self._requires_grad else self._entry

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

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentTypeError("a tensor of shape () has no length or items; read it with item()")
        return self.shape[0]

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


class Number(Tensor):
    """A Python float whose value arrives when a plan runs. Like any Python float, it has no say in dtypes."""

    __slots__ = ()
