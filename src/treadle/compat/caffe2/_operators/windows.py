"""The arguments that describe a sliding window, in all their spellings."""

import warnings
from dataclasses import dataclass, replace

from treadle.compat._engine import ArgumentError, Shape, ShapeError, Window, limits, windows
from treadle.compat.caffe2._operators.registry import Ints

EXPLICIT, VALID, SAME, CAFFE = range(4)


def per_axis(name: str, count: int, default: int, one: int | None, each: Ints, *sides: int | None) -> Ints:
    """An argument in any of its spellings, such as `stride`, `strides`, or `stride_h` with `stride_w`."""
    named = tuple(side for side in sides if side is not None)
    values = (
        each
        or ((one,) * count if one is not None else named if None not in sides else ())
        or (default,) * count
    )
    if len(values) != count:
        raise ArgumentError(f"{name} needs {count} values here, but has {values}")
    if (named and named != values) or (one is not None and set(values) != {one}):
        warnings.warn(
            f"as in Caffe2, {name} is {values}: a second or partial spelling is ignored", stacklevel=1
        )
    return values


@dataclass(frozen=True, kw_only=True)
class Padding:
    order: str = "NCHW"
    pad: int | None = None
    pads: Ints = ()
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None

    def widths(self, rank: int) -> tuple[tuple[int, int], ...]:
        sides = self.pad_t, self.pad_l, self.pad_b, self.pad_r
        pads = per_axis("pad", 2 * rank, 0, self.pad, self.pads, *sides)
        return tuple(zip(pads[:rank], pads[rank:], strict=True))


@dataclass(frozen=True, kw_only=True)
class Geometry(Padding):
    legacy_pad: int = EXPLICIT
    kernel: int | None = None
    kernels: Ints = ()
    kernel_h: int | None = None
    kernel_w: int | None = None
    stride: int | None = None
    strides: Ints = ()
    stride_h: int | None = None
    stride_w: int | None = None
    dilation: int | None = None
    dilations: Ints = ()
    dilation_h: int | None = None
    dilation_w: int | None = None

    def stated(self, rank: int) -> Window:
        """The window before any legacy padding."""
        if rank < 1:
            raise ShapeError("the input needs a batch axis, a channel axis and at least one more")
        size = per_axis("kernel", rank, 0, self.kernel, self.kernels, self.kernel_h, self.kernel_w)
        if not all(size):
            raise ArgumentError("it needs a size: kernel, kernels, or kernel_h and kernel_w")
        if self.legacy_pad not in (EXPLICIT, VALID, SAME, CAFFE):
            raise ArgumentError(f"legacy_pad must be 0, 1, 2 or 3, not {self.legacy_pad}")
        padding = self.widths(rank)
        if min(map(min, padding)) < 0:
            raise ArgumentError(f"pads must not be negative, but are {padding}")
        if self.legacy_pad in (VALID, SAME) and any(map(any, padding)):
            raise ArgumentError(f"legacy_pad={self.legacy_pad} chooses the padding, so give no pads")
        window = Window(
            size,
            per_axis("stride", rank, 1, self.stride, self.strides, self.stride_h, self.stride_w),
            per_axis("dilation", rank, 1, self.dilation, self.dilations, self.dilation_h, self.dilation_w),
            padding,
        )
        limits.check_window(window.span, window.padding)
        return window

    def padded(self, window: Window, spatial: Shape) -> Window:
        if self.legacy_pad == SAME:
            window = windows.pad_same(window, spatial)
            # A stride wider than the window can leave cells over at the end. Half of them go first.
            axes = zip(window.padded(spatial), window.span, window.stride, window.padding, strict=True)
            moved = tuple((before - (n - span) % step // 2, after) for n, span, step, (before, after) in axes)
            return replace(window, padding=moved)
        if self.legacy_pad == CAFFE:
            even = tuple((before, before) for before, _ in window.padding)
            return windows.round_up(replace(window, padding=even), spatial)
        return window
