"""Products with two multiplications for every three, by Winograd's inner product (1968):

    a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1

The last two terms are summed once for a row of `a`, and once for a column of `b`. Where adders stand idle
beside the multipliers, one such pair and one plain term keep all of them busy.

Adding `a` to `b` is accurate only if they are of one size. So the depth is cut into *slabs*, in which each
row of `a` and each column of `b` is scaled by a power of two, to a mean square near 1.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate, ceiling
from treadle._backends.codegen.maths.floats import bits
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, maximum, minimum, multiply_add, select
from treadle._backends.cpu.kernels import multiply
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.operations import Balance
from treadle._compiler.steps import Step
from treadle._graph.dtypes import float32, int64, uint8
from treadle._storage import Array

# A slab of `b` begins with a row of scales, which are negative if it is left plain, and one of corrections.
HEADER = Balance.HEADER
# A scaled row of `a` is followed by a vector of zeros, its scale and its correction.
SCALE, CORRECTION, ROW = Balance.DEEPEST + 16, Balance.DEEPEST + 17, Balance.DEEPEST + 32
FAINT = 1 / 32
"""A slab is left plain if three quarters of any row are fainter than this, once scaled.

Such weights select or filter. They must give nothing of what they leave out, however large that is.
"""


class Scale:
    """Finds a power of two near the root mean square of some values, with no squares to overflow."""

    def __init__(self, zero: Value) -> None:
        self._largest, self._total = Variable(zero), Variable(zero)

    def include(self, x: Value) -> None:
        self._largest.value = maximum(abs(x), self._largest.value)
        self._total.value += abs(x)

    def result(self, count: Value, across_lanes: bool) -> tuple[Value, Value]:
        """The scale, which is 0 if all the values are, and its inverse."""
        largest, total = self._largest.value, self._total.value
        if across_lanes:
            largest, total = largest.fold(maximum), total.fold(Value.__add__)
        mean = minimum(total * (1 / count.to(float32)), largest)
        # The geometric mean of these two is never below the root mean square, and seldom twice it.
        exponent = minimum(maximum(((bits(largest) >> 1) + (bits(mean) >> 1)) >> 23, 1), 253)
        return select(largest > 0, (exponent << 23).view(float32), 0), ((254 - exponent) << 23).view(float32)


class Slabs(NamedTuple):
    columns: Any
    width: Any
    panels: Any
    depth: Any
    slab_depth: Any
    slabs: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    """The step that turns panels into slabs. An item is a slab."""
    assert isinstance(step.operation, Balance)
    (panels, depth, width), slab_depth = step.operands[0].shape[-3:], step.operation.slab_depth
    sizes = Slabs(step.operation.columns, width, panels, depth, slab_depth, ceiling(depth, slab_depth))
    arguments = [*sizes, *locate(step.operands[0]), *locate(step.stores[0].view)]
    items = step.size // ((slab_depth + HEADER) * width)
    return Launch(code(emit, target), arguments, items, step.size / 2)


def emit(builder: Builder) -> None:
    frame = Chunk(builder)
    sizes, panels, slabs = frame.words(Slabs), frame.address(float32), frame.address(float32)
    lanes, width = builder.target.vector_bytes // 4, sizes.width
    zero = builder.constant(0, float32, lanes)
    for item in frame.items():
        panel, number = divide(item, sizes.slabs)
        depth = minimum(sizes.slab_depth, sizes.depth - number * sizes.slab_depth)
        columns = minimum(width, sizes.columns - divide(panel, sizes.panels)[1] * width)
        source = panels + (panel * sizes.depth + number * sizes.slab_depth) * width
        scales = slabs + item * (sizes.slab_depth + HEADER) * width
        corrections, slab = scales + width, scales + HEADER * width

        for column in builder.loop(0, columns, lanes):  # the inverses wait where the corrections will go
            scale = Scale(zero)
            for k in builder.loop(0, depth):
                scale.include((source + (k * width + column)).load(lanes))
            for row, value in zip((scales, corrections), scale.result(depth, False), strict=True):
                (row + column).store(value)
        dense = _is_dense(source, scales, corrections, depth, columns, width)

        for column in builder.loop(0, columns, lanes):
            inverse, correction = select(dense, (corrections + column).load(lanes), 1), Variable(zero)
            for k in builder.loop(0, depth, 3):
                triple = []
                for row in k, k + 1, k + 2:
                    value = (source + (minimum(row, depth - 1) * width + column)).load(lanes)
                    triple.append(select(row < depth, value * inverse, 0))
                    (slab + (row * width + column)).store(triple[-1])
                correction.value = multiply_add(-triple[0], triple[1], correction.value)
            (corrections + column).store(correction.value)
            (scales + column).store(select(dense, (scales + column).load(lanes), -1))


def _is_dense(
    source: Pointer, scales: Pointer, inverses: Pointer, depth: Value, columns: Value, width: Value
) -> Value:
    """Whether every row is finite, and not FAINT. Columns of zeros have no say."""
    builder, lanes = source.builder, source.builder.target.vector_bytes // 4
    dense = Variable(builder.true())
    for k in builder.loop(0, depth):
        votes = Variable(builder.constant(0, float32, lanes))
        for column in builder.loop(0, columns, lanes):
            size = abs((source + (k * width + column)).load(lanes)) * (inverses + column).load(lanes)
            vote = select(size < FAINT, size.like(-1), 3)
            votes.value += select((scales + column).load(lanes) > 0, vote, 0) + size * 0  # NaN vetoes
        dense.value &= votes.value.fold(Value.__add__) >= 0
    return dense.value


def pieces(depths: Array, slab_depth: int, lanes: int) -> Array:
    """The edges, from 0 to the depth, of the pieces of a row of `a`. Each is one load, within one slab."""
    k = np.arange(len(depths))
    begins = (np.diff(depths, prepend=0) != 1) | (k % slab_depth == 0)
    within = k - np.maximum.accumulate(k * begins)
    return np.flatnonzero(np.append(within % lanes == 0, True))


class ScaledRows:
    """A block of rows of `a`, in scratch. It reads where that starts, the `pieces` and two routines."""

    def __init__(self, frame: Chunk, row_block: Value, depth: Value, slab_depth: Value) -> None:
        self._builder, self._depth, self._slab_depth = frame.builder, depth, slab_depth
        self._held, self._cuts = (frame.scratch + frame.word()).view(int64), frame.pointer(int64)
        self._routines = frame.pointer(uint8), frame.pointer(uint8)
        self._rows, self._slab_stride = (self._held + 8).view(float32), row_block * ROW
        self._held[0] = select(frame.resumes, self._held[0], -1)

    @staticmethod
    def size(rows: int) -> int:
        return 64 + 4 * ROW * rows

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

    def multiply(
        self, product: multiply.Product, k: Value, row: Value, is_last: Value, plain: Pointer
    ) -> None:
        """Do the product of the slab at `k`, from that `row` of the block."""
        paired = product.b[-HEADER * product.b_stride] >= 0
        rows = self._rows + (divide(k, self._slab_depth)[0] * self._slab_stride + row * ROW)
        routine = plain.unless(paired, self._routines[0].unless(is_last, self._routines[1]))
        self._builder.perform(routine, *product._replace(a=product.a.unless(paired, rows)))


def _scale(
    row: Pointer, depths: Pointer, cut: Variable[Pointer], first: Value, depth: Value, place: Pointer
) -> None:
    """Copy one slab's worth of a row."""
    builder, lanes = row.builder, row.builder.target.vector_bytes // 4
    zero = builder.constant(0, float32, lanes)
    scale = Scale(zero)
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
        scaled = (place + k).load(lanes) * inverse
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
        [Variable(of_b(-1, vector) - a[row * ROW + CORRECTION]) for vector in range(len(vectors))]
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
    return [
        [total.value * of_b(-2, vector) * a[row * ROW + SCALE] for vector, total in enumerate(totals)]
        for row, totals in enumerate(tile)
    ]
