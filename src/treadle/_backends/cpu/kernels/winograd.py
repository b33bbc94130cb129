"""Winograd convolution, with an epilogue. An item is a block of tiles times a group of panels.

A block is transformed into scratch, multiplied there with each point's weights, and transformed back,
so nothing but the image and the weights leaves the cache.

The transforms mix a tile's pixels, and count on them to cancel again. A NaN, an infinity or a huge value does
not, so a tile that holds one is computed directly. Nothing outside a tile has a say in that.
"""

from typing import Any, NamedTuple

from treadle import _settings
from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.formula import Formula, Point, formula_of
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import Operand, arrange, divide
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum
from treadle._backends.cpu.kernels import magnitudes, multiply, tiling
from treadle._backends.cpu.launch import Chunk, Launch, balanced, code
from treadle._compiler.operations import Winograd
from treadle._compiler.steps import Step
from treadle._graph.dtypes import float32, int32, int64, uint8
from treadle._graph.sizes import ceiling, late, round_up

BLOCK_BYTES = 1 << 19
"""For a block's transformed inputs and sums: half the second level, the rest being for weights."""
FEWEST_TILES = 30
"""With fewer in a block, fetching the weights takes longer than using them."""
SKEW = 16
"""Elements between the planes of two points, so that they fall in different cache sets."""


class Sizes(NamedTuple):
    height: Any
    width: Any
    columns: Any
    tiles: Any
    block: Any
    groups: Any
    panels: Any
    panel_width: Any
    tile_stride: Any
    input_plane: Any
    sums_plane: Any
    pace: Any
    plain_channel_stride: Any
    plain_panel_stride: Any
    plain_tap_stride: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    formula, views = formula_of(step)
    assert isinstance(step.operation, Winograd)
    (x, weights, plain), size = step.operands, step.operation.tile
    geometry = tiling.geometry(x, step.operation.window, size)
    batch, columns, channels = step.shape[0], step.shape[3], x.shape[3]
    (panels, _, width), points = weights.shape, (size + 2) ** 2
    count, tile_stride = batch * geometry.tiles_down * geometry.tiles_across, round_up(channels, 16)
    most = BLOCK_BYTES // (points * (tile_stride + width) * 4)
    height, threads = multiply.height(target, float32, width), _settings.current().threads
    block, blocks, groups = _blocking(count, most, height, panels, threads)
    sizes = Sizes(
        height=step.shape[1],
        width=step.shape[2],
        columns=columns,
        tiles=count,
        block=block,
        groups=groups,
        panels=panels,
        panel_width=width,
        tile_stride=tile_stride,
        input_plane=block * tile_stride + SKEW,
        sums_plane=block * width + SKEW,
        pace=multiply.pace(target, float32, width, block),
        plain_channel_stride=plain.strides[1],
        plain_panel_stride=plain.strides[2],
        plain_tap_stride=plain.strides[3],
    )
    tables = [multiply.offsets((block,), (tile_stride,)), multiply.offsets((channels,), (1,))]
    tables.append(multiply.offsets((size, size), ((size + 2) * tile_stride, tile_stride)))
    grid = arrange(views, locate, [0, 1, 2], [3], merge=False)
    arguments = [*geometry, *locate(x), *sizes, *locate(weights), *locate(plain)]
    arguments += tables
    arguments += [*multiply.routines(target, float32, width, columns), *grid.arguments]
    planes = sizes.input_plane + sizes.sums_plane + tile_stride
    scratch = 4 * (tile_stride + points * planes + size * size * width + block)
    cycles = count * points * channels * panels * width // (target.vector_bytes // 4)
    kernel = code(emit, target, size, formula, grid.operands)
    return Launch(kernel, arguments, blocks * sizes.groups, cycles, scratch)


@late
def _blocking(tiles: int, most: int, height: int, panels: int, threads: int) -> tuple[int, int, int]:
    """The tiles in a block, the blocks, and the groups of panels."""
    blocks = ceiling(tiles, max(most, FEWEST_TILES))
    if blocks > 1:
        blocks = round_up(blocks, threads)
    block = balanced(tiles, ceiling(tiles, blocks), height if blocks > 4 * threads else 1)
    blocks = ceiling(tiles, block)
    return block, blocks, min(panels, ceiling(threads, blocks))


