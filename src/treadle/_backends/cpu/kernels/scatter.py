"""Writes at positions that come from data. Threads share out columns, so each place sees them in order."""

from treadle._backends.codegen import elements
from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels.blocks import Blocks, cut
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.steps import Step
from treadle._graph.dtypes import DType, int64
from treadle._graph.indexing import Scatter
from treadle._graph.sizes import ceiling, late

STRIP = 64
MOST_VALUES = 1 << 24
"""Beyond this, the items are blocks of rows instead, which run in order and can be interrupted."""


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    assert isinstance(step.operation, Scatter)
    (offsets, values), (destination, result) = step.operands, step.stores[0]
    rows, columns = values.shape
    serial, height, width = _blocking(rows, columns)
    blocks = cut(rows, columns, height, width, False)
    lanes = target.vector_bytes // 4 if columns != 1 else 1
    arguments = [*blocks, *locate(destination), *locate(offsets), *locate(values)]
    kernel = code(emit, target, step.operation.kind, result.dtype, lanes)
    return Launch(kernel, arguments, blocks.items, 4 * rows * ceiling(columns, lanes), serial=serial)


@late
def _blocking(rows: int, columns: int) -> tuple[bool, int, int]:
    if rows * columns > MOST_VALUES:
        return True, ceiling(1 << 16, columns), columns
    return False, rows, balanced(columns, max(STRIP, columns // 16), STRIP)


def emit(builder: Builder, kind: str, dtype: DType, lanes: int) -> None:
    frame = Chunk(builder)
    blocks = frame.words(Blocks)
    destination, offsets, values = frame.address(dtype), frame.address(int64), frame.address(dtype)
    for item in frame.items():
        first_row, last_row, first_column, last_column = blocks.bounds(item)
        for row in builder.loop(first_row, last_row):
            source, place = values + row * blocks.columns, destination + offsets[row]
            for column, mask in builder.vectors(first_column, last_column, lanes):
                elements.scatter(kind, dtype, place + column, (source + column).load(lanes, mask), mask)
