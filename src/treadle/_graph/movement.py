"""Operations that place elements without computing on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from treadle._errors import ShapeError
from treadle._graph.dtypes import DType, int64
from treadle._graph.node import Gradients, Node, Operation, Shape, Signature, constant
from treadle._graph.shapes import common_dtype, inverse, nonempty_size, with_axis, with_rank
from treadle._graph.sizes import between, counted, greatest, least, length, same
from treadle._records import record

Region = tuple[range, ...]
"""The positions taken along each axis."""


class Movement(Operation):
    """Reads one input through other strides, so it needs no work of its own."""

    __slots__ = ()
    exact = True


@record
class Iota(Operation):
    """0, 1, ..., size - 1."""

    size: int
    exact = True

    def infer(self) -> Signature:
        return (self.size,), int64


@record
class Reshape(Movement):
    shape: Shape

    def infer(self, x: Node) -> Signature:
        if math.prod(self.shape) != x.size or any(size < 0 for size in self.shape):
            raise ShapeError(f"reshape: shape {x.shape} has {x.size} elements, so it cannot be {self.shape}")
        return self.shape, x.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [reshape(g, x.shape)]

    def batch(self, x: Node) -> Node:
        return reshape(x, (x.shape[0], *self.shape))


@record
class Transpose(Movement):
    axes: tuple[int, ...]

    def infer(self, x: Node) -> Signature:
        if sorted(self.axes) != list(range(x.ndim)):
            raise ShapeError(f"transpose: {self.axes} is not an order of the axes of shape {x.shape}")
        return tuple([x.shape[axis] for axis in self.axes]), x.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [transpose(g, inverse(self.axes))]

    def batch(self, x: Node) -> Node:
        return transpose(x, [0, *[axis + 1 for axis in self.axes]])


@record
class Broadcast(Movement):
    shape: Shape

    def infer(self, x: Node) -> Signature:
        pairs = zip(with_rank(x.shape, len(self.shape)), self.shape, strict=True)
        if x.ndim > len(self.shape) or any(new < 0 or old not in (1, new) for old, new in pairs):
            raise ShapeError(f"broadcast_to: shape {x.shape} does not broadcast to {self.shape}")
        if nonempty_size(self.shape) >= 1 << 63:
            raise ShapeError(f"shape {self.shape} is too large; a tensor has fewer than 2**63 elements")
        return self.shape, x.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [g]

    def batch(self, x: Node) -> Node:
        return broadcast(aligned(x, len(self.shape)), (x.shape[0], *self.shape))


@record
class Slice(Movement):
    region: Region

    def infer(self, x: Node) -> Signature:
        return _region_shape("slice", self.region, x.shape), x.dtype

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [Update(self.region)(full(x.shape, 0, x.dtype), g)]

    def batch(self, x: Node) -> Node:
        return Slice(whole(x.shape[:1]) + self.region)(x)


@record
class Update(Operation):
    """`x`, with a region replaced by `values` of that region's shape."""

    region: Region
    exact = True

    def infer(self, x: Node, values: Node) -> Signature:
        if (shape := _region_shape("assignment", self.region, x.shape)) != values.shape:
            raise ShapeError(f"assignment: values of shape {values.shape} do not fit a region of {shape}")
        return x.shape, common_dtype("assignment", [x, values])

    def gradient(self, g: Node, result: Node, x: Node, values: Node) -> Gradients:
        return self(g, full(values.shape, 0, g.dtype)), Slice(self.region)(g)

    def batch(self, x: Node, values: Node) -> Node:
        x, values = spread(x, values)
        return Update(whole(x.shape[:1]) + self.region)(x, values)


@record
class Append(Update):
    """An Update of an input that it overwrites, in a region which holds nothing yet.

    So a plan writes there at once, and touches nothing else. A run that fails later has lost nothing.
    """


@record
class Concat(Operation):
    axis: int
    exact = True

    def infer(self, *parts: Node) -> Signature:
        first, *others = [(part.ndim, with_axis(part.shape, self.axis, 0)) for part in parts]
        if any(other != first for other in others):
            shapes = ", ".join(str(part.shape) for part in parts)
            raise ShapeError(f"concat: shapes {shapes} must agree on every axis but {self.axis}")
        size = sum(part.shape[self.axis] for part in parts)
        return with_axis(parts[0].shape, self.axis, size), common_dtype("concat", parts)

    def spans(self, parts: Sequence[Node]) -> list[range]:
        edges = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [counted(start, stop - start) for start, stop in itertools.pairwise(edges)]

    def gradient(self, g: Node, result: Node, *parts: Node) -> Gradients:
        return [narrow(g, self.axis, span) for span in self.spans(parts)]

    def batch(self, *parts: Node) -> Node:
        return Concat(self.axis + 1)(*spread(*parts))


