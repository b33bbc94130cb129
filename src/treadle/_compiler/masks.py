"""Finding, for each row of attention, the column from which on its mask hides everything.

A chain then leaves those columns out. Their weights would be exactly zero, so no finite result changes.
"""

from collections.abc import Sequence

from treadle._compiler.operations import Limited
from treadle._graph.composites import Attention, MaskedScores, Softmax
from treadle._graph.dtypes import float32, int64
from treadle._graph.elementwise import ADD, DIVIDE, MULTIPLY, NOT_EQUAL, Where, where
from treadle._graph.matmul import Matmul
from treadle._graph.movement import positions
from treadle._graph.node import Node, constant
from treadle._graph.reduction import Reduce
from treadle._graph.sizes import Size, same, unguarded
from treadle._graph.walk import rebuild, topological

HIDDEN, SEEN = -1e38, -1e30
"""No score lifts a bias of the first, such as the lowest float, to within reach of one above the second."""
FEWEST_ROWS, FEWEST_COLUMNS = 8, 128


def limit_attention(outputs: Sequence[Node]) -> list[Node]:
    found = any(isinstance(x.operation, Attention | Softmax) for x in topological(outputs))
    return rebuild(outputs, _limited) if found else list(outputs)


def _limited(node: Node) -> Node:
    if isinstance(node.operation, Attention):
        node = node.operation.expand(*node.inputs)
    if not isinstance(node.operation, Matmul) or node.dtype != float32:
        return node
    weights, values = node.inputs
    softmax = _without_guard(weights)
    if not isinstance(softmax.operation, Softmax) or softmax.operation.axis != softmax.ndim - 1:
        return node
    pairs = zip(weights.shape[-2:], (FEWEST_ROWS, FEWEST_COLUMNS), strict=True)
    if any(type(size) is not Size and size < fewest for size, fewest in pairs):
        return node
    bias = _bias(softmax.inputs[0])
    with unguarded():
        if bias is None or bias.shape[-1:] != weights.shape[-1:] or bias.size == weights.size:
            return node
    last, anywhere = bias.ndim - 1, Reduce("maximum", (bias.ndim - 1,))
    ends = anywhere(where(bias < HIDDEN, constant(0, int64), positions(bias.shape, last) + 1))
    # A row that sees nothing may be weighed evenly.
    return node.operation(Limited()(weights, where(anywhere(bias > SEEN), ends, bias.shape[-1])), values)


def _without_guard(weights: Node) -> Node:
    """Exporters write `where(isnan(weights), 0, weights)`."""
    if isinstance(weights.operation, Where):
        condition, _, kept = weights.inputs
        if condition.operation is NOT_EQUAL and condition.inputs == (kept, kept):
            return kept
    return weights


def _bias(scores: Node, depth: int = 6) -> Node | None:
    """What the scores would be if their product were zero. None unless they are a product and biases."""
    operation, inputs = scores.operation, scores.inputs
    if isinstance(operation, Matmul | MaskedScores):
        return constant(0, scores.dtype)
    if not depth:
        return None
    if operation in (MULTIPLY, DIVIDE) and same(inputs[1].size, 1):
        inner = _bias(inputs[0], depth - 1)
        return inner if inner and inner.buffer else None
    for side in (0, 1) if operation is ADD else (2, 1) if isinstance(operation, Where) else ():
        if inner := _bias(inputs[side], depth - 1):
            return operation(*inputs[:side], inner, *inputs[side + 1 :])
    return None
