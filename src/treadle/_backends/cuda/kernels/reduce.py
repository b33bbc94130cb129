"""Folds. A warp shares each row of a "row" step; a thread goes down one column of a "reduce" step."""

from collections.abc import Iterator

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.conversions import decode, encode, in_memory
from treadle._backends.codegen.formula import Formula, Instruction, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.passes import Passes, combine
from treadle._backends.codegen.space import Operand, arrange, arrange_like_first, divide
from treadle._backends.codegen.values import Value, select
from treadle._backends.cuda.launch import WARP, Launch, Thread, code
from treadle._compiler.steps import Step
from treadle._compiler.views import memory_order
from treadle._graph.dtypes import uint32, uint64, unsigned
from treadle._graph.sizes import late


def prepare(step: Step, locate: Locate) -> Launch:
    formula, views = formula_of(step)
    last, depth = len(step.shape) - 1, step.shape[-1]
    kept = [axis for axis in memory_order(views[0]) if axis != last]
    if step.kind == "row":
        grid, team = arrange(views, locate, kept, [last]), int(_team(depth))  # which orders the sum
        return Launch(
            code(emit_rows, formula, grid.operands, team), grid.rows * team, [depth, *grid.arguments]
        )
    grid = arrange_like_first(views, locate, kept, last)
    arguments = [depth, grid.columns, *grid.arguments]
    return Launch(code(emit_columns, formula, grid.operands), grid.rows * grid.columns, arguments)


@late
def _team(depth: int) -> int:
    return WARP if depth > WARP // 2 else 1


def emit_rows(builder: Builder, formula: Formula, operands: tuple[Operand, ...], team: int) -> None:
    frame = Thread(builder)
    for item in frame.item():
        columns, top = frame.word(), Point(frame, formula, operands)
        number, lane = divide(item, item.like(team))
        row = top.at_row(top.space.row(number))

        def along(
            row: Point = row, lane: Value = lane, end: Value = columns
        ) -> Iterator[tuple[Point, Value]]:
            for column in builder.loop(lane, end, team):
                yield row.at_column(column, None), column

        def across(fold: Instruction, total: Value, lane: Value = lane) -> Value:
            for bit in reversed(range(team.bit_length() - 1)):
                # Both lanes put the same operand first, so that they agree on the sign of a zero.
                other, upper = _traded(total, 1 << bit), (lane & 1 << bit).differs(0)
                total = combine(fold, select(upper, other, total), select(upper, total, other))
            return total

        moving = [n for n, x in enumerate(operands) if x.lanes in ("adjacent", "strided")]
        Passes(formula).emit(row, along, moving, across, stashes=None)


def emit_columns(builder: Builder, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Thread(builder)
    for item in frame.item():
        depth, (row, column) = frame.word(), divide(item, frame.word())
        top = Point(frame, formula, operands)
        start = top.at_row(top.space.row(row)).at_column(column, None)

        def down(start: Point = start, end: Value = depth) -> Iterator[tuple[Point, Value]]:
            for level in builder.loop(0, end):
                yield start.at_depth(level), level

        Passes(formula).emit(start, down, [n for n, x in enumerate(operands) if x.deep], None, stashes=None)


def _traded(x: Value, distance: int) -> Value:
    """The value in the lane whose number differs by these bits. A warp trades 32 bits at a time."""

    def word(bits: Value) -> Value:
        arguments = "i32 -1", bits.to(uint32), f"i32 {distance}", f"i32 {WARP - 1}"
        return x.builder.call("llvm.nvvm.shfl.sync.bfly.i32", uint32, 1, *arguments).to(bits.dtype)

    bits = encode(x, x.dtype).view(unsigned(x.dtype))
    bits = word(bits >> 32) << 32 | word(bits) if bits.dtype == uint64 else word(bits)
    return decode(bits.view(in_memory(x.dtype)), x.dtype)
