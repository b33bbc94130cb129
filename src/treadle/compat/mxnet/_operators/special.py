"""The gamma function and the inverse error function, of float64 tensors."""

import functools
import math
from typing import Any

import treadle as tr
from treadle import Tensor

_SHIFT = 10
"""From here on, the terms of Stirling's series below leave an error under 1e-15."""
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def _log_gamma_of_positive(x: Tensor) -> Tensor:
    small = x < _SHIFT
    factors = [tr.where(small, x + step, 1) for step in range(_SHIFT)]
    z = tr.where(small, x + _SHIFT, x)
    series = functools.reduce(lambda total, term: total / (z * z) + term, _STIRLING[::-1], tr.zeros_like(z))
    stirling = (z - 0.5) * (tr.log(z) - 1) + (math.log(math.tau) - 1) / 2 + series / z
    y = stirling - tr.log(functools.reduce(tr.multiply, factors))
    return y - tr.where((x == 1) | (x == 2), y.detach(), 0)  # exact at the roots, with the slope kept


def log_gamma(x: Tensor) -> Tensor:
    """The logarithm of the gamma function's magnitude."""
    reflected = x < 0
    y = _log_gamma_of_positive(tr.where(reflected, 1 - x, x))
    sine = tr.sin(math.pi * tr.where(reflected, x - tr.round(x), 0.5))
    return tr.where(tr.isinf(x), math.inf, tr.where(reflected, tr.log(math.pi / abs(sine)) - y, y))


def gamma(x: Tensor) -> Tensor:
    size = tr.exp(log_gamma(x))
    signed = tr.where(tr.signbit(x) & (tr.ceil(x) % 2 == 0), -size, size)
    return tr.where((x < 0) & (x == tr.floor(x)), math.nan, signed)


@tr.custom_gradient
def inverse_erf(x: Tensor) -> Any:
    """Winitzki's approximation is within 0.2%, and each of Newton's steps doubles the digits."""

    def slope(y: Tensor) -> Tensor:
        return tr.exp(y * y) * (math.sqrt(math.pi) / 2)

    logarithm = tr.log1p(-x * x)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = tr.copysign(tr.sqrt(abs(tr.sqrt(middle * middle - logarithm / 0.147) - middle)), x)
    for _ in range(4):
        y = y - (tr.erf(y) - x) * slope(y)
    y = tr.where(abs(x) == 1, x * math.inf, y)
    return y, lambda gradient: gradient * slope(y)
