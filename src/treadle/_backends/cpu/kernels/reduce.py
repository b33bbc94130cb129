"""Folds, in passes over data that is still in cache.

A "row" step passes along a row. A "reduce" step passes down a strip of columns, one vector wide.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.formula import Formula, Instruction, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.passes import Passes, combine
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import Operand, arrange, arrange_like_first, divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.steps import Step
from treadle._compiler.views import memory_order
from treadle._graph.sizes import ceiling, round_up

STRIP = 256


class Sizes(NamedTuple):
    columns: Any
    depth: Any
    strip: Any
    strips: Any
    stash_bytes: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    formula, views = formula_of(step)
    last, lanes = len(step.shape) - 1, formula.lanes(target)
    kept = [axis for axis in memory_order(views[0]) if axis != last]
    if step.kind == "row":
        grid = arrange(views, locate, kept, [last])
        sizes = Sizes(grid.columns, 1, 0, 1, round_up(grid.columns, lanes) * 8)
    else:
        grid = arrange_like_first(views, locate, kept, last)
        strip = balanced(grid.columns, STRIP, lanes)
        sizes = Sizes(
            grid.columns, step.shape[-1], strip, ceiling(grid.columns, strip), step.shape[-1] * lanes * 8
        )
    folds = sum(x.kind == "fold" for x in formula.instructions)
    cycles = grid.rows * (sizes.depth * ceiling(grid.columns, lanes) * formula.cycles + 30 * folds)
    scratch = sizes.stash_bytes * len(Passes(formula).stashable)
    kernel = code(emit_rows if step.kind == "row" else emit_columns, target, formula, grid.operands)
    return Launch(kernel, [*sizes, *grid.arguments], grid.rows * sizes.strips, cycles, scratch)


def emit_rows(builder: Builder, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Chunk(builder)
    sizes = frame.words(Sizes)
    top = Point(frame, formula, operands)
    for _, offsets in top.space.rows(frame.first, frame.last):
        row = top.at_row(offsets)

        def along(row: Point = row) -> Iterator[tuple[Point, Value]]:
            for column, mask in builder.vectors(0, sizes.columns, top.lanes, hot=True):
                yield row.at_column(column, mask), column

        moving = [n for n, x in enumerate(operands) if x.lanes in ("adjacent", "strided")]
        Passes(formula).emit(row, along, moving, _across, _stashes(frame, sizes))


def emit_columns(builder: Builder, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Chunk(builder)
    sizes = frame.words(Sizes)
    top = Point(frame, formula, operands, lanewise_folds=True)
    for item in frame.items():
        row, across = divide(item, sizes.strips)
        first = across * sizes.strip
        offsets = top.space.row(row)
        for column, mask in builder.vectors(first, minimum(first + sizes.strip, sizes.columns), top.lanes):
            strip = top.at_row(offsets).at_column(column, mask)

            def down(strip: Point = strip) -> Iterator[tuple[Point, Value]]:
                for depth in builder.loop(0, sizes.depth):
                    yield strip.at_depth(depth), depth * top.lanes

            moving = [n for n, x in enumerate(operands) if x.deep]
            Passes(formula).emit(strip, down, moving, None, _stashes(frame, sizes))


def _stashes(frame: Chunk, sizes: Sizes) -> Callable[[int], Pointer]:
    return lambda number: frame.scratch + sizes.stash_bytes * number


def _across(fold: Instruction, vector: Value) -> Value:
    """The fold of all lanes, in every lane."""
    return vector.fold(lambda low, high: combine(fold, low, high)).spread(vector.lanes)
