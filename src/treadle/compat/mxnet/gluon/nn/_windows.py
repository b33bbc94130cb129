"""What convolution and pooling layers share."""

from collections.abc import Sequence
from typing import Any, ClassVar

from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat.mxnet.gluon._hybrid import HybridBlock

Sizes = int | Sequence[int]


class Windowed(HybridBlock):
    _layout: ClassVar[str]
    _kwargs: dict[str, Any]

    def __init__(self, layout: str | None, **kwargs: Any) -> None:
        if layout not in (None, self._layout):
            raise UnsupportedError(
                f"{type(self).__name__}: layout={layout!r} is not implemented; transpose to {self._layout}"
            )
        super().__init__(**kwargs)

    def _each_axis(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        rank = len(self._layout) - 2
        spread = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * rank
        if len(spread) != rank:
            raise ArgumentError(f"{type(self).__name__}: {name} must be one number or {rank}, not {sizes}")
        return spread

    def _summary(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._kwargs.items())
