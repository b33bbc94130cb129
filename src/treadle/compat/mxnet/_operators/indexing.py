"""Operators that take positions from an array, which may hold them as floats."""

from collections.abc import Callable
from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import along, arithmetic, as_axis, as_index
from treadle.compat.mxnet._operators.arithmetic import scalar_as
from treadle.compat.mxnet._operators.table import (
    FIRST,
    Arguments,
    DType,
    Ints,
    ShapeRule,
    operator,
    per_sequence,
    require,
)
from treadle.compat.mxnet.base import MXNetError


def whole(indices: Tensor) -> Tensor:
    return tr.astype(indices.detach(), tr.int64)


def _confined(indices: Tensor, extent: int, mode: str) -> Tensor:
    if mode == "raise":
        return as_index("take", whole(indices), extent, wrap=False)
    return whole(indices) % extent if mode == "wrap" else tr.clip(whole(indices), 0, extent - 1)


@operator("take", mixed=True)
def take(
    a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Tensor:
    return tr.take(a, _confined(indices, a.shape[as_axis("axis", axis, a.ndim)], mode), axis=axis)


@operator(
    "Embedding",
    "_contrib_SparseEmbedding",
    mixed=True,
    implied=lambda given: {"weight": lambda data: (given["input_dim"], given["output_dim"])},
)
def embedding(
    data: Tensor, weight: Tensor, *, input_dim: int, output_dim: int, dtype: DType = tr.float32
) -> Tensor:
    """`dtype` only says how to make a weight that does not exist yet."""
    wanted = input_dim, output_dim
    require(weight.shape == wanted, lambda: f"the weight has shape {weight.shape}, but needs {wanted}")
    return take(weight, data)


@operator("pick", "choose_element_0index", mixed=True)
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    axis = as_axis("axis", axis, data.ndim)
    index = _confined(index, data.shape[axis], mode).reshape(*data.shape[:axis], 1, *data.shape[axis + 1 :])
    picked = tr.take_along_axis(data, index, axis)
    return picked if keepdims else tr.squeeze(picked, axis)


@operator("batch_take", mixed=True)
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    return pick(a.reshape(indices.size, -1), indices).reshape(indices.shape)


@operator("one_hot")
def one_hot(
    indices: Tensor, *, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = tr.float32
) -> Tensor:
    on, off = (tr.full((), scalar_as(value, dtype), dtype) for value in (on_value, off_value))
    return tr.where(whole(indices)[..., None] == tr.arange(depth), on, off)


def _coordinates(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    require(
        len(indices) <= len(shape), lambda: f"{len(indices)} rows of indices are too many for shape {shape}"
    )
    return tuple(whole(indices))


@operator("gather_nd", mixed=True)
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    return data[_coordinates(indices, data.shape)]


@operator("scatter_nd", mixed=True)
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Ints) -> Tensor:
    result = tr.zeros(shape, data.dtype)
    result[_coordinates(indices, shape)] = data.reshape(*indices.shape[1:], *shape[len(indices) :])
    return result


@operator("_contrib_index_copy", mixed=True)
def index_copy(old_tensor: Tensor, index_vector: Tensor, new_tensor: Tensor) -> Tensor:
    result = old_tensor.copy()
    result[whole(index_vector)] = new_tensor
    return result


@operator("_contrib_boolean_mask", mixed=True)
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    return data[(*[slice(None)] * as_axis("axis", axis, data.ndim), index != 0)]


@operator("ravel_multi_index", "_ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Ints) -> Tensor:
    """As in MXNet, neither this nor its inverse checks a range."""
    require(len(data) == len(shape), lambda: f"shape {shape} needs {len(shape)} rows of indices")
    total, *others = whole(data)
    for index, extent in zip(others, shape[1:], strict=True):
        total = total * extent + index
    return tr.astype(total, data.dtype)


@operator("unravel_index", "_unravel_index")
def unravel_index(data: Tensor, *, shape: Ints) -> Tensor:
    require(shape and min(shape[1:], default=1) > 0, f"only the first size of {shape} may be open")
    rows = [whole(data)]
    for extent in shape[:0:-1]:
        quotient = arithmetic.divide(rows[0], extent)
        rows[:1] = quotient, rows[0] - quotient * extent
    return tr.astype(tr.stack(rows), data.dtype)


@operator("_contrib_index_array")
def index_array(data: Tensor, *, axes: Ints | None = None) -> Tensor:
    """The coordinates of each element, along a new last axis."""
    chosen = [as_axis("axes", x, data.ndim) for x in (range(data.ndim) if axes is None else axes)]
    grids = [tr.broadcast_to(along(tr.arange(data.shape[x]), x, data.ndim), data.shape) for x in chosen]
    return tr.stack(grids, -1) if grids else tr.zeros((*data.shape, 0), tr.int64)


@operator("_scatter_set_nd", mixed=True, alike=FIRST)
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Ints = ()) -> Tensor:
    result = lhs.copy()
    result[_coordinates(indices, lhs.shape)] = rhs.reshape(*indices.shape[1:], *lhs.shape[len(indices) :])
    return result


@operator("fill_element_0index", mixed=True, alike=FIRST)
def fill_each_row(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """`mhs` has the values, and `rhs` their columns."""
    return tr.where(whole(rhs)[:, None] == tr.arange(lhs.shape[1]), tr.astype(mhs[:, None], lhs.dtype), lhs)


def _lengths(given: Arguments) -> dict[str, ShapeRule]:
    return per_sequence(given, given["axis"])


def _over_time(
    data: Tensor, lengths: Tensor | None, axis: int, function: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    if lengths is None:
        raise MXNetError("use_sequence_length needs sequence_length")
    require(axis in (0, 1), f"the time axis is 0 or 1, not {axis}")
    return function(tr.swapaxes(data, 0, axis), whole(lengths))


@operator("SequenceMask", mixed=True, implied=_lengths, alike=FIRST)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: int = 0,
) -> Tensor:
    def mask(x: Tensor, lengths: Tensor) -> Tensor:
        return F.sequence_mask(x, tr.minimum(lengths, x.shape[0]), scalar_as(value, x.dtype)).swapaxes(
            0, axis
        )

    return _over_time(data, sequence_length, axis, mask) if use_sequence_length else data.copy()


@operator("SequenceReverse", mixed=True, implied=_lengths, alike=FIRST)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    if not use_sequence_length:
        return tr.flip(data, axis)
    return _over_time(data, sequence_length, axis, F.sequence_reverse).swapaxes(0, axis)


@operator("SequenceLast", mixed=True, implied=_lengths)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    if not use_sequence_length:
        return tr.swapaxes(data, 0, axis)[-1]
    return _over_time(data, sequence_length, axis, F.sequence_last)
