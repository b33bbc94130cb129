"""Compiling a function of arrays whose weights never change, and whose path may depend on data.

Each value that Python reads during a trace ends a *segment*. A later call runs that segment, and looks
the value up to find the next one. A value that it has not met before costs another trace, unless it was
read as a size: that is a new symbol.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import _settings
from treadle._backends import Plans, buffer_class
from treadle._compiler.report import StepReport
from treadle._graph.dtypes import DType
from treadle._graph.movement import Concat
from treadle._graph.node import Node, Shape, placeholder
from treadle._graph.sizes import CURRENT, SMALLEST, Symbols, evaluator, mapped, unguarded
from treadle._graph.sizes.varying import Labels, Pattern, Varying, symbolic
from treadle._graph.walk import topological
from treadle._recent import Recent
from treadle._storage import Array, Buffer
from treadle._tensor import trees
from treadle._tensor.devices import ANY
from treadle._tensor.keeping import shared_nodes, siblings, worth_keeping
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.program import Program
from treadle._tensor.state import NO_STATE, State, append_in_place, folded_whole, relaid
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import Trace

SIGNATURES = 64
PLANS = 256
BRANCHES = 64
MANY = 8
"""From this many results of one shape and dtype, such as a decoder's keys and values, they share a block."""

Fork = Recent[Hashable, "list[Segment]"]
"""The segments that may come next. Those under one key differ in their guards."""
Shapes = Callable[[Sequence[int]], Any]
"""Gives shapes, from the values of the symbols."""


@dataclass
class Segment:
    """A program over *slots*: the call's inputs, its state, and each segment's feeds and outputs in turn."""

    program: Program
    slots: list[int]
    kept: list[int]
    """Which of its nodes are outputs."""
    measures: bool
    """Whether the first output was read as sizes."""
    held: list[int]
    """The slots of the state that it reads."""
    rooms: Shapes
    """What their buffers must have."""
    ending: Ending | None
    """Only the last segment has one."""
    branches: Fork = field(default_factory=lambda: Recent(BRANCHES))
    """By the value of the first output."""

    def branch(self, value: Buffer) -> tuple[Hashable, tuple[int, ...]]:
        """The key of what follows, and the values of the new symbols."""
        if not self.measures:
            return value.array.tobytes(), ()
        numbers = value.array.ravel().tolist()
        return tuple([n if n < SMALLEST else None for n in numbers]), tuple(
            n for n in numbers if n >= SMALLEST
        )

    def run(
        self,
        values: list[Buffer],
        shapes: Sequence[Shape],
        fed: list[Buffer],
        sizes: tuple[int, ...],
        device: str,
        reports: list[StepReport] | None = None,
        places: Sequence[Array | None] = (),
    ) -> list[Buffer]:
        """Give the outputs, and add them to the `values` of the slots. `shapes` are those of the first."""
        for slot, room in zip(self.held, self.rooms(sizes), strict=True):
            if values[slot].signature[0] != room:
                values[slot] = relaid(values[slot], shapes[slot], room, buffer_class(device))
        executable, inputs = self.program.planned.at(sizes), [values[slot] for slot in self.slots] + fed
        if reports is not None:
            reports += executable.report(inputs)
        outputs = executable.run(inputs, self.ending.targets(sizes, places) if self.ending else ())
        values += fed + outputs
        return outputs


