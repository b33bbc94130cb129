"""Reading and writing at positions that come from data."""

from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.indexing import Scatter
from treadle._graph.shapes import with_axis
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import checked, gathered, indices_along, positions, widened
from treadle._tensor.neural.common import along
from treadle.onnx._operators.common import axis_of, check_choice, check_rank, known, select
from treadle.onnx._operators.registry import operator

_COMBINERS: dict[str, Literal["set", "add", "multiply", "maximum", "minimum"]] = {
    "none": "set",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis, index = axis_of(axis, x.ndim), known(indices)
    if type(index) is not int:
        return tr.take(x, indices, axis=axis)
    picked = select(x, axis, index)  # a slice, which is free
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :]) if indices.ndim else picked


@operator("GatherElements", since=11)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gathered(x, *_element_places(x, indices, axis))


@operator("Scatter", since=9)
@operator("ScatterElements", since=11)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(x, _element_places(x, indices, axis), updates, reduction)


@operator("GatherND", since=11)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return gathered(x, *_tuple_places(x, indices, batch_dims))


@operator("ScatterND", since=11)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if indices.shape[-1:] == (0,):  # each tuple addresses the whole tensor
        return _scatter(x[None], [tr.zeros(indices.shape[:-1], dtype=tr.int64)], updates, reduction)[0]
    return _scatter(x, _tuple_places(x, indices, 0), updates, reduction)


def _element_places(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    """`indices` along `axis`, and each index's own place along the others."""
    axis = axis_of(axis, x.ndim)
    if indices.ndim != x.ndim or any(
        a > b for a, b in zip(with_axis(indices.shape, axis, 0), x.shape, strict=True)
    ):
        raise ShapeError(f"indices {indices.shape} must fit within data {x.shape} on every axis but {axis}")
    return indices_along(indices.shape, checked(indices, x.shape[axis]), axis)


def _tuple_places(x: Tensor, indices: Tensor, batch_dims: int) -> list[Tensor]:
    """Each tuple's own place along the batch axes, and then its members."""
    if not 0 <= batch_dims < indices.ndim:
        raise ArgumentError(f"batch_dims is {batch_dims}, but indices has shape {indices.shape}")
    batch, length = indices.shape[:batch_dims], indices.shape[-1]
    if batch != x.shape[:batch_dims] or not 1 <= length <= x.ndim - batch_dims:
        raise ShapeError(f"indices {indices.shape} cannot address data {x.shape} with {batch_dims=}")
    return [
        *(positions(indices.shape[:-1], axis) for axis in range(batch_dims)),
        *(checked(indices[..., n], x.shape[batch_dims + n]) for n in range(length)),
    ]


def _scatter(x: Tensor, places: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    check_choice("reduction", reduction, _COMBINERS)
    scatter = Scatter(_COMBINERS[reduction])
    if reduction != "mean":
        return apply(scatter, x, updates, *places)
    if x.dtype == tr.bool:
        raise DTypeError("bool has no mean; cast the data to a number")
    ones = (tr.ones_like(part, dtype=tr.int64) for part in (x, updates))
    counts = apply(scatter, *ones, *places)
    if dtypes.is_float(x.dtype):
        return cast(apply(scatter, widened(x), widened(updates), *places) / counts, x.dtype)
    # Quotients and remainders are summed apart, since the plain sum may overflow.
    wide = tr.uint64 if x.dtype == tr.uint64 else tr.int64
    data, values, counts = (cast(part, wide) for part in (x, updates, counts))
    shares = gathered(counts, *places)
    quotients = apply(scatter, data // counts, values // shares, *places)
    return cast(quotients + apply(scatter, data % counts, values % shares, *places) // counts, x.dtype)


@operator("TensorScatter", since=24)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    axis = axis_of(axis, cache.ndim)
    if axis == 0:
        raise ArgumentError("axis may not be the batch axis, 0")
    if update.ndim != cache.ndim or with_axis(update.shape, axis, cache.shape[axis]) != cache.shape:
        raise ShapeError(
            f"update {update.shape} may differ from past_cache {cache.shape} only on axis {axis}"
        )
    places = tr.arange(update.shape[axis])
    if write_indices is not None:
        if write_indices.shape != cache.shape[:1]:
            raise ShapeError(f"write_indices must have shape {cache.shape[:1]}, not {write_indices.shape}")
        places = places + along(write_indices, 0, axis + 1)
    if mode == "circular":
        places = places % cache.shape[axis]
    leading = [positions(update.shape[: axis + 1], other) for other in range(axis)]
    return _scatter(cache, [*leading, checked(places, cache.shape[axis], wrap=False)], update, "none")


@operator("ReverseSequence", since=10)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    check_choice("(batch_axis, time_axis)", (batch_axis, time_axis), ((1, 0), (0, 1)))
    check_rank(lengths, "sequence_lens", 1)
    if x.ndim < 2 or x.shape[batch_axis] != lengths.size:
        raise ShapeError(f"input {x.shape} must have {lengths.size} sequences along axis {batch_axis}")
    steps = x.shape[time_axis]
    lengths = along(checked(lengths, steps + 1, wrap=False), batch_axis, 2)
    time, batch = positions(x.shape[:2], time_axis), positions(x.shape[:2], batch_axis)
    source = tr.where(time < lengths, lengths - 1 - time, time)
    return x[batch, source] if time_axis else x[source, batch]
