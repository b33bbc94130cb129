"""Preparing constant weights for `pairing`. An item is a *slab*: a stretch of one panel's depth.

Pairs leave an error of about a rounding of the whole row and column. Trained weights have that anyway. Masks,
tables, filter banks and probabilities do not, and programs rely on it, so slabs like theirs stay plain.
"""

from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate, ceiling
from treadle._backends.codegen.maths.floats import bits
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, intrinsic, maximum, minimum, multiply_add, select
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.operations import Balance
from treadle._compiler.steps import Step
from treadle._graph.dtypes import float32

SCALES, CORRECTIONS = range(-Balance.HEADER, 0)
"""The rows before a slab's first."""
PLAIN = -1
"""The scale of each column in a slab that was only copied."""
FAINT = 1 / 64
"""Once scaled. A row of faint weights may meet a huge input, which would drown the others in a pair."""


def signs(builder: Builder) -> Pointer:
    """For each k, on both sides. Every other pair is negated, so that no offset piles up in the sums."""
    return builder.table([-1 if k % 6 == 0 else 1 for k in range(Balance.DEEPEST)], float32)


class Scale:
    """Finds a power of two near the size of some values, with no squares to overflow."""

    def __init__(self, zero: Value) -> None:
        self._largest, self.magnitudes = Variable(zero), Variable(zero)

    def include(self, x: Value) -> None:
        self._largest.value = maximum(abs(x), self._largest.value)
        self.magnitudes.value += abs(x)

    def result(self, count: Value, across_lanes: bool) -> tuple[Value, Value]:
        """The scale, which is 0 if all the values are, and its inverse."""
        largest, total = self._largest.value, self.magnitudes.value
        if across_lanes:
            largest, total = largest.fold(maximum), total.fold(Value.__add__)
        mean = minimum(total * (1 / count.to(float32)), largest)
        # The geometric mean of these two is never below the root mean square, and seldom twice it.
        exponent = minimum(maximum(((bits(largest) >> 1) + (bits(mean) >> 1)) >> 23, 1), 253)
        return select(largest > 0, (exponent << 23).view(float32), 0), ((254 - exponent) << 23).view(float32)


class Sizes(NamedTuple):
    columns: Any
    width: Any
    panels: Any
    depth: Any
    slab_depth: Any
    slabs: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    assert isinstance(step.operation, Balance)
    (panels, depth, width), slab_depth = step.operands[0].shape[-3:], step.operation.slab_depth
    sizes = Sizes(step.operation.columns, width, panels, depth, slab_depth, ceiling(depth, slab_depth))
    arguments = [*sizes, *locate(step.operands[0]), *locate(step.stores[0].view)]
    items = step.size // ((slab_depth + Balance.HEADER) * width)
    return Launch(code(emit, target), arguments, items, step.size / 2, scratch_bytes=4 * width)


def emit(builder: Builder) -> None:
    frame = Chunk(builder)
    sizes, panels, slabs = frame.words(Sizes), frame.address(float32), frame.address(float32)
    lanes, width, inverses = builder.target.vector_bytes // 4, sizes.width, frame.scratch.view(float32)
    zero = builder.constant(0, float32, lanes)
    for item in frame.items():
        panel, number = divide(item, sizes.slabs)
        depth = minimum(sizes.slab_depth, sizes.depth - number * sizes.slab_depth)
        columns = minimum(width, sizes.columns - divide(panel, sizes.panels)[1] * width)
        source = panels + (panel * sizes.depth + number * sizes.slab_depth) * width
        slab = slabs + (item * (sizes.slab_depth + Balance.HEADER) + Balance.HEADER) * width
        scales, refused = slab + SCALES * width, Variable(~builder.true())

        for column in builder.loop(0, columns, lanes):
            scale, total, whole = Scale(zero), Variable(zero), Variable(zero > 0)
            for k in builder.loop(0, depth):
                scale.include(weight := (source + (k * width + column)).load(lanes))
                total.value += weight
                whole.value |= intrinsic("floor", weight).equals(weight)
            for place, value in zip((scales, inverses), scale.result(depth, False), strict=True):
                (place + column).store(value)
            size = scale.magnitudes.value
            both_signs = abs(total.value) < 0.75 * size  # never with NaN or infinity
            refused.value |= (size.differs(0) & (whole.value | ~both_signs)).any()

        for k in builder.loop(0, depth):
            strong, live = Variable(zero), Variable(zero)
            for column in builder.loop(0, columns, lanes):
                scaled = (source + (k * width + column)).load(lanes) * (inverses + column).load(lanes)
                strong.value += (abs(scaled) >= FAINT).to(float32)
                live.value += ((scales + column).load(lanes) > 0).to(float32)
            refused.value |= (4 * strong.value - live.value).fold(Value.__add__) < 0

        for column in builder.loop(0, columns, lanes):
            inverse, correction = (inverses + column).load(lanes), Variable(zero)
            for first in builder.loop(0, depth, 3):
                triple = []
                for k in first, first + 1, first + 2:
                    weight = (source + (minimum(k, depth - 1) * width + column)).load(lanes)
                    weight = select(refused.value, weight, weight * inverse * signs(builder)[k])
                    triple.append(select(k < depth, weight, 0))
                    (slab + (k * width + column)).store(triple[-1])
                correction.value = multiply_add(-triple[0], triple[1], correction.value)
            (slab + (CORRECTIONS * width + column)).store(correction.value)
            (scales + column).store(select(refused.value, PLAIN, (scales + column).load(lanes)))
