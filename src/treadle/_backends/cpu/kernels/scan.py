"""Running sums and products of `[rows, depth, columns]` along the depth.

An item is a block of depth times a strip of columns. If there are several blocks, the items run in order on
one thread, whose scratch carries the totals: so a huge file is read once, from front to back.
"""

import math
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.conversions import decode, encode, in_memory
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.running import Running
from treadle._backends.codegen.space import divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import minimum
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.steps import Step
from treadle._graph.dtypes import DType
from treadle._graph.reduction import Scan
from treadle._graph.sizes import ceiling, late

BLOCK = 1 << 16
DEEP = 4096


class Sizes(NamedTuple):
    depth: Any
    columns: Any
    strips: Any
    block: Any
    blocks: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    assert isinstance(step.operation, Scan)
    axis, (destination, result) = step.operation.axis, step.stores[0]
    depth, columns = step.shape[axis], math.prod(step.shape[axis + 1 :])
    lanes = target.vector_bytes // 4 if columns != 1 else 1
    serial, block = _blocking(depth, columns)
    sizes = Sizes(depth, columns, ceiling(columns, lanes), block, ceiling(depth, block))
    items = math.prod(step.shape[:axis]) * sizes.blocks * sizes.strips
    arguments = [*sizes, *locate(destination), *locate(step.operands[0])]
    kernel = code(emit, target, step.operation.kind, result.dtype, lanes)
    return Launch(
        kernel, arguments, items, 4 * items * block, serial * sizes.strips * lanes * 8, serial=serial
    )


@late
def _blocking(depth: int, columns: int) -> tuple[bool, int]:
    serial = depth >= DEEP and depth * columns > 64 * BLOCK
    return serial, max(BLOCK // columns, 16) if serial else depth


def emit(builder: Builder, kind: str, dtype: DType, lanes: int) -> None:
    frame = Chunk(builder)
    sizes = frame.words(Sizes)
    destination, source = frame.address(dtype), frame.address(dtype)
    for item in frame.items():
        rest, strip = divide(item, sizes.strips)
        row, block = divide(rest, sizes.blocks)
        mask = builder.first_lanes(sizes.columns - strip * lanes, lanes) if lanes > 1 else None
        start, running = (
            row * sizes.depth * sizes.columns + strip * lanes,
            Running(builder, kind, dtype, lanes),
        )
        carry = frame.scratch.view(in_memory(running.wide)) + strip * lanes
        with builder.when(block > 0):
            running.total.value = decode(carry.load(lanes), running.wide)
        for depth in builder.loop(block * sizes.block, minimum((block + 1) * sizes.block, sizes.depth)):
            place = start + depth * sizes.columns
            (destination + place).store(running.after((source + place).load(lanes, mask)), mask)
        with builder.when(sizes.blocks > 1):
            carry.store(encode(running.total.value, running.wide))
