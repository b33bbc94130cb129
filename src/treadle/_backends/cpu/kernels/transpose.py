"""Copies that change which axis is contiguous, in square tiles that are turned in registers."""

from typing import NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import Operand, Space, arrange
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum
from treadle._backends.cpu.kernels.blocks import Blocks, cut
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.steps import Step
from treadle._compiler.views import memory_order, runs
from treadle._graph.dtypes import float32

BLOCK = 64
TOO_SHORT = (1, 2)


class _Lines(NamedTuple):
    """A tile takes at most a vector's length of them."""

    first: Pointer
    stride: Value
    left: Value


def prepare(step: Step, locate: Locate, target: Target) -> Launch | None:
    """None unless the step is such a copy, of 4-byte elements."""
    if not step.copies or step.stores[0].term.dtype.itemsize != 4:
        return None
    views = [step.stores[0].view, step.loads[0]]
    *outer, columns = runs(views, memory_order(views[0])) or [[]]
    rows = next((run for run in outer if views[1].strides[run[-1]] == 1), None)
    if rows is None or views[0].strides[columns[-1]] != 1 or views[1].strides[columns[-1]] in (0, 1):
        return None
    grid = arrange(views, locate, [axis for run in outer if run is not rows for axis in run] + rows, columns)
    if grid.columns in TOO_SHORT or grid.arguments[0] in TOO_SHORT:
        return None
    blocks = cut(grid.rows, grid.columns, BLOCK, BLOCK, True)
    return Launch(code(emit, target), [*blocks, *grid.arguments], blocks.items, step.size // 2)


def emit(builder: Builder) -> None:
    frame = Chunk(builder)
    blocks = frame.words(Blocks)
    space = Space(frame, [Operand(float32, "adjacent", False), Operand(float32, "strided", False)])
    lanes = builder.target.vector_bytes // 4
    for item in frame.items():
        first_row, last_row, first_column, last_column = blocks.bounds(item)
        for _, count, offsets in space.stretches(first_row, last_row):
            target, source = (space.pointer(n) + offsets[n] for n in range(2))
            target_stride, source_stride = space.row_strides[0], space.column_strides[1]
            for column in builder.loop(first_column, last_column, lanes):
                for row in builder.loop(0, count, lanes):
                    _move_tile(
                        _Lines(source + (column * source_stride + row), source_stride, last_column - column),
                        _Lines(target + (row * target_stride + column), target_stride, count - row),
                    )


def _move_tile(source: _Lines, target: _Lines) -> None:
    builder = source.left.builder
    lanes = builder.target.vector_bytes // 4
    whole = minimum(source.left, target.left) >= lanes
    with builder.when(whole):  # masked stores are slow in AVX2, above all on AMD's
        tile = _turned([line.load(lanes) for line in source.first.spaced(source.stride, lanes)])
        for line, vector in zip(target.first.spaced(target.stride, lanes), tile, strict=True):
            line.store(vector)
    with builder.when(~whole):
        # Vectors past the last line repeat it, which keeps the loads in bounds.
        lines = [source.first + minimum(source.left - 1, n) * source.stride for n in range(lanes)]
        loaded, stored = (builder.first_lanes(x.left, lanes) for x in (target, source))
        for number, vector in enumerate(_turned([line.load(lanes, loaded) for line in lines])):
            with builder.when(target.left > number):
                (target.first + target.stride * number).store(vector, stored)


def _turned(tile: list[Value]) -> list[Value]:
    """Swap the off-diagonal blocks of size 1, then 2, 4, ...: each is one shuffle for each vector."""
    lanes, size = len(tile), 1
    while size < lanes:
        upper = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        tile = [tile[n & ~size].shuffle(lower if n & size else upper, tile[n | size]) for n in range(lanes)]
        size *= 2
    return tile
