"""A step's terms without their sizes and addresses, and the code that evaluates them."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import NamedTuple

from treadle._backends.codegen import elements
from treadle._backends.codegen.conversions import decode, encode
from treadle._backends.codegen.frame import BAD_EXTENT, BAD_INDEX, FAILED, Frame
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import Offsets, Operand, Space
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, select, suffix
from treadle._compiler.steps import Step
from treadle._compiler.terms import Kind, Term
from treadle._compiler.views import View
from treadle._graph.dtypes import DType, int64, uint64
from treadle._graph.node import Operation

HOT_CYCLES = 14


class Instruction(NamedTuple):
    kind: Kind
    dtype: DType
    inputs: tuple[int, ...]
    operand: int
    operation: Operation | None


class Formula(NamedTuple):
    instructions: tuple[Instruction, ...]
    stores: tuple[tuple[int, int], ...]
    """Operand, instruction."""

    def lanes(self, target: Target) -> int:
        """A polynomial is one long chain, which keeps the processor busy only two vectors at a time.

        So is a fold. Its lanes decide the order of a sum, which must not depend on what was fused with it.
        """
        chained = any(x.kind == "fold" or (x.operation and not x.operation.exact) for x in self.instructions)
        return target.vector_bytes // 4 * (2 if chained else 1) or 1

    @property
    def cycles(self) -> int:
        """A rough cost for one vector."""
        return sum(1 if x.operation is None or x.operation.exact else 12 for x in self.instructions) + 2


def formula_of(step: Step) -> tuple[Formula, list[View]]:
    """The formula, and the view for each of its operands."""
    views = [store.view for store in step.stores]
    instructions: list[Instruction] = []
    numbers: dict[Term, int] = {}
    loads: dict[View | None, int] = {}
    for term in step.terms:
        if term.kind == "load" and loads.setdefault(term.view, len(instructions)) < len(instructions):
            numbers[term] = loads[term.view]
            continue
        numbers[term] = len(instructions)
        inputs = tuple(numbers[source] for source in term.inputs)
        operation = None if term.kind == "core" else term.operation
        instructions.append(
            Instruction(term.kind, term.dtype, inputs, len(views) if term.view else -1, operation)
        )
        if term.view:
            views.append(term.view)
    return Formula(tuple(instructions), tuple((n, numbers[x.term]) for n, x in enumerate(step.stores))), views


class Point:
    """A place in the loops of a kernel, and the values that have been computed on the way there."""

    def __init__(
        self, frame: Frame, formula: Formula, operands: tuple[Operand, ...], lanewise_folds: bool = False
    ) -> None:
        self.frame, self.builder, self.formula = frame, frame.builder, formula
        self.space = Space(frame, operands)
        self.lanes = formula.lanes(self.builder.target)
        zero = self.builder.constant(0)
        self.offsets: Offsets = [zero] * len(operands)
        self.column, self.depth = zero, zero
        self.mask: Value | None = None
        self.values: dict[int, Value] = {}
        self.across_lanes = self.changing(
            (n for n, x in enumerate(operands) if x.lanes in ("adjacent", "strided")), lanewise_folds
        )
        self._constant = set(range(len(formula.instructions))) - self.changing(
            (n for n, x in enumerate(operands) if x.lanes != "constant"), folds=True
        )
        self.compute(sorted(self._constant))

    def changing(self, operands: Iterable[int], folds: bool = False) -> set[int]:
        """The instructions that change as these operands or the core do. A fold does only if `folds`."""
        sources = set(operands)
        found: set[int] = set()
        for number, x in enumerate(self.formula.instructions):
            if (
                folds
                if x.kind == "fold"
                else x.kind == "core" or x.operand in sources or found & set(x.inputs)
            ):
                found.add(number)
        return found

    def _inside(self, **changes: object) -> Point:
        inner = copy.copy(self)
        vars(inner).update(changes, values=dict(self.values))
        return inner

    def at_row(self, offsets: Offsets) -> Point:
        return self._inside(offsets=offsets)

    def at_column(self, column: Value, mask: Value | None) -> Point:
        return self._inside(column=column, mask=mask)

    def at_depth(self, depth: Value) -> Point:
        return self._inside(depth=depth)

    def hoist(self) -> None:
        """Compute what stays the same along the row, before the loop over it."""
        self.compute(n for n in range(len(self.formula.instructions)) if n not in self.across_lanes)

    def finish_row(self, first: Value, last: Value, core: Pointer | None = None) -> None:
        """Do the stores for a span of columns. The core's results start at `core`, with slack at the end."""
        self.hoist()
        for column, mask in self.builder.vectors(
            first, last, self.lanes, hot=self.formula.cycles < HOT_CYCLES
        ):
            self.at_column(column, mask).finish((core + (column - first)).load(self.lanes) if core else None)

    def finish(self, core: Value | None = None) -> None:
        """Do all the stores, with `core` as the core's result."""
        if core is not None:
            self.values.update({n: core for n, x in enumerate(self.formula.instructions) if x.kind == "core"})
        self.store(self.formula.stores)

    def store(self, stores: Iterable[tuple[int, int]]) -> None:
        stores = list(stores)
        self.compute(number for _, number in stores)  # first, since a store may overwrite an operand
        for operand, number in stores:
            raw = encode(self.values[number], self.formula.instructions[number].dtype)
            pointer = self._pointer(operand)
            if self.space.operands[operand].lanes in ("constant", "same"):
                pointer.store(raw.lane(0))
            else:
                pointer.store(raw, self.mask)

    def needed(self, roots: Iterable[int], known: Iterable[int]) -> list[int]:
        """The instructions that `roots` need beyond those `known`, in order."""
        wanted, known = set(roots), set(known)
        for number in range(max(wanted, default=-1), -1, -1):
            if number in wanted and number not in known:
                wanted.update(self.formula.instructions[number].inputs)
        return sorted(wanted - known)

    def compute(self, roots: Iterable[int]) -> None:
        for number in self.needed(roots, self.values):
            self.values[number] = self._evaluate(self.formula.instructions[number])

    def _evaluate(self, x: Instruction) -> Value:
        inputs = [self.values[number] for number in x.inputs]
        if x.kind == "position":
            return (self._index(x.operand) + self.space.position(x.operand)).spread(self.lanes)
        if x.kind == "check":
            return self._checked(*inputs)
        if x.kind == "apply" and x.operation:
            return elements.apply(x.operation, inputs, self.formula.instructions[x.inputs[0]].dtype, x.dtype)
        pointer = self._pointer(x.operand)
        if x.kind == "fetch":
            spread = x.inputs[0] in self.across_lanes
            if spread and self.space.operands[x.operand].lanes == "adjacent":
                pointer += self.builder.vector(range(self.lanes))
            pointer += inputs[0] if spread else inputs[0].lane(0)
        single = pointer.lanes == 1 and self.space.operands[x.operand].lanes != "adjacent"
        return decode(pointer.load() if single else pointer.load(self.lanes, self.mask), x.dtype).spread(
            self.lanes
        )

    def _start(self, operand: int) -> Value:
        """Where the first lane is."""
        how, start = self.space.operands[operand], self.offsets[operand]
        if how.deep:
            start += self.depth * self.space.depth_strides[operand]
        if how.lanes == "adjacent":
            return start + self.column
        return start + self.column * self.space.column_strides[operand] if how.lanes == "strided" else start

    def _index(self, operand: int) -> Value:
        if self.space.operands[operand].lanes in ("constant", "same"):
            return self._start(operand)
        return (
            self._start(operand) + self.builder.vector(range(self.lanes)) * self.space.column_strides[operand]
        )

    def _pointer(self, operand: int) -> Pointer:
        pointer = self.space.pointer(operand) + self._start(operand)
        if self.space.operands[operand].lanes == "strided":
            return pointer + self.builder.vector(range(self.lanes)) * self.space.column_strides[operand]
        return pointer

    def _checked(self, index: Value, low: Value, extent: Value) -> Value:
        """A bad index is reported, and becomes 0 so that the kernel can finish in safety."""
        wide = index.to(int64)
        bad = (wide < (0 if index.dtype == uint64 else low)) | (wide >= extent)
        live = bad if self.mask is None else bad & self.mask
        with self.builder.when(live.any(), rare=True):
            worst, status = select(live, wide, -(2**63)), self.frame.bases
            if self.lanes > 1:
                name = f"llvm.vector.reduce.smax.{suffix(int64, self.lanes)}"
                worst = self.builder.call(name, int64, 1, worst)
            with self.builder.when((status + FAILED).atomic("xchg", 1).equals(0)):  # one report, and whole
                status[BAD_INDEX], status[BAD_EXTENT] = worst, extent.lane(0)
        return select(bad, 0, select(wide < 0, wide + extent, wide))
