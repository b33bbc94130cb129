"""The border between the user's NumPy arrays and the engine."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, Array, Shape, operand

Initializer = Callable[[Shape], Array]

eps = np.float64(sys.float_info.epsilon)


def read_only(array: Any) -> Array:
    """A view that cannot be written to. The array itself stays as it was."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def he_initializer(fan_in: int) -> Initializer:
    """Normal draws of variance `2 / fan_in`, from NumPy's global generator."""
    return lambda shape: np.random.normal(0.0, math.sqrt(2 / fan_in), shape)


def sealed(array: Any) -> Array:
    return read_only(np.asarray(array, order="C"))


def tensor(array: Any) -> Tensor:
    return operand(array, tr.float64)


def array(x: Tensor) -> Array:
    """A writable copy, since hand-written code goes on to work in place."""
    return np.array(x.numpy(), order="C")


def arrays(*tensors: Tensor) -> list[Array]:
    tr.eval(tensors)
    return list(map(array, tensors))


def whole(call: str, name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{call}: {name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def fraction(call: str, name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value <= 1:
        raise ArgumentError(f"{call}: {name} must be a number from 0 to 1, not {value!r}")
    return float(value)