class Ending:
    """How the last segment's outputs become the result, and its slots the next state."""

    def __init__(self, tree: Any, presents: Sequence[Node], slots: list[int], on_host: bool) -> None:
        leaves, self._outline = trees.flatten(tree)
        self._absent = [position for position, node in enumerate(leaves) if node is None]
        self._flat = not self._absent and self._outline == trees.flatten(leaves)[1]
        self._slots = slots
        self._shapes: Shapes = evaluator((), [node.shape for node in presents])
        nodes = [node for node in leaves if node is not None]
        self._count = len(nodes)
        self._dtypes = [node.dtype for node in nodes] if on_host and self._flat else []
        self._result_shapes: Shapes = evaluator((), [node.shape for node in nodes if self._dtypes])
        groups: dict[Hashable, list[int]] = {}
        for number, node in enumerate(nodes):
            groups.setdefault((mapped(node.shape, lambda n: n.expression), node.dtype), []).append(number)
        large = on_host and any(len(group) >= MANY for group in groups.values())
        self._groups = [(group, nodes[group[0]].dtype) for group in groups.values() if large]
        self._group_shapes: Shapes = evaluator((), [nodes[group[0]].shape for group, _ in self._groups])

    @property
    def plain(self) -> bool:
        """Whether the result is just the list of arrays that the plan gives."""
        return self._flat and not self._groups and not self._slots

    def targets(self, sizes: Sequence[int], places: Sequence[Array | None] = ()) -> list[Buffer]:
        """Where the results go. Each takes its place, if it has one that fits."""
        if places and self._dtypes:
            signatures = zip(self._result_shapes(sizes), self._dtypes, strict=True)
            return [
                Buffer(x, owned=False) if x is not None and (x.shape, x.dtype) == fit else Buffer.empty(*fit)
                for x, fit in zip(places, signatures, strict=True)
            ]
        if not self._groups:
            return []
        targets: list[Any] = [None] * self._count
        for (group, dtype), shape in zip(self._groups, self._group_shapes(sizes), strict=True):
            for number, buffer in zip(group, Buffer.several(len(group), shape, dtype), strict=True):
                targets[number] = buffer
        return targets

    def result(self, outputs: list[Buffer], values: list[Buffer], sizes: Sequence[int]) -> tuple[Any, State]:
        leaves: list[Array | None] = [buffer.array for buffer in outputs[: self._count]]
        for position in self._absent:
            leaves.insert(position, None)
        state = State([values[slot] for slot in self._slots], self._shapes(sizes))
        return leaves if self._flat else trees.unflatten(self._outline, leaves), state


def _admitted(fork: Fork, key: Hashable, sizes: tuple[int, ...]) -> Segment | None:
    for segment in fork.get(key) or ():
        if segment.program.admits(sizes):
            return segment
    return None


class Staged:
    """`function` maps tensors to a tree of tensors and Nones. Calls take and give NumPy arrays.

    With state, its last arguments are that, and it returns the tree and a list of the next values.
    """

    def __init__(self, function: Callable[..., Any], device: str, dynamic: Labels | None = None) -> None:
        self._function, self._device, self._dynamic = function, device, dynamic or {}
        self._varying: Recent[Hashable, Varying] = Recent(SIGNATURES)
        self._families: Recent[Hashable, Family] = Recent(SIGNATURES)
        self._plans = Plans(PLANS)

    def __call__(self, *arrays: Array) -> Any:
        family, sizes = self.family(arrays)
        return family.run(arrays, sizes)[0]

    def profile(self, *arrays: Array, state: State = NO_STATE) -> list[StepReport]:
        """Run once, timing each step."""
        reports: list[StepReport] = []
        family, sizes = self.family(arrays, state)
        family.run(arrays, sizes, state)
        family.run(arrays, sizes, state, reports)
        return reports

    def family(self, arrays: Sequence[Array], state: State = NO_STATE) -> tuple[Family, tuple[int, ...]]:
        """The one that a call belongs to, and the values of its symbols."""
        shapes = [*[array.shape for array in arrays], *state.shapes]
        dtypes = [*[array.dtype for array in arrays], *[buffer.signature[1] for buffer in state.buffers]]
        kind = _settings.current().fast_algorithms, *map(len, shapes), *dtypes
        if (varying := self._varying.get(kind)) is None:
            self._varying.put(kind, varying := Varying(shapes, self._dynamic))
        pattern, sizes = varying.abstract(shapes)
        if (family := self._families.get((kind, pattern))) is None:
            family = Family(self._function, self._device, self._plans, pattern, sizes, dtypes)
            self._families.put((kind, pattern), family)
        return family, sizes


