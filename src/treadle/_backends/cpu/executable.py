"""A plan, bound to machine code."""

import array
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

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
    locator,
    round_up,
)
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu import host, pool
from treadle._backends.cpu.kernels import prepare
from treadle._backends.cpu.launch import Launch
from treadle._backends.cpu.teamwork import FIRST, LAST
from treadle._compiler.plan import Plan
from treadle._compiler.steps import Step
from treadle._compiler.views import View
from treadle._errors import out_of_bounds
from treadle._graph.dtypes import int64, uint8
from treadle._interrupts import admitting_forks
from treadle._progress import Progress
from treadle._storage import Array, Buffer, release_pages
from treadle._system import after_fork

SHORTEST_CHUNK = 4000
"""In cycles. Handing another thread less than this costs more than it saves."""
LONGEST_CALL = 5e8
"""In cycles. After this, Python gets a turn, for Ctrl-C and a progress bar."""
SLICE_SECONDS = 0.1
FROM_DISK_BYTES = 1 << 27
"""A step that moves this much may be waiting for a disk, at a few cycles for each byte."""

_arenas: list[Buffer] = []  # idle, and shared by all plans
after_fork(_arenas.clear)  # one that was spilled would be shared with the parent


@dataclass(frozen=True, slots=True)
class Call:
    """Consecutive native steps, by their records; or one step for the `host`."""

    records: Array
    address: int
    cycles: float
    host: Step | None
    safe: bool
    """Whether no live state has been written yet, so that the run may still be abandoned."""


class CompiledPlan(BoundPlan):
    def __init__(self, plan: Plan, target: Target) -> None:
        super().__init__(plan)
        self._native = pool.runner()
        self._locate = locator(plan, lambda constant: constant.address)
        self._launches = [
            Launch(0, (), 0, 0) if step.kind == "host" else prepare(step, self._locate, target)
            for step in self._steps
        ]
        self._scratch_stride = round_up(max((x.scratch_bytes for x in self._launches), default=0), 128)
        self._arguments = [np.array(launch.arguments, int64) for launch in self._launches]
        pairs = zip(self._launches, self._arguments, strict=True)
        self._records = np.array(
            [(x.code, words.ctypes.data, 0, x.items, _grain(x)) for x, words in pairs], int64
        )
        self._calls = list(self._joined(self._single_calls()))
        self._paced = len(self._calls) > 1 or any(x.host or x.cycles > LONGEST_CALL for x in self._calls)

    def _single_calls(self) -> Iterator[Call]:
        live, safe = {*self._plan.inputs, *self._plan.placement.homes}, True
        address = self._records.ctypes.data
        for number, (step, launch) in enumerate(zip(self._steps, self._launches, strict=True)):
            safe = safe and live.isdisjoint(step.writes)
            traffic = step.bytes_read + step.bytes_written
            cycles = max(
                launch.cycles, 4 * traffic if traffic >= FROM_DISK_BYTES or step.kind == "host" else 0
            )
            record = self._records[number : number + 1]
            yield Call(
                record, address + number * record.nbytes, cycles, step if step.kind == "host" else None, safe
            )

    def _joined(self, calls: Iterator[Call]) -> Iterator[Call]:
        start, run = 0, next(calls, None)
        for number, call in enumerate(calls, 1):
            assert run is not None
            if run.host or call.host or run.cycles + call.cycles > LONGEST_CALL:
                yield run
                start, run = number, call
            else:
                run = replace(
                    run,
                    records=self._records[start : number + 1],
                    cycles=run.cycles + call.cycles,
                    safe=call.safe,
                )
        if run:
            yield run

    def run(
        self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = (), clock: list[float] | None = None
    ) -> list[Buffer]:
        settings, stride = _settings.current(), self._scratch_stride
        threads, arena_bytes, outputs = settings.threads, self._plan.placement.arena_bytes, list(targets)
        for shape, dtype in self._fresh_signatures[len(targets) :]:
            outputs.append(Buffer.empty(shape, dtype))
        arena = take_arena(_arenas, Buffer, arena_bytes + threads * stride, settings.memory_limit)
        start = arena.address
        bases = array.array(
            "q", (0, start, 0, 0, 0, pool.pool_of(threads), start + arena_bytes, stride, 0, 0)
        )
        for buffer in (*inputs, *outputs):
            bases.append(buffer.address)
        if self._paced or clock is not None:
            self._run_paced(bases, [*inputs, *outputs], arena, clock)
        elif self._calls:
            self._call(bases, self._calls[0].address, len(self._steps))
        # A host function may have kept a view of the arena.
        size = arena.array.size
        if (
            (not self._paced or arena.reusable)
            and size <= LARGEST_IDLE_ARENA
            and 4 * size <= settings.memory_limit
        ):
            _arenas.append(arena)
        for output, source in self._overwrites:
            outputs.insert(output, inputs[source])
        return outputs

    def _call(self, bases: "array.array[int]", address: int, count: int) -> None:
        bases[CALL + 3], bases[CALL + 4] = address, count
        self._native(bases.buffer_info()[0])
        if bases[FAILED]:
            raise out_of_bounds(bases[BAD_INDEX], bases[BAD_EXTENT])

    def _run_paced(
        self, bases: "array.array[int]", buffers: list[Buffer], arena: Buffer, clock: list[float] | None
    ) -> None:
        def as_array(x: View) -> Array:
            assert x.storage is not None
            slot, start = self._locate(x)
            home = x.storage.constant or (arena if slot == ARENA else buffers[slot - FIRST_BUFFER])
            start -= home.address if slot == ABSOLUTE else 0
            strides = [stride * x.storage.dtype.itemsize for stride in x.strides]
            return np.ndarray(x.shape, x.storage.dtype, home.array.reshape(-1).view(uint8), start, strides)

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
                if step := call.host:
                    assert step.operation is not None
                    operands, result = list(map(as_array, step.operands)), as_array(step.stores[0].view)
                    # A user's function may take for ever, or wait for a pool of processes.
                    with admitting_forks() if call.safe else nullcontext():
                        host.run(step.operation, operands, result, report)
                elif call.cycles > LONGEST_CALL:
                    self._run_in_slices(call, bases, report)
                else:
                    self._call(bases, call.address, len(call.records))
                done += call.cycles
        if clock is not None:
            clock.append(time.perf_counter())

    def _run_in_slices(self, call: Call, bases: "array.array[int]", report: Callable[[float], None]) -> None:
        """One long step, a moment at a time, letting go of the pages of files behind it."""
        record = call.records[0].copy()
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


def _grain(launch: Launch) -> int:
    if launch.serial or launch.cycles < 3 * SHORTEST_CHUNK:
        return launch.items
    return math.ceil(launch.items * SHORTEST_CHUNK / launch.cycles)
