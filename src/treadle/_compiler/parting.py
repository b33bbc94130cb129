"""Parting a loop's batch among the threads, which then take all their turns without meeting.

Only bodies that give the same bits for any number of rows are parted.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from treadle._graph.elementwise import Pointwise
from treadle._graph.loops import Draft, part_of
from treadle._graph.matmul import Matmul
from treadle._graph.movement import Broadcast, Concat, Reshape, Slice, Update, whole
from treadle._graph.node import Node, placeholder
from treadle._graph.shapes import with_rank
from treadle._graph.sizes import late, least, same
from treadle._graph.walk import topological

FEWEST_BYTES = 256
"""In a part of a carried value, lest threads write to one cache line."""
CACHED_BYTES, MANY_ROWS = 1 << 19, 12
"""Each thread reads all the weights. More than the first are repaid only by so many rows."""


def parted(draft: Draft, threads: int) -> Draft:
    """Or the same draft, if its rows depend on each other or are too few."""
    moving = [*draft.carried, *draft.scanned]
    if threads == 1 or draft.conditional or not draft.carried or not all(x.ndim > 1 for x in moving):
        return draft
    batch, order = moving[0].shape[0], topological(draft.outputs, draft.outside)
    changing = draft.changing(order)
    work = [x for x in order if x in changing and x.inputs]
    if not all(same(x.shape[:1], (batch,)) for x in changing) or not all(_by_rows(x, changing) for x in work):
        return draft
    if not changing.issuperset(draft.outputs):
        return draft
    weights = sum(x.inputs[1].nbytes for x in work if isinstance(x.operation, Matmul))
    row_bytes = functools.reduce(least, [math.prod(x.shape[1:]) * x.dtype.itemsize for x in draft.carried])
    if same(parts := _parts(batch, threads, row_bytes, weights), 1):
        return draft
    new = {x: placeholder(part_of(x.shape, parts), x.dtype) for x in moving}
    for node in work:
        new[node] = _for_part(node, new, batch // parts)
    carried = {new[x]: (first, new[after]) for x, (first, after) in draft.carried.items()}
    scanned = {new[x]: stack for x, stack in draft.scanned.items()}
    return replace(draft, carried=carried, scanned=scanned, rows=[new[x] for x in draft.rows], parts=parts)


@late
def _parts(batch: int, threads: int, row_bytes: int, weight_bytes: int) -> int:
    """Equal ones, for at least half of the threads. Otherwise, they all share each step."""
    most = min(
        threads,
        batch // (2 if weight_bytes <= CACHED_BYTES else MANY_ROWS),
        batch * row_bytes // FEWEST_BYTES,
    )
    return next((n for n in range(most, (threads - 1) // 2, -1) if batch % n == 0), 1)


def _by_rows(node: Node, changing: set[Node]) -> bool:
    """Whether each row comes from the same row of the changing inputs alone. All have as many rows."""
    operation, inputs = node.operation, node.inputs
    if isinstance(operation, Matmul):
        return inputs[1] not in changing and inputs[1].ndim == 2 and not same(node.shape[-1], 1)
    if isinstance(operation, Reshape):
        return True
    if isinstance(operation, Slice | Update):
        fits = same(operation.region[:1], whole(inputs[0].shape[:1]))
    else:
        fits = (
            operation.axis > 0
            if isinstance(operation, Concat)
            else isinstance(operation, Pointwise | Broadcast)
        )
    alike = (x.ndim == node.ndim if x in changing else _same_in_each_row(x, node.ndim) for x in inputs)
    return fits and not operation.can_fail and all(alike)


def _same_in_each_row(x: Node, rank: int) -> bool:
    source = x.inputs[0] if isinstance(x.operation, Broadcast) else x
    return same(with_rank(source.shape, rank)[0], 1)


def _for_part(node: Node, new: Mapping[Node, Node], rows: int) -> Node:
    def resized(x: Node) -> Node:
        spread = isinstance(x.operation, Broadcast) and x.ndim == node.ndim and not same(x.shape[0], 1)
        return Broadcast((rows, *x.shape[1:]))(x.inputs[0]) if spread else x

    operation = node.operation
    if isinstance(operation, Matmul):
        return operation(new[node.inputs[0]], node.inputs[1])
    if isinstance(operation, Reshape | Broadcast):
        operation = replace(operation, shape=(rows, *operation.shape[1:]))
    elif isinstance(operation, Slice | Update):
        operation = replace(operation, region=(*whole((rows,)), *operation.region[1:]))
    return operation(*[new[x] if x in new else resized(x) for x in node.inputs])
