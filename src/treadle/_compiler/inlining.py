"""Deciding which values are stored, and which are computed inside the steps that read them."""

import math
from collections.abc import Hashable, Sequence

from treadle._graph.elementwise import Pointwise
from treadle._graph.indexing import CheckIndex, Gather
from treadle._graph.movement import Iota, Movement
from treadle._graph.node import LARGE, Node
from treadle._graph.sizes import same
from treadle._graph.windows import Unfold

MOST_PLACES = 4
DEEPEST = 64
"""Bounds the size of a kernel, and so the time to compile it."""
CHEAPEST_PATTERN = 3
GATHER_COST = 4
"""Of a gathered load, in plain ones."""
LARGE_PLACES = 16


def must_store(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """A value is inlined unless more elements of it would be computed than it has.

    So a chain or diamond of operations becomes one term, and of `exp(x)[-1]` one element is computed;
    but what is broadcast, or read by two steps, is stored.
    """
    patterns = _patterns(order)
    # A *place* is a step, and the path of movement from it. It maps to the points that are computed there.
    places: dict[Node, dict[Hashable, int]] = {node: {} for node in order}
    depth = dict.fromkeys(order, 0)
    stored = set(outputs)
    for node in reversed(order):
        operation, here = node.operation, places.pop(node)
        if (
            isinstance(operation, Pointwise | Gather)
            and node not in patterns
            and _wasteful(node, list(here.values()), depth[node])
        ):
            stored.add(node)
        if node in stored:
            here, depth[node] = {node: node.size}, 0
        if isinstance(operation, Movement):
            here = {
                (node, number): points
                for number, points in enumerate(list(here.values())[: LARGE_PLACES + 1])
            }
        inlines = isinstance(operation, Pointwise | Gather | Movement) and not isinstance(operation, Unfold)
        for position, source in enumerate(node.inputs):
            if inlines:
                through = here
                if isinstance(operation, Gather) and position == 0:
                    weight = 1 if source.nbytes >= LARGE else GATHER_COST
                    through = {(node, number): weight * points for number, points in enumerate(here.values())}
                places[source].update(through)
                depth[source] = max(depth[source], depth[node] + 1)
            else:
                places[source][node, position] = source.size
    return stored | _summaries(order, stored)


def _summaries(order: Sequence[Node], stored: set[Node]) -> set[Node]:
    """Functions of one array, such as an activation's slope, that a later step would make of several values.

    Stored, each fuses with the step that makes the array, which then need not store those others.
    """
    source: dict[Node, Node] = {}
    loads: dict[Node, set[Node]] = {}
    found: set[Node] = set()
    for node in order:
        inputs = [x for x in node.inputs if x.ndim and same(x.shape, node.shape)]
        source[node], loads[node] = node, {node}
        if not isinstance(node.operation, Pointwise) or not inputs:
            continue
        if len({source[x] for x in inputs}) > 1:
            found.update(x for x in inputs if len(loads[x]) > 1 and x.nbytes < LARGE)
            continue
        source[node] = source[inputs[0]]
        if node not in stored:
            loads[node] = set().union(*[loads[x] for x in inputs])
    return found


def _wasteful(node: Node, points: list[int], depth: int) -> bool:
    if node.nbytes >= LARGE:  # a few times over is still cheaper than a trip to the disk
        return sum(points) > LARGE_PLACES * node.size or len(points) > LARGE_PLACES or depth >= 8 * DEEPEST
    return sum(points) > node.size or len(points) > MOST_PLACES or depth >= DEEPEST


def _patterns(order: Sequence[Node]) -> set[Node]:
    """Values made of positions and scalars in a few cheap operations, such as a causal mask."""
    cost: dict[Node, float] = {}
    for node in order:
        operation = node.operation
        if isinstance(operation, Iota) or (not node.inputs and node.size == 1):
            cost[node] = 0
        elif isinstance(operation, Pointwise | Movement) and operation.exact:
            total = sum(cost.get(x, math.inf) for x in node.inputs) + isinstance(operation, Pointwise)
            if total <= (CHEAPEST_PATTERN if node.size > 1 else 0) and not isinstance(operation, CheckIndex):
                cost[node] = total
    return set(cost)
