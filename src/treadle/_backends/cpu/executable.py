"""Running a compiled plan at one set of sizes."""

import array
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from treadle import _settings
from treadle._backends.bound import LARGEST_IDLE_ARENA, BoundPlan, take_arena
from treadle._backends.codegen.frame import (
    ABSOLUTE,
    ARENA,
    BAD_EXTENT,
    BAD_INDEX,
    CALL,
    FAILED,
    FIRST_BUFFER,
)
from treadle._backends.cpu import host, pool
from treadle._backends.cpu.records import LONGEST_CALL
from treadle._backends.cpu.teamwork import ARGUMENTS, FIRST, KERNEL, LAST, STEP_WORDS
from treadle._backends.turns import turns
from treadle._compiler.loops import Repeat
from treadle._compiler.plan import Plan
from treadle._compiler.steps import Step
from treadle._compiler.views import View
from treadle._errors import out_of_bounds
from treadle._graph.dtypes import uint8
from treadle._graph.loops import Loop
from treadle._graph.node import Shape, Signature
from treadle._interrupts import admitting_forks
from treadle._progress import Progress
from treadle._settings import Settings
from treadle._storage import Array, Buffer, address_of, release_pages
from treadle._system import after_fork

SLICE_SECONDS = 0.1

Report = Callable[[float], None]

_arenas: list[Buffer] = []  # idle, and shared by all plans
drop_arenas = _arenas.clear
after_fork(drop_arenas)  # one that was spilled would be shared with the parent


class Call(NamedTuple):
    """Consecutive native steps, or one step for the `host`."""

    first: int
    steps: int
    cycles: float
    host: Step | None
    safe: bool
    """Whether no live state has been written yet, so that the run may still be abandoned."""


class Binding(NamedTuple):
    """All that depends on the sizes."""

    records: Array
    tables: Sequence[Array]
    """The arrays that the arguments point into."""
    cycles: Sequence[int]
    scratch_stride: int
    arena_bytes: int
    fresh_signatures: Sequence[Signature]
    layouts: Mapping[Step, Sequence[tuple[int, int, Shape, Shape]]]
    """The slot, offset, shape and strides of each operand and result of the steps that Python may run."""


