"""The last step of Winograd's weight gradient: from the sums at each point to the nine taps.

An item is an input channel. If its sums are not finite, or dwarf one of its taps, which is then mostly their
rounding, the channel is computed again directly.
"""

from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import within
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, multiply_add
from treadle._backends.cpu.kernels import tiling
from treadle._backends.cpu.kernels.magnitudes import HUGE, OCTAVE, Largest
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.operations import TransformTaps
from treadle._compiler.steps import Step
from treadle._graph.dtypes import float32
from treadle._graph.sizes import round_up

TAP_OCTAVES = {2: 10, 4: 14}
"""How far a tap may lie below the sums, by the size of a tile. F(4, 3) scales its sums down 16 times more."""


class Sizes(NamedTuple):
    """Of the cotangent, and the distance between the sums of two points."""

    batch: Any
    height: Any
    width: Any
    outputs: Any
    image_stride: Any
    y_stride: Any
    x_stride: Any
    plane: Any


def of_sums(m: list[Value]) -> list[Value]:
    """The adjoint of the filter's transform."""
    even, odd = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return [multiply_add(even, 0.5, m[0]), odd * 0.5, multiply_add(even, 0.5, m[3])]
    far_even, far_odd = m[3] + m[4], m[3] - m[4]
    return [
        multiply_add(m[0], 1 / 4, multiply_add(even, -4, far_even) * (1 / 24)),
        multiply_add(odd, -2, far_odd) * (1 / 12),
        multiply_add(far_even - even, 1 / 6, m[5]),
    ]


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    assert isinstance(step.operation, TransformTaps)
    (sums, x, cotangent), size = step.operands, step.operation.tile
    sizes = Sizes._make([*cotangent.shape, *cotangent.strides[:3], sums.strides[0]])
    arguments = [*tiling.geometry(x, step.operation.window, size), *sizes]
    for view in sums, x, cotangent, step.stores[0].view:
        arguments += locate(view)
    scratch = 4 * (round_up(9 * sizes.outputs, 16) + 3 * (sizes.width + 2))
    return Launch(code(emit, target, size), arguments, step.shape[0], sums.footprint // 2, scratch)


class _Kernel:
    def __init__(self, frame: Chunk, size: int) -> None:
        self.builder, self.size, self.lanes = frame.builder, size, frame.builder.target.vector_bytes // 4
        self.geometry, self.sizes = frame.words(tiling.Geometry), frame.words(Sizes)
        self.sums, self.image, self.cotangent, self.result = (frame.address(float32) for _ in range(4))
        self.count = self.sizes.outputs * 9
        self.of_image = frame.scratch.view(float32)
        self.columns = self.of_image + (self.count + 15 & -16)

    def transform(self, channel: Value, result: Pointer) -> Value:
        """Whether the result will do."""
        builder, sizes = self.builder, self.sizes
        sums, taps = Largest(builder), [Largest(builder) for _ in range(9)]
        for output, mask in builder.vectors(0, sizes.outputs, self.lanes):
            first = self.sums + (channel * sizes.outputs + output)
            square = first.spaced(sizes.plane, (self.size + 2) ** 2)
            values = tiling.transform_square(
                of_sums, square, result + output, sizes.outputs, mask, lambda _, x: sums.see(x)
            )
            for tap, value in zip(taps, values, strict=True):
                tap.see(value)
        largest = sums.magnitude()
        sound = largest < HUGE
        for tap in taps:
            sound &= tap.reaches(largest - TAP_OCTAVES[self.size] * OCTAVE)
        return sound

    def sum_directly(self, channel: Value, result: Pointer) -> None:
        """By lines and then by images, which bounds the rounding."""
        builder = self.builder
        self._clear(result)
        for image in builder.loop(0, self.sizes.batch):
            self._clear(self.of_image)
            for line in builder.loop(0, self.sizes.height):
                self._gather(channel, image, line)
                self._add_line(image, line)
            for index, mask in builder.vectors(0, self.count, self.lanes):
                _add(result + index, (self.of_image + index).load(self.lanes, mask), mask)

    def _clear(self, taps: Pointer) -> None:
        for index, mask in self.builder.vectors(0, self.count, self.lanes):
            (taps + index).store(self.builder.constant(0, float32, self.lanes), mask)

    def _gather(self, channel: Value, image: Value, line: Value) -> None:
        """What a line of windows reads of the padded channel, as `[width + 2, 3]`."""
        builder, geometry = self.builder, self.geometry
        for i in builder.loop(0, 3):
            y = line - geometry.top + i
            start = self.image + (image * geometry.image_stride + y * geometry.y_stride + channel)
            for j in builder.loop(0, self.sizes.width + 2):
                x = j - geometry.left
                self.columns[j * 3 + i] = 0
                with builder.when(within(y, geometry.height) & within(x, geometry.width)):
                    self.columns[j * 3 + i] = start[x * geometry.x_stride]

    def _add_line(self, image: Value, line: Value) -> None:
        """Taps over the padding take nothing, as zero times an infinity would be NaN."""
        builder, sizes, geometry = self.builder, self.sizes, self.geometry
        start = self.cotangent + (image * sizes.image_stride + line * sizes.y_stride)
        for output, mask in builder.vectors(0, sizes.outputs, self.lanes):
            totals = [Variable(builder.constant(0, float32, self.lanes)) for _ in range(9)]
            for x in builder.loop(0, sizes.width):
                cotangent = (start + (x * sizes.x_stride + output)).load(self.lanes, mask)
                for j in range(3):
                    with builder.when(within(x - geometry.left + j, geometry.width)):
                        for i, total in enumerate(totals[j::3]):
                            total.value = multiply_add(self.columns[(x + j) * 3 + i], cotangent, total.value)
            for tap, total in enumerate(totals):
                with builder.when(within(line - geometry.top + tap // 3, geometry.height)):
                    _add(self.of_image + (sizes.outputs * tap + output), total.value, mask)


def _add(place: Pointer, x: Value, mask: Value | None) -> None:
    place.store(place.load(x.lanes, mask) + x, mask)


def emit(builder: Builder, size: int) -> None:
    frame = Chunk(builder)
    kernel = _Kernel(frame, size)
    for channel in frame.items():
        result = kernel.result + channel * kernel.count
        with builder.when(~kernel.transform(channel, result), rare=True):
            kernel.sum_directly(channel, result)
