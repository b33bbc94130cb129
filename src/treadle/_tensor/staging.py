"""Compiling a function of arrays whose weights never change, and whose path may depend on data.

Each value that Python reads during a trace ends a *segment*. A later call runs that segment, and looks
the value up to find the next one. A value that it has not met before costs another trace, unless it was
read as a size: that is a new symbol.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import _settings
from treadle._backends import Plans
from treadle._compiler.report import StepReport
from treadle._graph.node import Node, placeholder
from treadle._graph.sizes import CURRENT, SMALLEST, Symbols, unguarded
from treadle._graph.sizes.varying import Labels, Pattern, Varying, symbolic
from treadle._graph.walk import topological
from treadle._recent import Recent
from treadle._storage import Array, Buffer
from treadle._tensor import trees
from treadle._tensor.devices import ANY
from treadle._tensor.keeping import shared_nodes, worth_keeping
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.program import Program
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import Trace

SIGNATURES = 64
PLANS = 256
BRANCHES = 64


Fork = Recent[Hashable, "list[Segment]"]
"""The segments that may come next. Those under one key differ in their guards."""


@dataclass
class Segment:
    """A program over *slots*: the call's inputs, then the feeds and outputs of each segment in turn."""

    program: Program
    slots: list[int]
    kept: list[int]
    """Which of its nodes are outputs."""
    measures: bool
    """Whether the first output was read as sizes."""
    branches: Fork | None = field(default_factory=lambda: Recent(BRANCHES))
    """By the value of the first output. The last segment has none, but the outline of the result."""
    outline: trees.Outline = None
    flat: bool = False
    """Whether this is the last segment, and its result a plain list of arrays."""
    absent: tuple[int, ...] = ()

    def branch(self, value: Buffer) -> tuple[Hashable, tuple[int, ...]]:
        """The key of what follows, and the values of the new symbols."""
        if not self.measures:
            return value.array.tobytes(), ()
        numbers = value.array.ravel().tolist()
        return tuple([n if n < SMALLEST else None for n in numbers]), tuple(
            n for n in numbers if n >= SMALLEST
        )


def _admitted(fork: Fork, key: Hashable, sizes: tuple[int, ...]) -> Segment | None:
    return next((x for x in fork.get(key) or () if x.program.admits(sizes)), None)


class Staged:
    """`function` maps tensors to a tree of tensors and Nones. Calls take and give NumPy arrays."""

    def __init__(self, function: Callable[..., Any], device: str, dynamic: Labels | None = None) -> None:
        self._function, self._device, self._dynamic = function, device, dynamic or {}
        self._varying: Recent[Hashable, Varying] = Recent(SIGNATURES)
        self._roots: Fork = Recent(SIGNATURES)
        self._plans = Plans(PLANS)

    def __call__(self, *arrays: Array) -> Any:
        return self._run(arrays, None)

    def shortcut(self, *arrays: Array) -> Callable[..., Any]:
        """The quickest way to make more calls with the shapes, dtypes and settings of an earlier one."""
        key, sizes = self._abstract(arrays)
        segment = _admitted(self._roots, key, sizes)
        if segment is None or segment.program.feeds or not segment.flat:
            return self
        run, slots, borrow = segment.program.planned.at(sizes).run, segment.slots, Buffer.borrow
        return lambda *given: [result.array for result in run([borrow(given[slot]) for slot in slots])]

    def profile(self, *arrays: Array) -> list[StepReport]:
        """Run once, timing each step."""
        reports: list[StepReport] = []
        self._run(arrays, None)
        self._run(arrays, reports)
        return reports

    def _abstract(self, arrays: Sequence[Array]) -> tuple[tuple[Hashable, Pattern], tuple[int, ...]]:
        kind = _settings.current().fast_algorithms, *[(array.ndim, array.dtype) for array in arrays]
        shapes = [array.shape for array in arrays]
        if (varying := self._varying.get(kind)) is None:
            self._varying.put(kind, varying := Varying(shapes, self._dynamic))
        pattern, sizes = varying.abstract(shapes)
        return (kind, pattern), sizes

    def _run(self, arrays: Sequence[Array], reports: list[StepReport] | None) -> Any:
        key, given = self._abstract(arrays)
        values, sizes = list(map(Buffer.borrow, arrays)), given
        segment = _admitted(self._roots, key, sizes)
        while segment is not None:
            fed, executable = segment.program.fetch(sizes), segment.program.planned.at(sizes)
            inputs = [values[slot] for slot in segment.slots] + fed
            if reports is not None:
                reports += executable.report(inputs)
            outputs = executable.run(inputs)
            if segment.branches is None:
                return _result(segment, outputs)
            values += fed + outputs
            branch, more = segment.branch(outputs[0])
            segment = _admitted(segment.branches, branch, sizes := sizes + more)
        with (symbols := Symbols()).used():
            pairs = zip(symbolic(key[1], given, symbols), values, strict=False)
            known = {placeholder(shape, x.signature[1]): x for shape, x in pairs}
            trace = _SegmentingTrace(known, symbols, self._plans, self._device, self._roots, key)
            return trace.finish(record(self._function, list(known), trace, self._device))


