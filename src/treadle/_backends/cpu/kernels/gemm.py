"""Matrix products and direct convolution, with an epilogue. An item is a block of rows times one panel."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from treadle import _settings
from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.formula import Formula, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.space import Offsets, Operand, Space, arrange, divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum, select
from treadle._backends.cpu.kernels import multiply, one_row, shallow, widening
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.encodings import BlockQuads, Blocks, Halves, Quads
from treadle._compiler.operations import Contract
from treadle._compiler.steps import Step
from treadle._compiler.views import View, runs
from treadle._graph.dtypes import DType, int64, uint8
from treadle._graph.movement import along
from treadle._graph.sizes import ceiling, late, round_up

DEPTH_BLOCK = 512
"""A block of a panel, at most 512 x 256 bytes, fits the second level beside the next one."""
MOST_ROWS = 256
ROW_BLOCK_BYTES = 1 << 19
ITEMS_EACH = 8
CACHED_BYTES = 1 << 18
FETCHED_BYTES = 24
"""Of `b` in a cycle. With few rows, that is what takes the time."""
SHORT_BLOCK = 10
"""In tiles. So few are one strip, which spares them a sliver of a last one."""
STRIP_DEPTH = 256
"""Shallower products have taller strips, over which to spread the cost of starting one."""


class Sizes(NamedTuple):
    rows: Any
    """Of one batch, which is all the rows that share a `b`."""
    row_block: Any
    row_blocks: Any
    strip: Any
    """The rows between epilogues."""
    columns: Any
    width: Any
    panels: Any
    panel_stride: Any
    depth: Any
    depth_block: Any
    b_stride: Any
    group_stride: Any
    """From one group of terms to the next, in `b`. Depths count such groups."""
    pace: Any
    warms: Any
    """Whether the epilogue prefetches the next strip. No prefetcher follows a panel down wide rows."""
    target_stride: Any
    """Not 0 if there is no epilogue, so that full panels can go straight to evenly spaced rows."""


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    formula, views = formula_of(step)
    (a, b), lead = step.operands, len(step.shape) - 1
    assert b.storage is not None and isinstance(step.operation, Contract)
    dtype, columns = b.storage.dtype, step.shape[-1]
    (panels, packed_rows, width), encoding = b.shape[-3:], step.operation.encoding
    group, group_rows = (encoding.terms, encoding.rows) if encoding else (1, 1)
    work_each = group // Quads.terms if isinstance(encoding, Quads | BlockQuads) else group
    batch_axes = [axis for axis in range(lead) if b.strides[axis]]
    row_axes = [axis for axis in range(lead) if not b.strides[axis]]
    starts = [View(x.storage, x.offset, step.shape, (*x.strides[:lead], 0)) for x in (a, b)]
    grid = arrange(views + starts, locate, batch_axes + row_axes, [lead])

    rows = math.prod(step.shape[axis] for axis in row_axes)
    batches = math.prod(step.shape[axis] for axis in batch_axes)
    depth = packed_rows // group_rows
    work = rows, batches, panels, depth * work_each, width, b.strides[-2] * work_each
    row_block, strip, depth_block, pace, warms = _blocking(target, dtype, _settings.current().threads, *work)
    panel_stride = b.strides[-3]
    if wider := one_row.abreast(target, dtype, step.operation, rows, width):
        panels, width, pace = ceiling(panels, wider.panels), width * wider.panels, panel_stride
        panel_stride, routines = panel_stride * wider.panels, wider.routines
    else:
        routines = multiply.routines(target, dtype, width, columns, step.operation.absorbing, encoding)
    widener = []
    if isinstance(encoding, Halves | Blocks) and not wider:
        strip, widener = row_block, widening.prepare(target, encoding, row_block, depth, width, columns)
    bare = len(formula.instructions) == len(formula.stores) == 1 and views[0].strides[-1] == 1
    even = runs(views[:1], row_axes)
    target_stride = views[0].strides[even[0][-1]] if bare and len(even) == 1 else 0
    sizes = Sizes(
        rows=rows,
        row_block=row_block,
        row_blocks=ceiling(rows, row_block),
        strip=strip,
        columns=columns,
        width=width,
        panels=panels,
        panel_stride=panel_stride,
        depth=depth,
        depth_block=ceiling(depth_block, work_each),
        b_stride=b.strides[-2],
        group_stride=b.strides[-2] * group_rows,
        pace=pace,
        warms=warms,
        target_stride=target_stride,
    )

    terms = a.crop(along(a.shape, len(a.shape) - 1, range(0, a.shape[-1], group))) if encoding else a
    depths = multiply.offsets(terms.shape[lead:], terms.strides[lead:])
    arguments = [*sizes, depths, *routines, *widener, *grid.arguments]
    floats = (strip + sizes.depth_block * group if widener else strip) * width
    scratch = round_up(row_block, 8) * 8 + floats * dtype.itemsize + 256
    cycles = grid.rows * panels * width // (target.vector_bytes // 4) * (depth * work_each + formula.cycles)
    cycles += batches * panels * width * packed_rows * dtype.itemsize // FETCHED_BYTES
    tile = (
        None if target_stride or wider else shallow.tile_for(step, formula, depth, grid.arguments[0], target)
    )
    kernel = code(emit, target, dtype, formula, grid.operands, tile, bool(widener))
    return Launch(kernel, arguments, batches * sizes.row_blocks * panels, cycles, scratch)


@late
def _blocking(
    target: Target,
    dtype: DType,
    threads: int,
    rows: int,
    batches: int,
    panels: int,
    depth: int,
    width: int,
    b_stride: int,
) -> tuple[int, int, int, int, bool]:
    """The `row_block`, `strip`, `depth_block`, `pace` and `warms` of Sizes."""
    height, row_bytes = multiply.height(target, dtype, width), panels * width * dtype.itemsize
    most = min(max(ROW_BLOCK_BYTES // (depth * dtype.itemsize), MOST_ROWS // 2), MOST_ROWS)
    # Threads that split the rows each read all of `b`, so they do that only to even out their shares.
    items = batches * panels * ceiling(rows, most)
    if items % threads and items < ITEMS_EACH * threads:
        most = min(most, max(rows * batches * panels // (ITEMS_EACH * threads), 4 * height))
    row_block, depth_block = balanced(rows, most, height), balanced(depth, DEPTH_BLOCK)
    whole = depth_block < depth or row_block <= SHORT_BLOCK * height
    strip = row_block if whole else min(max(STRIP_DEPTH // depth, 2), 8) * height
    streams = depth * row_bytes > CACHED_BYTES and rows > height and b_stride == width
    pace = multiply.pace(target, dtype, width, row_block) if streams else 0
    return row_block, strip, depth_block, pace, batches * rows * row_bytes >= 2 * CACHED_BYTES


def emit(
    builder: Builder,
    dtype: DType,
    formula: Formula,
    operands: tuple[Operand, ...],
    tile: shallow.Tile | None,
    widens: bool,
) -> None:
    frame = Chunk(builder)
    sizes = frame.words(Sizes)
    depths, full_routine, last_routine = frame.pointer(int64), frame.pointer(uint8), frame.pointer(uint8)
    starts = frame.scratch.view(int64)
    sums = (starts + (sizes.row_block + 7 & -8)).view(dtype)
    widener = widening.Widener(frame, sums + sizes.strip * sizes.width) if widens else None
    top = Point(frame, formula, operands)
    space, (a, b) = top.space, (len(operands) - 2, len(operands) - 1)
    b_start, target_end = Variable(builder.constant(0)), Variable(builder.constant(0))

    for item in frame.items():
        block, panel = divide(item, sizes.panels)
        batch, down = divide(block, sizes.row_blocks)
        first = batch * sizes.rows + down * sizes.row_block
        last = minimum(first + sizes.row_block, (batch + 1) * sizes.rows)
        with builder.when(item.equals(frame.first) | panel.equals(0)):
            for row, offsets in space.rows(first, last):
                starts[row - first], b_start.value, target_end.value = offsets[a], offsets[b], offsets[0]
        is_last = panel.equals(sizes.panels - 1)
        routine = full_routine.unless(is_last, last_routine)
        right = space.pointer(b) + (b_start.value + panel * sizes.panel_stride)
        first_column = panel * sizes.width
        last_column = minimum(first_column + sizes.width, sizes.columns)
        is_full = (last_column - first_column).equals(sizes.width)
        straight = sizes.target_stride.differs(0) & is_full

        whole = multiply.Product(
            a=space.pointer(a),
            rows=starts,
            depths=depths,
            b=right,
            sums=sums,
            ahead=right + select(sizes.pace.equals(0), 0, sizes.depth) * sizes.b_stride,
            row_count=last - first,
            depth=sizes.depth,
            b_stride=sizes.b_stride,
            sums_stride=select(straight, sizes.target_stride, sizes.width),
            adds=0,
            pace=sizes.pace,
        )
        spans = _after_tiles(tile, whole, top, first, first_column, is_full) if tile else [(first, last)]
        for start, stop in spans:
            for strip in builder.loop(start, stop, sizes.strip):
                end = minimum(strip + sizes.strip, stop)
                place = target_end.value + (strip + 1 - last) * sizes.target_stride + first_column
                for k in builder.loop(0, sizes.depth, sizes.depth_block):
                    block_of_b = right + k * sizes.group_stride
                    depth = minimum(sizes.depth_block, sizes.depth - k)
                    # Each strip fetches its share of the block of `b` that comes next.
                    share = divide((strip - first) * depth, last - first)[0]
                    product = whole._replace(
                        rows=starts + (strip - first),
                        depths=depths + k,
                        b=block_of_b,
                        sums=sums.unless(straight, space.pointer(0).view(dtype) + place),
                        ahead=block_of_b + select(sizes.pace.equals(0), 0, depth + share) * sizes.b_stride,
                        row_count=end - strip,
                        depth=depth,
                        adds=k,
                    )
                    if widener:
                        widener.multiply(routine, product, k, is_last)
                    else:
                        builder.perform(routine, *product)
                for row, offsets in space.rows(strip, select(straight, strip, end)):
                    with builder.when(sizes.warms.differs(0)):
                        _prefetch(space, space.advance(offsets, sizes.strip)[:a], first_column)
                    top.at_row(offsets).finish_row(
                        first_column, last_column, sums + (row - strip) * sizes.width
                    )


def _after_tiles(
    tile: shallow.Tile, whole: multiply.Product, top: Point, first: Value, column: Value, is_full: Value
) -> Iterator[tuple[Value, Value]]:
    """The spans of rows that are left when whole tiles have been finished."""
    ahead = Variable(whole.ahead.view(uint8))
    for row, count, offsets in top.space.stretches(first, first + whole.row_count):
        tiled = select(is_full, count - count % tile.rows, 0)
        part = whole._replace(rows=whole.rows + (row - first), row_count=tiled)
        shallow.finish_tiles(tile, part, ahead, top, offsets, column)
        yield row + tiled, row + count


def _prefetch(space: Space, offsets: Offsets, column: Value) -> None:
    """A panel's width of each operand, in one row."""
    target = space.builder.target
    for number, offset in enumerate(offsets):
        if space.operands[number].dtype is not None and space.operands[number].lanes == "adjacent":
            start = (space.pointer(number) + (offset + column)).view(uint8)
            for line in range(0, len(target.tile_rows) * target.vector_bytes, multiply.LINE):
                (start + line).prefetch()
