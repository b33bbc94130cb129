"""Winograd's tiles: finding them in an image, and transforming them. Vectors run along the channels."""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import divide, within
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, multiply_add
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.operations import TransformTiles
from treadle._compiler.steps import Step
from treadle._compiler.views import View
from treadle._graph.dtypes import float32, int64
from treadle._graph.sizes import ceiling, round_up
from treadle._graph.windows import Window

Transform = Callable[[list[Value]], list[Value]]
Watch = Callable[[int, Value], None]
"""Is shown each point of a square, by its number, as it is loaded."""


def of_input(d: list[Value]) -> list[Value]:
    if len(d) == 4:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
    even, odd = multiply_add(d[2], -4, d[4]), multiply_add(d[1], -4, d[3])
    near, far = d[4] - d[2], d[3] - d[1]
    first, last = multiply_add(d[0] - d[2], 4, near), multiply_add(far, -4, d[5] - d[3])
    return [first, even + odd, even - odd, multiply_add(far, 2, near), multiply_add(far, -2, near), last]


def of_sums(m: list[Value]) -> list[Value]:
    even, odd = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return [m[0] + even, odd - m[3]]
    far_even, far_odd = m[3] + m[4], m[3] - m[4]
    middle = [multiply_add(far_odd, 2, odd), multiply_add(far_even, 4, even)]
    return [m[0] + even + far_even, *middle, multiply_add(far_odd, 8, odd + m[5])]


def of_cotangent(y: list[Value]) -> list[Value]:
    """The adjoint of `of_sums`."""
    if len(y) == 2:
        return [y[0], y[0] + y[1], y[0] - y[1], -y[1]]
    even, odd = y[0] + y[2], y[1] + y[3]
    far_even, far_odd = multiply_add(y[2], 4, y[0]), multiply_add(y[3], 4, y[1])
    return [
        y[0],
        even + odd,
        even - odd,
        multiply_add(far_odd, 2, far_even),
        multiply_add(far_odd, -2, far_even),
        y[3],
    ]


def transform_square(
    transform: Transform,
    square: list[Pointer],
    place: Pointer,
    stride: Value,
    mask: Value | None = None,
    watch: Watch | None = None,
) -> list[Value]:
    """Transform the columns and then the rows of a square, whose points are in row-major order."""
    side, lanes = round(len(square) ** 0.5), place.builder.target.vector_bytes // 4

    def load(point: int) -> Value:
        value = square[point].load(lanes, mask)
        if watch:
            watch(point, value)
        return value

    columns = [transform([load(row * side + column) for row in range(side)]) for column in range(side)]
    results = []
    for row in zip(*columns, strict=True):
        for value in transform(list(row)):
            place.store(value, mask)
            place += stride
            results.append(value)
    return results


class Geometry(NamedTuple):
    height: Any
    width: Any
    channels: Any
    image_stride: Any
    y_stride: Any
    x_stride: Any
    top: Any
    left: Any
    tiles_down: Any
    tiles_across: Any


def geometry(x: View, window: Window, size: int) -> Geometry:
    """Of the tiles of `size` x `size` places that the window takes on an image."""
    counts = [ceiling(places, size) for places in window.places("conv", x.shape[:3])]
    return Geometry._make([*x.shape[1:], *x.strides[:3], *(before for before, _ in window.padding), *counts])


class Tiles:
    """Reads a Geometry and the image's address. Scratch starts with a pixel of zeros, for the padding."""

    def __init__(self, frame: Chunk, size: int) -> None:
        self.builder, self.size, self.lanes = frame.builder, size, frame.builder.target.vector_bytes // 4
        self.geometry, self.image = frame.words(Geometry), frame.address(float32)
        self.zeros = frame.scratch.view(float32)
        for channel in self.builder.loop(0, self.geometry.channels, self.lanes):
            (self.zeros + channel).store(self.builder.constant(0, float32, self.lanes))

    def corner(self, tile: Value) -> tuple[Value, Value, Value]:
        """The image, row and column of a tile's first place."""
        rest, across = divide(tile, self.geometry.tiles_across)
        image, down = divide(rest, self.geometry.tiles_down)
        return image, down * self.size, across * self.size

    def pixels(self, side: int, tile: Value) -> Pointer:
        """A table of their addresses, in row-major order."""
        builder, geometry = self.builder, self.geometry
        image, top, left = self.corner(tile)
        pixels = builder.local(side**2, int64)
        top, left = top - geometry.top, left - geometry.left
        first = self.image + (
            image * geometry.image_stride + top * geometry.y_stride + left * geometry.x_stride
        )
        for i in builder.loop(0, side):
            for j, pixel in enumerate((first + i * geometry.y_stride).spaced(geometry.x_stride, side)):
                pixels.set_pointer(i * side + j, pixel)
        for start, size, (between, along) in (
            (top, geometry.height, (side, 1)),
            (left, geometry.width, (1, side)),
        ):
            with builder.when((start < 0) | (start + side > size)):
                for line in builder.loop(0, side):
                    with builder.when(~within(start + line, size)):
                        for n in range(side):
                            pixels.set_pointer(line * between + n * along, self.zeros)
        return pixels

    def transform(
        self,
        transform: Transform,
        side: int,
        pixels: Pointer,
        place: Pointer,
        stride: Value,
        watch: Watch | None = None,
    ) -> None:
        for channel, mask in self.builder.vectors(0, self.geometry.channels, self.lanes):
            square = [pixels.pointer_at(point, float32) + channel for point in range(side**2)]
            transform_square(transform, square, place + channel, stride, mask, watch)


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    """A step that only transforms, to `[points, tiles, channels]`. An item is a tile."""
    assert isinstance(step.operation, TransformTiles)
    x, result, size, window = (
        step.operands[0],
        step.stores[0].view,
        step.operation.tile,
        step.operation.window,
    )
    arguments = [*geometry(x, window, size), *locate(x), *locate(result), result.strides[0]]
    kernel = code(emit, target, size, size + window.size[0] - 1)
    return Launch(kernel, arguments, step.shape[1], step.size // 2, 4 * round_up(step.shape[2], 16))


def emit(builder: Builder, size: int, side: int) -> None:
    frame = Chunk(builder)
    tiles, result, stride = Tiles(frame, size), frame.address(float32), frame.word()
    for tile in frame.items():
        place = result + tile * tiles.geometry.channels
        tiles.transform(
            of_cotangent if side == size else of_input, side, tiles.pixels(side, tile), place, stride
        )
