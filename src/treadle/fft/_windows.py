"""Windows, computed in float64. A periodic one is the symmetric one of one more point, without that."""

import math
from collections.abc import Callable
from typing import Any

from treadle._errors import ArgumentError
from treadle._graph.dtypes import float64
from treadle._graph.sizes import greatest
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import as_shape, integer
from treadle._tensor.tensor import Tensor
from treadle.fft._frequencies import float_dtype

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]

MOST_BETA = 700
"""Beyond it, the Bessel function overflows."""


def _window(
    name: str, length: int, periodic: bool, dtype: Any, device: str | None, curve: Callable[[Tensor], Tensor]
) -> Tensor:
    """The `curve` runs from -1 to 1. A single point is its middle."""
    [length] = as_shape(name, integer(name, "the length", length))
    places = tr.arange(length, dtype=float64, device=device) * 2 / greatest(length - (not periodic), 1) - 1
    return cast(curve(tr.where(asarray(length) == 1, 0, places)), float_dtype(name, dtype))


def hann_window(
    window_length: int, /, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """A raised cosine. A periodic window suits `stft`, and a symmetric one the design of filters."""
    return _window("hann_window", window_length, periodic, dtype, device, lambda t: 0.5 + 0.5 * _wave(t))


def hamming_window(
    window_length: int,
    /,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """A cosine of amplitude `beta`, raised by `alpha`."""
    return _window(
        "hamming_window", window_length, periodic, dtype, device, lambda t: alpha + beta * _wave(t)
    )


def blackman_window(
    window_length: int, /, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Two raised cosines."""

    def curve(t: Tensor) -> Tensor:
        return 0.42 + 0.5 * _wave(t) + 0.08 * _wave(t * 2)

    return _window("blackman_window", window_length, periodic, dtype, device, curve)


def bartlett_window(
    window_length: int, /, periodic: bool = True, *, dtype: Any = None, device: str | None = None
) -> Tensor:
    """A triangle."""
    return _window("bartlett_window", window_length, periodic, dtype, device, lambda t: 1 - tr.abs(t))


def kaiser_window(
    window_length: int,
    /,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: Any = None,
    device: str | None = None,
) -> Tensor:
    """Kaiser's window. A greater `beta` makes it narrower, and its side lobes lower."""
    if not abs(beta := float(beta)) <= MOST_BETA:
        raise ArgumentError(f"kaiser_window: beta must be at most {MOST_BETA}, not {beta}")

    def bessel(squares: Tensor) -> Tensor:
        """I0, from the squares of its arguments. The terms peak at half the argument."""
        steps = tr.arange(1, int(abs(beta)) + 20, dtype=float64, device=device)
        return 1 + tr.cumulative_prod(squares[..., None] / (4 * steps * steps), -1).sum(-1)

    def curve(t: Tensor) -> Tensor:
        return bessel((1 - t * t) * beta**2) / bessel(asarray(beta**2, float64))

    return _window("kaiser_window", window_length, periodic, dtype, device, curve)


def _wave(t: Tensor) -> Tensor:
    return tr.cos(t * math.pi)
