"""Tables that depend on sizes alone: NumPy arrays where the sizes are fixed, and tensors where they are not.

A formula is written once for both, in operators, methods and ufuncs that give the same bits either way.
A size enters it through `integer` or `real`, since NumPy would pin it.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle._graph.dtypes import float64
from treadle._graph.sizes import Size
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, literal
from treadle._tensor.functions.primitives import iota
from treadle._tensor.tensor import Number, Tensor

Table = Any


def integer(size: int) -> Table:
    return asarray(size) if type(size) is Size else size


def real(size: int) -> Table:
    """It acts as a Python float does: in full precision, but with no say in dtypes."""
    if type(size) is not Size:
        return size
    value = literal("real", size, float64)
    return Number(value._node, value._device)


class Ratio(NamedTuple):
    """A scale, kept exact so that sizes can be computed from it."""

    numerator: int
    denominator: int

    @property
    def value(self) -> Table:
        return real(self.numerator) / real(self.denominator)

    @property
    def inverse(self) -> "Ratio":
        return Ratio(self.denominator, self.numerator)


ONE = Ratio(1, 1)


def arange(count: int, dtype: Any = np.int64) -> Table:
    return iota(count).astype(dtype) if type(count) is Size else np.arange(count, dtype=dtype)


def clip(table: Table, highest: int) -> Table:
    """Integers, held between 0 and `highest`."""
    return np.minimum(np.maximum(table, 0), integer(highest))


def where(condition: Table, a: Table, b: Table) -> Table:
    symbolic = any(isinstance(x, Tensor) for x in (condition, a, b))
    return xp.where(condition, a, b) if symbolic else np.where(condition, a, b)


def row_sums(table: Table) -> Table:
    """As a column. A running sum has one order, where NumPy's `sum` and ours have two."""
    return table.cumsum(axis=1)[:, -1:]


def is_everywhere(table: Table, value: float) -> bool:
    """Whether that is known already."""
    return not isinstance(table, Tensor) and bool((table == value).all())
