"""The same elements under another shape or order of axes. Each result is a view, where NumPy's is."""

import math

from treadle._errors import ArgumentError, ShapeError
from treadle._graph import shapes
from treadle._graph.movement import Broadcast, Reshape, Slice, Transpose, whole
from treadle._graph.node import Shape
from treadle._tensor import views
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.arguments import (
    Axes,
    Operand,
    Sizes,
    as_axes,
    as_axis,
    as_matrices,
    as_shape,
    axis_numbers,
    integers,
)
from treadle._tensor.functions.operands import beside
from treadle._tensor.functions.primitives import flattened, reshaped
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "expand_dims", "flip", "matrix_transpose",
    "moveaxis", "permute_dims", "ravel", "reshape", "squeeze", "swapaxes", "transpose",
]
# fmt: on

_BROADCAST = "a broadcast, whose elements repeat; write to a copy(), or to the tensor that it came from"


def reshape(x: Operand, /, shape: Sizes, *, copy: bool | None = None) -> Tensor:
    """The elements in row-major order, in a shape in which one size may be -1.

    It is a view unless `copy` is True, or `x` is a view whose elements are not spaced evenly enough.
    """
    x, sizes = asarray(x), integers("reshape", "the shape", shape)
    if -1 in sizes:
        known = -math.prod(sizes)
        if sizes.count(-1) > 1:
            raise ShapeError(f"reshape: only one size may be -1, but the shape is {sizes}")
        if known <= 0 or x.size % known:
            raise ShapeError(f"reshape: shape {x.shape} has {x.size} elements, so no -1 fits in {sizes}")
        sizes = shapes.with_axis(sizes, sizes.index(-1), x.size // known)
    Reshape(sizes).infer(x._local()._node)
    if not copy and views.can_reshape(x, sizes):
        return views.view(x, Reshape(sizes))
    if copy is False:
        raise ArgumentError(f"reshape: this view can take shape {sizes} only as a copy, but copy=False")
    return reshaped(x, sizes)


def ravel(x: Operand, /) -> Tensor:
    """The elements in row-major order, along one axis. It is a view if they lie side by side."""
    x = asarray(x)
    return views.view(x, Reshape((x.size,))) if views.is_contiguous(x) else flattened(x)


def expand_dims(x: Operand, /, axis: Sizes = 0) -> Tensor:
    """Add axes of size 1, at these positions in the result."""
    x, added = asarray(x), axis_numbers("expand_dims", axis)
    ndim, sizes = x.ndim + len(added), iter(x.shape)
    added = as_axes("expand_dims", added, ndim)
    return views.view(x, Reshape(tuple([1 if place in added else next(sizes) for place in range(ndim)])))


def squeeze(x: Operand, /, axis: Axes = None) -> Tensor:
    """Remove axes of size 1: by default, all of them."""
    x = asarray(x)
    axes = as_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[place] != 1 for place in axes):
        raise ShapeError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    kept = [size for place, size in enumerate(x.shape) if size != 1 or place not in axes]
    return views.view(x, Reshape(tuple(kept)))


def _permute(name: str, x: Tensor, axes: Axes, advice: str = "") -> Tensor:
    order = as_axes(name, axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"{name}: {axes} does not list all {x.ndim} axes of shape {x.shape}{advice}")
    return views.view(x, Transpose(tuple(order)))


def permute_dims(x: Operand, /, axes: Sizes) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    return _permute("permute_dims", asarray(x), axes)


def transpose(x: Operand, /, axes: Axes = None) -> Tensor:
    """Like `permute_dims`, but by default the axes are reversed."""
    x = asarray(x)
    order = range(x.ndim)[::-1] if axes is None else axes
    return _permute("transpose", x, order, "; to exchange two axes, use swapaxes")


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    x = asarray(x)
    first, second = as_axis("swapaxes", axis1, x.ndim), as_axis("swapaxes", axis2, x.ndim)
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return views.view(x, Transpose(tuple(order)))


def matrix_transpose(x: Operand, /) -> Tensor:
    """Exchange the last two axes."""
    return swapaxes(as_matrices("matrix_transpose", x), -1, -2)


def moveaxis(x: Operand, /, source: Sizes, destination: Sizes) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    x = asarray(x)
    sources, destinations = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return views.view(x, Transpose(tuple(order)))


def flip(x: Operand, /, axis: Axes = None) -> Tensor:
    """Reverse the elements along some axes: by default, all of them."""
    x = asarray(x)
    axes = as_axes("flip", axis, x.ndim)
    spans = [span[::-1] if place in axes else span for place, span in enumerate(whole(x.shape))]
    return views.view(x, Slice(tuple(spans)))


def broadcast_to(x: Operand, /, shape: Sizes) -> Tensor:
    """Repeat `x` along new first axes, and along those of size 1. It is a view that cannot be written."""
    return views.view(asarray(x), Broadcast(as_shape("broadcast_to", shape)), refusal=_BROADCAST)


def broadcast_shapes(*sizes: Sizes) -> Shape:
    """The shape to which all these shapes broadcast."""
    return shapes.broadcast_shapes("broadcast_shapes", [as_shape("broadcast_shapes", x) for x in sizes])


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    tensors = [beside(x, *arrays) for x in arrays]
    shape = shapes.broadcast_shapes("broadcast_arrays", [x.shape for x in tensors])
    return [
        views.view(x) if x.ndim == len(shape) and x.shape == shape else broadcast_to(x, shape)
        for x in tensors
    ]
