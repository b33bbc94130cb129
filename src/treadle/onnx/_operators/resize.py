"""Resizing and sampling images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.node import Shape
from treadle._limits import check_shape
from treadle._storage import Array
from treadle._tensor.neural import resize, sampling
from treadle._tensor.neural.common import along, widen
from treadle.onnx._operators.common import axes_of, cast, check_choice, integers
from treadle.onnx._operators.registry import operator

CROP = "tf_crop_and_resize"
TIE = 1e-6
"""How near to a half a coordinate counts as one, as in onnxruntime."""


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _half_pixel(x: Array, axis: _Axis) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Array, axis: _Axis) -> Array:
    scale = x.dtype.type(axis.scale)
    offset = axis.old / 2 * (1 - axis.new / (axis.old * scale))
    return np.asarray(offset + (x.astype(float) + 0.5) / scale - 0.5, x.dtype)


def _crop(x: Array, axis: _Axis) -> Array:
    last = axis.old - 1
    if axis.new == 1:
        return x + (axis.start + axis.end) / 2 * last
    return axis.start * last + x * (axis.end - axis.start) * last / (axis.new - 1)


# Where each new position x lies among the old ones.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.new > 1 else x,
    "align_corners": lambda x, a: x * (a.old - 1) / max(a.new - 1, 1),
    "asymmetric": lambda x, a: x / a.scale,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
    CROP: _crop,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(float) - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(float) + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_POLICIES: dict[str, Callable[[list[float]], float] | None] = {
    "stretch": None,
    "not_larger": min,
    "not_smaller": max,
}


def _floats(values: Tensor | Sequence[float] | None) -> list[float]:
    return list(map(float, values.numpy().ravel() if isinstance(values, Tensor) else values or ()))


def _targets(old: Shape, scales: list[float], sizes: list[int], policy: str) -> tuple[list[int], list[float]]:
    """The new sizes and their scales."""
    check_choice("keep_aspect_ratio_policy", policy, _POLICIES)
    if sorted([len(scales), len(sizes)]) != [0, len(old)]:
        raise ArgumentError(
            f"expected {len(old)} scales or else sizes, but got scales {scales} and sizes {sizes}"
        )
    if not all(0 < scale < math.inf for scale in scales):
        raise ArgumentError(f"scales must be positive, not {scales}")
    if scales:  # the product is taken in float32, where 10 * 0.7 is 7
        return [int(np.float32(size) * np.float32(s)) for size, s in zip(old, scales, strict=True)], scales
    if any(new < 0 or (new and not size) for new, size in zip(sizes, old, strict=True)):
        raise ShapeError(f"axes of sizes {old} cannot be resized to {sizes}")
    scales = [new / size if size else 1.0 for new, size in zip(sizes, old, strict=True)]
    if choose := _POLICIES[policy]:
        return [int(choose(scales) * size + 0.5) for size in old], [choose(scales)] * len(old)
    return sizes, scales


@operator("Resize", since=11)
def resize_image(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Shape = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    convention = coordinate_transformation_mode
    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    check_choice("coordinate_transformation_mode", convention, _COORDINATES)
    check_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    listed = axes_of(axes, x.ndim) or range(x.ndim)
    old, count = tuple(x.shape[axis] for axis in listed), len(listed)
    new, factors = _targets(old, _floats(scales), integers(sizes, "sizes"), keep_aspect_ratio_policy)
    box = (_floats(roi) if convention == CROP else []) or [0.0] * count + [1.0] * count
    if len(box) != 2 * count:
        raise ArgumentError(f"roi must hold {count} starts and then {count} ends, not {box}")
    changes = {
        number: axis
        for number, axis in zip(listed, map(_Axis, old, new, factors, box[:count], box[count:]), strict=True)
        if axis != _Axis(axis.old, axis.old, 1.0)
    }
    check_shape("its result", [changes[n].new if n in changes else size for n, size in enumerate(x.shape)])
    # Nearest is found in float32, so that ties fall as onnxruntime's do.
    precision = np.float32 if mode == "nearest" else np.float64
    places = {n: _COORDINATES[convention](np.arange(a.new, dtype=precision), a) for n, a in changes.items()}
    if mode == "nearest":
        y = resize.pick(x, {number: _ROUNDINGS[nearest_mode](at) for number, at in places.items()})
    else:
        kernel = resize.Linear() if mode == "linear" else resize.Cubic(cubic_coeff_a)
        y = widen(x) if x.dtype.itemsize < 4 or x.dtype == tr.float32 else cast(x, tr.float64)
        for number, at in places.items():
            stretch = 1 / changes[number].scale if antialias and 0 < changes[number].scale < 1 else 1
            y = resize.interpolate(y, number, at, kernel, stretch, bool(exclude_outside))
        y = cast(y if tr.isdtype(x.dtype, "real floating") else tr.round(y), x.dtype)
    if convention == CROP:
        filler = cast(tr.asarray(extrapolation_value), x.dtype)
        for number, at in places.items():
            y = tr.where(
                along(tr.asarray((at < 0) | (at > changes[number].old - 1)), number, x.ndim), filler, y
            )
    return y


@operator("Upsample")
@operator("Resize")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    """These versions name no conventions, so they are onnxruntime's: nearest rounds up where it shrinks."""
    factors = _floats(scales)
    for rounding, step in (("ceil", min), ("floor", max)):
        x = resize_image(
            x,
            scales=[step(factor, 1.0) for factor in factors],
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode=rounding,
        )
    return x


_SAMPLING_MODES: dict[str, sampling.Mode] = {
    "nearest": "nearest",
    "linear": "linear",
    "cubic": "cubic",
    "bilinear": "linear",  # the names before opset 20
    "bicubic": "cubic",
}


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: sampling.Padding = "zeros",
) -> Tensor:
    check_choice("mode", mode, _SAMPLING_MODES)
    return sampling.grid_sample(x, grid, _SAMPLING_MODES[mode], padding_mode, bool(align_corners))


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    check_shape("the image", shape := tuple(integers(size, "size")))
    return sampling.affine_grid(theta, shape, bool(align_corners))
