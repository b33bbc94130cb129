"""Pooling over windows and whole channels."""

from collections.abc import Callable
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import Window, pooling, widened, windows
from treadle.compat.mxnet._operators.layers import Layout, in_layout, window_over
from treadle.compat.mxnet._operators.table import Ints, operator, require

_ROOTS: dict[int | None, Callable[[Tensor], Tensor]] = {1: tr.positive, 2: tr.sqrt, 3: tr.cbrt}


def _pool_everything(x: Tensor, pool_type: str) -> Tensor:
    if pool_type == "max":  # as a window, so that the first of several maxima has the gradient
        return pooling.max_pool(x, window_over(x.shape, x.shape[2:], (), (), ()))
    return (tr.mean if pool_type == "avg" else tr.sum)(x, range(2, x.ndim), x.dtype, keepdims=True)


def _reaching(window: Window, spatial: Ints, convention: str) -> Window:
    """Padded at the ends for the places that a convention adds, even if those start in the padding."""
    if convention == "valid":
        return window
    lacking = windows.overhang if convention == "full" else windows.shortfall
    return windows.extend(window, lacking(window, spatial))


@operator("Pooling", "Pooling_v1")
def pool(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Tensor:
    require(
        pool_type != "lp" or p_value in _ROOTS, f"pool_type 'lp' needs a p_value of 1, 2 or 3, not {p_value}"
    )
    require(pool_type != "avg" or pooling_convention != "same", "'same' does not apply to averages")
    stride, pad = stride[: len(kernel)], pad[: len(kernel)]  # MXNet reads no further
    require(pooling_convention != "same" or global_pool or not any(pad), "'same' takes no pad")

    def pooled(x: Tensor) -> Tensor:
        if global_pool:
            return _pool_everything(x, pool_type)
        window, spatial = window_over(x.shape, kernel, stride, (), pad), x.shape[2:]
        reaching = _reaching(window, spatial, pooling_convention)
        if pool_type in ("sum", "lp"):
            return pooling.sum_pool(x, reaching)
        ceil = pooling_convention == "full"
        if pool_type == "avg":
            y, nothing = pooling.average_pool(x, window, ceil, count_include_pad is not False), 0.0
        else:
            y = pooling.max_pool(x, windows.round_up(window, spatial) if ceil else reaching)
            nothing = (tr.finfo if x.dtype in FLOATS else tr.iinfo)(x.dtype).min
        # The last window of "full" may hold no element at all.
        places = reaching.places("pool", spatial)
        widths = [(0, wanted - size) for wanted, size in zip(places, y.shape[2:], strict=True)]
        return tr.pad(y, [(0, 0), (0, 0), *widths], constant_values=nothing)

    if pool_type != "lp":
        return in_layout(layout, pooled, data)
    # Not quite a norm, as odd powers keep their signs.
    sums = in_layout(layout, pooled, widened(data) ** p_value)
    if p_value != 1:  # a root has no finite slope at zero
        sums = tr.where(sums == 0, 0, _ROOTS[p_value](tr.where(sums == 0, 1, sums)))
    return tr.astype(sums, data.dtype)


@operator("Correlation")
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """A channel for each displacement, with the mean product or distance of two patches."""
    require(data1.ndim == 4 and data1.shape == data2.shape, "needs two batches of images of one shape")
    require(kernel_size % 2 and stride2 > 0, "kernel_size must be odd, and the strides positive")
    first, second = (tr.pad(x, [(0, 0), (0, 0), *[(pad_size, pad_size)] * 2]) for x in (data1, data2))
    height, width = (size - 2 * max_displacement for size in first.shape[2:])
    require(min(height, width) >= kernel_size, "the displacement and the kernel do not fit in the images")
    starts = (
        tr.arange(-(max_displacement // stride2), max_displacement // stride2 + 1) * stride2
        + max_displacement
    )
    rows, columns = (starts[:, None] + tr.arange(size) for size in (height, width))
    moved = tr.take(tr.take(second, columns, axis=3), rows, axis=2).swapaxes(3, 4)
    fixed = first[:, :, None, None, max_displacement:, max_displacement:][..., :height, :width]
    distances = tr.where(fixed >= moved, fixed - moved, moved - fixed)  # whose slope at a tie is 1
    terms = tr.mean(fixed * moved if is_multiply else distances, 1).reshape(len(data1), -1, height, width)
    return pool(terms, kernel=(kernel_size,) * 2, stride=(stride1,) * 2, pool_type="avg")
