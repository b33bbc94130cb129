"""Products with constant weights of 4, 8 or 16 bits, which stay so in memory and are widened in registers."""

import math

from treadle._compiler.encodings import FLOAT_OF_INTEGER, BlockQuads, Blocks, Encoding, Halves
from treadle._compiler.levels import Levels, bounds, levels_of
from treadle._compiler.operations import Contiguous, Contract, Machine
from treadle._compiler.products import LONGEST_PART, pack
from treadle._compiler.quantized import words
from treadle._graph.dtypes import HALVES, bfloat16, float32, int8, int32, uint8, uint16, uint32
from treadle._graph.elementwise import RIGHT_SHIFT, Bitcast, Cast, cast
from treadle._graph.movement import Concat, Movement, broadcast, move_axis, positions, reshape
from treadle._graph.node import SMALL, Node
from treadle._graph.reduction import total
from treadle._graph.sizes import same

LONGEST_BLOCK = 128
"""Scales that do not change are repeated this often."""
STREAMED_BYTES = 1 << 18
"""Smaller weights may stay in a cache, where their width matters little."""


def product(a: Node, b: Node, machine: Machine) -> Node | None:
    """`a @ b` in float32, if `b` is such a matrix."""
    if machine.accelerator or b.traced or b.ndim != 2 or b.size <= SMALL or b.shape[0] > LONGEST_PART:
        return None
    left = _signed_blocks(a)
    if not (found := _halves(b) or ((levels := levels_of(b)) and levels.scale and _blocks(levels, left))):
        return None
    encoding, rows = found
    packed = pack(reshape(Bitcast(float32)(rows), (1,) * (a.ndim - 1) + rows.shape), 1, None, machine)
    a = (
        _headed(left, encoding.size)
        if left and isinstance(encoding, BlockQuads)
        else Contiguous()(cast(a, float32))
    )
    return Contract(1, b.shape[1], encoding=encoding)(a, packed)


def _signed_blocks(a: Node) -> Levels | None:
    if not (levels := levels_of(a)) or levels.bytes.dtype != int8 or levels.zero or not levels.scale:
        return None
    by_row = zip(levels.scale.shape[:-1], a.shape, strict=False)
    return levels if all(same(n, 1) or same(n, rows) for n, rows in by_row) else None


def _halves(b: Node) -> tuple[Encoding, Node] | None:
    if b.shape[0] % 2:
        return None
    if isinstance(b.operation, Movement) and isinstance(b.inputs[0].operation, Cast) and b.dtype == float32:
        b = b.operation(b.inputs[0].inputs[0])
    elif isinstance(b.operation, Cast) and b.dtype == float32:
        b = b.inputs[0]
    elif _fits_bfloat16(b):
        return Halves(bfloat16), words(cast(RIGHT_SHIFT(Bitcast(uint32)(b), 16), uint16), 16)
    if b.dtype not in HALVES:
        return None
    return Halves(b.dtype), words(Bitcast(uint16)(b), 16)


def _fits_bfloat16(b: Node) -> bool:
    """Most language models are trained in it, and their float32 files are half zeros."""
    while isinstance(b.operation, Movement):
        b = b.inputs[0]
    if b.buffer is None or b.dtype != float32 or b.nbytes < STREAMED_BYTES:
        return False
    low_halves = b.buffer.array.reshape(-1).view(uint16)[::2]
    return not low_halves[:SMALL].any() and not low_halves.any()


def _blocks(levels: Levels, left: Levels | None) -> tuple[Encoding, Node] | None:
    """`left` is the other operand, if that is in blocks of signed bytes."""
    (depth, columns), (low, high) = levels.bytes.shape, map(int, bounds(levels.bytes))
    low = 0 if low >= 0 else -8 if low >= -8 and high < 8 else -128  # so that layers share their routines
    bits, zeros = 4 if high - low < 16 else 8, bounds(levels.zero) if levels.zero else (0, 0)
    size = math.gcd(depth, LONGEST_BLOCK, *[depth // x.shape[0] for x in levels[1:] if x])
    if size * bits % 32:
        return None

    def for_each_block(x: Node) -> Node:
        count = x.shape[0]
        spread = broadcast(reshape(x, (count, 1, x.shape[1])), (count, depth // count // size, columns))
        return Bitcast(int32)(reshape(spread, (depth // size, 1, columns)))

    assert levels.scale is not None
    exact = left is not None and left.scale is not None and (depth // left.scale.shape[-1]) % size == 0
    encoding = (BlockQuads if exact else Blocks)(
        bits, size, int(zeros[0]) - low if zeros[0] == zeros[1] else None
    )
    parts, unsigned = [for_each_block(levels.scale)], cast(cast(levels.bytes, int32) - low, uint8)
    if encoding.zero is None:
        assert levels.zero is not None
        zero = levels.zero - low
        parts.append(for_each_block(zero if exact else cast(zero, float32) + FLOAT_OF_INTEGER))
    if exact and bits == 4:
        unsigned = reshape(move_axis(reshape(unsigned, (depth // 8, 2, 4, columns)), 1, 2), unsigned.shape)
    parts.append(reshape(words(unsigned, bits), (depth // size, size * bits // 32, columns)))
    return encoding, reshape(Concat(1)(*parts), (depth // size * encoding.rows, columns))


def _headed(levels: Levels, size: int) -> Node:
    """The left operand of BlockQuads."""
    (*lead, depth), scale = levels.bytes.shape, levels.scale
    assert scale is not None
    blocks, count = reshape(levels.bytes, (*lead, depth // size, size)), scale.shape[-1]
    sums = total(cast(blocks, int32), (len(lead) + 1,))
    scales = reshape(
        broadcast(reshape(scale, (*scale.shape, 1)), (*lead, count, depth // count // size)), sums.shape
    )
    shifts = cast(positions((4,), 0) * 8, int32)
    header = [cast(RIGHT_SHIFT(x, shifts), uint8) for x in (Bitcast(int32)(scales), sums)]
    whole = Contiguous()(Concat(len(lead) + 1)(*header, Bitcast(uint8)(blocks)))
    return reshape(whole, (*lead, depth // size * whole.shape[-1]))
