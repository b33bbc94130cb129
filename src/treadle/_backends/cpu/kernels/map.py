"""Elementwise work and gathers. An item is a block of rows and columns."""

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.formula import Formula, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import Operand, arrange_like_first
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels import transpose
from treadle._backends.cpu.kernels.blocks import Blocks, cut
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.steps import Step
from treadle._compiler.views import memory_order
from treadle._graph.sizes import ceiling

ITEM = 4096
STRIDED_COLUMNS = 64
"""Each strided column is another cache line, which the following rows should still find there."""


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    if launch := transpose.prepare(step, locate, target):
        return launch
    formula, views = formula_of(step)
    grid = arrange_like_first(views, locate, memory_order(views[0]))
    lanes = target.vector_bytes // 4
    strided = any(x.lanes == "strided" and x.dtype for x in grid.operands) and grid.rows != 1
    width = balanced(grid.columns, STRIDED_COLUMNS if strided else ITEM, formula.lanes(target))
    blocks = cut(grid.rows, grid.columns, ITEM // width, width, strided)
    cycles = grid.rows * ceiling(grid.columns, lanes) * (formula.cycles + strided * lanes)
    return Launch(
        code(emit, target, formula, grid.operands), [*blocks, *grid.arguments], blocks.items, cycles
    )


def emit(builder: Builder, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Chunk(builder)
    blocks = frame.words(Blocks)
    top = Point(frame, formula, operands)
    for item in frame.items():
        first_row, last_row, first_column, last_column = blocks.bounds(item)
        for _, offsets in top.space.rows(first_row, last_row):
            top.at_row(offsets).finish_row(first_column, last_column)
