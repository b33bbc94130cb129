"""Nodes, and the interface of the operations that make them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from treadle._context_variables import Change
from treadle._graph.dtypes import DType, int64
from treadle._graph.sizes import CURRENT, Size, sizes_in
from treadle._records import record
from treadle._storage import Array, Buffer

Shape = tuple[int, ...]
Signature = tuple[Shape, DType]
Gradients = Sequence["Node | None"]

SIZED, FED = 1e300, math.inf
"""Backlogs that no chain reaches, and that adding to does not change."""
SMALL = 4096
"""Up to this many elements, an operation is done before a plan for it could be made."""
LARGE = 1 << 28
"""From this many bytes on, a value is stored only if there is no other way."""
LABEL: ContextVar[str] = ContextVar("treadle.label", default="")
"""Given to new nodes, so that a profile can name a step in the terms of the user's model."""


class Operation:
    """What a node computes. Its fields are the attributes; equal operations compute equal results."""

    __slots__ = ()

    exact: ClassVar[bool] = False
    """Whether NumPy gives the same bits as the kernels."""
    costly: ClassVar[bool] = False
    """Whether a result is worth its memory, so as not to be computed twice."""
    can_fail: ClassVar[bool] = False
    """Whether some values of the inputs make it raise."""

    @property
    def name(self) -> str:
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    def infer(self, *inputs: Any, **_: Any) -> Signature:
        """The result's shape and dtype. Raises if the inputs do not fit."""
        raise NotImplementedError

    def gradient(self, *values: Any, **_: Any) -> Gradients:
        """Given `(cotangent, result, *inputs)`, each input's cotangent, or None where it has none."""
        return [None] * (len(values) - 2)

    def batch(self, *inputs: Any, **_: Any) -> Node | None:
        """The same for many examples, or None if it has no rule for that.

        Inputs and result have the examples along a new first axis, of size 1 where they share a value.
        """
        return None

    def __call__(self, *inputs: Node) -> Node:
        return Node(self, inputs, *self.infer(*inputs))


@record
class Stored(Operation):
    """The value is in the node's buffer."""


@dataclass(frozen=True, slots=True, eq=False)
class Placeholder(Operation):
    """The value arrives when a plan runs."""


@record
class Sizes(Operation):
    """Integers in row-major order, of which some are symbolic."""

    values: tuple[int, ...]
    shape: Shape = ()
    exact = True

    def infer(self) -> Signature:
        return self.shape, int64


STORED = Stored()


class Node:
    """An immutable value. Evaluating it replaces its recipe by a buffer.

    `backlog` measures the longest chain of pending work under the node. It is FED above a placeholder,
    and otherwise SIZED above a symbolic size.
    `passed_over` says that an evaluation computed a part of it, and did not keep it.
    `written` says that it has replaced a stored value, and so is to be stored too.
    `doubtful` says that its evaluation may fail, and `counted` that pending work is known to hold its buffer.
    """

    # fmt: off
    __slots__ = (
        "__weakref__", "backlog", "buffer", "counted", "doubtful", "dtype", "inputs", "label", "operation",
        "passed_over", "shape", "written",
    )
    # fmt: on
    __array_ufunc__ = None
    backlog: float
    doubtful: bool

    def __init__(
        self,
        operation: Operation,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        buffer: Buffer | None = None,
    ) -> None:
        self.operation = operation
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.buffer = buffer
        self.label = LABEL.get()
        self.passed_over = self.counted = self.written = False
        backlog: float = 0
        doubtful = operation.can_fail
        for source in inputs:
            if source.backlog >= backlog:
                backlog = source.backlog + 1
            doubtful = doubtful or source.doubtful
        if CURRENT.get() is not None and backlog < SIZED and buffer is None and sizes_in(operation):
            backlog = SIZED
        self.backlog, self.doubtful = backlog, doubtful

    def settle(self, buffer: Buffer) -> None:
        self.buffer, self.operation, self.inputs, self.backlog, self.doubtful = buffer, STORED, (), 0, False

    @property
    def traced(self) -> bool:
        """Whether its value is known only when a plan runs."""
        return self.backlog >= SIZED

    @property
    def fed(self) -> bool:
        """Whether it would be `traced` at fixed sizes too."""
        return self.backlog == FED

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        """The same operation on other inputs of the same shapes and dtypes."""
        inputs = tuple(inputs)
        if inputs == self.inputs:
            return self
        node = Node(self.operation, inputs, self.shape, self.dtype)
        node.label = self.label
        return node

    def __repr__(self) -> str:
        return f"<{self.operation.name} {self.dtype}{list(self.shape)}>"

    # Arithmetic for derivatives and composites. It never promotes: numbers take the node's dtype.

    def __neg__(self) -> Node:
        return elementwise.NEGATIVE(self)

    def __add__(self, other: Node | float) -> Node:
        return elementwise.ADD(self, other)

    def __radd__(self, other: float) -> Node:
        return elementwise.ADD(other, self)

    def __sub__(self, other: Node | float) -> Node:
        return elementwise.SUBTRACT(self, other)

    def __rsub__(self, other: float) -> Node:
        return elementwise.SUBTRACT(other, self)

    def __mul__(self, other: Node | float) -> Node:
        return elementwise.MULTIPLY(self, other)

    def __rmul__(self, other: float) -> Node:
        return elementwise.MULTIPLY(other, self)

    def __truediv__(self, other: Node | float) -> Node:
        return elementwise.DIVIDE(self, other)

    def __rtruediv__(self, other: float) -> Node:
        return elementwise.DIVIDE(other, self)

    def __lt__(self, other: Node | float) -> Node:
        return elementwise.LESS(self, other)

    def __gt__(self, other: Node | float) -> Node:
        return elementwise.LESS(other, self)

    def __and__(self, other: Node) -> Node:
        return elementwise.BITWISE_AND(self, other)

    def __or__(self, other: Node) -> Node:
        return elementwise.BITWISE_OR(self, other)


def labelled(label: str) -> Change[str]:
    return Change(LABEL, label)


def stored(buffer: Buffer) -> Node:
    shape, dtype = buffer.signature
    return Node(STORED, (), shape, dtype, buffer)


def constant(value: complex | Array, dtype: DType) -> Node:
    """A node that holds a copy of a number or an array."""
    if type(value) is Size and not value.is_spent:
        return elementwise.cast(Sizes((value,))(), dtype)
    if type(value) is int and 0 <= value < 128:  # it fits anywhere, and `errstate` is slow
        return Node(STORED, (), (), dtype, Buffer(np.array(value, dtype)))
    with np.errstate(over="ignore"):
        return stored(Buffer(np.array(value, dtype, order="C")))


def placeholder(shape: Shape, dtype: DType) -> Node:
    node = Node(Placeholder(), (), shape, dtype)
    node.backlog = FED
    return node


from treadle._graph import elementwise  # noqa: E402
