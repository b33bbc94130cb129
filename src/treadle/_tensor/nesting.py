"""A function that is traced once within its caller's work, and whose graph is then put in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from treadle._errors import GradientError
from treadle._graph.dtypes import is_inexact
from treadle._graph.node import Node, stored
from treadle._graph.walk import topological
from treadle._storage import Buffer
from treadle._tensor import dispatch, tape, tracing
from treadle._tensor.devices import default_device
from treadle._tensor.entries import Entry, record_results
from treadle._tensor.handles import alias
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.program import Feed
from treadle._tensor.tensor import Number, Tensor

_READING = "read a value (by item, numpy, if, or a shape that depends on data); choose with tr.where"
_WRITING = (
    "write to a tensor from outside, as BatchNorm does while training; "
    "map that tensor too, return the value instead, or call eval()"
)


class InnerTrace(tracing.Trace):
    """Its sizes, guards and feeds are those of the trace around it, if there is one."""

    subject = ""
    """How errors speak of the function."""

    def __init__(self) -> None:
        self.outer = outer = TRACE.get()
        super().__init__(outer.symbols if outer else None)
        self.guards = outer.guards if outer else []
        self.exporting, self._recording = tracing.is_exporting(), RECORDING.get()
        self.outside: set[Node] = set()
        """Nodes that it only reads. Walks stop there."""

    def outer_value(self, tensor: Tensor) -> Tensor:
        with (
            changed(TRACE, self.outer),
            changed(RECORDING, self._recording),
        ):  # no_grad may be the first to ask
            return alias(tensor)

    def take_feed(self, feed: Feed, value: Buffer) -> Node:
        self.outside.add(node := self.outer.take_feed(feed, value) if self.outer else stored(value))
        return node

    def turn(self) -> tuple[Node, int] | None:
        return self.outer.turn() if self.outer else None

    def reading_grad(self, tensor: Tensor) -> None:
        raise GradientError(f"{self.subject} cannot use backward() or .grad; use tr.grad")

    writing_grad = reading_grad


class Transform(InnerTrace):
    """The function keeps a tape of its own, and is one entry on its caller's.

    Its gradient comes from that tape, so custom gradients count, and is put in place as its results were.
    That repeats for any order. A subclass says how a value gets in and out, in one of two *roles*: as the
    function's `own` argument or result, or else as something that it found, or the gradient of that.
    """

    def __init__(self) -> None:
        super().__init__()
        self.repeated = tracing.is_repeating()
        self._sources: dict[Entry, tuple[Entry, bool]] = {}
        """For each start of the inner tape: the outer entry, and whether it is an argument's."""
        self._originals: dict[Tensor, tuple[Tensor, bool]] = {}

    def argument_for(self, node: Node) -> Node:
        raise NotImplementedError

    def results_for(self, nodes: Sequence[Node], roles: Sequence[bool]) -> list[Node]:
        raise NotImplementedError

    def single(self, node: Node, deed: str) -> Node:
        """The one value that an inner node has outside. If there is none, it refuses the deed."""
        raise NotImplementedError

    def going_back(self, cotangents: Sequence[Node]) -> AbstractContextManager[None]:
        """Entered while a gradient is taken."""
        return nullcontext()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        self.outer = TRACE.get()
        with changed(TRACE, self):
            yield
        if self.obstacle:
            tracing.obstruct(self.obstacle)

    def enter(self, x: Tensor, own: bool = True) -> Tensor:
        """An inner tensor for an outer one. A write to it reaches that one."""
        inner = self._inner(x, own)
        self._originals[inner] = x, own
        return self.aliases.add(x if inner.ndim == x.ndim else Tensor(inner._node), inner)

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self.enter(tensor, own=False)

    def _inner(self, x: Tensor, own: bool) -> Tensor:
        source, entry = self.outer_value(x), None
        if not own:
            self.outside.add(source._node)
        if source._entry is not None:
            # Its own way out serves a tensor that the function keeps instead of returning it.
            entry = Entry([source._entry], lambda g: [None if own else g])
            self._sources[entry] = source._entry, own
        node = self.argument_for(source._node) if own else source._node
        with changed(TRACE, self):
            return (Number if type(x) is Number else Tensor)(node, source._device, entry)

    def leave(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Outer tensors for the function's results. Its writes take effect."""
        written = self.aliases.written
        with changed(TRACE, self):
            inner = [alias(x) for x in (*results, *written)]
        for x in written:
            if not self._originals[x][1]:
                self.single(x._node, _WRITING)
        outer = self._outer(inner, [True] * len(inner))
        for (x, taped), value in zip(written.items(), outer[len(results) :], strict=True):
            with changed(RECORDING, taped):
                self._originals[x][0]._rebind(value if value.ndim == self._originals[x][0].ndim else value[0])
        for collection in (self.stand_ins, self._originals, self.aliases):
            collection.clear()
        return outer[: len(results)]

    def _outer(self, results: Sequence[Tensor], roles: Sequence[bool]) -> list[Tensor]:
        nodes = self.results_for([x._node for x in results], roles)
        ends = [x._entry for x in results]
        # Not what was only detached or looked at, since `backward` frees all that is under an entry.
        reached = set(topological(filter(None, ends), self._sources))
        sources = {entry: source for entry, source in self._sources.items() if entry in reached}

        def pull(found: dict[int, Tensor]) -> list[Tensor | None]:
            self.outer, self._recording = TRACE.get(), RECORDING.get()
            seeds: dict[Entry, Tensor] = {}
            with self.going_back([g._local()._node for g in found.values()]):
                with self.tracing():
                    for number, g in found.items():
                        if end := ends[number]:
                            seeds[end] = tape.add(seeds.get(end), self._inner(g, roles[number]))
                    parts = tape.propagate(seeds, topological(seeds, sources), sources)
                    inner = [alias(x) for x in parts.values()]
                gradients = self._outer(inner, [sources[x][1] for x in parts])
            return list(map(dict(zip(parts, gradients, strict=True)).get, sources))

        entries: Sequence[Any] = [None] * len(nodes)
        if RECORDING.get() and self._sources and any(ends):
            entries = record_results([outer for outer, _ in sources.values()], len(nodes), pull)
        return [
            dispatch.lazy(node, x._device, entry if x._entry and is_inexact(node.dtype) else None)
            for node, x, entry in zip(nodes, results, entries, strict=True)
        ]

    def _read(self, node: Node) -> Tensor:
        return Tensor(self.single(node, _READING), default_device())

    def reveal(self, node: Node) -> None:
        with changed(TRACE, self.outer):
            node.settle(Buffer.borrow(self._read(node).numpy()))

    def measure(self, node: Node) -> Sequence[int]:
        with changed(TRACE, self.outer):
            return tracing.read_sizes(self._read(node))
