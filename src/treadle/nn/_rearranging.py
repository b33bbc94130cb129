"""Layers that pad an image, or move its elements about."""

from __future__ import annotations

from typing import ClassVar

from treadle._errors import ArgumentError
from treadle._tensor.functions.arguments import integers
from treadle._tensor.tensor import Tensor
from treadle.nn import functional
from treadle.nn._layer import Functional, Layer, Sizes


class PixelShuffle(Functional, function=functional.pixel_shuffle):
    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)


class PixelUnshuffle(Functional, function=functional.pixel_unshuffle):
    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)


class Unfold(Functional, function=functional.unfold):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(Functional, function=functional.fold):
    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(
            output_size=output_size,
            kernel_size=kernel_size,
            dilation=dilation,
            padding=padding,
            stride=stride,
        )


class _Pad(Layer):
    _rank: ClassVar[int]
    _mode: ClassVar[str]
    value: float | None = None

    def __init_subclass__(cls, rank: int | None = None, mode: str = "constant") -> None:
        super().__init_subclass__()
        if rank is not None:
            cls._rank, cls._mode = rank, mode

    def __init__(self, padding: Sizes) -> None:
        widths = integers(type(self).__name__, "padding", padding)
        if len(widths) not in (1, 2 * self._rank):
            raise ArgumentError(
                f"{type(self).__name__}: padding is one or {2 * self._rank} integers, not {padding}"
            )
        super().__init__(padding=widths * (2 * self._rank // len(widths)))

    def forward(self, input: Tensor) -> Tensor:
        return functional.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value
        self._options += ("value",)


class ZeroPad1d(_Pad, rank=1): ...


class ZeroPad2d(_Pad, rank=2): ...


class ZeroPad3d(_Pad, rank=3): ...


class ConstantPad1d(_ConstantPad, rank=1): ...


class ConstantPad2d(_ConstantPad, rank=2): ...


class ConstantPad3d(_ConstantPad, rank=3): ...


class ReflectionPad1d(_Pad, rank=1, mode="reflect"): ...


class ReflectionPad2d(_Pad, rank=2, mode="reflect"): ...


class ReflectionPad3d(_Pad, rank=3, mode="reflect"): ...


class ReplicationPad1d(_Pad, rank=1, mode="replicate"): ...


class ReplicationPad2d(_Pad, rank=2, mode="replicate"): ...


class ReplicationPad3d(_Pad, rank=3, mode="replicate"): ...


class CircularPad1d(_Pad, rank=1, mode="circular"): ...


class CircularPad2d(_Pad, rank=2, mode="circular"): ...


class CircularPad3d(_Pad, rank=3, mode="circular"): ...
