"""Initialisers. Each writes into a tensor, off the tape, and returns it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, TypeVar, cast

import numpy as np

import treadle as tr
from treadle import random
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.random import Generator

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123")]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}

Initialiser = TypeVar("Initialiser", bound=Callable[..., Tensor])


def _initialiser(function: Initialiser) -> Initialiser:
    @functools.wraps(function)
    def checked(tensor: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(
                f"{function.__name__}: cannot write to a {type(tensor).__name__}; "
                "pass a tensor, such as a layer's weight"
            )
        return function(tensor, *args, **kwargs)

    return cast(Initialiser, explained(checked))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for the variance that an activation takes away."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ArgumentError(f"calculate_gain: {nonlinearity!r} is not one of {', '.join(gains)}")
    return gains[nonlinearity]


def _write(tensor: Tensor, value: Any) -> Tensor:
    with tr.no_grad():
        values = tr.broadcast_to(tr.asarray(value, tensor.dtype, tensor.device), tensor.shape)
        tr.eval(values)  # or every use would draw the numbers again
        tensor._rebind(values)
    return tensor


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"init: shape {tensor.shape} has no fan-in and fan-out; it needs two axes or more")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": max(inputs * math.prod(window), 1), "fan_out": max(outputs * math.prod(window), 1)}


@_initialiser
def constant_(tensor: Tensor, val: float) -> Tensor:
    return _write(tensor, val)


@_initialiser
def zeros_(tensor: Tensor) -> Tensor:
    return _write(tensor, 0)


@_initialiser
def ones_(tensor: Tensor) -> Tensor:
    return _write(tensor, 1)


@_initialiser
def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: shape {tensor.shape} is not a matrix")
    return _write(tensor, tr.eye(*tensor.shape))


@_initialiser
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    return _write(tensor, (generator or random).uniform(a, b, tensor.shape, tensor.dtype))


@_initialiser
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    return _write(tensor, (generator or random).normal(mean, std, tensor.shape, tensor.dtype))


@_initialiser
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal values within [a, b]. The bounds are absolute, not multiples of `std`."""
    if not (std > 0 and a < b):
        raise ArgumentError(f"trunc_normal_: needs std > 0 and a < b, not std={std}, a={a}, b={b}")
    source, shape = generator or random, tensor.shape
    low, high = (a - mean) / std, (b - mean) / std
    peak = min(max(low, 0), high)
    value, wanted = tr.zeros(shape), tr.ones(shape, dtype=tr.bool)
    while wanted.any():
        if NormalDist().cdf(high) - NormalDist().cdf(low) > 0.25:
            draw = source.normal(shape=shape)
            accepted = (low <= draw) & (draw <= high)
        else:  # too few normal draws would land inside
            draw = source.uniform(max(low, peak - 8), min(high, peak + 8), shape)
            accepted = source.uniform(shape=shape) < tr.exp((peak - draw) * (peak + draw) / 2)
        value, wanted = tr.where(wanted, draw, value), wanted & ~accepted
        tr.eval(value, wanted)
    return _write(tensor, tr.clip(value * std + mean, a, b))


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


@_initialiser
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


@_initialiser
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    if mode not in fans:
        raise ArgumentError(f"init: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, slope) / math.sqrt(fans[mode])


@_initialiser
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


@_initialiser
def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@_initialiser
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with the trailing axes flattened."""
    _fans(tensor)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = (generator or random).normal(shape=(max(rows, columns), min(rows, columns)))
    basis = tr.host_call(_orthonormalise, tall, shape=tall.shape, dtype=tr.float64)
    return _write(tensor, (basis if rows >= columns else basis.T).reshape(tensor.shape) * gain)


def _orthonormalise(matrix: Any) -> Any:
    basis, triangle = np.linalg.qr(matrix.astype(np.float64))
    return basis * np.copysign(1, triangle.diagonal())  # without this, the signs are biased
