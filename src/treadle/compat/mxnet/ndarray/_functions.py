"""The functions of `nd` that are not operators under their own names."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, ArgumentTypeError, operand
from treadle.compat.mxnet._modes import is_np_shape, taping
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet.base import MXNetError, as_list, numeric_types
from treadle.compat.mxnet.context import Context, usable
from treadle.compat.mxnet.ndarray._array import NDArray, _require_dense
from treadle.compat.mxnet.ndarray._calls import binary, call
from treadle.compat.mxnet.ndarray._shared import SharedArray

# fmt: off
__all__ = [
    "CachedOp", "add", "arange", "array", "concatenate", "divide", "empty", "equal", "eye", "from_numpy",
    "full", "greater", "greater_equal", "histogram", "lesser", "lesser_equal", "linspace", "logical_and",
    "logical_or", "logical_xor", "maximum", "minimum", "modulo", "moveaxis", "multiply", "not_equal",
    "onehot_encode", "ones", "power", "split_v2", "subtract", "true_divide", "waitall", "zeros",
]
# fmt: on

Place = Context | None

_SHARED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The sources that `from_numpy` made read-only. One that came so is never written to."""


def array(source_array: Any, ctx: Place = None, dtype: Any = None) -> NDArray:
    """A copy of the source. Unless that is an NDArray, the default dtype is float32."""
    if isinstance(source_array, NDArray):
        with taping():
            return NDArray(operand(source_array._tensor, dtype and np.dtype(dtype), copy=True), usable(ctx))
    dtype = tr.float32 if dtype is None else np.dtype(dtype)
    try:
        values = source_array if isinstance(source_array, np.ndarray) else np.array(source_array, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentTypeError(f"array: the source must be like an array of {dtype}: {error}") from None
    return NDArray(operand(values, dtype), usable(ctx))


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """Of the same dtype. With `zero_copy`, it shares memory with the source, which turns read-only."""
    if zero_copy and not ndarray.flags.c_contiguous:
        raise ArgumentError("from_numpy: only a C-contiguous array can be shared; pass zero_copy=False")
    result = array(ndarray, dtype=ndarray.dtype)
    if zero_copy and (ndarray.flags.writeable or id(ndarray) in _SHARED):
        _SHARED[id(ndarray)], ndarray.flags.writeable = ndarray, True
        SharedArray.over(result, ndarray.view(), ndarray.copy())
        ndarray.flags.writeable = False
    return result


def full(shape: Any, val: float, ctx: Place = None, dtype: Any = None, out: Any = None) -> Any:
    if not (np.size(shape) and np.all(shape)) and not is_np_shape():
        raise MXNetError(f"shape {shape} has no elements; an NDArray needs at least one axis and one element")
    return call(OPERATORS["_full"], shape=shape, value=val, ctx=ctx, dtype=dtype, out=out)


def zeros(
    shape: Any,
    ctx: Place = None,
    dtype: Any = None,
    stype: str | None = None,
    out: Any = None,
    name: Any = None,
) -> Any:
    _require_dense(stype or "default")
    return full(shape, 0, ctx, dtype, out)


empty = zeros


def ones(shape: Any, ctx: Place = None, dtype: Any = None, out: Any = None, name: Any = None) -> Any:
    return full(shape, 1, ctx, dtype, out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Place = None,
    dtype: Any = None,
) -> Any:
    return call(OPERATORS["_arange"], start, stop, step, repeat, infer_range, dtype, ctx=ctx)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Place = None, dtype: Any = None
) -> Any:
    return call(OPERATORS["_linspace"], start, stop, num, endpoint, dtype, ctx=ctx)


def eye(N: int, M: int = 0, k: int = 0, ctx: Place = None, dtype: Any = None, out: Any = None) -> Any:
    return call(OPERATORS["_eye"], N, M, k, dtype, ctx=ctx, out=out)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> Any:
    return arrays[0] if len(arrays) == 1 and not always_copy else call(OPERATORS["Concat"], *arrays, dim=axis)


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> NDArray:
    with taping():
        return NDArray(tr.moveaxis(tensor._tensor, source, destination), tensor.context)


def split_v2(ary: NDArray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    several = isinstance(indices_or_sections, tuple | list)
    cuts = {"indices": (0, *indices_or_sections)} if several else {"sections": indices_or_sections}
    return call(OPERATORS["_split_v2"], ary, axis=axis, squeeze_axis=squeeze_axis, **cuts)


def onehot_encode(indices: NDArray, out: NDArray) -> Any:
    return call(OPERATORS["one_hot"], indices, depth=out.shape[1], dtype=out.dtype, out=out)


def histogram(a: NDArray, bins: Any = 10, range: Any = None) -> Any:
    """The counts and the edges. `bins` is their number, or an array of the edges."""
    if isinstance(bins, NDArray):
        return call(OPERATORS["_histogram"], a, bins)
    ends = (a.min().asscalar(), a.max().asscalar()) if range is None else range
    return call(OPERATORS["_histogram"], a, bin_cnt=bins, range=ends)


class CachedOp:
    """A symbol as a function of its inputs, in the order of `list_inputs`."""

    def __init__(self, sym: Any, flags: Any = ()) -> None:
        self._symbol, self._names = sym, sym.list_inputs()

    def __call__(self, *args: NDArray, out: Any = None) -> Any:
        if len(args) != len(self._names):
            raise ArgumentError(f"CachedOp: got {len(args)} arrays for {self._names}")
        results = self._symbol.eval(**dict(zip(self._names, args, strict=True)))
        if out is not None:
            results = [x.copyto(target) for x, target in zip(results, as_list(out), strict=True)]
        return results[0] if len(results) == 1 else results


def waitall() -> None:
    """Nothing runs in the background: a value is computed when it is read."""


def _binary(name: str, of_numbers: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, numeric_types) and isinstance(rhs, numeric_types):
            return of_numbers(lhs, rhs)
        return binary(name, lhs, rhs)

    function.__doc__ = f"broadcast_{name}, but either operand may be a number."
    return function


add = _binary("plus", operator.add)
subtract = _binary("minus", operator.sub)
multiply = _binary("mul", operator.mul)
divide = true_divide = _binary("div", operator.truediv)
modulo = _binary("mod", operator.mod)
maximum = _binary("maximum", max)
minimum = _binary("minimum", min)
equal = _binary("equal", operator.eq)
not_equal = _binary("not_equal", operator.ne)
greater = _binary("greater", operator.gt)
greater_equal = _binary("greater_equal", operator.ge)
lesser = _binary("lesser", operator.lt)
lesser_equal = _binary("lesser_equal", operator.le)
logical_and = _binary("logical_and", np.logical_and)
logical_or = _binary("logical_or", np.logical_or)
logical_xor = _binary("logical_xor", np.logical_xor)


def power(base: Any, exp: Any) -> Any:
    """broadcast_power, but either operand may be a number."""
    return _binary("power", operator.pow)(base, exp)