@record
class After(Operation):
    """`x` itself, but not before `other` is there. So what comes of it is computed anew, and late."""

    exact = True

    def infer(self, x: Node, other: Node) -> Signature:
        return x.shape, x.dtype

    def gradient(self, g: Node, result: Node, x: Node, other: Node) -> Gradients:
        return g, None

    def batch(self, x: Node, other: Node) -> Node:
        return self(x, other)


def _region_shape(name: str, region: Region, shape: Shape) -> Shape:
    # Kernels trust regions, so this check is what keeps them inside their buffers.
    if len(region) != len(shape) or not all(
        not span or (0 <= span[0] < size and 0 <= span[-1] < size)
        for span, size in zip(region, shape, strict=True)
    ):
        raise ShapeError(f"{name}: {region} is not within shape {shape}")
    return tuple(map(length, region))


def whole(shape: Shape) -> Region:
    return tuple([range(size) if type(size) is int else counted(0, size) for size in shape])


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(slice(s.start, s.stop if s.stop >= 0 else None, s.step) if s else slice(0) for s in region)


def along(shape: Shape, axis: int, span: range) -> Region:
    return (*whole(shape[:axis]), span, *whole(shape[axis + 1 :]))


def reshape(x: Node, shape: Sequence[int]) -> Node:
    return x if same(x.shape, tuple(shape)) else Reshape(tuple(shape))(x)


def transpose(x: Node, axes: Sequence[int]) -> Node:
    return x if list(axes) == list(range(x.ndim)) else Transpose(tuple(axes))(x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return transpose(x, axes)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if same(x.shape, shape) else Broadcast(shape)(x)


def crop(x: Node, region: Region) -> Node:
    return x if same(region, whole(x.shape)) else Slice(region)(x)


def narrow(x: Node, axis: int, span: range) -> Node:
    return crop(x, along(x.shape, axis, span))


def flip(x: Node, axes: Sequence[int]) -> Node:
    return crop(x, tuple(span[::-1] if axis in axes else span for axis, span in enumerate(whole(x.shape))))


def full(shape: Shape, value: float, dtype: DType) -> Node:
    return broadcast(constant(value, dtype), shape)


def is_zeros(x: Node) -> bool:
    """Whether it is a stored scalar 0, however that is spread."""
    while isinstance(x.operation, Movement):
        x = x.inputs[0]
    return x.buffer is not None and not x.shape and not x.buffer.array


def positions(shape: Shape, axis: int) -> Node:
    """Each element's position along `axis`, shaped to broadcast against `shape`."""
    return reshape(Iota(shape[axis])(), with_axis((1,) * len(shape), axis, shape[axis]))


def pad(x: Node, widths: Sequence[tuple[int, int]], value: float = 0) -> Node:
    """Pad the last `len(widths)` axes, before and after. A negative width crops."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    kept = [
        between(greatest(-before, 0), size + least(after, 0))
        for size, (before, after) in zip(x.shape, widths, strict=True)
    ]
    x = crop(x, tuple(kept))
    if same(x.shape, shape):
        return x
    starts = [greatest(before, 0) for before, _ in widths]
    region = tuple(map(counted, starts, x.shape))
    return Update(region)(full(shape, value, x.dtype), x)


# For the `batch` rules, whose operands have the examples along their first axes.


def is_shared(x: Node) -> bool:
    return same(x.shape[0], 1)


def aligned(x: Node, rank: int) -> Node:
    """With `rank` axes in each example."""
    return reshape(x, (x.shape[0], *with_rank(x.shape[1:], rank)))


def together(*operands: Node) -> list[Node]:
    """Ready to broadcast as their examples do."""
    rank = max([x.ndim for x in operands], default=0) - 1
    return [aligned(x, rank) for x in operands]


def spread(*operands: Node) -> list[Node]:
    """With a copy of each shared one for every example."""
    count = next((x.shape[0] for x in operands if not is_shared(x)), 1)
    return [broadcast(x, (count, *x.shape[1:])) for x in operands]


def merged(x: Node, axis: int = 0) -> Node:
    """With the examples end to end along an axis of theirs."""
    return reshape(move_axis(x, 0, axis), with_axis(x.shape[1:], axis, x.shape[0] * x.shape[axis + 1]))


def unmerged(x: Node, count: int, size: int, axis: int = 0) -> Node:
    return move_axis(reshape(x, (*x.shape[:axis], count, size, *x.shape[axis + 1 :])), axis, 0)
