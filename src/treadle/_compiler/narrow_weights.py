"""Products with constant weights of 4, 8 or 16 bits, which stay so in memory and are widened in registers."""

import math

from treadle._compiler.encodings import FLOAT_OF_INTEGER, Blocks, Encoding, Halves
from treadle._compiler.levels import Levels, bounds, levels_of
from treadle._compiler.operations import Contiguous, Contract, Machine
from treadle._compiler.products import LONGEST_PART, pack
from treadle._compiler.quantized import words
from treadle._graph.dtypes import HALVES, float32, int32, uint16
from treadle._graph.elementwise import Bitcast, Cast, cast
from treadle._graph.movement import Concat, Movement, broadcast, reshape
from treadle._graph.node import SMALL, Node

LONGEST_BLOCK = 128
"""Scales that do not change are repeated this often."""


def product(a: Node, b: Node, machine: Machine) -> Node | None:
    """`a @ b` in float32, if `b` is such a matrix."""
    if machine.accelerator or b.traced or b.ndim != 2 or b.size <= SMALL or b.shape[0] > LONGEST_PART:
        return None
    if not (found := _halves(b) or ((levels := levels_of(b)) and levels.scale and _blocks(levels))):
        return None
    encoding, rows = found
    packed = pack(reshape(Bitcast(float32)(rows), (1,) * (a.ndim - 1) + rows.shape), 1, None, machine)
    return Contract(1, b.shape[1], encoding=encoding)(Contiguous()(cast(a, float32)), packed)


def _halves(b: Node) -> tuple[Encoding, Node] | None:
    if isinstance(b.operation, Movement) and isinstance(b.inputs[0].operation, Cast):
        b = b.operation(b.inputs[0].inputs[0])
    elif isinstance(b.operation, Cast) and b.dtype == float32:
        b = b.inputs[0]
    if b.dtype not in HALVES or b.shape[0] % 2:
        return None
    return Halves(b.dtype), words(cast(Bitcast(uint16)(b), int32), 16)


def _blocks(levels: Levels) -> tuple[Encoding, Node] | None:
    (depth, columns), (low, high) = levels.bytes.shape, map(int, bounds(levels.bytes))
    low = 0 if low >= 0 else -8 if low >= -8 and high < 8 else -128  # so that layers share their routines
    bits, zeros = 4 if high - low < 16 else 8, bounds(levels.zero) if levels.zero else (0, 0)
    terms = math.gcd(depth, LONGEST_BLOCK, *[depth // x.shape[0] for x in levels[1:] if x])
    if terms * bits % 32:
        return None

    def for_each_block(x: Node) -> Node:
        count = x.shape[0]
        spread = broadcast(reshape(x, (count, 1, x.shape[1])), (count, depth // count // terms, columns))
        return Bitcast(int32)(reshape(spread, (depth // terms, 1, columns)))

    assert levels.scale is not None
    encoding, parts = (
        Blocks(bits, terms, int(zeros[0]) - low if zeros[0] == zeros[1] else None),
        [for_each_block(levels.scale)],
    )
    if encoding.zero is None:
        assert levels.zero is not None
        parts.append(for_each_block(cast(levels.zero - low, float32) + FLOAT_OF_INTEGER))
    parts.append(
        reshape(words(cast(levels.bytes, int32) - low, bits), (depth // terms, terms * bits // 32, columns))
    )
    return encoding, reshape(Concat(1)(*parts), (depth // terms * encoding.rows, columns))
