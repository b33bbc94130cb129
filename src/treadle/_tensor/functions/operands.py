"""Operands that meet without being promoted to one dtype."""

from typing import Any

from treadle._graph.dtypes import float32, float64, promote, real_of
from treadle._graph.node import constant
from treadle._graph.sizes import Size
from treadle._tensor.conversion import asarray
from treadle._tensor.devices import ANY
from treadle._tensor.tensor import Number, Tensor


def beside(operand: Any, *others: Any) -> Tensor:
    """`asarray`, but Python floats keep their digits if one of the `others` is float64."""
    if type(operand) is not Number and isinstance(operand, Tensor):
        return operand
    x = asarray(operand)
    narrow = real_of(x.dtype) == float32 and isinstance(operand, float | complex | list | tuple)
    if narrow and any(map(_is_float64, others)):
        return asarray(operand, promote(x.dtype, float64))
    return x


def real(size: int) -> Any:
    """A size that can meet Python floats, as in `1 / real(size)`, without being pinned."""
    return Number(constant(size, float64), ANY) if type(size) is Size else size


def _is_float64(other: Any) -> bool:
    return type(other) is not Number and hasattr(other, "dtype") and real_of(other.dtype) == float64
