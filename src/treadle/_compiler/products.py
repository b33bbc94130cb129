"""Lowering a sum of products to packed tiles. Matmul and most convolutions end up here."""

import math

from treadle._compiler.groups import FEW_ROWS
from treadle._compiler.operations import Contiguous, Contract, Machine, Pack
from treadle._graph.absorbing import Absorbing, AbsorbingMultiply
from treadle._graph.dtypes import is_float
from treadle._graph.elementwise import ABS, NOT_EQUAL, where
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import broadcast, move_axis, narrow, reshape, transpose
from treadle._graph.node import SMALL, Node
from treadle._graph.reduction import Reduce, total
from treadle._graph.shapes import inverse, with_rank
from treadle._graph.sizes import ceiling, counted, greatest, late, least

SHORTEST_PART = 1024
LONGEST_PART = 1 << 16


def matmul(a: Node, b: Node, machine: Machine, absorbing: Absorbing | None = None) -> Node:
    if absorbing and machine.accelerator:
        return _around_bad_values(a, b, machine, absorbing)
    rank = max(a.ndim, b.ndim)
    batch = with_rank(b.shape, rank)[:-2]
    a, b = reshape(a, with_rank(a.shape, rank)), reshape(b, (*batch, 1, *b.shape[-2:]))
    return contract(a, b, 1, machine, absorbing)


def _around_bad_values(a: Node, b: Node, machine: Machine, absorbing: Absorbing) -> Node:
    """A BLAS cannot skip terms, so it gets only finite ones. The others are then added to their readers."""
    (finite_b, bad_b), (finite_a, bad_a) = _parted(b), _parted(a)
    if absorbing == "left":  # weights, which keep an infinity's sign
        return matmul(a, finite_b, machine) + _reached(a, bad_b)
    reached = _reached(a, bad_b) + swap(_reached(swap(b), swap(bad_a)))
    return matmul(finite_a, finite_b, machine) + reached * 0


def _parted(x: Node) -> tuple[Node, Node]:
    finite = ABS(x) < math.inf
    return where(finite, x, 0), where(finite, 0, x)


def _reached(a: Node, bad: Node) -> Node:
    """The sum of all `bad` rows, for each row of `a` that reads one of them."""
    spoilt = swap(Reduce("maximum", (bad.ndim - 1,))(NOT_EQUAL(bad, 0)))
    reads = NOT_EQUAL(a, 0) & spoilt
    return where(Reduce("maximum", (reads.ndim - 1,))(reads), total(bad, (bad.ndim - 2,)), 0)


def contract(a: Node, b: Node, depth_axes: int, machine: Machine, absorbing: Absorbing | None = None) -> Node:
    """`[*rows, *depth]` times `[*batch, *depth, columns]`, where `batch` and `rows` have one rank."""
    lead, columns = a.ndim - depth_axes, b.shape[-1]
    depth = math.prod(a.shape[lead:])
    uses = math.prod(n for n, size in zip(a.shape[:lead], b.shape, strict=False) if size == 1)
    thin = columns == 1 or (b.fed and uses <= FEW_ROWS)  # nothing would repay packing
    # Small products keep one order, however they are sliced or transposed.
    unpacked = depth == 1 or (thin and (a.size > SMALL or b.size > SMALL))
    if unpacked or (machine.accelerator and not is_float(a.dtype)):
        terms = reshape(a, (*a.shape, 1)) * b
        if absorbing:  # at full size, the tests for zero are made in registers, and not stored
            terms = AbsorbingMultiply(absorbing).expand(*(broadcast(x, terms.shape) for x in terms.inputs))
        sums = total(terms, tuple(range(lead, a.ndim)) if depth > 1 else ())
        return reshape(sums, (*sums.shape[:lead], columns))
    # A long sum with few results leaves threads idle; in parts, it is also more exact.
    part = least(greatest(SHORTEST_PART, uses * columns // 16), LONGEST_PART // 2)
    if depth > (2 * part if b.fed else LONGEST_PART):
        return _in_parts(a, b, depth_axes, part, machine, absorbing)
    if machine.accelerator:
        return _as_matmul(a, b, lead)
    return Contract(depth_axes, columns, absorbing)(a, pack(b, depth_axes, uses if b.fed else None, machine))


def _as_matmul(a: Node, b: Node, lead: int) -> Node:
    """One batch of plain matrices. Where strides cannot say that, as for patches, a reshape gathers them."""
    batch = [axis for axis in range(lead) if b.shape[axis] > 1]
    order = [*batch, *(axis for axis in range(lead) if axis not in batch)]
    a = broadcast(a, (*map(max, a.shape[:lead], b.shape), *a.shape[lead:]))
    a = transpose(a, [*order, *range(lead, a.ndim)])
    count, depth = math.prod(b.shape[:lead]), math.prod(a.shape[lead:])
    b = reshape(b, (count, depth, b.shape[-1]))
    product = Matmul()(reshape(a, (count, a.size // count // depth, depth)), b if b.fed else Contiguous()(b))
    return transpose(reshape(product, (*a.shape[:lead], b.shape[-1])), [*inverse(order), lead])


def pack(b: Node, depth_axes: int, uses: int | None, machine: Machine) -> Node:
    lanes = machine.vector_bytes // b.dtype.itemsize
    return Pack(depth_axes, lanes * _panel_vectors(b.shape[-1], lanes, machine.widest_tile), lanes, uses)(b)


@late
def _panel_vectors(columns: int, lanes: int, most: int) -> int:
    vectors = ceiling(columns, lanes)
    return ceiling(vectors, ceiling(vectors, most))


@late
def _block(size: int, most: int) -> int:
    return next((n for n in range(most, most // 2, -1) if size % n == 0), max(most, 1))


def _in_parts(
    a: Node, b: Node, depth_axes: int, part: int, machine: Machine, absorbing: Absorbing | None
) -> Node:
    """Cut the first depth axis into blocks, multiply those as a batch, and add the results."""
    lead = a.ndim - depth_axes
    size = a.shape[lead]
    block = _block(size, part // math.prod(a.shape[lead + 1 :]))
    count, rest = divmod(size, block)

    def blocks(x: Node) -> Node:
        inner = (block,) if block > 1 else ()
        x = narrow(x, lead, counted(0, size - rest))
        return move_axis(reshape(x, (*x.shape[:lead], count, *inner, *x.shape[lead + 1 :])), lead, 0)

    parts = contract(blocks(a), blocks(b), depth_axes - (block == 1), machine, absorbing)
    result = reshape(total(parts, (0,) if count > 1 else ()), parts.shape[1:])
    if rest:
        last = counted(size - rest, rest)
        result += contract(narrow(a, lead, last), narrow(b, lead, last), depth_axes, machine, absorbing)
    return result
