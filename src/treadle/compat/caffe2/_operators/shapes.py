"""Operators that move elements without changing them."""

import itertools
import math

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY
from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat.caffe2._operators.common import as_matrix, axis_of, integer, integers, same_dtype
from treadle.compat.caffe2._operators.registry import FIRST, NONE, Call, Ints, operator


def _either(name: str, stated: Ints | None, given: Tensor | None) -> Ints | None:
    """Integers that may come as an argument or as an input."""
    if given is not None and stated:
        raise ArgumentError(f"give {name} as an argument or as an input, not both")
    return stated if given is None else integers(name, given)


@operator("StopGradient", accepts=ANY, gradient=NONE)
@operator("CopyCPUToGPU", "CopyGPUToCPU", accepts=ANY)
@operator("Copy", "Alias", "EnsureCPUOutput", "CopyFromCPUInput", "EnsureDense", accepts=ANY)
def copy(x: Tensor) -> Tensor:
    return x


@operator("CopyOnDeviceLike", accepts=ANY, gradient=FIRST)
def copy_beside(x: Tensor, like: Tensor) -> Tensor:
    return x


@operator("Shape", accepts=ANY, gradient=NONE)
def shape_of(x: Tensor, *, axes: Ints = ()) -> Tensor:
    return tr.asarray([x.shape[axis_of(axis, x.ndim)] for axis in axes or range(x.ndim)], tr.int64)


@operator("Size", accepts=ANY, gradient=NONE)
def size_of(x: Tensor) -> Tensor:
    return tr.asarray(x.size, tr.int64)


@operator("Reshape", accepts=ANY, gradient=FIRST)
def reshape(x: Tensor, sizes: Tensor | None = None, *, shape: Ints | None = None) -> list[Tensor]:
    if (shape := _either("shape", shape, sizes)) is None:
        raise ArgumentError("it needs a shape, as an argument or as a second input")
    wanted = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(shape)]
    if not x.size and 0 in wanted:
        wanted = [0 if size == -1 else size for size in wanted]
    return [x.reshape(wanted), shape_of(x)]


@operator("ResizeLike", accepts=ANY, gradient=FIRST)
def resize_like(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(like.shape)


@operator("Flatten", accepts=ANY)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if not 0 <= axis <= x.ndim:
        raise ArgumentError(f"axis must be from 0 to {x.ndim}, not {axis}")
    return as_matrix(x, axis)


@operator("FlattenToVec", accepts=ANY)
def to_vector(x: Tensor) -> Tensor:
    return x.reshape(x.size)


@operator("PrependDim", accepts=ANY)
def prepend_axis(x: Tensor, *, dim_size: int) -> Tensor:
    if not x.ndim or dim_size < 1 or x.shape[0] % dim_size:
        raise ShapeError(f"dim_size {dim_size} does not divide the first axis of {x.shape}")
    return x.reshape(dim_size, x.shape[0] // dim_size, *x.shape[1:])


@operator("MergeDim", accepts=ANY)
def merge_axes(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:2]), *x.shape[2:])


def _distinct(dims: Ints) -> Ints:
    if not dims or min(dims) < 0:
        raise ArgumentError(f"dims must name axes from 0 up, not {list(dims)}")
    return tuple(sorted(set(dims)))


@operator("Squeeze", accepts=ANY)
def squeeze(x: Tensor, *, dims: Ints) -> Tensor:
    return tr.squeeze(x, axis=_distinct(dims))


@operator("ExpandDims", accepts=ANY)
def expand_dims(x: Tensor, *, dims: Ints) -> Tensor:
    for axis in _distinct(dims):
        x = tr.expand_dims(x, axis=axis)
    return x


@operator("Transpose", accepts=ANY)
def transpose(x: Tensor, *, axes: Ints = ()) -> Tensor:
    if axes and sorted(axes) != list(range(x.ndim)):
        raise ArgumentError(f"axes must hold each of 0 to {x.ndim - 1} once, not {list(axes)}")
    return tr.permute_dims(x, axes or tuple(reversed(range(x.ndim))))


@operator("Expand", accepts=ANY, gradient=FIRST)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    sizes = tuple(1 if size == -1 else size for size in integers("the shape", shape))
    return tr.broadcast_to(x, tr.broadcast_shapes(x.shape, sizes))


