"""A plan with machine code for each step, and the table of words that this reads at given sizes."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from treadle._backends.codegen.frame import locator
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.executable import Binding, NativePlan
from treadle._backends.cpu.kernels import prepare
from treadle._backends.cpu.launch import Launch, Table
from treadle._backends.cpu.sharing import Sharing
from treadle._backends.cpu.teamwork import ARGUMENTS, GRAIN, KERNEL, LAST, STEP_WORDS
from treadle._compiler.loops import Repeat
from treadle._compiler.plan import Plan
from treadle._compiler.steps import Step
from treadle._graph.dtypes import int64
from treadle._graph.sizes import Size, ceiling, evaluator, late, round_up, sizes_in, unguarded
from treadle._storage import Array, address_of

SHORTEST_CHUNK = 4000
"""In cycles. Handing another thread less than this costs more than it saves."""
FROM_DISK_BYTES = 1 << 27
"""A step that moves this much may be waiting for a disk, at a few cycles for each byte."""


class CompiledPlan:
    """Its words are the steps' records, cycles and arguments. Those that sizes change are *holes*."""

    @unguarded()
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, steps = plan, plan.placement.steps
        locate = locator(plan, lambda constant: constant.address)
        self._bodies = {
            x: CompiledPlan(x.operation.body, target) for x in steps if isinstance(x.operation, Repeat)
        }
        launches = [
            Launch(0, (), 0, 0) if step.in_python else prepare(step, locate, target) for step in steps
        ]
        words: list[Any] = [0] * (STEP_WORDS * len(steps))
        paces = [_pace(*_costs(*pair)) for pair in zip(steps, launches, strict=True)]
        words += [cycles for _, _, cycles in paces]
        for start, launch, pace in zip(itertools.count(0, STEP_WORDS), launches, paces):
            words[start + KERNEL], words[start + ARGUMENTS] = launch.code, 8 * len(words)
            words[start + LAST], words[start + GRAIN], _ = pace
            words += launch.arguments
        self._sharing = Sharing()
        self._fixed_tables: dict[Hashable, Array] = {}
        words = [self._fixed(x) if type(x) is Table else x for x in words]
        holes = {place: x for place, x in enumerate(words) if type(x) in (Size, Table)}
        self._words = np.array([0 if place in holes else x for place, x in enumerate(words)], int64)
        numbers = dict.fromkeys(x for x in holes.values() if type(x) is Size)
        tables = dict.fromkeys(x for x in holes.values() if type(x) is Table)
        order = {x: position for position, x in enumerate([*numbers, *tables])}
        self._holes = np.array(list(holes), int64)
        self._fillings = np.array([order[x] for x in holes.values()], int64)
        self._makers = [table.make for table in tables]
        self._in_python = [step for step in steps if step.in_python]
        views = [(*step.operands, *[store.view for store in step.stores]) for step in self._in_python]
        wanted = (
            tuple(numbers),
            tuple(table.recipe for table in tables),
            tuple(dict.fromkeys([0, *(launch.scratch_bytes for launch in launches)])),
            plan.placement.arena_bytes,
            tuple(plan.signatures[number] for number in plan.fresh),
            tuple(tuple((*locate(x), x.shape, x.strides) for x in each) for each in views),
        )
        self.guards = list(plan.symbols.guards) if plan.symbols else []
        self._evaluate = evaluator(self.guards, wanted) if plan.symbols else lambda _: wanted

    def _fixed(self, table: Table) -> Table | int:
        if sizes_in(table.recipe):
            return table
        if table not in self._fixed_tables:
            self._fixed_tables[table] = table.make(*table.recipe)
        return address_of(self._fixed_tables[table])

    def bind(self, sizes: Sequence[int]) -> NativePlan | None:
        if (values := self._evaluate(sizes)) is None:
            return None
        numbers, recipes, scratch, arena_bytes, signatures, layouts = values
        tables = [make(*recipe) for make, recipe in zip(self._makers, recipes, strict=True)]
        words = self._words.copy()
        words[self._holes] = np.array([*numbers, *map(address_of, tables)], int64)[self._fillings]
        count = len(self._plan.placement.steps)
        records = words[: STEP_WORDS * count].reshape(-1, STEP_WORDS)
        records[:, ARGUMENTS] += address_of(words)
        cycles = words[records.size : records.size + count].astype(float)
        tables += self._fixed_tables.values()
        places = dict(zip(self._in_python, layouts, strict=True))
        binding = Binding(
            records, tables, cycles, round_up(max(scratch), 128), arena_bytes, signatures, places
        )
        # A body's guards are among this plan's.
        bodies: Any = {step: body.bind(sizes) for step, body in self._bodies.items()}
        return NativePlan(self._plan, sizes, binding, bodies, self._sharing)


def _costs(step: Step, launch: Launch) -> tuple[int, int, int, int, int, bool]:
    traffic = step.bytes_read + step.bytes_written
    return step.size, launch.items, launch.cycles, launch.serial, traffic, not launch.code


@late
def _pace(points: int, items: int, cycles: int, serial: int, traffic: int, on_host: bool) -> tuple[int, ...]:
    """A step's items, how many of them a thread takes at a time, and the most cycles that it may cost."""
    items = items if points else 0
    grain = ceiling(items * SHORTEST_CHUNK, cycles) if cycles >= 3 * SHORTEST_CHUNK and not serial else items
    if on_host or traffic >= FROM_DISK_BYTES:
        cycles = max(cycles, 4 * traffic)
    return items, grain, min(cycles, 1 << 62)
