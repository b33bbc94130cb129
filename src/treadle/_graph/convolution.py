"""Convolution and its two adjoints. Together they are closed under differentiation.

Images are `[batch, channels, *spatial]`, and weights `[outputs, channels / groups, *window.size]`.
"""

from collections.abc import Callable

from treadle._errors import DTypeError, ShapeError
from treadle._graph.dtypes import bool_
from treadle._graph.movement import is_shared, merged, spread, unmerged
from treadle._graph.node import Gradients, Node, Operation, Shape, Signature
from treadle._graph.shapes import common_dtype, real_dtype
from treadle._graph.windows import Window
from treadle._records import record


@record
class Conv(Operation):
    window: Window
    groups: int = 1
    costly = True

    def output_shape(self, image: Shape, weight: Shape) -> Shape:
        if not len(image) == len(weight) == self.window.rank + 2 or weight[2:] != self.window.size:
            problem = f"both need two axes before {self.window.rank} spatial ones"
        elif self.groups < 1 or weight[0] % self.groups:
            problem = f"{weight[0]} filters do not make {self.groups} groups"
        elif image[1] != weight[1] * self.groups:
            problem = f"expected {weight[1] * self.groups} channels, got {image[1]}"
        else:
            return image[0], weight[0], *self.window.places("conv", image)
        raise ShapeError(f"conv: input {image} does not fit weight {weight}: {problem}")

    def infer(self, x: Node, weight: Node) -> Signature:
        if x.dtype == bool_:
            raise DTypeError("conv: dtype bool is not supported; cast with astype")
        return self.output_shape(x.shape, weight.shape), real_dtype("conv", common_dtype("conv", [x, weight]))

    def gradient(self, g: Node, result: Node, x: Node, weight: Node) -> Gradients:
        return ConvTranspose(self, x.shape[2:])(g, weight), ConvWeightGradient(self)(x, g)

    def batch(self, x: Node, weight: Node) -> Node:
        return _batched(self, lambda conv: conv, x, weight, weight.shape[1])


@record
class ConvTranspose(Operation):
    """The adjoint of `conv` in its image, whose spatial sizes are `spatial`."""

    conv: Conv
    spatial: Shape
    costly = True

    def infer(self, y: Node, weight: Node) -> Signature:
        if min(y.ndim, weight.ndim) >= 2 and all(size >= 0 for size in self.spatial):
            shape = (y.shape[0], weight.shape[1] * self.conv.groups, *self.spatial)
            if self.conv.output_shape(shape, weight.shape) == y.shape:
                return shape, real_dtype("conv_transpose", common_dtype("conv_transpose", [y, weight]))
        raise ShapeError(
            f"conv_transpose: input {y.shape} and weight {weight.shape} do not give size {self.spatial}"
        )

    def gradient(self, g: Node, result: Node, y: Node, weight: Node) -> Gradients:
        return self.conv(g, weight), ConvWeightGradient(self.conv)(g, y)

    def batch(self, y: Node, weight: Node) -> Node:
        channels = weight.shape[2] * self.conv.groups
        return _batched(self.conv, lambda conv: ConvTranspose(conv, self.spatial), y, weight, channels)


@record
class ConvWeightGradient(Operation):
    """The adjoint of `conv` in its weight."""

    conv: Conv
    costly = True

    def infer(self, x: Node, y: Node) -> Signature:
        shape = y.shape[1], x.shape[1] // self.conv.groups, *self.conv.window.size
        if self.conv.output_shape(x.shape, shape) != y.shape:
            raise ShapeError(f"conv: input {x.shape} and weight {shape} do not give shape {y.shape}")
        return shape, x.dtype

    def gradient(self, g: Node, result: Node, x: Node, y: Node) -> Gradients:
        return ConvTranspose(self.conv, x.shape[2:])(y, g), self.conv(x, g)

    def batch(self, x: Node, y: Node) -> Node:
        x, y = spread(x, y)
        weights = ConvWeightGradient(_regrouped(self.conv, x.shape[0]))(merged(x, 1), merged(y, 1))
        return unmerged(weights, x.shape[0], y.shape[2])


def _regrouped(conv: Conv, count: int) -> Conv:
    return Conv(conv.window, conv.groups * int(count))


def _batched(
    conv: Conv, kind: Callable[[Conv], Operation], images: Node, weight: Node, channels: int
) -> Node:
    """Examples that share their weights are more images. Otherwise, each is more groups."""
    if is_shared(weight):
        return unmerged(kind(conv)(merged(images), merged(weight)), images.shape[0], images.shape[1])
    images, weight = spread(images, weight)
    count = images.shape[0]
    return unmerged(kind(_regrouped(conv, count))(merged(images, 1), merged(weight)), count, channels, 1)