@operator("Tile", accepts=ANY, gradient=FIRST)
def tile(
    x: Tensor, count: Tensor | None = None, place: Tensor | None = None, *, tiles: int = 1, axis: int = 0
) -> Tensor:
    tiles = tiles if count is None else integer("tiles", count)
    axis = axis_of(axis if place is None else integer("axis", place), x.ndim)
    return tr.tile(x, tuple(tiles if other == axis else 1 for other in range(x.ndim)))


@operator("NumpyTile", accepts=ANY, gradient=FIRST)
def numpy_tile(x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.shape != (x.ndim,):
        raise ShapeError(f"repeats has shape {repeats.shape}, but needs a count for each axis of {x.shape}")
    return tr.tile(x, integers("repeats", repeats))


def _joining_axis(axis: int | None, order: str | None, rank: int) -> int:
    if axis is not None and order is not None:
        raise ArgumentError("give axis or order, not both")
    if (order := (order or "NCHW").upper()) not in ("NCHW", "NHWC"):
        raise ArgumentError(f"order must be 'NCHW' or 'NHWC', not {order!r}")
    return axis_of(order.index("C") if axis is None else axis, rank)


@operator("Concat", "DepthConcat", accepts=ANY)
def concat(
    first: Tensor, *others: Tensor, axis: int | None = None, order: str | None = None, add_axis: int = 0
) -> list[Tensor]:
    same_dtype(first, *others)
    axis = _joining_axis(axis, order, first.ndim + bool(add_axis))
    pieces = [tr.expand_dims(x, axis=axis) if add_axis else x for x in (first, *others)]
    return [tr.concat(pieces, axis=axis), tr.asarray([x.shape[axis] for x in pieces], tr.int32)]


@operator("Split", "DepthSplit", accepts=ANY, gradient=FIRST)
def split(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    split: Ints = (),
    axis: int | None = None,
    order: str | None = None,
    add_axis: int = 0,
    call: Call,
) -> list[Tensor]:
    axis, count = _joining_axis(axis, order, x.ndim), len(call.outputs)
    lengths = _either("split", split, sizes) or (x.shape[axis] // count,) * count
    if len(lengths) != count or sum(lengths) != x.shape[axis] or min(lengths) < 0:
        raise ShapeError(f"axis {axis} of {x.shape} does not split into {count} pieces of sizes {lengths}")
    pieces = tr.split(x, list(itertools.accumulate(lengths[:-1])), axis)
    return [tr.squeeze(piece, axis=axis) for piece in pieces] if add_axis else pieces


@operator("SplitByLengths", accepts=ANY, gradient=FIRST)
def split_by_lengths(
    x: Tensor,
    lengths: Tensor,
    *,
    axis: int | None = None,
    order: str | None = None,
    use_scaling_lengths: int = 0,
    call: Call,
) -> list[Tensor]:
    """Each output takes the same number of the lengths."""
    sizes = tr.sum(lengths.reshape(len(call.outputs), -1), axis=1)
    if use_scaling_lengths:
        sizes = sizes * (x.shape[_joining_axis(axis, order, x.ndim)] // tr.sum(sizes))
    return split(x, sizes, axis=axis, order=order, call=call)


@operator("Slice", accepts=ANY, gradient=FIRST)
def cut(
    x: Tensor, first: Tensor | None = None, last: Tensor | None = None, *, starts: Ints = (), ends: Ints = ()
) -> Tensor:
    starts, ends = _either("starts", starts, first) or (), _either("ends", ends, last) or ()
    if not len(starts) == len(ends) <= x.ndim:
        raise ArgumentError(f"starts {starts} and ends {ends} need one entry each for the axes of {x.shape}")
    spans = []
    for size, *bounds in zip(x.shape, starts, ends, strict=False):
        start, end = (min(bound, size) if bound >= 0 else size + 1 + bound for bound in bounds)
        if size and not 0 <= start <= end:
            raise ArgumentError(f"starts {starts} and ends {ends} are out of order or outside {x.shape}")
        spans.append(slice(start, end))
    y = x[tuple(spans)]
    if sum(old != new for old, new in zip(x.shape, y.shape, strict=True)) > 1:
        raise ArgumentError(f"only one axis may be cut, but {x.shape} would become {y.shape}")
    return y
