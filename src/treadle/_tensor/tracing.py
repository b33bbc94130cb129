"""Running a function on placeholders, and the ways in which Python state can take part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from treadle._errors import TraceError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.node import Node, placeholder, stored
from treadle._storage import Buffer
from treadle._tensor import shape_arithmetic
from treadle._tensor.aliases import Aliases
from treadle._tensor.devices import default_device
from treadle._tensor.modes import TRACE, changed
from treadle._tensor.tensor import Number, Tensor

Feed = Callable[[], Buffer]


class Trace:
    """A trace in which tensors from outside are constants. Subclasses let more of the world in."""

    def __init__(self) -> None:
        self.stand_ins: dict[Tensor, Tensor] = {}
        self.aliases = Aliases()
        self.feeds: list[tuple[Feed, Node, Buffer]] = []
        """Each with its placeholder, and its value during this trace."""
        self.guards: list[tuple[Callable[[], object], object]] = []
        self.obstacle: str | None = None
        """Something that the function did, and that a plan would not do again."""

    def capture(self, tensor: Tensor) -> Tensor:
        if tensor not in self.stand_ins:
            self.stand_ins[tensor] = self.stand_in(tensor)
        return self.stand_ins[tensor]

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self.aliases.add(tensor, Tensor(tensor._node, tensor._device))

    def reveal(self, node: Node) -> None:
        """Settle a node that depends on placeholders, because Python wants to read it."""
        raise TraceError(
            "cannot read a tensor's value (by item, numpy, if, or a shape that depends on data) while it is "
            "being traced; return the tensor and read it outside, choose with tr.where, or use tr.host_call. "
            "A float argument is such a value too: to branch on one, bind it with functools.partial"
        )

    def measure(self, node: Node) -> Sequence[int]:
        """The elements of such a node, because Python wants them as sizes."""
        return Tensor(node, default_device()).numpy().ravel().tolist()

    def adopt(self, tensor: Tensor) -> None:
        """Called with each tensor that is made during the trace."""

    def reading_grad(self, tensor: Tensor) -> None:
        """Called before a `.grad` is read."""

    def writing_grad(self, tensor: Tensor) -> None:
        """Called before a `.grad` is set."""


def is_tracing() -> bool:
    return TRACE.get() is not None


def read_sizes(x: Tensor) -> Sequence[int]:
    """The elements of a tensor of integers, for use in shapes. Unlike `tolist`, this keeps them symbolic."""
    node, trace = x._local()._node, TRACE.get()
    if (values := shape_arithmetic.values_of(node)) is not None:
        return values
    if trace is not None and node.traced and node.size <= shape_arithmetic.MOST:
        return trace.measure(node)
    return x.numpy().ravel().tolist()


def untraced() -> AbstractContextManager[None]:
    """Step outside the trace, so that new tensors are lasting state rather than part of the plan."""
    return changed(TRACE, None)


def guard(observe: Callable[[], object]) -> None:
    """Trace again whenever `observe()` stops equalling what it gives now. It runs on every call."""
    if trace := TRACE.get():
        trace.guards.append((observe, observe()))


def obstruct(reason: str) -> None:
    """Keep the trace from being replayed. The reason completes "traced again because"."""
    if trace := TRACE.get():
        trace.obstacle = reason


def feed(produce: Callable[[], Any], dtype: DType) -> Tensor:
    """A tensor of `produce()`. A plan calls it again before each run, in the order of the trace."""

    def fetch() -> Buffer:
        return Buffer(np.array(produce(), dtype))

    buffer = fetch()
    node = stored(buffer)
    if trace := TRACE.get():
        node = placeholder(node.shape, dtype)
        trace.feeds.append((fetch, node, buffer))
    return Tensor(node, default_device())


def feed_number(produce: Callable[[], float]) -> Tensor:
    """Like `feed`, for a Python float such as a learning rate."""
    value = feed(produce, dtypes.float64)
    return Number(value._node, value._device)


def repeat(effect: Callable[[], object]) -> None:
    """Call `effect` now, and again on each run of a plan, in order with the feeds."""

    def produce() -> bool:
        with untraced():
            effect()
        return True

    feed(produce, dtypes.bool_)
