"""Choosing elements, and finding where they are."""

import math
from typing import Literal, overload

from treadle._errors import ArgumentTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.complex_numbers import Complex
from treadle._graph.composites import ArgReduce
from treadle._graph.elementwise import Where
from treadle._graph.indexing import Scatter
from treadle._graph.reduction import Scan
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, as_lines, check_option
from treadle._tensor.functions.data_types import finfo
from treadle._tensor.functions.indexing import take, unravel_index
from treadle._tensor.functions.logic import isnan
from treadle._tensor.functions.primitives import checked, filled, flattened, gathered, iota, reshaped
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import read_sizes

__all__ = ["argmax", "argmin", "nan_to_num", "nonzero", "searchsorted", "where"]


@overload
def where(condition: Operand, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor: ...
def where(condition: Operand, x1: Operand = None, x2: Operand = None, /) -> Tensor | tuple[Tensor, ...]:
    """`x1` where the condition holds, and `x2` elsewhere. With only a condition, this is `nonzero`."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ArgumentTypeError("where: give both values to choose from, or neither")
    return apply(Where(), asarray(condition, dtypes.bool_), *promote("where", x1, x2))


def nan_to_num(
    x: Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default, with zero and the ends of the finite range."""
    x = asarray(x)
    if dtypes.is_complex(x.dtype):
        parts = [nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag)]
        return apply(Complex(), *parts)
    if not dtypes.is_float(x.dtype):
        return alias(x)
    largest = finfo(x).max
    result = where(x == math.inf, largest if posinf is None else posinf, x)
    result = where(x == -math.inf, -largest if neginf is None else neginf, result)
    return cast(where(isnan(x), nan, result), x.dtype)


def _find(
    name: str, kind: Literal["maximum", "minimum"], x: Tensor, axis: int | None, keepdims: bool
) -> Tensor:
    lines, place = as_lines(name, x, axis)
    if not lines.shape[place]:
        raise ShapeError(f"{name}: shape {x.shape} has no elements along axis {axis}")
    found = apply(ArgReduce(kind, place), lines)
    if not keepdims:
        return reshaped(found, lines.shape[:place] + lines.shape[place + 1 :])
    return reshaped(found, (1,) * x.ndim) if axis is None else found


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element. None flattens."""
    return _find("argmax", "maximum", asarray(x), axis, keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element. None flattens."""
    return _find("argmin", "minimum", asarray(x), axis, keepdims)


def true_positions(mask: Tensor) -> Tensor:
    """The flat positions at which a mask is true. This reads how many there are."""
    mask = flattened(mask)
    [count] = read_sizes(mask.sum())
    # Each true element writes its position into the slot of its rank, and the rest share slot 0.
    slots = checked(where(mask, apply(Scan("add", 0), cast(mask, dtypes.int64)), 0), count + 1)
    return apply(Scatter("set"), filled((count + 1,), 0, dtypes.int64), iota(mask.size), slots)[1:]


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The coordinates of the nonzero elements, one tensor per axis. This reads how many there are."""
    mask = asarray(x, dtypes.bool_)
    if not mask.ndim:
        raise ShapeError("nonzero: a scalar has no coordinates; reshape it to (1,)")
    flat = true_positions(mask)
    return (flat,) if mask.ndim == 1 else unravel_index(flat, mask.shape)


def sort_keys(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """NumPy's order of complex numbers, weightiest key first: which parts are NaN, and then the parts."""
    re, im = z.detach().real, z.detach().imag
    return cast(isnan(re), dtypes.int8) * 2 + cast(isnan(im), dtypes.int8), re, im


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    if not dtypes.is_complex(a.dtype):
        return ~((a >= b) | isnan(a)) if dtypes.is_float(a.dtype) else a < b  # NaN sorts last
    *pairs, (first, second) = zip(sort_keys(a), sort_keys(b), strict=True)
    before = first < second
    for first, second in reversed(pairs):
        before = (first < second) | (before & ~(second < first))
    return before


def searchsorted(x1: Operand, x2: Operand, /, side: str = "left", sorter: Operand = None) -> Tensor:
    """Where each of `x2` would go in the ascending vector `x1`: before its equals, or on their "right"."""
    check_option("searchsorted", "side", side, ("left", "right"))
    ordered, values = promote("searchsorted", x1, x2)
    if ordered.ndim != 1:
        raise ShapeError(f"searchsorted: the sorted tensor must have one axis, not shape {ordered.shape}")
    if sorter is not None:
        if (shape := asarray(sorter).shape) != ordered.shape:
            raise ShapeError(f"searchsorted: sorter has shape {shape}, but must have {ordered.shape}")
        ordered = take(ordered, sorter)

    def precedes(element: Tensor) -> Tensor:
        return _sorts_before(element, values) if side == "left" else ~_sorts_before(values, element)

    # A binary search without branches: the answer stays within `remaining` of `found`.
    found, remaining = alias(filled(values.shape, 0, dtypes.int64), values.device), ordered.size
    while remaining:
        half = remaining // 2
        found = where(precedes(gathered(ordered, found + half)), found + (remaining - half), found)
        remaining = half
    return found
