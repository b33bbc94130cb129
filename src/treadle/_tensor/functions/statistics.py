"""Reductions and running totals. Half types are carried in float32."""

import math
import operator
from typing import Any

from treadle._errors import ArgumentError, AxisError, ShapeError
from treadle._graph import dtypes
from treadle._graph.composites import Length
from treadle._graph.dtypes import DType, as_dtype
from treadle._graph.elementwise import Where
from treadle._graph.reduction import Combiner, Reduce, Scan
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import greatest, is_open, least, surely
from treadle._interrupts import import_whole
from treadle._tensor.conversion import asarray, cast, literal, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Axes, Operand, as_axes, as_axis, as_lines, integer
from treadle._tensor.functions.elementwise import exp, log, square
from treadle._tensor.functions.joining import joined
from treadle._tensor.functions.logic import isfinite
from treadle._tensor.functions.operands import beside, real
from treadle._tensor.functions.primitives import filled, moved, narrowed, reshaped, stretched, widened
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "all", "any", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff",
    "logsumexp", "max", "mean", "min", "prod", "std", "sum", "var",
]
# fmt: on


def _fold(kind: Combiner, x: Tensor, axes: tuple[int, ...], keepdims: bool = True) -> Tensor:
    if not axes:
        return alias(x)
    if kind == "multiply" and dtypes.is_complex(x.dtype):
        rows = reshaped(
            moved(x, axes, 0),
            (_count(x, axes), *[1 if n in axes else size for n, size in enumerate(x.shape)]),
        )
        result = _complex_products(rows)[0]
    else:
        result = apply(Reduce(kind, tuple(sorted(axes))), x)
    return result if keepdims else _dropped(result, axes)


