"""The constants of a function that is traced again: one copy of each, and no new plan for new values."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Collection, Hashable, Sequence
from types import FunctionType

import numpy as np

from treadle._backends import Executable, Plannable, Plans
from treadle._compiler.report import StepReport
from treadle._graph import forms
from treadle._graph.graph import SMALL_CONSTANT, Graph, constant_key
from treadle._graph.host import HostCall
from treadle._graph.node import Node
from treadle._graph.sizes import Guard
from treadle._graph.walk import rebuild, topological
from treadle._recent import Recent
from treadle._storage import Array, Buffer

SAMPLES = 64
BYTEWISE = 1 << 15
"""Up to this many bytes, comparing copies is quicker than a call of NumPy."""

_kept: weakref.WeakValueDictionary[object, Buffer] = weakref.WeakValueDictionary()


def same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes <= BYTEWISE or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


def snapshot(array: Array) -> Buffer:
    """A copy, which all who ask for the same values share."""
    return _shared(Buffer(np.array(array, order="C")))


def _shared(buffer: Buffer) -> Buffer:
    """An earlier buffer with the same values, if there is one still."""
    array = buffer.array
    sample = array.reshape(-1)[:: array.size // SAMPLES | 1].tobytes() if buffer.owned else buffer.address
    key = type(buffer), buffer.signature, sample
    for attempt in itertools.count():  # different values may agree in the sample
        kept = _kept.setdefault((key, attempt), buffer)
        if kept is buffer or not buffer.owned or same_bits(kept.array, array):
            break
    return kept


def _constants(graph: Graph) -> list[Node]:
    """Large ones are told apart by their buffers, so equal ones are given the same."""
    inputs = set(graph.inputs)
    found = [node for node in topological(graph.outputs, inputs) if node.buffer and node not in inputs]
    for node in found:
        if node.buffer and (node.nbytes > SMALL_CONSTANT or not node.buffer.on_host):
            node.buffer = _shared(node.buffer)
    return found


def same_work(a: Graph, b: Graph) -> bool:
    """Whether two traces of a function agree. Each makes its own arrays, and its own lambdas for the host."""

    def by_code(node: Node) -> Node:
        call = node.operation
        if isinstance(call, HostCall):
            function = getattr(call.function, "func", call.function)
            code = function.__code__ if isinstance(function, FunctionType) else type(function)
            return dataclasses.replace(call, function=code)(*node.inputs)  # type: ignore[arg-type]
        return node

    def structure(graph: Graph) -> Hashable:
        _constants(graph)
        return dataclasses.replace(graph, outputs=rebuild(graph.outputs, by_code, graph.inputs)).structure()

    return structure(a) == structure(b)


class Planner:
    """Plans for the traces of one function. A constant is folded, or an input once it is seen to vary."""

    def __init__(self, capacity: int) -> None:
        self._plans = Plans(capacity)
        self._steady: Recent[Hashable, dict[int, Hashable]] = Recent(capacity)
        """For each form of graph, the constants that have always been the same, by position."""

    def get(self, graph: Graph, device: str) -> Plannable:
        constants = _constants(graph)
        general = _with_inputs(graph, constants)
        form = len(constants), general.structure() if graph.symbols else forms.split(general)[0]
        values = dict(enumerate(map(constant_key, constants)))
        before = self._steady.get(form)
        steady = values if before is None else {n: x for n, x in before.items() if values[n] == x}
        if before is not None and len(steady) < len(before) < len(values):
            # Scalars that start to vary one after another must not cost a plan each.
            steady = {n: x for n, x in steady.items() if isinstance(x, Buffer)}
        self._steady.put(form, steady)
        varying = [node for n, node in enumerate(constants) if n not in steady]
        planned = self._plans.get(_with_inputs(graph, varying), device)
        return _Supplying(planned, [x.buffer for x in varying if x.buffer]) if varying else planned


def _with_inputs(graph: Graph, more: Sequence[Node]) -> Graph:
    return dataclasses.replace(graph, inputs=[*graph.inputs, *more])


@dataclasses.dataclass
class _Supplying:
    planned: Plannable
    values: list[Buffer]

    def at(self, sizes: tuple[int, ...] = ()) -> Executable:
        return _Supplied(self.planned.at(sizes), self.values)

    def guards_at(self, sizes: tuple[int, ...]) -> Collection[Guard]:
        return self.planned.guards_at(sizes)


@dataclasses.dataclass
class _Supplied:
    """A plan with its last inputs filled in."""

    executable: Executable
    values: list[Buffer]

    def run(self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = ()) -> list[Buffer]:
        return self.executable.run([*inputs, *self.values], targets)

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        return self.executable.report(None if inputs is None else [*inputs, *self.values])
