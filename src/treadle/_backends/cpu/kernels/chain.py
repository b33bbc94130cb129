"""A product, a row step and another product, called in turn on one block of rows. An item is a block.

They find their operands through a table of bases of their own, which is moved to each block. If the rows have
limits, all three stop after the panel that holds the greatest.
"""

import math
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, maximum, minimum
from treadle._backends.cpu.kernels import gemm, reduce
from treadle._backends.cpu.launch import Chunk, Launch, Prepare, code
from treadle._compiler.blocks import origin_key
from treadle._compiler.chaining import Chain
from treadle._compiler.steps import Step
from treadle._graph.dtypes import int64, uint8
from treadle._graph.sizes import late, round_up

_most = late(max)


class Sizes(NamedTuple):
    rank: Any
    origins: Any
    parts_length: Any
    link_start: Any
    scratch_start: Any
    limits_slot: Any
    limits: Any
    """How many a block has."""
    limits_stride: Any


class _Part(NamedTuple):
    kernel: Pointer
    items: Value
    arguments: Pointer


def prepare(step: Step, locate: Locate, target: Target, prepare_part: Prepare) -> Launch:
    chain = step.operation
    assert isinstance(chain, Chain)
    slots = {x: slot for slot, x in enumerate([*chain.origins, chain.link])}
    parts = [prepare_part(part, lambda x: (slots[origin_key(x)], 0), target) for part in chain.steps]
    calls = [word for part in parts for word in (part.code, part.items, len(part.arguments), *part.arguments)]
    link_start, limits, axis = (
        round_up(8 * (len(slots) + len(calls)), 64),
        chain.limits,
        len(chain.blocks) - 1,
    )
    scratch_start = link_start + round_up(chain.link.nbytes, 64)
    limiting = (slots[origin_key(limits)], limits.shape[axis], limits.strides[axis]) if limits else (0, 0, 0)
    sizes = Sizes(len(chain.blocks), len(chain.origins), len(calls), link_start, scratch_start, *limiting)
    arguments = [*sizes, *calls, *chain.blocks[::-1]]
    for origin in chain.origins.values():
        itemsize = origin.storage.dtype.itemsize if origin.storage else 1
        arguments += [*locate(origin), *(stride * itemsize for stride in origin.strides[::-1])]
    items = math.prod(chain.blocks)
    scratch = scratch_start + _most(tuple(part.scratch_bytes for part in parts))
    return Launch(code(emit, target), arguments, items, items * sum(part.cycles for part in parts), scratch)


def emit(builder: Builder) -> None:
    frame = Chunk(builder)
    sizes, bases = frame.words(Sizes), frame.scratch.view(int64)
    blocks, cursor = frame.cursor + sizes.parts_length, bases + (sizes.origins + 1)
    for word in builder.loop(0, sizes.parts_length):  # a copy of its own, which the thread may shorten
        cursor[word] = frame.cursor[word]
    parts = []
    for _ in range(3):
        parts.append(_Part(cursor.pointer_at(0, uint8), cursor[1], cursor + 3))
        cursor += cursor[2] + 3
    first, middle, last = parts
    columns, width, panels = (
        first.arguments[gemm.Sizes._fields.index(x)] for x in ("columns", "width", "panels")
    )
    bases.set_pointer(sizes.origins, frame.scratch + sizes.link_start)
    scratch = frame.scratch + sizes.scratch_start
    for item in frame.items():
        for slot in builder.loop(0, sizes.origins):
            origin = blocks + (sizes.rank + slot * (2 + sizes.rank))
            rest, offset = Variable(item), Variable(origin[1])
            for axis in builder.loop(0, sizes.rank):
                rest.value, coordinate = divide(rest.value, blocks[axis])
                offset.value += coordinate * origin[2 + axis]
            bases[slot] = frame.bases[origin[0]] + offset.value
        needed = Variable(panels)
        with builder.when(sizes.limits > 0):
            limits, greatest = bases.pointer_at(sizes.limits_slot, int64), Variable(item.like(1))
            for row in builder.loop(0, sizes.limits):
                greatest.value = maximum(greatest.value, limits[row * sizes.limits_stride])
            needed.value = divide(greatest.value + width - 1, width)[0]
            middle.arguments[reduce.Sizes._fields.index("columns")] = seen = minimum(
                needed.value * width, columns
            )
            last.arguments[gemm.Sizes._fields.index("depth")] = seen
        for start in builder.loop(0, first.items, panels):
            builder.perform(first.kernel, first.arguments, bases, start, start + needed.value, scratch)
        for part in middle, last:
            builder.perform(part.kernel, part.arguments, bases, 0, part.items, scratch)
