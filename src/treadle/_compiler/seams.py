"""Reading a large concatenation or assignment in place, instead of assembling it first.

Each element is chosen, by its position, from the part that holds it.
"""

import functools
import operator
from collections.abc import Sequence

from treadle._graph.elementwise import EQUAL, FLOOR_DIVIDE, MAXIMUM, MINIMUM, Pointwise, where
from treadle._graph.indexing import Gather
from treadle._graph.movement import Concat, Movement, Region, Update, along, positions
from treadle._graph.node import LARGE, Node
from treadle._graph.reduction import Reduce
from treadle._graph.sizes import length
from treadle._graph.walk import rebuild, topological
from treadle._graph.windows import Unfold

MOST_PARTS = 8


def read_through_seams(outputs: Sequence[Node]) -> list[Node]:
    order = topological(outputs)
    if not any(isinstance(node.operation, Concat | Update) and node.nbytes >= LARGE for node in order):
        return list(outputs)
    # What has to be in memory anyway is better assembled there.
    in_memory = set(outputs)
    for node in reversed(order):
        operation = node.operation
        passes_on = isinstance(operation, Movement | Update | Concat) and node in in_memory
        streams = isinstance(operation, Pointwise | Reduce | Gather | Movement | Update | Concat)
        if passes_on or not streams or isinstance(operation, Unfold):
            in_memory.update(node.inputs)
    streamed = (node not in in_memory and node.nbytes >= LARGE for node in order)

    def rule(node: Node) -> Node:
        if not next(streamed) or len(node.inputs) > MOST_PARTS:
            return node
        match node.operation, node.inputs:
            case Update(region), (base, values):
                return _overlay(base, values, region, node)
            case Concat(axis) as concat, parts:
                regions = [along(node.shape, axis, span) for span in concat.spans(parts)]
                result = _spread(parts[0], regions[0], node)[0]
                for part, region in zip(parts[1:], regions[1:], strict=True):
                    result = _overlay(result, part, region, node)
                return result
        return node

    return rebuild(outputs, rule)


def _overlay(base: Node, part: Node, region: Region, like: Node) -> Node:
    values, inside = _spread(part, region, like)
    return where(functools.reduce(operator.and_, inside), values, base)


def _spread(part: Node, region: Region, like: Node) -> tuple[Node, list[Node]]:
    """At each position of `like`: the nearest element of `part`, and for each axis whether it is there."""
    indices, inside = [], []
    for axis, span in enumerate(region):
        offset = positions(like.shape, axis) - span.start
        index = offset if span.step == 1 else FLOOR_DIVIDE(offset, span.step)
        indices.append(MINIMUM(MAXIMUM(index, 0), length(span) - 1))
        inside.append(EQUAL(indices[-1] * span.step, offset))
    return Gather()(part, *indices), inside
