"""New tensors. None takes memory until it is read."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, as_dtype
from treadle._graph.elementwise import Where
from treadle._graph.shapes import broadcast_shapes, with_axis
from treadle._graph.sizes import Size, greatest, same
from treadle._tensor import conversion
from treadle._tensor.conversion import cast, literal
from treadle._tensor.devices import Loose, choose_device
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, Sizes, as_matrices, as_shape, check_option, integer
from treadle._tensor.functions.elementwise import floor
from treadle._tensor.functions.operands import beside
from treadle._tensor.functions.primitives import filled, iota, positions, reshaped, stretched
from treadle._tensor.handles import alias, uploaded
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "arange", "array", "asarray", "empty", "empty_like", "eye", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tril", "triu", "zeros", "zeros_like",
]
# fmt: on


def _or_float32(dtype: Any) -> DType:
    return dtypes.float32 if dtype is None else as_dtype(dtype)


def _placed(x: Tensor, dtype: DType, device: str | None) -> Tensor:
    return alias(cast(x, dtype), choose_device(device))


def _uniform(name: str, shape: Sizes, value: int, dtype: Any, device: str | None) -> Tensor:
    if isinstance(dtype, int):
        raise ArgumentTypeError(f"{name}: the shape is one argument, as in {name}(({shape}, {dtype}))")
    return alias(filled(as_shape(name, shape), value, _or_float32(dtype)), choose_device(device))


def asarray(obj: Any, /, dtype: Any = None, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor of `obj`. Arrays are copied unless `copy` is False; Python floats become float32."""
    x = conversion.asarray(obj, dtype, device, copy)
    if device is not None or isinstance(obj, Tensor):
        return x
    x._device = choose_device(None) if type(x.device) is Loose else x.device
    if x._device == "cuda":
        x._node = uploaded(x._node)
    return x


def array(obj: Any, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Like `asarray`, but always a new tensor."""
    return asarray(obj, dtype, device, copy=True)


def full(shape: Sizes, fill_value: Operand, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """`fill_value` everywhere. Its kind chooses the default dtype: bool, int64 or float32."""
    if isinstance(fill_value, Tensor):
        value = asarray(fill_value, dtype, device)
    else:
        value = alias(conversion.asarray(fill_value, dtype), choose_device(device))
    return alias(stretched(value, as_shape("full", shape)), value.device)


def zeros(shape: Sizes, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros, in float32 by default."""
    return _uniform("zeros", shape, 0, dtype, device)


def ones(shape: Sizes, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Ones, in float32 by default."""
    return _uniform("ones", shape, 1, dtype, device)


def empty(shape: Sizes, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor to be written into. It holds zeros, which cost nothing."""
    return _uniform("empty", shape, 0, dtype, device)


def full_like(x: Operand, /, fill_value: Operand, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """`fill_value`, with the shape of `x`, and by default its dtype and device."""
    x = conversion.asarray(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(x: Operand, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Operand, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Ones, with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype, device=device)


def empty_like(x: Operand, /, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """The same as `zeros_like`."""
    return full_like(x, 0, dtype, device=device)


def _number(value: Any) -> float:
    number = value.item() if isinstance(value, Tensor | np.ndarray | np.generic) else value
    if not isinstance(number, int | float):
        raise ArgumentTypeError(f"arange: start, stop and step must be numbers, not {value!r}")
    return number


def _wrapped(value: int) -> int:
    return value if -(2**63) <= value < 2**63 else (value + 2**63) % 2**64 - 2**63


def arange(
    start: Operand,
    /,
    stop: Operand = None,
    step: Operand = 1,
    dtype: Any = None,
    *,
    device: str | None = None,
) -> Tensor:
    """`start`, `start + step`, ... short of `stop`. Integers are exact; floats are computed in float64."""
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if Size in (kinds := {*map(type, numbers := (start, stop, step))}) and float in kinds:
        dtype = _or_float32(dtype)  # whole floats give the same values as integers, which pin nothing
        start, stop, step = (
            int(x) if type(x) is float and abs(x) < 2**31 and x % 1 == 0 else x for x in numbers
        )
    exact = all(isinstance(value, int) for value in (start, stop, step))
    if step == 0 or not (exact or math.isfinite((stop - start) / step)):
        raise ArgumentError(f"arange: steps of {step} do not lead from {start} to {stop}")
    dtype = dtypes.int64 if exact and dtype is None else _or_float32(dtype)
    steps = -((start - stop) // step) if exact else math.ceil((stop - start) / step)
    [count] = as_shape("arange", greatest(steps, 0))
    last = start + (count - 1) * step
    lowest, highest = dtypes.limits(dtype)
    if not (lowest - 1 < start < highest + 1 and lowest - 1 < last < highest + 1) and count:
        raise ArgumentError(f"arange: {start} to {last} does not fit in {dtype}; give a wider dtype")
    values = iota(count)
    if exact and not (dtypes.is_float(dtype) and max(abs(start), abs(last)) >= 2**63):
        start, step = _wrapped(start), _wrapped(step)  # what overflows on the way wraps back
    else:
        values = cast(values, dtypes.float64)
    values = values if step == 1 else values * step
    return _placed(values if same(start, 0) else values + start, dtype, device)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """`num` evenly spaced values along a new first axis, computed in float64."""
    if dtype is None and any(dtypes.is_complex(conversion.asarray(end).dtype) for end in (start, stop)):
        dtype = dtypes.complex64
    [count], dtype = as_shape("linspace", integer("linspace", "num", num)), _or_float32(dtype)
    wide = dtypes.promote(dtype, dtypes.float64)
    first, last = conversion.asarray(start, wide), conversion.asarray(stop, wide)
    place = positions((count, *broadcast_shapes("linspace", [first.shape, last.shape])), 0)
    intervals = greatest(count - bool(endpoint), 1)
    # Halves cannot overflow, however far apart the ends are, and halving is exact.
    between = (place * ((last * 0.5 - first * 0.5) / intervals) + first * 0.5) * 2
    values = apply(Where(), place == 0, first, apply(Where(), place == intervals, last, between))
    return _placed(values if dtypes.is_inexact(dtype) else floor(values), dtype, device)


def _diagonals(rows: int, columns: int) -> Tensor:
    """Which diagonal each element lies on: 0 is the main one, and those above are positive."""
    return iota(columns) - positions((rows, columns), 0)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    """Ones on diagonal `k`, and zeros elsewhere."""
    shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    return _placed(_diagonals(*shape) == integer("eye", "k", k), _or_float32(dtype), device)


def _triangle(name: str, keeps: Callable[[Tensor, int], Tensor], x: Operand, k: int) -> Tensor:
    x = as_matrices(name, x)
    return apply(
        Where(), keeps(_diagonals(*x.shape[-2:]), integer(name, "k", k)), x, literal(name, 0, x.dtype)
    )


def tril(x: Operand, /, k: int = 0) -> Tensor:
    """Each matrix, with zeros above diagonal `k`."""
    return _triangle("tril", operator.le, x, k)


def triu(x: Operand, /, k: int = 0) -> Tensor:
    """Each matrix, with zeros below diagonal `k`."""
    return _triangle("triu", operator.ge, x, k)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> list[Tensor]:
    """Each vector, spread along its own axis of a grid. With "xy", the first two swap axes."""
    check_option("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [beside(x, *arrays) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return [
        stretched(reshaped(x, with_axis((1,) * len(shape), axis, x.size)), shape)
        for x, axis in zip(vectors, axes, strict=True)
    ]
