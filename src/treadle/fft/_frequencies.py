"""Which frequency each bin has, and bins in the order of that."""

from typing import Any

from treadle._errors import ArgumentError, DTypeError
from treadle._graph import dtypes
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import Axes, Operand, as_axes, integer
from treadle._tensor.tensor import Tensor

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def float_dtype(name: str, dtype: Any) -> dtypes.DType:
    chosen = dtypes.float32 if dtype is None else dtypes.as_dtype(dtype)
    if not dtypes.is_float(chosen):
        raise DTypeError(f"{name}: dtype {chosen} is not a real float")
    return chosen


def _frequencies(name: str, n: int, d: Operand, dtype: Any, device: str | None, signed: bool) -> Tensor:
    if (n := integer(name, "n", n)) < 1:
        raise ArgumentError(f"{name}: n must be at least 1, not {n}")
    bins = tr.arange(n if signed else n // 2 + 1, device=device)
    cycles = tr.where(bins * 2 < n, bins, bins - n) if signed else bins
    return cast(cycles / (asarray(d, dtypes.float64) * n), float_dtype(name, dtype))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each bin of an `fft` of `n` samples that lie `d` apart: zero, positive, negative."""
    return _frequencies("fftfreq", n, d, dtype, device, signed=True)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The same for `rfft`."""
    return _frequencies("rfftfreq", n, d, dtype, device, signed=False)


def _shifted(name: str, x: Tensor, axes: Axes, direction: int) -> Tensor:
    numbers = as_axes(name, axes, x.ndim)
    return tr.roll(x, [direction * (x.shape[axis] // 2) for axis in numbers], numbers)


def fftshift(x: Operand, /, axes: Axes = None) -> Tensor:
    """The bins in ascending order of frequency, with zero in the middle. By default, along every axis."""
    return _shifted("fftshift", asarray(x), axes, 1)


def ifftshift(x: Operand, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", asarray(x), axes, -1)
