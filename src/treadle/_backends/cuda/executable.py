"""A plan, bound to GPU kernels and cuBLAS calls.

Kernels find each run's buffers through `bases`, so a CUDA graph of them serves every run. cuBLAS takes
addresses as they stand, so there is a graph for each set of those that recurs.
"""

import array
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treadle._backends import reference
from treadle._backends.bound import LARGEST_IDLE_ARENA, BoundPlan, take_arena
from treadle._backends.codegen.frame import ARENA, BAD_EXTENT, FIRST_BUFFER, locator
from treadle._backends.cuda.buffer import DeviceBuffer, fill, origin
from treadle._backends.cuda.driver import Matrices, connected
from treadle._backends.cuda.kernels import TEMPLATES
from treadle._backends.turns import turns
from treadle._compiler.layouts import as_matrices
from treadle._compiler.loops import Repeat
from treadle._compiler.plan import Plan
from treadle._compiler.steps import Step
from treadle._compiler.views import View
from treadle._errors import out_of_bounds
from treadle._graph.dtypes import int64, uint8
from treadle._graph.sizes import evaluator, round_up, unguarded
from treadle._recent import Recent
from treadle._storage import Array, Buffer

ALIGNMENT = 256
LARGEST_PACKED = 1 << 16
"""In bytes. Inputs from the host of up to this size travel with `bases`, in one copy."""
LARGEST_STAGED = 1 << 24
GRAPHS = 16

Bases = Sequence[int]
Command = Callable[[Bases, int], None]
"""Queues one step, given `bases` and the address of their copy on the GPU."""

_arenas: list[DeviceBuffer] = []  # idle, and shared by all plans
_uploaded: weakref.WeakKeyDictionary[Buffer, DeviceBuffer] = weakref.WeakKeyDictionary()


@dataclass
class Stretch:
    """Steps that need no attention. After them, the host may check indices and take a step itself."""

    commands: list[Command] = field(default_factory=list)
    slots: set[int] = field(default_factory=set)
    """Those of `bases` that cuBLAS is given."""
    checks: bool = False
    host: Step | None = None
    graphs: Recent[tuple[int, ...], Any] = field(default_factory=lambda: Recent(GRAPHS))

    @property
    def repays_capture(self) -> bool:
        return len(self.commands) > 1

    def enqueue(self, bases: Bases, table: int) -> None:
        def one_by_one() -> None:
            for command in self.commands:
                command(bases, table)

        key, driver = (table, *[bases[slot] for slot in self.slots]), connected()
        graph = self.graphs.get(key)
        if graph is None or not self.repays_capture:  # nor does work that is done once
            self.graphs.put(key, False)
            return one_by_one()
        if graph is False:
            self.graphs.put(key, graph := driver.capture(one_by_one))
        return driver.replay(graph)


class DeviceTemplate:
    """A plan with a kernel for each step that needs one."""

    def __init__(self, plan: Plan) -> None:
        self.plan, steps = plan, plan.placement.steps
        self.locate = locator(plan, lambda constant: _resident(constant).pointer)
        self.bodies = {x: DeviceTemplate(x.operation.body) for x in steps if isinstance(x.operation, Repeat)}
        with unguarded():
            self.launches = {x: TEMPLATES[x.kind](x, self.locate) for x in steps if x.kind in TEMPLATES}
        self.guards = list(plan.symbols.guards) if plan.symbols else []
        self._check = evaluator(self.guards)

    def bind(self, sizes: Sequence[int]) -> "DevicePlan | None":
        return None if self._check(sizes) is None else DevicePlan(self, sizes)


