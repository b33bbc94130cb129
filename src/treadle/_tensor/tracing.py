"""Running a function on placeholders, and the ways in which Python state can take part."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from treadle._errors import TraceError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.graph import Graph
from treadle._graph.node import Node, placeholder, stored
from treadle._graph.sizes import CURRENT, Symbols, evaluator, example
from treadle._storage import Buffer
from treadle._tensor import shape_arithmetic
from treadle._tensor.aliases import Aliases
from treadle._tensor.devices import default_device
from treadle._tensor.modes import TRACE, changed
from treadle._tensor.program import Feed, Program
from treadle._tensor.tensor import Number, Tensor


class Trace:
    """A trace in which tensors from outside are constants. Subclasses let more of the world in.

    Its `symbols` must be in use while the function runs.
    """

    exporting = False
    """Whether its graph is to be written down, so that it is worth saying what a loop stands for."""
    repeated = False
    """Whether it is the body of a loop."""

    def __init__(self, symbols: Symbols | None = None) -> None:
        self.symbols, self._guards_before = symbols or Symbols(), 0
        self.stand_ins: dict[Tensor, Tensor] = {}
        self.aliases = Aliases()
        self.feeds: list[tuple[Feed, Node, Buffer]] = []
        """Each with its placeholder, and its value during this trace."""
        self.guards: list[tuple[Callable[[], object], object]] = []
        self.obstacle: str | None = None
        """Something that the function did, and that a plan would not do again."""

    def cut(self, inputs: Sequence[Node], outputs: Sequence[Node], overwrites: Mapping[int, int]) -> Program:
        """The program for all that was traced since the last cut."""
        guards, feeds = list(self.symbols.guards)[self._guards_before :], self.feeds
        self._guards_before, self.feeds = len(self.symbols.guards), []
        symbols = self.symbols if self.symbols.examples else None
        graph = Graph([*inputs, *[node for _, node, _ in feeds]], outputs, overwrites, symbols)
        return Program(graph.at_rest(), guards, [(feed, value) for feed, _, value in feeds])

    def take_feed(self, feed: Feed, value: Buffer) -> Node:
        self.feeds.append((feed, node := placeholder(*value.signature), value))
        return node

    def turn(self) -> tuple[Node, int] | None:
        """In the body of a loop: which turn this is, as uint64, and of how many at most."""
        return None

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


def is_exporting() -> bool:
    return (trace := TRACE.get()) is not None and trace.exporting


def is_repeating() -> bool:
    return (trace := TRACE.get()) is not None and trace.repeated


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


def feed(produce: Callable[..., Any], dtype: DType, *sizes: int) -> Tensor:
    """A tensor of `produce(*sizes)`. A plan calls it again before each run, in the order of the trace."""
    evaluate: Any = evaluator((), sizes)

    def fetch(values: Sequence[int]) -> Buffer:
        return Buffer(np.array(produce(*evaluate(values)), dtype))

    with changed(CURRENT, None):  # so that any other size which it uses is pinned
        buffer = Buffer(np.array(produce(*map(example, sizes)), dtype))
    trace = TRACE.get()
    return Tensor(trace.take_feed(fetch, buffer) if trace else stored(buffer), default_device())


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
