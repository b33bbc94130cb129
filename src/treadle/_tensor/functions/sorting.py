"""Order, and the distinct values that sorting finds. NaN counts as the greatest value."""

from typing import Any, NamedTuple

from treadle._errors import ArgumentError
from treadle._graph import dtypes
from treadle._graph.indexing import Scatter
from treadle._graph.reduction import ArgSort, Sort
from treadle._graph.shapes import real_dtype
from treadle._graph.sizes import least
from treadle._tensor.conversion import asarray, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, as_axis, as_lines, integer
from treadle._tensor.functions.elementwise import minimum, subtract
from treadle._tensor.functions.joining import joined
from treadle._tensor.functions.primitives import (
    filled,
    flattened,
    flipped,
    gathered,
    indices_along,
    narrowed,
    reshaped,
)
from treadle._tensor.functions.searching import searchsorted, sort_keys, true_positions
from treadle._tensor.functions.statistics import cumulative_sum, diff
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "argsort", "isin", "sort", "top_k", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]
# fmt: on


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sort(x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along an axis. None flattens. Complex ones go by real, then imaginary part."""
    x, axis = as_lines("sort", x, axis)
    if dtypes.is_complex(x.dtype):
        return _taken(x, argsort(x, axis, descending=descending), axis)
    return flipped(apply(Sort(axis), flipped(x, axis)), axis) if descending else apply(Sort(axis), x)


def argsort(x: Operand, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort along an axis. Equal elements always keep their order. None flattens."""
    x, axis = as_lines("argsort", x, axis)
    if descending:
        return subtract(x.shape[axis] - 1, flipped(_order(flipped(x, axis), axis), axis))
    return _order(x, axis)


def _order(x: Tensor, axis: int) -> Tensor:
    if not dtypes.is_complex(x.dtype):
        return apply(ArgSort(axis), x)
    *keys, least_key = sort_keys(x)
    order = apply(ArgSort(axis), least_key)
    for key in reversed(keys):  # each sort is stable, and so leaves its ties as the one before had them
        order = _taken(order, apply(ArgSort(axis), _taken(key, order, axis)), axis)
    return order


def _taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return gathered(x, *indices_along(x.shape, indices, axis))


def top_k(x: Operand, /, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The `k` largest (or smallest) values along an axis, best first, and their indices."""
    x = asarray(x)
    axis = as_axis("top_k", axis, x.ndim)
    real_dtype("top_k", x.dtype)
    if not 0 <= integer("top_k", "k", k) <= x.shape[axis]:
        raise ArgumentError(
            f"top_k: k is {k}, but must be from 0 to {x.shape[axis]}, the size of axis {axis}"
        )
    # The start of a sort compiles to a selection.
    indices = narrowed(argsort(x.detach(), axis, descending=largest), axis, 0, k)
    return TopK(_taken(x, indices, axis), indices)


def _run_starts(ordered: Tensor) -> Tensor:
    """Whether each element differs from the one before it."""
    return joined([filled((least(ordered.size, 1),), True, dtypes.bool_), ordered[1:] != ordered[:-1]], 0)


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values, ascending; where each first occurs; which one each element is; how often each is.

    Every NaN is distinct. Like all `unique` functions, this reads how many values there are.
    """
    x = asarray(x)
    order = argsort(x, None)
    ordered = gathered(flattened(x), order)
    is_start = _run_starts(ordered)
    starts = true_positions(is_start)
    inverse = apply(Scatter("set"), filled(order.shape, 0, dtypes.int64), cumulative_sum(is_start) - 1, order)
    counts = diff(starts, append=x.size)
    return UniqueAll(gathered(ordered, starts), gathered(order, starts), reshaped(inverse, x.shape), counts)


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The distinct values, ascending, and how often each occurs."""
    ordered = sort(x, None)
    starts = true_positions(_run_starts(ordered))
    return UniqueCounts(gathered(ordered, starts), diff(starts, append=ordered.size))


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The distinct values, ascending, and which of them each element is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The distinct values, ascending."""
    return unique_counts(x).values


def unique(
    x: Operand, /, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """`unique_values`, or a tuple of those and the other parts of `unique_all` that are asked for."""
    wanted = (True, return_index, return_inverse, return_counts)
    if not any(wanted[1:]):
        return unique_values(x)
    return tuple(part for part, keep in zip(unique_all(x), wanted, strict=True) if keep)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`."""
    elements, members = promote("isin", x1, x2)
    if not members.size:
        return alias(filled(elements.shape, invert, dtypes.bool_), elements.device)
    ordered = sort(members, None)
    nearest = gathered(ordered, minimum(searchsorted(ordered, elements), members.size - 1))
    return nearest != elements if invert else nearest == elements
