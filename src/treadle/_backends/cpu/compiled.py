"""A plan with machine code for each step, and the table of words that this reads at given sizes."""

from collections.abc import Hashable, Sequence

import numpy as np

from treadle._backends.codegen.frame import locator
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.executable import Binding, NativePlan
from treadle._backends.cpu.kernels import prepare
from treadle._backends.cpu.launch import Table
from treadle._backends.cpu.records import records
from treadle._backends.cpu.teamwork import STEP_WORDS
from treadle._compiler.loops import Repeat
from treadle._compiler.plan import Plan
from treadle._graph.dtypes import int64
from treadle._graph.sizes import Size, evaluator, round_up, sizes_in, unguarded
from treadle._storage import Array, address_of


class CompiledPlan:
    """Those of its words that sizes change are *holes*."""

    @unguarded()
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, steps = plan, plan.placement.steps
        locate = locator(plan, lambda constant: constant.address)
        self._bodies = {
            x: CompiledPlan(x.operation.body, target) for x in steps if isinstance(x.operation, Repeat)
        }
        table = records(steps, [prepare(step, locate, target) for step in steps])
        self._fixed_tables: dict[Hashable, Array] = {}
        words = [self._fixed(x) if type(x) is Table else x for x in table.words]
        holes = {place: x for place, x in enumerate(words) if type(x) in (Size, Table)}
        self._words = np.array([0 if place in holes else x for place, x in enumerate(words)], int64)
        numbers = dict.fromkeys(x for x in holes.values() if type(x) is Size)
        tables = dict.fromkeys(x for x in holes.values() if type(x) is Table)
        order = {x: position for position, x in enumerate([*numbers, *tables])}
        self._holes = np.array(list(holes), int64)
        self._fillings = np.array([order[x] for x in holes.values()], int64)
        self._makers = [x.make for x in tables]
        self._in_python = [step for step in steps if step.in_python]
        views = [(*step.operands, *[store.view for store in step.stores]) for step in self._in_python]
        wanted = (
            tuple(numbers),
            tuple(x.recipe for x in tables),
            table.scratch_bytes,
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
        steps = words[: STEP_WORDS * count].reshape(-1, STEP_WORDS)
        cycles = words[steps.size : steps.size + count].tolist()
        tables += self._fixed_tables.values()
        places = dict(zip(self._in_python, layouts, strict=True))
        binding = Binding(steps, tables, cycles, round_up(scratch, 128), arena_bytes, signatures, places)
        # A body's guards are among this plan's.
        return NativePlan(self._plan, sizes, binding, lambda step: self._bodies[step].bind(sizes))
