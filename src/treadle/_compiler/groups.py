"""Products whose right operand repeats along a batch axis, as the keys and values of grouped heads do.

Merging the repeats into that axis would take a copy. So the left operand's axis is split instead.
"""

import math
from typing import NamedTuple

from treadle._graph.elementwise import Pointwise
from treadle._graph.matmul import Matmul
from treadle._graph.movement import Broadcast, Reshape, Transpose, reshape
from treadle._graph.node import Node
from treadle._graph.shapes import with_axis, with_rank
from treadle._graph.sizes import same

FEW_ROWS = 2
"""So few rows do not repay packing the right operand."""


class _Repeated(NamedTuple):
    """`[..., groups * count, rows, columns]`, as `[..., groups, 1, rows, columns]`."""

    once: Node
    spread: Node
    """With `count` for the 1, and computed for each repeat, so that nothing on the way is stored."""
    transposed: bool


def read_groups_in_place(node: Node) -> Node:
    if not isinstance(node.operation, Matmul) or not (found := _repeated(node.inputs[1])):
        return node
    a, split = node.inputs[0], found.spread.shape[-4:-2]
    if a.ndim < 3 or not same(a.shape[-3], math.prod(split)):
        return node
    b = found.spread if found.transposed and a.shape[-2] <= FEW_ROWS else found.once
    return reshape(node.operation(reshape(a, (*a.shape[:-3], *split, *a.shape[-2:])), b), node.shape)


def _repeated(x: Node, depth: int = 4) -> _Repeated | None:
    if x.ndim < 3 or not x.inputs or not depth:
        return None
    operation, (source, *others) = x.operation, x.inputs
    if (
        isinstance(operation, Reshape)
        and isinstance(source.operation, Broadcast)
        and source.ndim == x.ndim + 1
    ):
        own = with_rank(source.inputs[0].shape, source.ndim)
        merged = (*source.shape[:-4], math.prod(source.shape[-4:-2]), *source.shape[-2:])
        if same(merged, x.shape) and same(own, with_axis(source.shape, source.ndim - 3, 1)):
            return _Repeated(reshape(source.inputs[0], own), source, False)
    elif operation == Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)):
        if found := _repeated(source, depth - 1):
            swap = Transpose((*range(x.ndim - 1), x.ndim, x.ndim - 1))
            return _Repeated(swap(found.once), swap(found.spread), not found.transposed)
    elif isinstance(operation, Pointwise) and source.ndim == x.ndim:
        scalars = all(same(y.size, 1) for y in others)
        if scalars and (found := _repeated(source, depth - 1)):
            return found._replace(
                once=operation(found.once, *others), spread=operation(found.spread, *others)
            )
    return None
