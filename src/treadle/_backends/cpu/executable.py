"""Running a compiled plan at one set of sizes."""

import array
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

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
from treadle._backends.cpu.repeating import Repeater
from treadle._backends.cpu.sharing import SHORT_TURN, Sharing
from treadle._backends.cpu.teamwork import FIRST, LAST, STEP_WORDS
from treadle._backends.turns import strides, turns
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

LONGEST_CALL = 5e8
"""In cycles. After this, Python gets a turn, for Ctrl-C and a progress bar."""
SLICE_SECONDS = 0.1
TURN_CYCLES = 100
"""What starting a step costs, in a loop."""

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
    cycles: Array
    scratch_stride: int
    arena_bytes: int
    fresh_signatures: Sequence[Signature]
    layouts: Mapping[Step, Sequence[tuple[int, int, Shape, Shape]]]
    """The slot, offset, shape and strides of each operand and result of the steps that run in Python."""


class NativePlan(BoundPlan):
    def __init__(
        self,
        plan: Plan,
        sizes: Sequence[int],
        binding: Binding,
        bodies: Mapping[Step, "NativePlan"],
        sharing: Sharing,
    ) -> None:
        super().__init__(plan, sizes)
        self._native, self._binding = pool.runner(), binding
        self._records, self._address = binding.records, address_of(binding.records)
        self._bodies, self._sharing = bodies, sharing
        self._paced = bool(binding.layouts) or float(binding.cycles.sum()) > LONGEST_CALL

    def _single_calls(self) -> Iterator[Call]:
        live, safe = {*self._plan.inputs, *self._plan.placement.homes}, True
        for number, (step, cycles) in enumerate(zip(self._steps, self._binding.cycles.tolist(), strict=True)):
            safe = safe and live.isdisjoint(step.writes)
            yield Call(number, 1, cycles, step if step.in_python else None, safe)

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
        settings = _settings.current()
        bases, arena = self._begin([*inputs, *outputs], settings)
        if self._paced or clock is not None:
            self._run_paced(bases, [*inputs, *outputs], arena, clock)
        else:
            self._call(bases, self._address, len(self._steps))
        if not self._paced or arena.reusable:  # a host function may have kept a view of it
            _release(arena, settings)
        if self._plan.overwrites:
            return list(map([*inputs, *outputs].__getitem__, self._plan.sources))
        return outputs

    def _begin(self, buffers: Sequence[Buffer], settings: Settings) -> tuple["array.array[int]", Buffer]:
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
        return bases, arena

    def repeat(
        self, loop: Loop, count: int, inputs: list[Buffer], made: list[Buffer], report: Report
    ) -> None:
        """Run as the body of a loop, and come up for Ctrl-C now and then."""
        each = turns(loop, count, inputs, made)
        if self._paced:
            for turn, (given, rows) in enumerate(each):
                self.run(given, rows)
                report(turn / count / loop.parts)
        elif firsts := [[*given, *rows] for given, rows in itertools.islice(each, loop.parts)]:
            settings = _settings.current()
            parts, arenas = zip(*[self._begin(buffers, settings) for buffers in firsts], strict=True)
            for bases in parts:
                bases[CALL + 3], bases[CALL + 4] = self._address, len(self._steps)
            going = inputs[0].array if loop.conditional else np.ones((), bool)
            cycles = loop.parts * (self._binding.cycles.sum() + TURN_CYCLES * (1 + len(self._steps)))
            in_doubt = loop.parts == 1 and not loop.conditional and cycles < SHORT_TURN
            shared = loop.parts == 1 and (not in_doubt or self._sharing.choose())
            repeater = Repeater(parts, strides(loop, count, inputs, made), going, shared)
            start = time.perf_counter()
            for done in range(0, count, stretch := int(LONGEST_CALL / cycles) + 1):
                repeater.take(min(stretch, count - done))
                _check(repeater.bases[0, :CALL].tolist())  # a body that can fail is not parted
                if not going:
                    break
                report(done / count)
            if in_doubt:
                self._sharing.note(shared, (time.perf_counter() - start) / (count * cycles))
            for arena in arenas:
                _release(arena, settings)

    def _call(self, bases: "array.array[int]", address: int, count: int) -> None:
        bases[CALL + 3], bases[CALL + 4] = address, count
        self._native(bases.buffer_info()[0])
        _check(bases)

    def _run_paced(
        self, bases: "array.array[int]", buffers: list[Buffer], arena: Buffer, clock: list[float] | None
    ) -> None:
        def as_array(x: View, slot: int, start: int, shape: Shape, steps: Shape) -> Array:
            assert x.storage is not None
            home = x.storage.constant or (arena if slot == ARENA else buffers[slot - FIRST_BUFFER])
            start -= home.address if slot == ABSOLUTE else 0
            strides = [stride * x.storage.dtype.itemsize for stride in steps]
            return np.ndarray(shape, x.storage.dtype, home.array.reshape(-1).view(uint8), start, strides)

        def in_python(step: Step, safe: bool, report: Report) -> None:
            views, count = [*step.operands, *[store.view for store in step.stores]], len(step.operands)
            arrays = [as_array(x, *at) for x, at in zip(views, self._binding.layouts[step], strict=True)]
            if isinstance(step.operation, Repeat):
                loop, given = step.operation.loop, [Buffer(x, False) for x in arrays]
                turns, parts = self._concrete((loop.turns, loop.parts))
                loop, made = dataclasses.replace(loop, parts=parts), given[count + loop.carried :]
                return self._bodies[step].repeat(loop, turns, given[:count], made, report)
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
                    self._run_in_slices(call, bases, report)
                else:
                    self._call(bases, self._address + 8 * STEP_WORDS * call.first, call.steps)
                done += call.cycles
        if clock is not None:
            clock.append(time.perf_counter())

    def _run_in_slices(self, call: Call, bases: "array.array[int]", report: Report) -> None:
        """One long step, a moment at a time, letting go of the pages of files behind it."""
        record = self._records[call.first].copy()
        items, least = int(record[LAST]), 2 * _settings.current().threads
        first, count = 0, int(items * LONGEST_CALL / 4 / call.cycles)
        while first < items:
            count = max(count, least)
            record[FIRST], record[LAST] = first, (first := min(first + count, items))
            start = time.perf_counter()
            self._call(bases, record.ctypes.data, 1)
            release_pages()
            report(first / items)
            count = int(count * min(SLICE_SECONDS / (time.perf_counter() - start), 2))


def _check(bases: Sequence[int]) -> None:
    if bases[FAILED]:
        raise out_of_bounds(bases[BAD_INDEX], bases[BAD_EXTENT])


def _release(arena: Buffer, settings: Settings) -> None:
    size = arena.array.size
    if size <= LARGEST_IDLE_ARENA and 4 * size <= settings.memory_limit:
        _arenas.append(arena)
