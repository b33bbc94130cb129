"""Operators that make arrays from attributes, or from the shape of another array."""

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import as_axis
from treadle.compat.mxnet._operators.arithmetic import scalar_as
from treadle.compat.mxnet._operators.table import ALL, DType, Ints, operator, require


@operator("_full")
def full(*, shape: Ints, dtype: DType = tr.float32, value: float) -> Tensor:
    return tr.full(shape, scalar_as(value, dtype), dtype)


@operator("_zeros", "_zeros_without_dtype")
def zeros(*, shape: Ints, dtype: DType = tr.float32) -> Tensor:
    return tr.zeros(shape, dtype)


@operator("_ones")
def ones(*, shape: Ints, dtype: DType = tr.float32) -> Tensor:
    return tr.ones(shape, dtype)


@operator("zeros_like", alike=ALL)
def zeros_like(data: Tensor) -> Tensor:
    return tr.zeros_like(data)


@operator("ones_like", alike=ALL)
def ones_like(data: Tensor) -> Tensor:
    return tr.ones_like(data)


@operator("_arange")
def arange(
    *,
    start: float = 0,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType = tr.float32,
) -> Tensor:
    require(stop is not None or not infer_range, "infer_range needs a graph that gives the length")
    require(repeat > 0, f"repeat must be positive, not {repeat}")
    start, stop = (0, start) if stop is None else (start, stop)
    count = tr.arange(start, stop, step, tr.float64).size
    require(count, lambda: f"steps of {step} from {start} to {stop} give no elements")
    if dtype in FLOATS:
        values = tr.astype(tr.arange(start, stop, step, tr.float64), dtype)
    else:  # the start and the step are truncated first, and the sums wrap
        values = tr.astype(tr.arange(count) * int(step) + int(start), dtype)
    return values if repeat == 1 else tr.repeat(values, repeat)


@operator("_contrib_arange_like")
def arange_like(
    data: Tensor, *, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Tensor:
    shape = data.shape if axis is None else (data.shape[as_axis("axis", axis, data.ndim)],)
    steps = tr.arange(data.size if axis is None else shape[0]) // repeat
    return tr.astype(tr.astype(steps, tr.float64) * step + start, data.dtype).reshape(shape)


@operator("_linspace")
def linspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DType = tr.float32
) -> Tensor:
    return tr.astype(tr.linspace(start, stop, num, endpoint, dtype=tr.float64), dtype)


@operator("_eye")
def eye(*, N: int, M: int = 0, k: int = 0, dtype: DType = tr.float32) -> Tensor:
    return tr.eye(N, M or N, k, dtype)


@operator("shape_array")
def shape_array(data: Tensor) -> Tensor:
    return tr.asarray(data.shape, tr.int64)


@operator("size_array")
def size_array(data: Tensor) -> Tensor:
    return tr.asarray([data.size], tr.int64)