def _complex_products(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The product of all rows, and the running ones. A fold knows only reals, so this is a loop."""
    one = filled(rows.shape[1:], 1, rows.dtype)
    [last], [running] = import_whole("treadle._tensor.loops").loop(
        lambda before, row: ([before[0] * row[0]],) * 2, [one], [rows], rows.shape[0]
    )
    return last, running


def _dropped(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return reshaped(x, tuple([size for axis, size in enumerate(x.shape) if axis not in axes]))


def _count(x: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _total_dtype(x: Tensor, dtype: Any) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    if dtypes.is_inexact(x.dtype):
        return x.dtype
    return dtypes.uint64 if x.dtype in dtypes.UNSIGNED else dtypes.int64


def _total(name: str, kind: Combiner, x: Tensor, axis: Axes, dtype: Any, keepdims: bool) -> Tensor:
    dtype = _total_dtype(x, dtype)
    return cast(_fold(kind, widened(cast(x, dtype)), as_axes(name, axis, x.ndim), keepdims), dtype)


def sum(x: Operand, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum. By default, integers and bools are added in 64 bits."""
    return _total("sum", "add", asarray(x, dtype), axis, dtype, keepdims)


def prod(x: Operand, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product. By default, integers and bools are multiplied in 64 bits."""
    return _total("prod", "multiply", asarray(x, dtype), axis, dtype, keepdims)


def _extreme(name: str, kind: Combiner, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = as_axes(name, axis, x.ndim)
    if not _count(x, axes):
        raise ShapeError(f"{name}: shape {x.shape} has no elements along axes {axes}")
    return _fold(kind, x, axes, keepdims)


def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient."""
    return _extreme("max", "maximum", asarray(x), axis, keepdims)


def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient."""
    return _extreme("min", "minimum", asarray(x), axis, keepdims)


def all(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    x = asarray(x, dtypes.bool_)
    return _fold("minimum", x, as_axes("all", axis, x.ndim), keepdims)


def any(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    x = asarray(x, dtypes.bool_)
    return _fold("maximum", x, as_axes("any", axis, x.ndim), keepdims)


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    return _total("count_nonzero", "add", asarray(x, dtypes.bool_), axis, None, keepdims)


def _measured(x: Operand, dtype: Any = None) -> tuple[Tensor, DType]:
    """`x` in a float dtype that has room for its sums, and the dtype of a statistic of it."""
    x = asarray(x, dtype)
    if dtypes.is_inexact(x.dtype):
        return widened(x), x.dtype
    return cast(x, dtypes.float64), dtypes.float32 if dtype is None else x.dtype


def mean(x: Operand, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean. That of integers is float32."""
    x, dtype = _measured(x, dtype)
    axes = as_axes("mean", axis, x.ndim)
    return cast(_fold("add", x, axes, keepdims) / _count(x, axes), dtype)


def _variance(name: str, x: Tensor, axis: Axes, correction: float, ddof: float, keepdims: bool) -> Tensor:
    if correction and ddof:
        raise ArgumentError(f"{name}: correction and ddof are two names for one thing; give only one")
    axes = as_axes(name, axis, x.ndim)
    count, spent = _count(x, axes), float(correction or ddof)
    if math.isfinite(spent) and is_open(operator.gt, count, whole := math.floor(spent)):
        enough = least(greatest(count - whole, 0), 1)
        freedom = real(count) - spent + 0 / real(enough) if spent else count  # 0 / 0 is the NaN below
    else:
        freedom = math.nan if not count > spent else real(count) - spent if spent else count
    deviations = x - _fold("add", x, axes) / count
    squares = (deviations * deviations.conj()).real if dtypes.is_complex(x.dtype) else square(deviations)
    return _fold("add", squares, axes, keepdims) / freedom


def var(
    x: Operand, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Tensor:
    """The sum of squared deviations from the mean, over `count - correction`. NumPy's `ddof` is the same."""
    x, dtype = _measured(x)
    return cast(_variance("var", x, axis, correction, ddof, keepdims), dtypes.real_of(dtype))


def std(
    x: Operand, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
) -> Tensor:
    """The square root of `var`."""
    x, dtype = _measured(x)
    return cast(apply(Length(), _variance("std", x, axis, correction, ddof, keepdims)), dtypes.real_of(dtype))


def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    x, dtype = _measured(x)
    axes = as_axes("logsumexp", axis, x.ndim)
    top = _fold("maximum", x.detach().real, axes)
    shift = apply(Where(), isfinite(top), top, literal("logsumexp", 0, top.dtype))
    result = cast(log(_fold("add", exp(x - shift), axes)) + shift, dtype)
    return result if keepdims else _dropped(result, axes)


def _running(scan: Scan, x: Tensor, dtype: Any, include_initial: bool) -> Tensor:
    dtype = _total_dtype(x, dtype)
    if scan.kind == "multiply" and dtypes.is_complex(dtype):
        result = moved(_complex_products(moved(cast(x, dtype), [scan.axis], 0))[1], [0], scan.axis)
    else:
        result = cast(apply(scan, widened(cast(x, dtype))), dtype)
    if not include_initial:
        return result
    initial = filled(with_axis(x.shape, scan.axis, 1), int(scan.kind == "multiply"), result.dtype)
    return joined([initial, result], scan.axis)


def _only_axis(name: str, x: Tensor, axis: int | None) -> int:
    if axis is None and x.ndim > 1:
        raise AxisError(f"{name}: shape {x.shape} has several axes; choose one with axis=")
    return as_axis(name, 0 if axis is None else axis, x.ndim)


def cumulative_sum(
    x: Operand, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, starting from 0 if `include_initial`."""
    x = asarray(x, dtype)
    return _running(Scan("add", _only_axis("cumulative_sum", x, axis)), x, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, starting from 1 if `include_initial`."""
    x = asarray(x, dtype)
    return _running(Scan("multiply", _only_axis("cumulative_prod", x, axis)), x, dtype, include_initial)


def cumsum(x: Operand, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum`, of the flattened tensor by default."""
    return cumulative_sum(*as_lines("cumsum", asarray(x, dtype), axis), dtype)


def cumprod(x: Operand, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod`, of the flattened tensor by default."""
    return cumulative_prod(*as_lines("cumprod", asarray(x, dtype), axis), dtype)


def diff(
    x: Operand, /, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Tensor:
    """Each element less the one before it, `n` times over, after extending `x` at either end."""
    x = beside(x, prepend, append)
    axis = as_axis("diff", axis, x.ndim)
    if integer("diff", "n", n) < 0:
        raise ArgumentError(f"diff: n must not be negative, but is {n}")
    parts = promote("diff", *[part for part in (prepend, x, append) if part is not None])
    result = joined(
        [part if part.ndim else stretched(part, with_axis(x.shape, axis, 1)) for part in parts], axis
    )
    for _ in range(result.shape[axis] if surely(operator.lt, result.shape[axis], n) else n):
        later, earlier = narrowed(result, axis, 1, None), narrowed(result, axis, 0, -1)
        result = later != earlier if result.dtype == dtypes.bool_ else later - earlier
    return result