def record(function: Callable[..., Any], inputs: Sequence[Node], trace: Trace, device: str = ANY) -> Any:
    """The tree of nodes that `function` computes from placeholders."""
    with changed(TRACE, trace), changed(RECORDING, False):
        returned = function(*[Tensor(node, device) for node in inputs])
        return trees.map_leaves(lambda x: None if x is None else x._local()._node, returned)


def _result(segment: Segment, outputs: list[Buffer]) -> Any:
    leaves: list[Array | None] = [buffer.array for buffer in outputs]
    for position in segment.absent:
        leaves.insert(position, None)
    return trees.unflatten(segment.outline, leaves)


class _SegmentingTrace(Trace):
    def __init__(
        self,
        inputs: dict[Node, Buffer],
        symbols: Symbols,
        plans: Plans,
        device: str,
        fork: Fork,
        key: Hashable,
    ) -> None:
        super().__init__(symbols)
        self._values, self._plans, self._device = list(inputs.values()), plans, device
        self._fork, self._key = fork, key
        self._slots = {node: number for number, node in enumerate(inputs)}
        self._measured: dict[Node, list[int]] = {}

    def _add(self, node: Node, buffer: Buffer) -> None:
        self._slots[node] = len(self._values)
        self._values.append(buffer)

    def _cut(
        self, outputs: list[Node], measures: bool = False, **ending: Any
    ) -> tuple[Segment, list[Buffer]]:
        """End a segment here, and run it."""
        order, wanted = topological(outputs, self._slots), set(outputs)
        inputs, fed = [node for node in order if node in self._slots], [node for _, node, _ in self.feeds]
        slots = [self._slots[node] for node in inputs]
        kept = [position for position, node in enumerate(order) if node in wanted]
        program, sizes = self.cut(inputs, outputs, {}), tuple(self.symbols.examples)
        for node, buffer in zip(fed, program.fetched(), strict=True):
            self._add(node, buffer)
        # The same values lead the function down the same path, so only what it keeps can differ.
        segment = _admitted(self._fork, self._key, sizes)
        with changed(CURRENT, None):
            if segment is None or (segment.slots, segment.kept) != (slots, kept):
                program.planned = self._plans.get(program.graph, self._device)
                segment = Segment(program, slots, kept, measures, **ending)
                self._fork.put(self._key, [segment, *(self._fork.get(self._key) or ())][:BRANCHES])
            values = [self._values[self._slots[node]] for node in inputs + fed]
            return segment, segment.program.planned.at(sizes).run(values)

    def _read(self, node: Node, measures: bool) -> Buffer:
        node.shape = tuple(map(int, node.shape))
        order = topological([node], self._slots)
        with unguarded():
            kept = [x for x in worth_keeping(order, shared_nodes(order), [node], self._slots) if x.fed]
        segment, outputs = self._cut([node, *kept], measures)
        for source, buffer in zip([node, *kept], outputs, strict=True):
            self._add(source, buffer)
        assert segment.branches is not None
        self._fork, self._key = segment.branches, segment.branch(outputs[0])[0]
        return outputs[0]

    def reveal(self, node: Node) -> None:
        value = self._read(node, measures=False)
        del self._slots[node]
        node.settle(value)  # on this branch, it is a constant

    def measure(self, node: Node) -> Sequence[int]:
        if node not in self._measured:
            numbers = self._read(node, measures=True).array.ravel().tolist()
            self._measured[node] = [n if n < SMALLEST else self.symbols.new(n) for n in numbers]
        return self._measured[node]

    def finish(self, tree: Any) -> Any:
        leaves, outline = trees.flatten(tree)
        return _result(
            *self._cut(
                [node for node in leaves if node is not None],
                branches=None,
                outline=outline,
                flat=outline == trees.flatten(leaves)[1] and None not in leaves,
                absent=tuple(position for position, node in enumerate(leaves) if node is None),
            )
        )
