"""Whether a value can be used where it lies, and how to lay it out if not."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from treadle._compiler.operations import Pack
from treadle._compiler.terms import Term, leading_view, views_of
from treadle._compiler.views import NeedsCopy, View, dense, innermost, memory_order, runs, view
from treadle._graph.movement import Region, whole
from treadle._graph.node import Shape
from treadle._graph.sizes import between

FEW_USES, MANY_USES = 16, 128
"""The rows that never repay packing, and those that always do."""
NEARBY_BYTES = 1 << 18
"""A panel that spans no more than this stays in the second-level cache wherever it lies."""


def order_for_reshape(x: View, shape: Shape) -> list[int]:
    """The layout nearest to that of `x` in which axes that the reshape merges are adjacent."""
    edges = [*itertools.accumulate(shape, operator.mul), math.prod(x.shape)]  # a set would miss equal sizes
    groups: list[list[int]] = [[]]
    for axis, covered in enumerate(itertools.accumulate(x.shape, operator.mul)):
        groups[-1].append(axis)
        if covered in edges:
            groups.append([])
    groups.pop()
    strides = tuple(
        min((abs(x.strides[axis]) for axis in group if x.strides[axis]), default=0) for group in groups
    )
    return [axis for index in memory_order(View(None, 0, strides, strides)) for axis in groups[index]]


def folds_as_if_row_major(term: Term, axes: Sequence[int]) -> bool:
    """Whether a fold over the term takes the order that it would over a row-major copy."""
    leader = leading_view(term)
    plain, ordered = dense(None, leader.shape), sorted(axes)
    return (
        all(stride >= 0 for stride in leader.strides)
        and memory_order(leader) == memory_order(plain)
        and innermost(leader) == innermost(plain)
        and runs(views_of([term]), ordered) == runs([plain], ordered)
    )


def around(region: Region, shape: Shape) -> Iterator[Region]:
    """Regions that cover all that `region` leaves out."""
    if any(span.step != 1 for span in region):
        yield whole(shape)
        return
    for axis, span in enumerate(region):
        for side in between(0, span.start), between(span.stop, shape[axis]):
            if side:
                yield (*region[:axis], side, *whole(shape[axis + 1 :]))


def as_panels(b: View, pack: Pack, shape: Shape) -> View | None:
    """`b` as panels where it lies, if tiles can read it there about as fast.

    The view's last panel may reach past the last column, but no tile reads that part.
    """
    if pack.uses is None or b.storage is None or b.strides[-1] != 1 or b.shape[-1] % pack.lanes:
        return None
    try:
        *batch, stride, _ = b.reshape((*shape[:-3], shape[-2], b.shape[-1])).strides
    except NeedsCopy:
        return None
    near = stride <= 2 * pack.width or stride * shape[-2] * b.storage.dtype.itemsize <= NEARBY_BYTES
    if stride == pack.width or pack.uses <= FEW_USES or (near and pack.uses < MANY_USES):
        return view(b.storage, b.offset, shape, (*batch, pack.width, stride, 1))
    return None


def as_matrices(x: View) -> tuple[bool, int, int] | None:
    """If a BLAS can read this batch: whether it lies by columns, and the strides of lines and matrices."""
    for by_columns, (lines, length), (gap, along) in (
        (False, x.shape[1:], x.strides[1:]),
        (True, x.shape[:0:-1], x.strides[:0:-1]),
    ):
        if x.strides[0] >= 0 and (along == 1 or length == 1) and (gap >= length or lines == 1):
            return by_columns, max(gap, length), x.strides[0]
    return None