class NativePlan(BoundPlan):
    def __init__(
        self,
        plan: Plan,
        sizes: Sequence[int],
        binding: Binding,
        body_of: Callable[[Step], Any],
    ) -> None:
        super().__init__(plan, sizes)
        self._native, self._binding = pool.runner(), binding
        self._records, self._address = binding.records, address_of(binding.records)
        self._body_of, self._kernels = body_of, binding.records[:, KERNEL].tolist()
        self._paced = not all(self._kernels) or sum(binding.cycles) > LONGEST_CALL

    def _single_calls(self) -> Iterator[Call]:
        live, safe = {*self._plan.inputs, *self._plan.placement.homes}, True
        for number, (step, cycles) in enumerate(zip(self._steps, self._binding.cycles, strict=True)):
            safe = safe and live.isdisjoint(step.writes)
            yield Call(number, 1, cycles, None if self._kernels[number] else step, safe)

    @functools.cached_property
    def _calls(self) -> list[Call]:
        calls: list[Call] = []
        for call in self._single_calls():
            last = calls[-1] if calls else None
            if last is None or last.host or call.host or last.cycles + call.cycles > LONGEST_CALL:
                calls.append(call)
            else:
                calls[-1] = Call(last.first, last.steps + 1, last.cycles + call.cycles, None, call.safe)
        return calls

    def run(
        self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = (), clock: list[float] | None = None
    ) -> list[Buffer]:
        outputs = list(targets)
        for shape, dtype in self._binding.fresh_signatures[len(targets) :]:
            outputs.append(Buffer.empty(shape, dtype))
        settings, buffers = _settings.current(), [*inputs, *outputs]
        threads, stride, arena_bytes = (
            settings.threads,
            self._binding.scratch_stride,
            self._binding.arena_bytes,
        )
        arena = take_arena(_arenas, Buffer, arena_bytes + threads * stride, settings.memory_limit)
        start = arena.address
        bases = array.array(
            "q", (0, start, 0, 0, 0, pool.pool_of(threads), start + arena_bytes, stride, 0, 0)
        )
        for buffer in buffers:
            bases.append(buffer.address)
        if self._paced or clock is not None:
            self._run_paced(bases, buffers, arena, clock)
        else:
            self._call(bases, self._address, len(self._steps))
        if not self._paced or arena.reusable:  # a host function may have kept a view of it
            _release(arena, settings)
        if self._plan.overwrites:
            return list(map(buffers.__getitem__, self._plan.sources))
        return outputs

    def _call(self, bases: "array.array[int]", address: int, count: int) -> None:
        bases[CALL + 3], bases[CALL + 4] = address, count
        self._native(bases.buffer_info()[0])
        if bases[FAILED]:
            raise out_of_bounds(bases[BAD_INDEX], bases[BAD_EXTENT])

    def _run_paced(
        self, bases: "array.array[int]", buffers: list[Buffer], arena: Buffer, clock: list[float] | None
    ) -> None:
        def as_array(x: View, slot: int, start: int, shape: Shape, steps: Shape) -> Array:
            assert x.storage is not None
            home = x.storage.constant or (arena if slot == ARENA else buffers[slot - FIRST_BUFFER])
            start -= home.address if slot == ABSOLUTE else 0
            strides = [stride * x.storage.dtype.itemsize for stride in steps]
            return np.ndarray(shape, x.storage.dtype, home.array.reshape(-1).view(uint8), start, strides)

        def arrays_of(step: Step) -> list[Array]:
            views = [*step.operands, *[store.view for store in step.stores]]
            return [as_array(x, *at) for x, at in zip(views, self._binding.layouts[step], strict=True)]

        def condition(step: Step) -> Array | bool:
            stops = isinstance(step.operation, Repeat) and step.operation.loop.conditional
            return arrays_of(step)[0] if stops else True

        def in_python(step: Step, safe: bool, report: Report) -> None:
            arrays, count = arrays_of(step), len(step.operands)
            if isinstance(step.operation, Repeat):
                given = [Buffer(x, False) for x in arrays]
                return self._repeat(step, step.operation.loop, given[:count], given[count:], report)
            assert step.operation is not None
            # A user's function may take for ever, or wait for a pool of processes.
            with admitting_forks() if safe else nullcontext():
                return host.run(self._concrete(step.operation), arrays[:count], arrays[count], report)

        calls = self._calls if clock is None else list(self._single_calls())
        done, total = 0.0, sum(call.cycles for call in calls) or 1
        with Progress("computing") as progress:
            for call in calls:

                def report(fraction: float, call: Call = call, done: float = done) -> None:
                    if call.safe:
                        progress.show((done + fraction * call.cycles) / total)

                report(0)
                if clock is not None:
                    clock.append(time.perf_counter())
                if call.host:
                    in_python(call.host, call.safe, report)
                elif call.cycles > LONGEST_CALL:
                    self._run_in_slices(call, bases, condition(self._steps[call.first]), report)
                else:
                    self._call(bases, self._address + 8 * STEP_WORDS * call.first, call.steps)
                done += call.cycles
        if clock is not None:
            clock.append(time.perf_counter())

    def _repeat(
        self, step: Step, loop: Loop, inputs: list[Buffer], results: list[Buffer], report: Report
    ) -> None:
        body, (count, parts) = self._body_of(step), self._concrete((loop.turns, loop.parts))
        each = turns(dataclasses.replace(loop, parts=parts), count, inputs, results[loop.carried :])
        for turn, (given, rows) in enumerate(each):
            body.run(given, rows)
            report(turn / count / parts)

    def _run_in_slices(
        self, call: Call, bases: "array.array[int]", going: Array | bool, report: Report
    ) -> None:
        """One long step, a moment at a time, letting go of the pages of files behind it."""
        record = self._records[call.first].copy()
        record[ARGUMENTS] += (address_of(self._records[call.first]) - address_of(record)) // 8
        items, least = int(record[LAST]), 2 * _settings.current().threads
        first, count = 0, int(items * LONGEST_CALL / 4 / call.cycles)
        while first < items:
            count = max(count, least)
            record[FIRST], record[LAST] = first, (first := min(first + count, items))
            start = time.perf_counter()
            self._call(bases, record.ctypes.data, 1)
            if not going:
                break
            release_pages()
            report(first / items)
            count = int(count * min(SLICE_SECONDS / (time.perf_counter() - start), 2))


def _release(arena: Buffer, settings: Settings) -> None:
    size = arena.array.size
    if size <= LARGEST_IDLE_ARENA and 4 * size <= settings.memory_limit:
        _arenas.append(arena)
