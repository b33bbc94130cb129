"""Reverse-mode differentiation of a pending graph."""

from collections.abc import Sequence

from treadle._graph.dtypes import is_inexact
from treadle._graph.elementwise import cast
from treadle._graph.movement import Broadcast, Update, crop
from treadle._graph.node import Gradients, Node, Operation
from treadle._graph.reduction import sum_to
from treadle._graph.walk import topological


def pull_back(operation: Operation, cotangent: Node, result: Node, inputs: Sequence[Node]) -> Gradients:
    """Apply one derivative rule, and give each cotangent its input's shape and dtype.

    Rules may leave one broadcast, and widened: a half type has no room for their counts and sums.
    """
    parts = operation.gradient(cotangent, result, *inputs)
    return [
        cast(sum_to(part, x.shape), x.dtype) if part is not None and is_inexact(x.dtype) else None
        for part, x in zip(parts, inputs, strict=True)
    ]


def accumulate(total: Node, part: Node) -> Node:
    """Add cotangents. That of a slice is zero elsewhere, so n slices cost n small writes, not n full sums."""
    if isinstance(part.operation, Update) and _is_zero(part.inputs[0]):
        return part.operation(total, crop(total, part.operation.region) + cast(part.inputs[1], total.dtype))
    return total + cast(part, total.dtype)


def _is_zero(x: Node) -> bool:
    if isinstance(x.operation, Broadcast):
        x = x.inputs[0]
    return x.buffer is not None and x.size == 1 and x.buffer.on_host and not x.buffer.array.any()


def differentiate(result: Node, cotangent: Node, inputs: Sequence[Node]) -> Gradients:
    """The cotangents of distinct `inputs`, given that of a `result` computed from them."""
    stop = set(inputs)
    cotangents = {result: cotangent}
    for node in reversed(topological([result], stop)):
        if node in cotangents and node not in stop:
            parts = pull_back(node.operation, cotangents[node], node, node.inputs)
            for source, part in zip(node.inputs, parts, strict=True):
                if part is not None:
                    cotangents[source] = (
                        accumulate(cotangents[source], part) if source in cotangents else part
                    )
    return [cotangents.get(source) for source in inputs]
