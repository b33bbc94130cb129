"""Cutting, joining and padding, at places that are known while planning."""

import itertools

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.movement import along
from treadle._graph.sizes import ceiling, counted, greatest, least
from treadle._tensor.functions.primitives import cropped
from treadle._tensor.handles import alias
from treadle.onnx._operators.common import (
    Integers,
    axes_of,
    axis_of,
    check_choice,
    integers,
    scalar,
)
from treadle.onnx._operators.registry import Site, operator

_TO_THE_END = (2**31 - 1, 2**63 - 1)
"""Exporters write these for "no bound" even with a negative step, and onnxruntime obliges."""


@operator("Slice")
def slice_of(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    starts, ends = integers(starts, "starts"), integers(ends, "ends")
    axes = axes_of(axes, x.ndim) or axes_of(range(len(starts)), x.ndim)
    steps = integers(steps, "steps") or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ShapeError(f"starts {starts}, ends {ends}, axes {axes} and steps {steps} differ in length")
    if 0 in steps:
        raise ArgumentError(f"steps {steps} may not hold 0")
    region, shape = [slice(None)] * x.ndim, x.shape
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going backward from before the beginning takes the first element, where Python would take none.
        region[axis] = slice(
            greatest(start, -shape[axis]) if step < 0 else start, None if end in _TO_THE_END else end, step
        )
    return alias(x[tuple(region)])  # whether a view could be reshaped would be a guard


@operator("Split", since=2)
def split_into(
    x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int | None = None, site: Site
) -> tuple[Tensor, ...]:
    axis, sizes = axis_of(axis, x.ndim), integers(split, "split")
    length = x.shape[axis]
    if num_outputs is not None and (sizes or num_outputs != site.outputs):
        raise ArgumentError(f"num_outputs must be the node's {site.outputs} outputs, and excludes split")
    if not sizes:
        if num_outputs is None and length % site.outputs:
            raise ShapeError(f"axis {axis} of shape {x.shape} has no {site.outputs} equal parts")
        size = length // site.outputs if num_outputs is None else ceiling(length, site.outputs)
        sizes = [least(size, greatest(length - part * size, 0)) for part in range(site.outputs)]
    if len(sizes) != site.outputs or sum(sizes) != length or any(size < 0 for size in sizes):
        raise ShapeError(f"split {sizes} must be {site.outputs} sizes that add up to {length}")
    spans = map(counted, itertools.accumulate(sizes, initial=0), sizes)
    return tuple(cropped(x, along(x.shape, axis, span)) for span in spans)


@operator("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    # PyTorch exports caches that start as an empty tensor of any shape, which onnxruntime passes over.
    filled = [part for part in parts if part.size] or parts
    return tr.concat(filled, axis=axis)


@operator("Pad", since=2)
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    amounts, chosen = integers(pads, "pads"), range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"pads {amounts} must hold a beginning and an end for each of {len(chosen)} axes")
    widths = [(0, 0)] * x.ndim
    for number, axis in enumerate(chosen):
        widths[axis] = amounts[number], amounts[number + len(chosen)]
    if isinstance(value, Tensor):
        value = scalar(value, "constant_value") if value.size else None
    return _crop_and_pad(x, widths, mode, 0 if value is None else value)


@operator("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    sizes, chosen = integers(shape, "shape"), range(x.ndim) if axes is None else axes_of(axes, x.ndim)
    if len(sizes) != len(chosen):
        raise ShapeError(f"shape {sizes} needs one size for each of {len(chosen)} axes")
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(chosen, sizes, strict=True):
        change = size - x.shape[axis]
        before = greatest(change, 0) // 2 - greatest(-change, 0) // 2
        widths[axis] = before, change - before
    return _crop_and_pad(x, widths, "constant", 0)


def _crop_and_pad(x: Tensor, widths: list[tuple[int, int]], mode: str, value: Tensor | float) -> Tensor:
    """Negative widths crop, and do so first."""
    kept, added = [], []
    for size, (before, after) in zip(x.shape, widths, strict=True):
        if before + size + after < 0:
            raise ShapeError(f"cannot crop more than there is: shape {x.shape}, padded by {widths}")
        kept.append(slice(greatest(-before, 0), greatest(size + least(after, 0), 0)))
        # A crop that goes past the far side eats into that side's padding.
        added.append(
            (greatest(before + least(size + after, 0), 0), greatest(after + least(size + before, 0), 0))
        )
    if mode == "constant":
        return tr.pad(x[tuple(kept)], added, constant_values=value)
    return tr.pad(x[tuple(kept)], added, mode=mode)