class Family:
    """The calls whose dtypes and settings are alike, and whose shapes follow one pattern."""

    def __init__(
        self,
        function: Callable[..., Any],
        device: str,
        plans: Plans,
        pattern: Pattern,
        examples: tuple[int, ...],
        dtypes: Sequence[DType],
    ) -> None:
        self._function, self._device, self._plans, self._pattern = function, device, plans, pattern
        self._dtypes = [dtype.newbyteorder("=") for dtype in dtypes]
        self._roots: Fork = Recent(1)
        places = {size: (number, axis) for number, x in enumerate(pattern) for axis, size in enumerate(x)}
        self._places = [places[~symbol] for symbol in range(len(examples))]
        self._predict = evaluator((), symbolic(pattern, examples, Symbols()))

    def recognize(self, shapes: tuple[Shape, ...]) -> tuple[int, ...] | None:
        """The values of the symbols, if these shapes fit the pattern and a trace has been made for them."""
        try:
            sizes = tuple([shapes[number][axis] for number, axis in self._places])
        except IndexError:
            return None
        fits = min(sizes, default=SMALLEST) >= SMALLEST and self._predict(sizes) == shapes
        return sizes if fits and _admitted(self._roots, None, sizes) else None

    def shortcut(self, sizes: tuple[int, ...]) -> Callable[..., Any] | None:
        """A quicker way to make more calls at the sizes of an earlier one, if there is any."""
        segment = _admitted(self._roots, None, sizes)
        if segment is None or segment.program.feeds or not (segment.ending and segment.ending.plain):
            return None
        run, slots, borrow = segment.program.planned.at(sizes).run, segment.slots, Buffer.borrow
        return lambda *given: [result.array for result in run([borrow(given[slot]) for slot in slots])]

    def run(
        self,
        arrays: Sequence[Array],
        given: tuple[int, ...],
        state: State = NO_STATE,
        reports: list[StepReport] | None = None,
        places: Sequence[Array | None] = (),
    ) -> tuple[Any, State]:
        """The result, and the next state. The values of `state` stay as they are."""
        values, sizes = [*map(Buffer.borrow, arrays), *state.buffers], given
        shapes = [*[()] * len(arrays), *state.shapes]
        segment = _admitted(self._roots, None, sizes)
        while segment is not None:
            fed = segment.program.fetch(sizes)
            outputs = segment.run(values, shapes, fed, sizes, self._device, reports, places)
            if segment.ending:
                return segment.ending.result(outputs, values, sizes)
            branch, more = segment.branch(outputs[0])
            segment = _admitted(segment.branches, branch, sizes := sizes + more)
        with (symbols := Symbols()).used():
            inputs = list(map(placeholder, symbolic(self._pattern, given, symbols), self._dtypes))
            known = dict(zip(inputs, values, strict=False))
            trace = _SegmentingTrace(known, state.shapes, symbols, self._plans, self._device, self._roots)
            returned = record(self._function, inputs, trace, self._device)
            return trace.finish(*returned) if state.buffers else trace.finish(returned, [])


def record(function: Callable[..., Any], inputs: Sequence[Node], trace: Trace, device: str = ANY) -> Any:
    """The tree of nodes that `function` computes from placeholders."""
    with changed(TRACE, trace), changed(RECORDING, False):
        returned = function(*[Tensor(node, device) for node in inputs])
        return trees.map_leaves(lambda x: None if x is None else x._local()._node, returned)


