"""Operators that move elements about."""

import math
from itertools import zip_longest
from typing import Literal

import treadle as tr
from treadle import FormatError, Tensor
from treadle.compat._engine import as_axes, as_axis, blocks, limits
from treadle.compat.mxnet._modes import is_np_shape
from treadle.compat.mxnet._operators.arithmetic import scalar_as
from treadle.compat.mxnet._operators.table import FIRST, Bounds, Ints, operator, require
from treadle.compat.mxnet.base import MXNetError

KEEP, INFER, KEEP_REST, MERGE, SPLIT = 0, -1, -2, -3, -4


def _decoded(shape: Ints, codes: Ints) -> list[int]:
    """The extents that reshape codes ask for, with any -1 still to infer."""

    def misfit() -> str:
        return f"the codes {codes} do not fit shape {shape}"

    rest, pending, result = list(shape), list(codes), []
    while pending:
        code = pending.pop(0)
        used = len(rest) if code == KEEP_REST else 2 if code == MERGE else 1
        taken, rest = rest[:used], rest[used:]
        require(code > 0 or code == INFER or (code >= SPLIT and len(taken) == used), misfit)
        if code in (KEEP, KEEP_REST):
            result += taken
        elif code == MERGE:
            result.append(math.prod(taken))
        elif code == SPLIT:
            pair, pending = pending[:2], pending[2:]
            require(len(pair) == 2 and max(pair) > 0, misfit)
            result += [taken[0] // max(pair) if part == INFER else part for part in pair]
            require(result[-2] * result[-1] == taken[0], misfit)
        else:
            result.append(code)
    return result


@operator("Reshape", "reshape")
def reshape(
    data: Tensor,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Tensor:
    if not shape:  # the oldest spelling, in which 0 is inferred
        require(target_shape, "needs shape")
        shape = tuple(KEEP if keep_highest and not i else n or INFER for i, n in enumerate(target_shape))
    order = -1 if reverse else 1
    return data.reshape(_decoded(data.shape[::order], shape[::order])[::order])


@operator("reshape_like", mixed=True)
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return lhs.reshape(shape)


@operator("Flatten", "flatten")
def flatten(data: Tensor) -> Tensor:
    return data.reshape(data.shape[0], math.prod(data.shape[1:]))


@operator("transpose")
def transpose(data: Tensor, *, axes: Ints = ()) -> Tensor:
    return tr.transpose(data, axes or None)


@operator("SwapAxis", "swapaxes")
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    return tr.swapaxes(data, dim1, dim2)


@operator("expand_dims")
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    return tr.expand_dims(data, axis)


@operator("squeeze")
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    return tr.squeeze(data, axis)


def _narrowed(data: Tensor, axis: int, start: int, stop: int | None) -> Tensor:
    return data[(*[slice(None)] * axis, slice(start, stop))]


def _filled(result: Tensor, data: Tensor) -> Tensor:
    require(
        result.size or is_np_shape(), lambda: f"the slice holds none of the elements of shape {data.shape}"
    )
    return result


@operator("slice", "crop")
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    require(
        len(begin) == len(end) >= len(step),
        lambda: f"begin {begin}, end {end} and step {step} differ in length",
    )
    return _filled(data[tuple(slice(*bounds) for bounds in zip_longest(begin, end, step))], data)


@operator("_slice_assign", "_crop_assign", alike=FIRST)
def assign_slice(lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    result = lhs.copy()
    result[tuple(slice(*bounds) for bounds in zip_longest(begin, end, step))] = rhs
    return result


@operator("_slice_assign_scalar", "_crop_assign_scalar", alike=FIRST)
def fill_slice(data: Tensor, *, scalar: float = 0, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    value = tr.full((), scalar_as(scalar, data.dtype), data.dtype)
    return assign_slice(data, value, begin=begin, end=end, step=step)


@operator("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None = None) -> Tensor:
    axis = as_axis("axis", axis, data.ndim)
    size = data.shape[axis]
    require(begin >= -size and (end or 0) <= size, lambda: f"{begin} to {end} leaves an axis of size {size}")
    return _filled(_narrowed(data, axis, begin, end), data)


@operator("slice_like", mixed=True)
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Ints = ()) -> Tensor:
    for axis in [as_axis("axes", x, data.ndim) for x in axes or range(data.ndim)]:
        if axis >= shape_like.ndim or shape_like.shape[axis] > data.shape[axis]:
            raise MXNetError(f"shape {shape_like.shape} does not lie within {data.shape}")
        data = _narrowed(data, axis, 0, shape_like.shape[axis])
    return data


@operator("Concat", "concat", "_rnn_param_concat")
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    return tr.concat(data, dim)


@operator("stack")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    return tr.stack(data, axis)


def numbered_outputs(count: int) -> list[str]:
    if not 0 < count <= limits.MOST_OUTPUTS:
        raise FormatError(f"num_outputs must be from 1 to {limits.MOST_OUTPUTS}, not {count}")
    return [f"output{number}" for number in range(count)]


@operator("SliceChannel", "split", outputs=lambda given: numbered_outputs(given["num_outputs"]))
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> list[Tensor]:
    limits.check_count("the split", num_outputs, "outputs", limits.MOST_OUTPUTS)
    return [tr.squeeze(part, axis) if squeeze_axis else part for part in tr.split(data, num_outputs, axis)]


@operator("_split_v2", outputs=lambda given: numbered_outputs(given["sections"] or len(given["indices"])))
def split_at(
    data: Tensor, *, indices: Ints = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    """`indices` says where each part starts."""
    limits.check_count("the split", sections, "outputs", limits.MOST_OUTPUTS)
    parts = tr.split(data, sections, axis) if sections else tr.split(data, indices, axis)[1:]
    return [tr.squeeze(part, axis) if squeeze_axis else part for part in parts]


@operator("tile")
def tile(data: Tensor, *, reps: Ints) -> Tensor:
    require(all(reps) or is_np_shape(), "reps must be positive")
    return tr.tile(data, reps)


@operator("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    return tr.repeat(data, repeats, axis)


@operator("reverse", "flip")
def reverse(data: Tensor, *, axis: Ints) -> Tensor:
    return tr.flip(data, axis)


@operator("Pad", "pad")
def pad(
    data: Tensor, *, mode: Literal["constant", "edge", "reflect"], pad_width: Ints, constant_value: float = 0
) -> Tensor:
    require(
        len(pad_width) == 2 * data.ndim,
        lambda: f"pad_width {pad_width} needs two widths per axis of {data.shape}",
    )
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    return tr.pad(data, widths, mode, constant_values=scalar_as(constant_value, data.dtype))


@operator("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Ints) -> Tensor:
    """A 0 keeps an extent."""
    present = (1,) * (len(shape) - data.ndim) + data.shape
    return tr.broadcast_to(data, tuple(new or old for new, old in zip(shape, present, strict=False)))


@operator("broadcast_axis", "broadcast_axes")
def broadcast_axis(data: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    require(len(axis) == len(size), lambda: f"axis {axis} and size {size} differ in length")
    sizes = dict(zip(as_axes("axis", axis, data.ndim), size, strict=True))
    return tr.broadcast_to(data, tuple(sizes.get(place, old) for place, old in enumerate(data.shape)))


@operator("broadcast_like", mixed=True)
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Tensor:
    if lhs_axes is None and rhs_axes is None:
        return tr.broadcast_to(lhs, rhs.shape)
    require(lhs_axes and rhs_axes, "lhs_axes and rhs_axes must both name axes")
    sizes = tuple(rhs.shape[as_axis("rhs_axes", axis, rhs.ndim)] for axis in rhs_axes or ())
    return broadcast_axis(lhs, axis=lhs_axes or (), size=sizes)


def image_shape(data: Tensor) -> Ints:
    require(data.ndim == 4, lambda: f"shape {data.shape} is not [batch, channels, height, width]")
    return data.shape


@operator("depth_to_space")
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    require(all(image_shape(data)), "the image has no elements")
    return blocks.depth_to_space("data", data, block_size, interleaved=True)


@operator("space_to_depth")
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    require(all(image_shape(data)), "the image has no elements")
    return blocks.space_to_depth("data", data, block_size, interleaved=True)


@operator("diag")
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return tr.diag(data, k) if data.ndim == 1 else _filled(tr.diagonal(data, k, axis1, axis2), data)


@operator("Crop")
def crop(
    data: Tensor,
    crop_like: Tensor | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    present, wanted = image_shape(data)[2:], h_w if crop_like is None else image_shape(crop_like)[2:]
    require(len(wanted) == len(offset) == 2, lambda: f"h_w {h_w} and offset {offset} need two numbers each")
    for axis, (old, new, start) in enumerate(zip(present, wanted, offset, strict=True), 2):
        start = (old - new) // 2 if center_crop else start
        require(
            0 <= start < start + new <= old,
            lambda: f"a crop of {wanted} at {offset} does not fit in {present}",
        )
        data = _narrowed(data, axis, start, start + new)
    return data
