"""A shallow product with a cheap epilogue, whose whole tiles go through that while they are in registers.

Their stores then overlap with the next tile's sums, which at a depth of 16 saves a third of the time.
The sums and the epilogue are the usual ones, so no bit changes.
"""

from typing import NamedTuple

from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.formula import Formula, Point
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import Offsets
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value
from treadle._backends.cpu.kernels import multiply
from treadle._compiler.encodings import Quads
from treadle._compiler.operations import Contract
from treadle._compiler.steps import Step

DEEPEST = 256
MOST_CYCLES = 24
FEWEST_POINTS = 1 << 14
"""Fewer would never repay compiling the epilogue once for each sum of a tile."""


class Tile(NamedTuple):
    rows: int
    vectors: int
    encoding: Quads | None


def tile_for(step: Step, formula: Formula, depth: int, spaced_rows: int, target: Target) -> Tile | None:
    """Or None, if it would not pay. `spaced_rows` is how many at a time are evenly spaced."""
    operation, b = step.operation, step.operands[1]
    assert isinstance(operation, Contract) and b.storage is not None
    width, encoding = b.shape[-1], operation.encoding
    if operation.absorbing or not isinstance(encoding, Quads | None) or b.storage.dtype.itemsize != 4:
        return None
    if type(width) is not int or type(depth) is not int or depth > DEEPEST or step.size < FEWEST_POINTS:
        return None
    vectors = 4 * width // target.vector_bytes
    cheap = formula.cycles <= MOST_CYCLES and 4 * formula.lanes(target) == target.vector_bytes
    rows = target.tile_rows[vectors - 1]
    return Tile(rows, vectors, encoding) if cheap and spaced_rows >= 4 * rows else None


def finish_tiles(
    tile: Tile,
    product: multiply.Product,
    ahead: Variable[Pointer],
    top: Point,
    offsets: Offsets,
    column: Value,
) -> None:
    """The product's rows, which are evenly spaced from `offsets` on, and are whole tiles."""
    for first in top.builder.loop(0, product.row_count, tile.rows):
        vectors = (top.lanes,) * tile.vectors
        sums = multiply.sum_tile(product, first, tile.rows, vectors, ahead, encoding=tile.encoding)
        for row, totals in enumerate(sums):
            point = top.at_row(top.space.advance(offsets, first + row))
            point.hoist()
            for vector, total in enumerate(totals):
                point.at_column(column + vector * top.lanes, None).finish(total)
