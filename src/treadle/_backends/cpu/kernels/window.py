"""Pooling and depthwise convolution, with vectors along the channels. An item is one output pixel.

Pixels go in *runs* whose windows meet the padding alike. A run does one vector of channels at a time, so that
the weights stay in registers, and the taps' addresses are worked out once.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.conversions import decode, in_memory
from treadle._backends.codegen.formula import Formula, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import Offsets, Operand, Space, divide, within
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, maximum, minimum, select
from treadle._backends.codegen.windows import IMAGE, LEFT, TOP, Sizes, Taps, arrange_windows, neutral
from treadle._backends.cpu.launch import Chunk, Launch, Table, code
from treadle._compiler.operations import Slide
from treadle._compiler.steps import Step
from treadle._graph.dtypes import DType, int64
from treadle._graph.node import Shape
from treadle._graph.sizes import ceiling, greatest, least, sizes_in

MOST_UNROLLED = 25
RUN_BYTES = 1 << 15
"""The most that a run spans of one row of the image."""


class Runs(NamedTuple):
    longest: Any
    image_ahead: Any
    """From a window to the one below it; likewise `result_ahead`."""
    result_ahead: Any


class Unrolled(NamedTuple):
    size: Shape
    fresh: tuple[int, ...]
    """The taps that no window above or to the left has read, which are worth fetching a row ahead."""


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    formula, views = formula_of(step)
    slide, x = step.operation, step.operands[0]
    assert isinstance(slide, Slide) and x.storage is not None
    window, dtype, grid = slide.window, x.storage.dtype, arrange_windows(step, views, locate)
    (height, width), (down, across), taps = window.size, window.stride, math.prod(window.size)
    pitch = x.strides[2] * across
    longest = least(greatest(RUN_BYTES // (pitch * dtype.itemsize or 1), 1), step.shape[2])
    filler = Table(np.full, ((longest - 1) * pitch + grid.columns, neutral(slide.kind, dtype), dtype))
    unrolled = None
    if not sizes_in(window.size + window.stride) and taps <= MOST_UNROLLED:
        fresh = [i * width + j for i in range(height)[-down:] for j in range(width)[-across:]]
        unrolled = Unrolled(window.size, tuple(fresh))
    kernel = code(emit, target, slide.kind, dtype, unrolled, formula, grid.operands)
    cycles = grid.rows * ceiling(grid.columns, formula.lanes(target)) * (2 * taps + formula.cycles)
    arguments = [
        *Runs(longest, x.strides[1] * down, views[0].strides[1]),
        filler,
        *grid.arguments,
    ]
    return Launch(kernel, arguments, grid.rows, cycles, taps * 8)


def emit(
    builder: Builder,
    kind: str,
    dtype: DType,
    unrolled: Unrolled | None,
    formula: Formula,
    operands: tuple[Operand, ...],
) -> None:
    frame = Chunk(builder)
    runs, filler = frame.words(Runs), frame.pointer(in_memory(dtype))
    sizes, weights = frame.words(Sizes), frame.address(dtype)
    outside = Point(frame, formula, operands)
    space, lanes = outside.space, outside.lanes
    height, width = unrolled.size if unrolled else (sizes.window_height, sizes.window_width)
    taps, pitch = height * width, space.row_strides[LEFT] * sizes.x_stride
    sources = builder.local(taps, int64) if unrolled else frame.scratch.view(int64)

    for offsets, length in _runs(frame, space, sizes, runs.longest):
        top, left = (space.position(n) + offsets[n] for n in (TOP, LEFT))
        first_inside = Variable(builder.constant(-1))
        for i in builder.count(height):
            for j in builder.count(width):
                y, x, tap = top + i * sizes.y_gap, left + j * sizes.x_gap, i * width + j
                inside = within(y, sizes.height) & within(x, sizes.width)
                pixel = space.pointer(IMAGE) + (offsets[IMAGE] + y * sizes.y_stride + x * sizes.x_stride)
                sources.set_pointer(tap, filler.unless(inside, pixel))
                first_inside.value = select(inside & (first_inside.value < 0), tap, first_inside.value)

        for channel, mask in builder.vectors(0, sizes.channels, lanes):
            column = weights + channel
            held = [(column + n * sizes.channels).load(lanes, mask) for n in range(taps if unrolled else 0)]
            for place in builder.loop(0, length):
                total, here = (
                    Taps(kind, dtype, lanes, maximum(first_inside.value, 0)),
                    space.advance(offsets, place),
                )
                for number, tap in enumerate(builder.count(taps)):
                    source = sources.pointer_at(tap, filler.dtype) + (place * pitch + channel)
                    weight = held[number] if held else (column + tap * sizes.channels).load(lanes, mask)
                    total.add(tap, decode(source.load(lanes, mask), dtype), weight)
                    if unrolled and number in unrolled.fresh:
                        (source + runs.image_ahead).prefetch()
                (space.pointer(0) + (here[0] + channel + runs.result_ahead)).prefetch()
                outside.at_row(here).at_column(channel, mask).finish(total.result)


def _runs(frame: Chunk, space: Space, sizes: Sizes, longest: Value) -> Iterator[tuple[Offsets, Value]]:
    """The first pixel of each, and its length. A window that hangs over the left or right edge is alone."""
    stride = space.row_strides[LEFT]
    for _, count, start in space.stretches(frame.first, frame.last):
        done = Variable(count.like(0))
        with frame.builder.repeat(lambda done=done, count=count: done.value < count):  # type: ignore[misc]
            offsets = space.advance(start, done.value)
            left = space.position(LEFT) + offsets[LEFT]
            room = sizes.width - 1 - (left + (sizes.window_width - 1) * sizes.x_gap)
            further = divide(maximum(room, 0), maximum(stride, 1))[0]
            length = select((left >= 0) & (stride > 0), minimum(further + 1, longest), 1)
            length = minimum(length, count - done.value)
            yield offsets, length
            done.value += length
