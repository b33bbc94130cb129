"""Branches, and layers that rearrange or pass on their input."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon.nn import BatchNorm, HybridBlock, HybridSequential, Sequential

# fmt: off
__all__ = [
    "Concurrent", "HybridConcurrent", "Identity", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D",
    "SyncBatchNorm",
]
# fmt: on


class Concurrent(Sequential):
    """Gives every child the input, and joins their outputs along `axis`."""

    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def forward(self, *args: Any) -> Any:
        return nd.concat(*[block(*args) for block in self], dim=self.axis)


class HybridConcurrent(HybridSequential):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return F.concat(*[block(*args) for block in self], dim=self.axis)


class Identity(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    """BatchNorm for a batch that is on one device."""

    def __init__(
        self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        insist(num_devices in (None, 1), f"SyncBatchNorm: {num_devices=} is not implemented; use one context")
        kwargs["in_channels"] = in_channels
        super().__init__(1, *args, **kwargs)


class _PixelShuffle(HybridBlock):
    """Moves channels into space, which grows by `factor` along each axis."""

    _rank: ClassVar[int]

    def __init__(self, factor: int | Sequence[int]) -> None:
        super().__init__()
        self._factors = tuple(factor) if isinstance(factor, Sequence) else (int(factor),) * self._rank
        insist(len(self._factors) == self._rank, f"needs one factor or {self._rank}, not {factor}")

    def _summary(self) -> str:
        return str(self._factors if self._rank > 1 else self._factors[0])

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.reshape(x, (0, -4, -1, math.prod(self._factors), -2))
        for done, factor in enumerate(self._factors):  # take a factor off axis 2, and put it after its axis
            order = [0, 1, *range(3, 5 + done), 2, *range(5 + done, 4 + self._rank)]
            x = F.transpose(F.reshape(x, (0, 0, -4, factor, -1, -2)), order)
            x = F.reshape(x, (0, 0, 0, *[0] * done, -3, -2))
        return F.squeeze(x, axis=2)


class PixelShuffle1D(_PixelShuffle):
    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    _rank = 3


__path__: list[str] = []  # so that the files of the original package can be imported
explain_module(__name__, "basic_layers")