class _Kernel:
    def __init__(self, frame: Chunk, size: int, formula: Formula, operands: tuple[Operand, ...]) -> None:
        self.builder, self.size, self.points = frame.builder, size, (size + 2) ** 2
        self.tiles = tiling.Tiles(frame, size)
        self.sizes, self.weights, self.plain = (
            frame.words(Sizes),
            frame.address(float32),
            frame.address(float32),
        )
        self.rows, self.depths, self.windows = (frame.pointer(int64) for _ in range(3))
        self.full_routine, self.last_routine = frame.pointer(uint8), frame.pointer(uint8)
        self.top = Point(frame, formula, operands)
        self.inputs = self.tiles.zeros + self.sizes.tile_stride
        self.sums = self.inputs + self.sizes.input_plane * self.points
        self.results = self.sums + self.sizes.sums_plane * self.points
        self.patch = self.results + self.sizes.panel_width * size**2
        self.unsafe = (self.patch + self.sizes.tile_stride * self.points).view(int32)

    def routine(self, panel: Value) -> Pointer:
        return self.full_routine.unless(panel.equals(self.sizes.panels - 1), self.last_routine)

    def extent(self, top: Value, left: Value) -> tuple[Value, Value]:
        """How many of a tile's rows and columns are in the result."""
        return minimum(self.sizes.height - top, self.size), minimum(self.sizes.width - left, self.size)

    def transform(self, tile: Value, slot: Value) -> None:
        tiles, side = self.tiles, self.size + 2
        pixels, survey = tiles.pixels(side, tile), magnitudes.Survey(tiles)
        place = self.inputs + slot * self.sizes.tile_stride
        tiles.transform(tiling.of_input, side, pixels, place, self.sizes.input_plane, survey.watch)
        self.unsafe[slot] = survey.is_unsafe(pixels, *self.extent(*tiles.corner(tile)[1:])).to(int32)

    def multiply(self, panel: Value, count: Value) -> None:
        sizes, channels = self.sizes, self.tiles.geometry.channels
        routine = self.routine(panel)
        matrix = channels * sizes.panel_width
        for point in self.builder.loop(0, self.points):
            weights = self.weights + (panel * self.points + point) * matrix
            product = multiply.Product(
                a=self.inputs + point * sizes.input_plane,
                rows=self.rows,
                depths=self.depths,
                b=weights,
                sums=self.sums + point * sizes.sums_plane,
                ahead=weights + matrix,
                row_count=count,
                depth=channels,
                b_stride=sizes.panel_width,
                sums_stride=sizes.panel_width,
                adds=0,
                pace=sizes.pace,
            )
            self.builder.perform(routine, *product)

    def convolve_directly(self, tile: Value, panel: Value) -> None:
        builder, sizes, side = self.builder, self.sizes, self.size + 2
        pixels, channels, lanes = (
            self.tiles.pixels(side, tile),
            self.tiles.geometry.channels,
            self.tiles.lanes,
        )
        for point in builder.loop(0, self.points):
            for channel, mask in builder.vectors(0, channels, lanes):
                values = (pixels.pointer_at(point, float32) + channel).load(lanes, mask)
                (self.patch + (point * sizes.tile_stride + channel)).store(values)
        for tap in builder.loop(0, 9):
            weights = self.plain + (panel * sizes.plain_panel_stride + tap * sizes.plain_tap_stride)
            product = multiply.Product(
                a=self.patch + (tap / 3 * side + tap % 3) * sizes.tile_stride,
                rows=self.windows,
                depths=self.depths,
                b=weights,
                sums=self.results,
                ahead=weights,
                row_count=self.size**2,
                depth=channels,
                b_stride=sizes.plain_channel_stride,
                sums_stride=sizes.panel_width,
                adds=tap,
                pace=0,
            )
            builder.perform(self.routine(panel), *product)

    def finish(self, tile: Value, slot: Value, panel: Value) -> None:
        builder, sizes, space = self.builder, self.sizes, self.top.space
        first = panel * sizes.panel_width
        last = minimum(first + sizes.panel_width, sizes.columns)
        total = Variable(builder.constant(0, float32, self.tiles.lanes))
        for column in builder.loop(0, last - first, self.tiles.lanes):
            square = (self.sums + (slot * sizes.panel_width + column)).spaced(sizes.sums_plane, self.points)
            values = tiling.transform_square(tiling.of_sums, square, self.results + column, sizes.panel_width)
            # Whatever is not finite on the way reaches the first or the last result of a row.
            first_value, *others = values[:: self.size] + values[self.size - 1 :: self.size]
            total.value += sum(others, first_value)
        with builder.when(self.unsafe[slot].differs(0) | (total.value * 0).differs(0).any(), rare=True):
            self.convolve_directly(tile, panel)
        image, top, left = self.tiles.corner(tile)
        height, width = self.extent(top, left)
        for i in builder.loop(0, height):
            offsets = space.at(image, top + i, left)
            for j in builder.loop(0, width):
                results = self.results + (i * self.size + j) * sizes.panel_width
                self.top.at_row(space.advance(offsets, j)).finish_row(first, last, results)


def emit(builder: Builder, size: int, formula: Formula, operands: tuple[Operand, ...]) -> None:
    frame = Chunk(builder)
    kernel = _Kernel(frame, size, formula, operands)
    sizes = kernel.sizes
    for item in frame.items():
        block, group = divide(item, sizes.groups)
        first = block * sizes.block
        count = minimum(sizes.block, sizes.tiles - first)
        for slot in builder.loop(0, count):
            kernel.transform(first + slot, slot)
        for panel in builder.loop(
            group * sizes.panels / sizes.groups, (group + 1) * sizes.panels / sizes.groups
        ):
            kernel.multiply(panel, count)
            for slot in builder.loop(0, count):
                kernel.finish(first + slot, slot, panel)
