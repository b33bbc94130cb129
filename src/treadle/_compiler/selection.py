"""The first or last few of a sort, without the sort."""

import math

from treadle._graph import dtypes
from treadle._graph.elementwise import NOT_EQUAL, where
from treadle._graph.indexing import Gather, indices_along
from treadle._graph.movement import Concat, Iota, broadcast, move_axis, narrow, reshape
from treadle._graph.node import Node
from treadle._graph.reduction import ArgSort, Reduce, Sort
from treadle._graph.sizes import counted, late

SMALLEST_BLOCK = 16
LARGEST_BLOCK = 1 << 14


def pays(size: int, count: int) -> bool:
    return size >= SMALLEST_BLOCK * max(4 * count, 32)


def select(operation: Sort | ArgSort, x: Node, count: int, last: bool) -> Node:
    """The first `count` results along the axis, or the `last`."""
    x = move_axis(x, operation.axis, -1)
    places = _places(x, count, last)
    return move_axis(places if isinstance(operation, ArgSort) else _take(x, places), -1, operation.axis)


def _take(x: Node, places: Node) -> Node:
    return Gather()(x, *indices_along(places, x.ndim - 1))


def _places(x: Node, count: int, last: bool) -> Node:
    """They lie in the `count` blocks whose own extremes go furthest, or after the last whole block."""
    *batch, size = x.shape
    axis = len(batch)
    if not pays(size, count):
        return narrow(ArgSort(axis)(x), axis, counted(size - count if last else 0, count))
    block = _block(size, count)
    whole = size - size % block
    blocks = reshape(narrow(x, axis, counted(0, whole)), (*batch, size // block, block))
    extremes = Reduce("maximum", (axis + 1,))(blocks) if last else _least(blocks)
    chosen = Sort(axis)(_places(reshape(extremes, blocks.shape[:-1]), count, last))  # so ties stay in order
    places = reshape(reshape(chosen, (*batch, count, 1)) * block + Iota(block)(), (*batch, count * block))
    if whole < size:
        places = Concat(axis)(places, broadcast(Iota(size - whole)() + whole, (*batch, size - whole)))
    return _take(places, _places(_take(x, places), count, last))


@late
def _block(size: int, count: int) -> int:
    return min(max(math.isqrt(size // count) // SMALLEST_BLOCK, 1) * SMALLEST_BLOCK, LARGEST_BLOCK)


def _least(x: Node) -> Node:
    """NaN sorts last, so unlike a minimum, this is NaN only for a line that holds nothing else."""
    least = Reduce("minimum", (x.ndim - 1,))
    if not dtypes.is_float(x.dtype):
        return least(x)
    missing = NOT_EQUAL(x, x)
    return where(least(missing), math.nan, least(where(missing, math.inf, x)))