class DevicePlan(BoundPlan):
    def __init__(self, template: DeviceTemplate, sizes: Sequence[int]) -> None:
        super().__init__(plan := template.plan, sizes)
        self._template = template
        self._bodies = {step: DevicePlan(body, sizes) for step, body in template.bodies.items()}
        self._fresh_signatures = [self._concrete(plan.signatures[number]) for number in plan.fresh]
        self._table_start = round_up(self._concrete(plan.placement.arena_bytes), ALIGNMENT)
        self._stretches = list(self._cut(alone=False))
        read = {slot - FIRST_BUFFER for x in self._stretches if x.repays_capture for slot in x.slots}
        self._seen: dict[int, int | None] = dict.fromkeys(read - set(plan.overwrites.values()))
        """Where each input that cuBLAS reads in a graph was on the last run."""

    def _locate(self, x: View) -> tuple[int, int]:
        return self._concrete(self._template.locate(x))

    def _cut(self, alone: bool) -> Iterator[Stretch]:
        """A bad index does not stop the GPU, so the host must look before live state is written."""
        live, stretch = {*self._plan.inputs, *self._plan.placement.homes}, Stretch()
        for step in self._steps:
            if stretch.checks and not live.isdisjoint(step.writes):
                yield stretch
                stretch = Stretch()
            if step.in_python:
                stretch.host = step
            elif step.kind == "blas":
                stretch.commands.append(self._product(step))
                stretch.slots.update(self._locate(x)[0] for x in (*step.operands, step.stores[0].view))
            elif 0 not in self._concrete(step.shape):
                stretch.commands.append(self._kernel(step))
                stretch.checks |= step.can_fail
            if stretch.host or alone:
                yield stretch
                stretch = Stretch()
        if stretch.commands:
            yield stretch

    def _kernel(self, step: Step) -> Command:
        launch, driver = self._template.launches[step], connected()
        numbers = self._concrete((launch.threads, *launch.arguments))
        words = DeviceBuffer.like(Buffer(np.array(numbers, int64)))
        return lambda _, table: driver.launch(launch.kernel, numbers[0], (words.pointer, table))

    def _product(self, step: Step) -> Command:
        """cuBLAS reads a row-major matrix as its transpose, so it is asked for `b.mT @ a.mT`."""
        (a, b), (batch, rows, columns) = self._concrete((step.operands, step.shape))
        result, term = step.stores[0]
        places, sizes = [self._locate(x) for x in (b, a, result)], (batch, columns, rows, a.shape[2])
        layouts = [layout for x in (b, a) if (layout := as_matrices(x))]

        def multiply(bases: Bases, _: int) -> None:
            *operands, target = (bases[slot] + start for slot, start in places)
            left, right = (Matrices(address, *x) for address, x in zip(operands, layouts, strict=True))
            connected().multiply(term.dtype, sizes, left, right, target)

        return multiply

    def run(
        self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = (), clock: list[float] | None = None
    ) -> list[Buffer]:
        driver = connected()
        outputs: list[Buffer] = [DeviceBuffer.empty(*signature) for signature in self._fresh_signatures]
        inputs = [DeviceBuffer.like(x) if x.on_host and x.nbytes > LARGEST_STAGED else x for x in inputs]
        arena, bases, table = self._send(inputs, outputs)
        for stretch in self._stretches if clock is None else list(self._cut(alone=True)):
            if clock is not None:
                driver.synchronize()
                clock.append(time.perf_counter())
            stretch.enqueue(bases, table)
            if stretch.checks:
                *_, failed, index, extent = driver.read(table, np.empty(BAD_EXTENT + 1, int64)).tolist()
                if failed:
                    raise out_of_bounds(index, extent)
            if stretch.host in self._bodies:
                self._repeat(stretch.host, bases)
            elif stretch.host:
                self._on_host(stretch.host, bases)
        if clock is not None:
            driver.synchronize()
            clock.append(time.perf_counter())
        if arena.nbytes <= LARGEST_IDLE_ARENA:
            _arenas.append(arena)
        for number, target in enumerate(targets):
            driver.read(bases[FIRST_BUFFER + len(inputs) + number], target.array)
            outputs[number] = target
        for output, source in sorted(self._plan.overwrites.items()):
            home = inputs[source]
            assert isinstance(home, DeviceBuffer)
            home.overwritten()
            outputs.insert(output, home)
        return outputs

    def _wanders(self, number: int, buffer: Buffer) -> bool:
        """Whether to copy an input to a fixed place, or each batch of a data set would need its own graph."""
        if not isinstance(buffer, DeviceBuffer):
            return True
        if number not in self._seen or buffer.nbytes > LARGEST_STAGED:
            return False
        before, self._seen[number] = self._seen[number], buffer.pointer
        return before not in (None, buffer.pointer)

    def _send(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> tuple[DeviceBuffer, Bases, int]:
        """Put `bases`, and the inputs that wander, after the temporaries in an arena."""
        bases = array.array("q", [0] * FIRST_BUFFER + [origin(x) for x in (*inputs, *outputs)])
        staged = [number for number, x in enumerate(inputs) if self._wanders(number, x)]
        packed = [n for n in staged if inputs[n].on_host and inputs[n].nbytes <= LARGEST_PACKED]
        parcel, starts = bytearray(8 * len(bases)), {}
        for number in packed:
            parcel += bytes(-len(parcel) % 16)
            starts[number] = len(parcel)
            parcel += inputs[number].array.tobytes()
        end, apart = len(parcel), [number for number in staged if number not in starts]
        for number in apart:
            starts[number] = round_up(end, ALIGNMENT)
            end = starts[number] + inputs[number].nbytes

        arena, driver = take_arena(_arenas, DeviceBuffer, self._table_start + end), connected()
        bases[ARENA], table = arena.pointer, arena.pointer + self._table_start
        for number, start in starts.items():
            bases[FIRST_BUFFER + number] = table + start
        for number in apart:
            fill(table + starts[number], inputs[number])
        parcel[: 8 * len(bases)] = bases.tobytes()
        driver.write(table, np.frombuffer(parcel, uint8))
        return arena, bases, table

    def _repeat(self, step: Any, bases: Bases) -> None:
        def buffer(x: Any) -> Buffer:
            slot, start = self._locate(x)
            return DeviceBuffer(self._concrete(x.shape), x.storage.dtype, bases[slot] + start, None)

        loop, inputs = step.operation.loop, list(map(buffer, step.operands))
        made = [buffer(store.view) for store in step.stores[loop.carried :]]
        for given, rows in turns(loop, self._concrete(loop.turns), inputs, made):
            for row, value in zip(rows, self._bodies[step].run(given)[loop.carried :], strict=True):
                fill(origin(row), value)

    def _on_host(self, step: Step, bases: Bases) -> None:
        """A Python function, on copies of its operands."""

        def fetched(x: View) -> Array:
            x = self._concrete(x)
            assert x.storage is not None
            dtype, (slot, start) = x.storage.dtype, self._locate(x)
            before = x.offset * dtype.itemsize
            whole = connected().read(
                bases[slot] + start - before, np.empty(self._concrete(x.storage.size), dtype)
            )
            return np.ndarray(
                x.shape, dtype, whole.view(uint8), before, [n * dtype.itemsize for n in x.strides]
            )

        assert step.operation is not None
        target, term = step.stores[0]
        result = Buffer.copy_of(
            reference.compute(self._concrete(step.operation), list(map(fetched, step.operands)), term.dtype)
        )
        slot, start = self._locate(target)
        fill(bases[slot] + start, result)


def _resident(constant: Buffer) -> DeviceBuffer:
    """Plans share the GPU's copy of a constant, for as long as any of them holds the original."""
    if isinstance(constant, DeviceBuffer):
        return constant
    return _uploaded.get(constant) or _uploaded.setdefault(constant, DeviceBuffer.like(constant))
