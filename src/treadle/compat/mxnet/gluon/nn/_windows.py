"""What convolution and pooling layers share."""

from collections.abc import Sequence
from typing import Any, ClassVar

from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon._hybrid import HybridBlock

Sizes = int | Sequence[int]


def each_axis(subject: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
    spread = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * rank
    insist(len(spread) == rank, f"{subject} must be one number or {rank}, not {sizes}")
    return spread


class Windowed(HybridBlock):
    _layout: ClassVar[str]
    _kwargs: dict[str, Any]

    def __init__(self, layout: str | None, **kwargs: Any) -> None:
        layouts = self._layout, f"N{self._layout[2:]}C"
        insist(layout in (None, *layouts), f"{type(self).__name__}: {layout=} is not one of {layouts}")
        super().__init__(**kwargs)
        self._kwargs = {"layout": layout or self._layout}

    def _each_axis(self, name: str, sizes: Sizes) -> tuple[int, ...]:
        return each_axis(f"{type(self).__name__}: {name}", sizes, len(self._layout) - 2)
