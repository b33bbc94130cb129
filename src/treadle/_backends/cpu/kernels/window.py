"""Pooling and depthwise convolution, with vectors along the channels. An item is one output pixel.

A few pixels go *abreast*: they share their loads, and their sums hide each other's latency. Such groups go in
*runs* that meet the padding alike, for which the addresses are worked out once.
"""

import itertools
import math
from collections import defaultdict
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
ABREAST = 4
RUN_BYTES = 1 << 15
"""The most that a run spans of one row of the image."""


class Unrolled(NamedTuple):
    """A window whose shape is in the code, with its stride and its dilation along a row."""

    size: Shape
    stride: int
    gap: int


class _Pixel(NamedTuple):
    """One that a group reads, from the corner of its first window."""

    number: Any
    down: Value
    across: Any
    taps: list[tuple[int, Value]]
    """Each window that holds it, and as which tap."""


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    formula, views = formula_of(step)
    slide, x = step.operation, step.operands[0]
    assert isinstance(slide, Slide) and x.storage is not None
    window, dtype, grid = slide.window, x.storage.dtype, arrange_windows(step, views, locate)
    shape, taps = Unrolled(window.size, window.stride[1], window.dilation[1]), math.prod(window.size)
    pitch = x.strides[2] * shape.stride
    longest = least(greatest(RUN_BYTES // (pitch * dtype.itemsize or 1), ABREAST), step.shape[2])
    filler = Table(np.full, ((longest - 1) * pitch + grid.columns, neutral(slide.kind, dtype), dtype))
    unrolled = shape if not sizes_in(shape) and taps <= MOST_UNROLLED else None
    kernel = code(emit, target, slide.kind, dtype, unrolled, formula, grid.operands)
    cycles = grid.rows * ceiling(grid.columns, formula.lanes(target)) * (taps + formula.cycles)
    return Launch(kernel, [longest, filler, *grid.arguments], grid.rows, cycles, taps * 8)


def emit(
    builder: Builder,
    kind: str,
    dtype: DType,
    unrolled: Unrolled | None,
    formula: Formula,
    operands: tuple[Operand, ...],
) -> None:
    frame = Chunk(builder)
    longest, filler = frame.word(), frame.pointer(in_memory(dtype))
    sizes, weights = frame.words(Sizes), frame.address(dtype)
    outside = Point(frame, formula, operands)
    space, lanes, abreast = outside.space, outside.lanes, ABREAST if unrolled else 1
    pitch = space.row_strides[LEFT] * sizes.x_stride
    sources = builder.local(ABREAST * MOST_UNROLLED, int64) if unrolled else frame.scratch.view(int64)

    for offsets, length in _runs(frame, space, sizes, longest, abreast):
        top, left = (space.position(n) + offsets[n] for n in (TOP, LEFT))
        first_inside = [Variable(builder.constant(-1)) for _ in range(abreast)]
        for pixel in _pixels(builder, sizes, unrolled, abreast):
            y, x = top + pixel.down, left + pixel.across
            inside = within(y, sizes.height) & within(x, sizes.width)
            source = space.pointer(IMAGE) + (offsets[IMAGE] + y * sizes.y_stride + x * sizes.x_stride)
            sources.set_pointer(pixel.number, filler.unless(inside, source))
            for window, tap in pixel.taps:
                first = first_inside[window]
                first.value = select(inside & (first.value < 0), tap, first.value)

        for place, count in _groups(length, abreast):
            for channel, mask in builder.vectors(0, sizes.channels, lanes, hot=True):
                totals = [Taps(kind, dtype, lanes, maximum(first.value, 0)) for first in first_inside[:count]]
                for pixel in _pixels(builder, sizes, unrolled, count):
                    source = sources.pointer_at(pixel.number, filler.dtype) + (place * pitch + channel)
                    value = decode(source.load(lanes, mask), dtype)
                    for window, tap in pixel.taps:
                        weight = (weights + (tap * sizes.channels + channel)).load(lanes, mask)
                        totals[window].add(tap, value, weight)
                for window, total in enumerate(totals):
                    point = outside.at_row(space.advance(offsets, place + window))
                    point.at_column(channel, mask).finish(total.result)


def _groups(length: Value, abreast: int) -> Iterator[tuple[Value, int]]:
    """Where each starts in a run, and its size. The last few pixels go one by one."""
    even = length & -abreast
    yield from ((place, abreast) for place in length.builder.loop(0, even, abreast))
    if abreast > 1:
        yield from ((place, 1) for place in length.builder.loop(even, length))


def _pixels(builder: Builder, sizes: Sizes, unrolled: Unrolled | None, count: int) -> Iterator[_Pixel]:
    """Of the first `count` windows, in row-major order, which is that of each window's taps."""
    if not unrolled:
        for i in builder.loop(0, sizes.window_height):
            for j in builder.loop(0, sizes.window_width):
                tap = i * sizes.window_width + j
                yield _Pixel(tap, i * sizes.y_gap, j * sizes.x_gap, [(0, tap)])
        return
    (height, width), readers = unrolled.size, defaultdict(list)
    for window, column in itertools.product(range(ABREAST), range(width)):
        readers[window * unrolled.stride + column * unrolled.gap].append((window, column))
    for number, (row, across) in enumerate(itertools.product(range(height), sorted(readers))):
        if taps := [
            (n, builder.constant(row * width + column)) for n, column in readers[across] if n < count
        ]:
            yield _Pixel(number, sizes.y_gap * row, across, taps)


def _runs(
    frame: Chunk, space: Space, sizes: Sizes, longest: Value, abreast: int
) -> Iterator[tuple[Offsets, Value]]:
    """The first pixel of each, and its length. A group that hangs over the left or right edge is alone."""
    stride = space.row_strides[LEFT]
    for _, count, start in space.stretches(frame.first, frame.last):
        done = Variable(count.like(0))
        with frame.builder.repeat(lambda done=done, count=count: done.value < count):  # type: ignore[misc]
            offsets = space.advance(start, done.value)
            left = space.position(LEFT) + offsets[LEFT]
            room = sizes.width - 1 - (left + (sizes.window_width - 1) * sizes.x_gap)
            inside = divide(maximum(room, 0), maximum(stride, 1))[0] + 1
            length = select(left >= 0, minimum(inside, longest), 1)
            length = select(count - done.value < abreast, length, maximum(length & -abreast, abreast))
            length = minimum(select(stride > 0, length, 1), count - done.value)
            yield offsets, length
            done.value += length