class _SegmentingTrace(Trace):
    def __init__(
        self,
        inputs: dict[Node, Buffer],
        state_shapes: Sequence[Shape],
        symbols: Symbols,
        plans: Plans,
        device: str,
        fork: Fork,
    ) -> None:
        super().__init__(symbols)
        self._values, self._plans, self._device = list(inputs.values()), plans, device
        self._fork = fork
        self._key: Hashable = None
        self._slots = {node: number for number, node in enumerate(inputs)}
        self._measured: dict[Node, list[int]] = {}
        self._state = range(len(inputs) - len(state_shapes), len(inputs))
        self._shapes = [*[()] * self._state.start, *state_shapes]
        self._pasts = list(inputs)[self._state.start :]
        self._homes = dict(zip(self._pasts, self._state, strict=True))
        """The slot in whose buffer a value lies: that of each past, and of what was appended to it."""

    def _append(self, outputs: Sequence[Node], only: Container[Node] | None = None) -> list[Node]:
        """Turn concatenations onto state, under these outputs, into writes in place. Return the writes."""
        order, writes = topological(outputs if self._state else (), self._slots), []
        whole = folded_whole(order)
        for node in order:
            if node in self._slots or not isinstance(node.operation, Concat) or len(node.inputs) < 2:
                continue
            slot = self._slots.get(past := node.inputs[0], -1)
            if slot in self._state and (only is None or node in only) and whole.isdisjoint((node, past)):
                writes.append(append_in_place(node))
                self._slots[writes[-1].inputs[0]] = self._homes[node] = self._slots.pop(past)
        return writes

    def _cut(
        self, outputs: list[Node], writes: list[Node], measures: bool = False, ending: Ending | None = None
    ) -> tuple[Segment, list[Buffer]]:
        """End a segment here, and run it."""
        outputs = outputs + writes
        order, wanted = topological(outputs, self._slots), set(outputs)
        inputs, fed = [node for node in order if node in self._slots], [node for _, node, _ in self.feeds]
        slots = [self._slots[node] for node in inputs]
        kept = [position for position, node in enumerate(order) if node in wanted]
        overwrites = {outputs.index(write): inputs.index(write.inputs[0]) for write in writes}
        program, sizes = self.cut(inputs, outputs, overwrites), tuple(self.symbols.examples)
        # The same values lead the function down the same path, so only what it keeps can differ.
        segment = _admitted(self._fork, self._key, sizes)
        with changed(CURRENT, None):
            if segment is None or (segment.slots, segment.kept) != (slots, kept):
                program.planned = self._plans.get(program.graph, self._device)
                held = {slot: x.shape for slot, x in zip(slots, inputs, strict=True) if slot in self._state}
                segment = Segment(
                    program, slots, kept, measures, [*held], evaluator((), [*held.values()]), ending
                )
                self._fork.put(self._key, [segment, *(self._fork.get(self._key) or ())][:BRANCHES])
            self._slots.update(zip(fed + outputs, itertools.count(len(self._values))))
            return segment, segment.run(self._values, self._shapes, program.fetched(), sizes, self._device)

    def _read(self, node: Node, measures: bool) -> Buffer:
        node.shape = tuple(map(int, node.shape))
        roots = [node, *[x for x in siblings(topological([node], self._slots)) if x not in self._slots]]
        writes = self._append(roots)  # any of them may turn out to be a present
        order = topological(roots, self._slots)
        with unguarded():
            kept = roots[1:] + worth_keeping(order, shared_nodes(order), roots, {*self._slots, *writes})
        segment, outputs = self._cut([node, *[x for x in kept if x.fed]], writes, measures)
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

    def finish(self, tree: Any, presents: Sequence[Node]) -> tuple[Any, State]:
        pairs = zip(presents, self._pasts, strict=True)
        outputs = [node for node in trees.flatten(tree)[0] if node is not None]
        writes = self._append([*outputs, *presents], {x for x, past in pairs if x.inputs[:1] == (past,)})
        slots = []
        for slot, present in zip(self._state, presents, strict=True):
            if self._homes.get(present) != slot:
                slot = len(self._values) + len(self.feeds) + len(outputs)
                outputs.append(present)
            slots.append(slot)
        ending = Ending(tree, presents, slots, buffer_class(self._device).on_host)
        segment, results = self._cut(outputs, writes, ending=ending)
        return (segment.ending or ending).result(results, self._values, self.symbols.examples)
