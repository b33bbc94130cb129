"""Other kernels, called in turn on one block of rows. An item is a block.

They find their operands through a table of bases of their own, which is moved to each block.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.chaining import Chain
from treadle._compiler.steps import Step
from treadle._compiler.views import Storage
from treadle._graph.dtypes import int64, uint8
from treadle._graph.sizes import late, round_up

Prepare = Callable[[Step, Locate, Target], Launch]

_most = late(max)


class Sizes(NamedTuple):
    rank: Any
    origins: Any
    link_start: Any
    scratch_start: Any


def prepare(step: Step, locate: Locate, target: Target, prepare_part: Prepare) -> Launch:
    chain = step.operation
    assert isinstance(chain, Chain)
    slots: dict[Storage | None, int] = {x: slot for slot, x in enumerate([*chain.origins, chain.link])}
    parts = [prepare_part(part, lambda x: (slots[x.storage], 0), target) for part in chain.steps]
    link_start = round_up(8 * len(slots), 64)
    sizes = Sizes(
        len(chain.blocks), len(chain.origins), link_start, link_start + round_up(chain.link.nbytes, 64)
    )
    arguments: list[Any] = list(sizes)
    for part in parts:
        arguments += [part.code, part.items, len(part.arguments), *part.arguments]
    arguments += chain.blocks[::-1]
    for storage, origin in chain.origins.items():
        arguments += [*locate(origin), *(stride * storage.dtype.itemsize for stride in origin.strides[::-1])]
    items = math.prod(chain.blocks)
    scratch = sizes.scratch_start + _most(tuple(part.scratch_bytes for part in parts))
    cycles = items * sum(part.cycles for part in parts)
    return Launch(code(emit, target, len(parts)), arguments, items, cycles, scratch)


def emit(builder: Builder, length: int) -> None:
    frame = Chunk(builder)
    sizes = frame.words(Sizes)
    calls = []
    for _ in range(length):
        kernel, items, count = frame.pointer(uint8), frame.word(), frame.word()
        calls.append((kernel, frame.cursor, items))
        frame.cursor += count
    blocks, bases = frame.cursor, frame.scratch.view(int64)
    bases.set_pointer(sizes.origins, frame.scratch + sizes.link_start)
    for item in frame.items():
        for slot in builder.loop(0, sizes.origins):
            origin = blocks + (sizes.rank + slot * (2 + sizes.rank))
            rest, offset = Variable(item), Variable(origin[1])
            for axis in builder.loop(0, sizes.rank):
                rest.value, coordinate = divide(rest.value, blocks[axis])
                offset.value += coordinate * origin[2 + axis]
            bases.set_pointer(slot, frame.bases.pointer_at(origin[0], uint8) + offset.value)
        for kernel, arguments, items in calls:
            builder.perform(kernel, arguments, bases, 0, items, frame.scratch + sizes.scratch_start)
