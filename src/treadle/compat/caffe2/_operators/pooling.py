"""Pooling over windows and whole channels."""

import math
from collections.abc import Callable
from dataclasses import replace

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, Window, arithmetic, pooling, windows
from treadle.compat.caffe2._operators.common import channels_first, in_order
from treadle.compat.caffe2._operators.registry import operator
from treadle.compat.caffe2._operators.windows import Geometry


def _window(x: Tensor, at: Geometry, everything: int) -> Window:
    spatial = x.shape[2:]
    if everything:
        window = replace(at, kernel=None, kernel_h=None, kernel_w=None, kernels=spatial).stated(len(spatial))
        if window != window.unpadded or {*window.stride, *window.dilation} != {1}:
            raise ArgumentError("global_pooling takes no pad, stride or dilation")
        return window
    window = at.stated(len(spatial))
    if set(window.dilation) != {1}:
        raise ArgumentError(f"pooling takes no dilation, but got {window.dilation}")
    if any(max(widths) >= size for widths, size in zip(window.padding, window.size, strict=True)):
        raise ArgumentError(f"the pads {window.padding} must be smaller than the kernel {window.size}")
    return at.padded(window, spatial)


@operator("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D")
def max_pool(x: Tensor, *, global_pooling: int = 0, at: Geometry) -> Tensor:
    x = channels_first(x, at.order)
    window = _window(x, at, global_pooling)
    if global_pooling:
        return in_order(arithmetic.extremum(tr.max, x, tuple(range(2, x.ndim))), at.order)

    def pooled(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y = pooling.max_pool(x, window)

        def to_every_tie(g: Tensor) -> Tensor:
            columns = windows.to_columns(x, window)
            places = (*y.shape[:2], 1, columns.shape[2])
            patches = columns.reshape(*y.shape[:2], math.prod(window.size), columns.shape[2])
            shares = tr.where(patches == y.reshape(places), g.reshape(places), 0)
            return windows.from_columns("MaxPool", shares.reshape(columns.shape), window, x.shape[2:])

        return y, to_every_tie

    return in_order(tr.custom_gradient(pooled)(x), at.order)


@operator("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D")
def average_pool(x: Tensor, *, global_pooling: int = 0, count_include_pad: int = 0, at: Geometry) -> Tensor:
    x = channels_first(x, at.order)
    window = _window(x, at, global_pooling)
    if global_pooling:
        return in_order(tr.mean(x, tuple(range(2, x.ndim)), keepdims=True), at.order)
    return in_order(pooling.average_pool(x, window, False, bool(count_include_pad)), at.order)


@operator("LpPool")
def power_pool(x: Tensor, *, p: float = 2.0, global_pooling: int = 0, at: Geometry) -> Tensor:
    x = channels_first(x, at.order)
    return in_order(pooling.power_pool(x, _window(x, at, global_pooling), p), at.order)
