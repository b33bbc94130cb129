"""Elementwise work and gathers. An item is a block of rows and columns."""

import math

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.formula import Formula, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import Operand, arrange_like_first
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels import transpose
from treadle._backends.cpu.kernels.blocks import BAND, Blocks, cut
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.steps import Step
from treadle._compiler.views import memory_order, runs
from treadle._graph.sizes import ceiling

ITEM = 4096
STRIDED_COLUMNS = 64
"""Each strided column is another cache line, which the following rows should still find there."""
LINE_BYTES = 64


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    if launch := transpose.prepare(step, locate, target):
        return launch
    formula, views = formula_of(step)
    grid = arrange_like_first(views, locate, _order(step))
    lanes = target.vector_bytes // 4
    strided = any(x.lanes == "strided" and x.dtype for x in grid.operands) and grid.rows != 1
    width = balanced(grid.columns, STRIDED_COLUMNS if strided else ITEM, formula.lanes(target))
    blocks = cut(grid.rows, grid.columns, ITEM // width, width, strided)
    cycles = grid.rows * ceiling(grid.columns, lanes) * (formula.cycles + strided * lanes)
    return Launch(
        code(emit, target, formula, grid.operands), [*blocks, *grid.arguments], blocks.items, cycles
    )


def _order(step: Step) -> list[int]:
    """The target's, unless it copies whole cache lines: those cost less to scatter than to gather."""
    target = step.stores[0].view
    order = memory_order(target)
    if not step.copies or len(groups := runs([target, source := step.loads[0]], order)) < 3:
        return order
    line_bytes = math.prod(step.shape[axis] for axis in groups[-1]) * step.stores[0].term.dtype.itemsize
    last, other = groups[-1][-1], memory_order(source)
    in_lines = source.strides[last] == target.strides[last] == 1 and line_bytes >= LINE_BYTES
    # Each stream keeps a page of the target in use, which matters if that is a file.
    streams = math.prod(
        step.shape[x] for x in other[other.index(groups[-2][-1]) + 1 :] if x not in groups[-1]
    )
    return other if in_lines and streams <= BAND and source.footprint == step.size else order


def emit(builder: Builder, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Chunk(builder)
    blocks = frame.words(Blocks)
    top = Point(frame, formula, operands)
    for item in frame.items():
        first_row, last_row, first_column, last_column = blocks.bounds(item)
        for _, offsets in top.space.rows(first_row, last_row):
            top.at_row(offsets).finish_row(first_column, last_column)
