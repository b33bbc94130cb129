"""Telling when Winograd's rounding of a large value would drown the small ones beside it.

A magnitude is a float32's bits without the sign. As integers these keep their order, with NaN above infinity.
"""

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value, maximum
from treadle._backends.cpu.kernels.tiling import Tiles
from treadle._graph.dtypes import float32, int32, int64

OCTAVE = 1 << 23
HUGE = (127 + 32) * OCTAVE
"""2**32. Results that multiply so much by zero, as with masked weights, would be noise beside large ones."""
TILE_OCTAVES = 10
"""How far the largest input of a window may lie below that of its tile."""


class Largest:
    """The greatest magnitude among the vectors that it has seen."""

    def __init__(self, builder: Builder) -> None:
        self._lanes = Variable(builder.constant(0, int32, builder.target.vector_bytes // 4))

    def see(self, x: Value) -> None:
        self._lanes.value = maximum(self._lanes.value, x.view(int32) & 0x7FFFFFFF)

    def include(self, other: "Largest") -> None:
        self._lanes.value = maximum(self._lanes.value, other._lanes.value)

    def magnitude(self) -> Value:
        return self._lanes.value.fold(maximum)

    def reaches(self, magnitude: Value) -> Value:
        return (self._lanes.value >= magnitude).any()


class Survey:
    """Watches the inputs of one tile as they are transformed."""

    def __init__(self, tiles: Tiles) -> None:
        self.tiles, self.side, self.all = tiles, tiles.size + 2, Largest(tiles.builder)
        middle = range(2, max(tiles.size, 3))  # each window holds one of these rows, and one such column
        self.central = {i * self.side + j: Largest(tiles.builder) for i in middle for j in middle}

    def watch(self, point: int, x: Value) -> None:
        self.central.get(point, self.all).see(x)

    def is_unsafe(self, pixels: Pointer, height: Value, width: Value) -> Value:
        """Whether an input is huge, or one of the first `height` x `width` windows holds only small ones."""
        builder = self.tiles.builder
        for pixel in self.central.values():
            self.all.include(pixel)
        largest = self.all.magnitude()
        least, settled = largest - TILE_OCTAVES * OCTAVE, builder.true()
        for pixel in self.central.values():
            settled &= pixel.reaches(least)
        unsafe = Variable(largest >= HUGE)
        with builder.when(~settled, rare=True):
            large = self._reaching(pixels, least)
            for step in 1, self.side:  # from a bit for each pixel to one for each window
                large |= large >> step | large >> 2 * step
            for row in builder.loop(0, height):
                unsafe.value |= (~large >> row * self.side & ~(row.like(-1) << width)).differs(0)
        return unsafe.value

    def _reaching(self, pixels: Pointer, magnitude: Value) -> Value:
        """A bit for each pixel."""
        builder, lanes = self.tiles.builder, self.tiles.lanes
        bits = Variable(builder.constant(0))
        for point in builder.loop(0, self.side**2):
            pixel = Largest(builder)
            for channel, mask in builder.vectors(0, self.tiles.geometry.channels, lanes):
                pixel.see((pixels.pointer_at(point, float32) + channel).load(lanes, mask))
            bits.value |= pixel.reaches(magnitude).to(int64) << point
        return bits.value
