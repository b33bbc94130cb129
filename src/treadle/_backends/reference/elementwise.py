"""The table of elementwise operations, in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import TABLE, THREEFRY_PARITY, THREEFRY_ROTATIONS, Elementwise
from treadle._storage import Array


def _power(a: Array, b: Array) -> Any:
    if dtypes.is_float(a.dtype):
        # Equal shapes keep NumPy from taking x ** 0.5 as sqrt, which differs at -0.0 and -inf.
        return np.power(*(np.array(x, ndmin=1) for x in np.broadcast_arrays(a, b))).reshape(
            np.broadcast(a, b).shape
        )
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _random_bits(key: Any, counter: Any) -> Array:
    keys = [key.astype(np.uint32), (key >> 32).astype(np.uint32)]
    keys.append(keys[0] ^ keys[1] ^ THREEFRY_PARITY)
    low, high = counter.astype(np.uint32) + keys[0], (counter >> 32).astype(np.uint32) + keys[1]
    for turn in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(turn - 1) % 2]:
            low = low + high
            high = (high << rotation | high >> (32 - rotation)) ^ low
        low, high = low + keys[turn % 3], high + keys[(turn + 1) % 3] + turn
    return np.asarray(high.astype(np.uint64) << 32 | low)


_SPECIAL: dict[str, Callable[..., Any]] = {
    "relu": lambda x: np.where(x <= 0, np.zeros_like(x), x),
    "round": np.rint,
    # For the halves, NumPy treats the sign of a zero otherwise than for float32.
    "sign": lambda x: np.where(x == 0, np.zeros_like(x), np.sign(x)),
    "nextafter": lambda a, b: np.where(a == b, b, np.nextafter(a, b)),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "erf": np.vectorize(math.erf, otypes=[float]),
    # NumPy's choice between 0.0 and -0.0 depends on the processor; ours is the second operand.
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
    "pow": _power,
    "random_bits": _random_bits,
}
_SPECIAL |= {"at_least": _SPECIAL["maximum"], "at_most": _SPECIAL["minimum"]}
FUNCTIONS = {operation: _SPECIAL.get(name) or getattr(np, name) for name, operation in TABLE.items()}


def elementwise(operation: Elementwise, *operands: Array) -> Any:
    if not operation.exact and dtypes.is_float(operands[0].dtype):
        operands = tuple(x.astype(np.float64) for x in operands)
    return FUNCTIONS[operation](*operands)


def _complex_sigmoid(z: Array) -> Any:
    return np.where(z.real < 0, np.exp(z) / (1 + np.exp(z)), 1 / (1 + np.exp(-z)))


def on_complex(operation: Elementwise, *operands: Array) -> Any:
    function = _complex_sigmoid if operation.name == "sigmoid" else getattr(np, operation.name)
    return function(*[x.astype(np.complex128) for x in operands])


def convert(x: Array, dtype: DType) -> Array:
    if dtypes.is_complex(x.dtype) and dtype in dtypes.NUMBERS:
        x = x.real
    if dtypes.bfloat16 in (x.dtype, dtype) and dtype != dtypes.bool_:
        x = x.astype(np.float32)
    if not (dtypes.is_float(x.dtype) and dtype in dtypes.INTEGERS):
        return x.astype(dtype)
    lowest, highest = (np.array(limit, dtype) for limit in dtypes.limits(dtype))
    x = np.where(x == x, x, 0).astype(np.float64)
    return np.where(x <= lowest, lowest, np.where(x >= highest, highest, x.astype(dtype)))
