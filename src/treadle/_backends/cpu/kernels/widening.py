"""Narrow weights as plain floats, a block at a time. With many rows, that beats widening them in each tile.

The floats and the order of their sums are those of the encoding's own routine, so no bit changes.
"""

from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Frame
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value
from treadle._backends.cpu.kernels import multiply
from treadle._backends.cpu.kernels.encodings import terms
from treadle._backends.cpu.launch import Table, code
from treadle._compiler.encodings import Blocks, Halves
from treadle._graph.dtypes import float32, int64, uint8
from treadle._graph.sizes import late

FEWEST_TILES = 2
"""Down a block of rows. One alone does not repay the stores."""


class Sizes(NamedTuple):
    wanted: Any
    terms: Any
    rows: Any
    """Of the encoding."""
    width: Any


def prepare(
    target: Target, encoding: Halves | Blocks, row_block: int, depth: int, width: int, columns: int
) -> list[int | Table]:
    """The arguments that `Widener` reads. `depth` counts the encoding's groups."""
    wanted = _wanted(row_block, multiply.height(target, float32, width))
    sizes = Sizes(wanted, encoding.terms, encoding.rows, width)
    depths = multiply.offsets((depth * encoding.terms,), (1,))
    return [*sizes, depths, code(emit, target, encoding), *multiply.routines(target, float32, width, columns)]


@late
def _wanted(rows: int, height: int) -> int:
    return int(rows >= FEWEST_TILES * height)


class Widener:
    def __init__(self, frame: Frame, room: Pointer) -> None:
        self._builder, self._room = frame.builder, room
        self._sizes, self._depths = frame.words(Sizes), frame.pointer(int64)
        self._widen, self._full_routine, self._last_routine = (frame.pointer(uint8) for _ in range(3))

    def multiply(self, routine: Pointer, product: multiply.Product, start: Value, is_last: Value) -> None:
        """Call the encoding's `routine`, or do the same on floats. The product begins at group `start`."""
        builder, sizes = self._builder, self._sizes
        with builder.when(sizes.wanted.equals(0)):
            builder.perform(routine, *product)
        with builder.when(sizes.wanted.differs(0)):
            builder.perform(self._widen, product.b, self._room, product.depth, sizes.width)
            plain = product._replace(
                b=self._room,
                depths=self._depths + start * sizes.terms,
                depth=product.depth * sizes.terms,
                b_stride=sizes.width,
                pace=(product.pace * sizes.rows + sizes.terms - 1) / sizes.terms,
            )
            builder.perform(self._full_routine.unless(is_last, self._last_routine), *plain)


def emit(builder: Builder, encoding: Halves | Blocks) -> None:
    words, floats = builder.pointer_parameter(float32), builder.pointer_parameter(float32)
    groups, width = builder.integer_parameter(), builder.integer_parameter()
    lanes = builder.target.vector_bytes // 4
    for group in builder.loop(0, groups):
        for column in builder.loop(0, width, lanes):
            source = words + (group * encoding.rows * width + column)
            for number, (row,) in terms(source, [lanes], width, encoding, unrolled=True):
                (floats + ((group * encoding.terms + number) * width + column)).store(row)
