"""Products with two multiplications for every three, by Winograd's inner product (1968):

    a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1

The last two terms are summed once for a row of `a`, and once for a column of `b`. Where adders stand idle
beside the multipliers, one such pair and one plain term keep all of them busy.

Adding `a` to `b` is accurate only if they are of one size. So the depth is cut into *slabs*, in which each
row of `a` and each column of `b` is scaled by a power of two, to a size near 1. `balance` does
that for `b`, once.
"""

import numpy as np

from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum, multiply_add, select
from treadle._backends.cpu.kernels import balance, multiply
from treadle._backends.cpu.launch import Chunk
from treadle._compiler.operations import Balance
from treadle._graph.dtypes import float32, int64, uint8
from treadle._storage import Array

SCALE, CORRECTION, ROW = Balance.DEEPEST + 16, Balance.DEEPEST + 17, Balance.DEEPEST + 32
"""A scaled row of `a` is followed by a vector of zeros, its scale and its correction."""


def pieces(depths: Array, slab_depth: int, lanes: int) -> Array:
    """The edges, from 0 to the depth, of the pieces of a row of `a`. Each is one load, within one slab."""
    k = np.arange(len(depths))
    begins = (np.diff(depths, prepend=0) != 1) | (k % slab_depth == 0)
    within = k - np.maximum.accumulate(k * begins)
    return np.flatnonzero(np.append(within % lanes == 0, True))


class ScaledRows:
    """A block of rows of `a` in scratch, after a line that says which block it is."""

    @staticmethod
    def arguments(scratch_start: int, cuts: Array, target: Target, width: int, columns: int) -> list[int]:
        return [scratch_start, cuts.ctypes.data, *multiply.routines(target, float32, width, columns, sums)]

    @staticmethod
    def size(rows: int) -> int:
        return multiply.LINE + 4 * ROW * rows

    def __init__(self, frame: Chunk, row_block: Value, depth: Value, slab_depth: Value) -> None:
        self._builder, self._depth, self._slab_depth = frame.builder, depth, slab_depth
        start, self._cuts = frame.scratch + frame.word(), frame.pointer(int64)
        self._routines = frame.pointer(uint8), frame.pointer(uint8)
        self._held, self._rows = start.view(int64), (start + multiply.LINE).view(float32)
        self._slab_stride = row_block * ROW
        self._held[0] = select(frame.resumes, self._held[0], -1)

    @staticmethod
    def suit(product: multiply.Product) -> Value:
        return product.b[balance.SCALES * product.b_stride].differs(balance.PLAIN)

    def hold(self, block: Value, a: Pointer, starts: Pointer, count: Value, depths: Pointer) -> None:
        builder = self._builder
        with builder.when(self._held[0].differs(block)):
            self._held[0] = block
            for row in builder.loop(0, count):
                cut, place = Variable(self._cuts), Variable(self._rows + row * ROW)
                for k in builder.loop(0, self._depth, self._slab_depth):
                    depth = minimum(self._slab_depth, self._depth - k)
                    _scale(a + starts[row], depths, cut, k, depth, place.value)
                    place.value += self._slab_stride

    def multiply(self, product: multiply.Product, k: Value, row: Value, is_last_panel: Value) -> None:
        """Do the product of the slab at `k`, from that `row` of the block."""
        rows = self._rows + (divide(k, self._slab_depth)[0] * self._slab_stride + row * ROW)
        routine = self._routines[0].unless(is_last_panel, self._routines[1])
        self._builder.perform(routine, *product._replace(a=rows))


def _scale(
    row: Pointer, depths: Pointer, cut: Variable[Pointer], first: Value, depth: Value, place: Pointer
) -> None:
    """Copy one slab's worth of a row."""
    builder, lanes = row.builder, row.builder.target.vector_bytes // 4
    zero = builder.constant(0, float32, lanes)
    scale = balance.Scale(zero)
    with builder.repeat(lambda: cut.value[0] < first + depth):
        k = cut.value[0]
        cut.value += 1
        piece = (row + depths[k]).load(lanes, builder.first_lanes(cut.value[0] - k, lanes))
        (place + (k - first)).store(piece)
        scale.include(piece)
    (place + depth).store(zero)
    place[SCALE], inverse = scale.result(depth, True)
    ends_pair = builder.table([k % 3 == 1 for k in range(Balance.DEEPEST)], float32)
    before, correction = Variable(zero), Variable(zero)
    for k in builder.loop(0, depth, lanes):
        scaled = (place + k).load(lanes) * inverse * (balance.signs(builder) + k).load(lanes)
        (place + k).store(scaled)
        partners = before.value.shuffle(list(range(lanes - 1, 2 * lanes - 1)), scaled)
        correction.value += partners * (ends_pair + k).load(lanes) * scaled
        before.value = scaled
    place[CORRECTION] = correction.value.fold(Value.__add__)


def sums(
    product: multiply.Product, first: Value, rows: int, vectors: tuple[int, ...], ahead: Variable[Pointer]
) -> list[list[Value]]:
    """For `multiply`, where `a` is scaled rows and `b` comes after a slab's header."""
    builder, lanes = first.builder, first.builder.target.vector_bytes // 4

    def of_b(k: Value | int, vector: int) -> Value:
        place: Pointer = product.b + product.b_stride * k + vector * lanes
        return place.load(vectors[vector])

    a, pace = product.a + first * ROW, minimum(product.pace * 2, multiply.LINE)
    tile = [
        [
            Variable(of_b(balance.CORRECTIONS, vector) - a[row * ROW + CORRECTION])
            for vector in range(len(vectors))
        ]
        for row in range(rows)
    ]
    for k in builder.loop(0, product.depth, 3):
        for vector, count in enumerate(vectors):
            b0, b1, b2 = (of_b(k + n, vector) for n in range(3))
            for row in range(rows):
                a0, a1, a2 = ((a + k)[row * ROW + n].spread(count) for n in range(3))
                total = tile[row][vector]
                total.value = multiply_add(a0 + b1, a1 + b0, multiply_add(a2, b2, total.value))
            # Loading `a` again is free, as part of an instruction. A broadcast of its own takes an adder.
            builder.forget_loads()
        for _ in range(min(len(vectors), 3)):
            ahead.value.prefetch()
            ahead.value += pace
    scales = [of_b(balance.SCALES, vector) for vector in range(len(vectors))]
    return [  # adding 0 turns the -0 of a zero row or column into the 0 of a plain sum
        [
            multiply_add(x.value * scale, a[row * ROW + SCALE], 0)
            for x, scale in zip(totals, scales, strict=True)
        ]
        for row, totals in enumerate(tile)
    ]
