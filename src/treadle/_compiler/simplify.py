"""Rewrites that hold on every device."""

from collections.abc import Callable, Container, Hashable, Sequence

from treadle._compiler.groups import read_groups_in_place
from treadle._compiler.loops import refine
from treadle._compiler.masks import limit_attention
from treadle._compiler.narrowing import narrow_to_use
from treadle._compiler.operations import Limited
from treadle._compiler.seams import read_through_seams
from treadle._graph.composite import Composite
from treadle._graph.forest import Forest
from treadle._graph.graph import constant_key
from treadle._graph.host import HostCall
from treadle._graph.indexing import Scatter
from treadle._graph.loops import Loop
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import (
    Broadcast,
    Concat,
    Reshape,
    Slice,
    Transpose,
    Update,
    full,
    reshape,
    transpose,
    whole,
)
from treadle._graph.node import Node
from treadle._graph.reduction import Reduce, identity
from treadle._graph.sizes import same
from treadle._graph.walk import consumers, rebuild, topological
from treadle._graph.windows import Pool, PoolArgMax


def expand(node: Node) -> Node:
    """A composite's definition in primitives."""
    assert isinstance(node.operation, Composite)
    return rebuild([node.operation.expand(*node.inputs)], _simplified, node.inputs)[0]


def simplify(outputs: Sequence[Node]) -> list[Node]:
    outputs = share(rebuild(limit_attention(refine(outputs)), _simplified))
    if (narrowed := narrow_to_use(outputs)) != outputs:
        outputs = share(rebuild(narrowed, _simplified))
    return rebuild_alone(read_through_seams(outputs), _rewrite_product)


def _simplified(node: Node) -> Node:
    """Beyond this, no node is empty unless it is an output or feeds the host or a loop."""
    if not node.inputs:
        return node
    if node.size == 0:
        return full(node.shape, 0, node.dtype)
    operation, source = node.operation, node.inputs[0]
    match operation, source.operation:
        case Reshape() | Broadcast(), _ if same(node.shape, source.shape):
            return source
        case Slice(region), _ if same(region, whole(source.shape)):
            return source
        case Reshape(shape), Reshape():
            return reshape(source.inputs[0], shape)
        case Transpose(axes), Transpose(earlier):
            return transpose(source.inputs[0], [earlier[axis] for axis in axes])
        case Reduce(kind), _ if source.size == 0:
            return full(node.shape, identity(kind, node.dtype), node.dtype)
        case Reduce(), _ if source.size == node.size:
            return source
        case Update(region), _ if same(region, whole(node.shape)):
            return node.inputs[1]
        case Concat(), _:
            parts = [part for part in node.inputs if part.size]
            return parts[0] if len(parts) == 1 else node.with_inputs(parts)
        case Composite(), _ if source.size == 0 or not isinstance(operation, Forest | Pool | PoolArgMax):
            return expand(node)
    if isinstance(operation, HostCall | Loop) or all(x.size for x in node.inputs):
        return node
    # An empty operand of a write leaves the value as it was, and that of a product makes it zero.
    return source if isinstance(operation, Update | Scatter) else full(node.shape, 0, node.dtype)


def share(outputs: Sequence[Node]) -> list[Node]:
    """Make one node of those that compute the same thing."""
    seen: dict[Hashable, Node] = {}

    def first(node: Node) -> Node:
        return seen.setdefault(constant_key(node) if node.buffer else (node.operation, node.inputs), node)

    return rebuild(outputs, first)


def _rewrite_product(node: Node, alone: Container[Node]) -> Node:
    if isinstance(node.operation, Limited) and node.inputs[0] not in alone:
        return node.inputs[0]  # others read these weights too, so no chain can skip any
    return read_groups_in_place(_multiply_transposed(node, alone))


def _multiply_transposed(node: Node, alone: Container[Node]) -> Node:
    """`(a @ b).mT` is `b.mT @ a.mT`, which is stored the way it is read. Every Linear's gradient has one."""
    if node.operation != Transpose((1, 0)) or (source := node.inputs[0]) not in alone:
        return node
    cut = source.operation if isinstance(source.operation, Slice) else None
    product = source.inputs[0] if cut else source
    # A slice that takes everything at these sizes would not be here if they were fixed.
    if product.operation != Matmul() or product not in alone:
        return node
    if cut and cut.region != whole(product.shape):
        return node
    swapped = Matmul()(*[_simplified(swap(x)) for x in reversed(product.inputs)])
    return Slice(cut.region[::-1])(swapped) if cut else swapped


def rebuild_alone(outputs: Sequence[Node], rule: Callable[[Node, Container[Node]], Node]) -> list[Node]:
    """Like `rebuild`, but `rule` is also told which nodes have just one reader, and so may be absorbed."""
    order = topological(outputs)
    readers = consumers(order)
    wanted = set(outputs)
    # `rebuild` visits nodes in this same order.
    is_alone = (len(readers[node]) == 1 and node not in wanted for node in order)
    alone: set[Node] = set()

    def visit(node: Node) -> Node:
        new = rule(node, alone)
        if next(is_alone):
            alone.add(new)
        return new

    return rebuild(outputs, visit)
