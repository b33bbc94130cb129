"""Histograms and quantiles of all the values of several tensors, and sums over channels."""

import itertools
import math

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, along
from treadle.compat.caffe2._operators.common import channels_first, same_dtype
from treadle.compat.caffe2._operators.registry import FIRST, NONE, Floats, Ints, operator

_STRETCH = 1.0001
"""So that the greatest value lies inside the last bin."""


def _values(tensors: tuple[Tensor, ...], absolute: int = 0) -> Tensor:
    same_dtype(*tensors)
    x = tr.concat([x.ravel() for x in tensors])
    return tr.abs(x) if absolute else x


def _tally(places: Tensor, count: int) -> Tensor:
    return tr.scatter_add(tr.zeros(count, dtype=tr.int64), places, 1)


@operator("Histogram", gradient=NONE)
def histogram(*tensors: Tensor, bin_edges: Floats | Ints) -> Tensor:
    if len(bin_edges) < 2:
        raise ArgumentError("Number of bin edges must be greater than or equal to 2")
    if any(low >= high for low, high in itertools.pairwise(bin_edges)):
        raise ArgumentError("bin_edges must be a strictly increasing sequence of values")
    x = _values(tensors)
    return _tally(tr.searchsorted(tr.asarray(bin_edges, x.dtype), x, side="right"), len(bin_edges) + 1)[1:-1]


@operator("SelfBinningHistogram", gradient=NONE)
def fitted_histogram(
    *tensors: Tensor,
    num_bins: int,
    bin_spacing: str = "linear",
    logspace_start: float = 1e-24,
    logspacing_start: float = 0.0,
    abs: int = 0,
) -> list[Tensor]:
    """The edges, and a count for each. Caffe2's tests give `logspacing_start`, which it does not read."""
    if num_bins < 1:
        raise ArgumentError("Number of bins must be greater than or equal to 1.")
    if bin_spacing not in ("linear", "logarithmic") or logspace_start <= 0:
        raise ArgumentError("bin_spacing must be 'linear' or 'logarithmic', and logspace_start positive")
    x, places = _values(tensors, abs), tr.arange(num_bins + 1)
    if not x.size:
        return [tr.zeros_like(places, dtype=x.dtype), tr.zeros_like(places)]
    linear, shares = bin_spacing == "linear", tr.astype(places, x.dtype) / num_bins
    low, high = (tr.maximum(end, -math.inf if linear else logspace_start) for end in (tr.min(x), tr.max(x)))
    top = low + (high - low) * _STRETCH
    edges = low + shares * (top - low) if linear else low * tr.exp((tr.log(top) - tr.log(low)) * shares)
    narrow = edges[-1] <= high
    bins = tr.where(narrow, 0, tr.maximum(tr.searchsorted(edges, x, side="right") - 1, 0))
    return [tr.where(narrow & (places == num_bins), top, edges), _tally(bins, num_bins + 1)]


@operator("Quantile", gradient=NONE)
def quantile_of(*tensors: Tensor, quantile: float, abs: int = 1, tol: float = 1e-3) -> Tensor:
    """By bisection, which stops at a value with the right count below it, or within `tol` of one."""
    x = _values(tensors, abs)
    if not (x.size and 0 <= quantile <= 1 and tol > 0):
        raise ArgumentError("it needs some values, a quantile from 0 to 1, and a positive tol")
    wanted, low, high = math.ceil(np.float32(x.size) * np.float32(quantile)), tr.min(x), tr.max(x)

    def is_wide(ends: tuple[Tensor, Tensor]) -> Tensor:
        low, high = ends
        middle = low + (high - low) / 2
        return (high - low > tol * (tr.abs(high) + tr.abs(low))) & (low < middle) & (middle < high)

    def halve(ends: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        low, high = ends
        count = tr.sum(x <= (middle := low + (high - low) / 2))
        return tr.where(count <= wanted, middle, low), tr.where(count >= wanted, middle, high)

    found = high if wanted == x.size else tr.while_loop(is_wide, halve, (low, high))[1]
    return tr.where(tr.sum(x <= low) >= wanted, low, found).reshape(1)


def _channel_sums(x: Tensor) -> Tensor:
    return tr.sum(x, axis=(0, *range(2, x.ndim)))


@operator("ChannelStats", gradient=NONE)
def channel_sums(x: Tensor, *, order: str = "NCHW") -> list[Tensor]:
    x = channels_first(x, order)
    return [_channel_sums(x), _channel_sums(x * x)]


@operator("BatchMoments")
def channel_moments(x: Tensor, *, order: str = "NCHW") -> list[Tensor]:
    return [total / (x.size // total.size) for total in channel_sums(x, order=order)]


@operator("ChannelBackpropStats", gradient=NONE)
def channel_gradients(x: Tensor, mean: Tensor, inverse: Tensor, g: Tensor) -> list[Tensor]:
    return [_channel_sums((x - along(mean, 1, x.ndim)) * g) * inverse, _channel_sums(g)]


@operator("NanCheck", gradient=FIRST)
def require_finite(x: Tensor, *_: Tensor) -> Tensor:
    if not tr.all(tr.isfinite(x)):
        raise ArgumentError("the input holds a NaN or an infinity")
    return x
