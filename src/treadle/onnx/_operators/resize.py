"""Resizing and sampling images."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.sizes import greatest
from treadle._limits import check_shape
from treadle._tensor.neural import resize, sampling, tables
from treadle._tensor.neural.common import along, widen
from treadle._tensor.neural.tables import ONE, Ratio, Table, real
from treadle._tensor.shape_arithmetic import scaled
from treadle.onnx._operators.common import axes_of, cast, check_choice, integers
from treadle.onnx._operators.registry import operator

CROP = "tf_crop_and_resize"
TIE = 1e-6
"""How near to a half a coordinate counts as one, as in onnxruntime."""


@dataclass(frozen=True)
class _Axis:
    old: int
    new: int
    scale: Ratio
    start: float = 0.0
    end: float = 1.0


def _half_pixel(x: Table, axis: _Axis) -> Table:
    return (x + 0.5) / axis.scale.value - 0.5


def _symmetric(x: Table, axis: _Axis) -> Table:
    scale, old = np.zeros(1, x.dtype) + axis.scale.value, real(axis.old)
    offset = old / 2 * (1 - real(axis.new) / (old * scale))
    return (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(x.dtype)


def _crop(x: Table, axis: _Axis) -> Table:
    last = real(axis.old - 1)
    if axis.new == 1:
        return x + (axis.start + axis.end) / 2 * last
    return axis.start * last + x * (axis.end - axis.start) * last / real(axis.new - 1)


# Where each new position x lies among the old ones.
_COORDINATES: dict[str, Callable[[Table, _Axis], Table]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.new > 1 else x,
    "align_corners": lambda x, a: x * real(a.old - 1) / real(greatest(a.new - 1, 1)),
    "asymmetric": lambda x, a: x / a.scale.value,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale.value,
    CROP: _crop,
}
_ROUNDINGS: dict[str, Callable[[Table], Table]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(np.float64) - 0.5 - TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(np.float64) + 0.5 + TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *itertools.product(
        ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        ("round_prefer_floor", "round_prefer_ceil"),
    ),
}
"""Under these, a whole scale repeats each element."""
_POLICIES = "stretch", "not_larger", "not_smaller"


def _floats(values: Tensor | Sequence[float] | None) -> list[float]:
    return list(map(float, values.numpy().ravel() if isinstance(values, Tensor) else values or ()))


def _targets(old: Shape, scales: list[float], sizes: list[int], policy: str) -> tuple[list[int], list[Ratio]]:
    """The new sizes and their scales."""
    check_choice("keep_aspect_ratio_policy", policy, _POLICIES)
    if sorted([len(scales), len(sizes)]) != [0, len(old)]:
        raise ArgumentError(
            f"expected {len(old)} scales or else sizes, but got scales {scales} and sizes {sizes}"
        )
    if not all(0 < scale < math.inf for scale in scales):
        raise ArgumentError(f"scales must be positive, not {scales}")
    if scales:
        counts = [scaled(size, float(np.float32(s)), tr.float32) for size, s in zip(old, scales, strict=True)]
        return counts, [Ratio(*scale.as_integer_ratio()) for scale in scales]
    if any(new < 0 or (new and not size) for new, size in zip(sizes, old, strict=True)):
        raise ShapeError(f"axes of sizes {old} cannot be resized to {sizes}")
    ratios = [Ratio(new, size) if size else ONE for new, size in zip(sizes, old, strict=True)]
    if policy == "stretch":
        return sizes, ratios
    top, bottom = ratios[0]
    for new, size in ratios[1:]:
        if (new * bottom < top * size) == (policy == "not_larger"):
            top, bottom = new, size
    return [(2 * top * size + bottom) // (2 * bottom) for size in old], [Ratio(top, bottom)] * len(old)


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
        if axis.scale.numerator != axis.scale.denominator or (axis.start, axis.end) != (0, 1)
    }
    check_shape("its result", [changes[n].new if n in changes else size for n, size in enumerate(x.shape)])
    # Nearest is found in float32, so that ties fall as onnxruntime's do.
    precision = np.float32 if mode == "nearest" else np.float64
    places = {n: _COORDINATES[convention](tables.arange(a.new, precision), a) for n, a in changes.items()}
    if mode == "nearest":
        regular, rounded = (convention, nearest_mode) in _REPEATING, _ROUNDINGS[nearest_mode]
        counts = {n: resize.repeats(axis.scale) if regular else None for n, axis in changes.items()}
        y = resize.pick(x, {n: counts[n] or rounded(at) for n, at in places.items()})
    else:
        kernel = resize.Linear() if mode == "linear" else resize.Cubic(cubic_coeff_a)
        y = widen(x) if x.dtype.itemsize < 4 or x.dtype == tr.float32 else cast(x, tr.float64)
        for number, at in places.items():
            scale = changes[number].scale
            stretch = scale.inverse if antialias and 0 < scale.numerator < scale.denominator else ONE
            y = resize.interpolate(y, number, at, kernel, stretch, bool(exclude_outside))
        y = cast(y if tr.isdtype(x.dtype, "real floating") else tr.round(y), x.dtype)
    if convention == CROP:
        filler = cast(tr.asarray(extrapolation_value), x.dtype)
        for number, at in places.items():
            y = tr.where(
                along(tr.asarray((at < 0) | (at > real(changes[number].old - 1))), number, x.ndim), filler, y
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
