"""Discrete Fourier transforms. Each is linear, so its derivative is its adjoint: the transform back."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from treadle._errors import ArgumentError
from treadle._graph.dtypes import COMPLEX_OF, bool_, real_of
from treadle._graph.elementwise import where
from treadle._graph.movement import Iota, full
from treadle._graph.node import Gradients, Node, Signature
from treadle._graph.routines import Routine
from treadle._storage import Array

Norm = Literal["backward", "ortho", "forward"]

OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""With it, the transform in the other direction is scaled alike."""


@dataclass(frozen=True)
class Fourier(Routine):
    """From complex values to complex values, along axes that are counted from the end."""

    norm: Norm
    axes: tuple[int, ...]
    inverse: bool

    def infer(self, x: Node) -> Signature:
        return x.shape, x.dtype

    def compute(self, x: Array) -> Array:
        return (np.fft.ifftn if self.inverse else np.fft.fftn)(x, axes=self.axes, norm=self.norm)

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        return [replace(self, norm=OPPOSITE[self.norm], inverse=not self.inverse)(g)]


@dataclass(frozen=True)
class FromReal(Routine):
    """The bins of frequency zero and up, along the last axis."""

    norm: Norm

    def infer(self, x: Node) -> Signature:
        return (*x.shape[:-1], x.shape[-1] // 2 + 1), COMPLEX_OF[x.dtype]

    def compute(self, x: Array) -> Array:
        return np.fft.rfft(x, norm=self.norm)

    def gradient(self, g: Node, result: Node, x: Node) -> Gradients:
        halved = where(_is_mirrored(x.shape[-1]), g * 0.5, g)
        return [ToReal(self.caller, OPPOSITE[self.norm])(halved, full(x.shape[-1:], 0, bool_))]


@dataclass(frozen=True)
class ToReal(Routine):
    """The inverse of that. Bins do not tell an odd length from an even one, so the `ruler` has the length."""

    norm: Norm

    def infer(self, bins: Node, ruler: Node) -> Signature:
        return bins.shape[:-1] + ruler.shape[-1:], real_of(bins.dtype)

    def compute(self, bins: Array, ruler: Array) -> Array:
        return np.fft.irfft(bins, ruler.shape[-1], norm=self.norm)

    def gradient(self, g: Node, result: Node, bins: Node, ruler: Node) -> Gradients:
        part = FromReal(self.caller, OPPOSITE[self.norm])(g)
        return where(_is_mirrored(g.shape[-1]), part * 2, part), None


def _is_mirrored(length: int) -> Node:
    """Whether each bin of a real signal also stands for one of negative frequency."""
    bins = Iota(length // 2 + 1)()
    return (bins > 0) & (bins * 2 < length)


@dataclass(frozen=True)
class Coverage(Routine):
    """The overlapped squares of a window, unchanged. It raises if a sample has too little to be recovered."""

    can_fail = True

    def infer(self, weights: Node) -> Signature:
        return weights.shape, weights.dtype

    def compute(self, weights: Array) -> Array:
        if (lost := abs(weights) < 1e-11).any():
            raise ArgumentError(
                f"{self.caller}: every window is zero at sample {np.argwhere(lost)[0, -1]}; "
                "use a shorter hop, center=True, or a window that is not zero at its ends"
            )
        return weights

    def gradient(self, g: Node, result: Node, weights: Node) -> Gradients:
        return [g]
