"""Writes at positions that come from data, in order and without atomics, so that every run agrees.

Each position has an *owner*, by a hash. A thread reads all the positions, and does its owner's in one column.
"""

from typing import Any, NamedTuple

from treadle._backends.codegen import elements
from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import divide
from treadle._backends.cuda.launch import Launch, Thread, code
from treadle._compiler.steps import Step
from treadle._graph.dtypes import DType, int64
from treadle._graph.indexing import Scatter
from treadle._graph.sizes import late

MOST_THREADS = 1 << 16
"""More owners would only add to the reading."""
GOLDEN = 0x9E3779B9


class Sizes(NamedTuple):
    rows: Any
    columns: Any
    owners: Any
    """A power of two."""


def prepare(step: Step, locate: Locate) -> Launch:
    assert isinstance(step.operation, Scatter)
    (offsets, values), (destination, result) = step.operands, step.stores[0]
    rows, columns = values.shape
    sizes = Sizes(rows, columns, _owners(rows, columns))
    arguments = [*sizes, *locate(destination), *locate(offsets), *locate(values)]
    return Launch(code(emit, step.operation.kind, result.dtype), sizes.owners * columns, arguments)


@late
def _owners(rows: int, columns: int) -> int:
    return 1 << min(rows // 2, MOST_THREADS // columns // 2).bit_length()


def emit(builder: Builder, kind: str, dtype: DType) -> None:
    frame = Thread(builder)
    for item in frame.item():
        sizes = frame.words(Sizes)
        destination, offsets, values = frame.address(dtype), frame.address(int64), frame.address(dtype)
        owner, column = divide(item, sizes.columns)
        for row in builder.loop(0, sizes.rows):
            offset = offsets[row]
            with builder.when((offset * GOLDEN >> 16 & sizes.owners - 1).equals(owner)):
                place = destination + (offset + column)
                elements.scatter(kind, dtype, place, values[row * sizes.columns + column], None)
