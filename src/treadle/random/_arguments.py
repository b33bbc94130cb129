"""Checking the arguments of a draw, before it takes any counters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._graph.shapes import broadcast_shapes
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions import where, zeros
from treadle._tensor.functions.arguments import as_shape
from treadle._tensor.functions.primitives import checked
from treadle._tensor.tensor import Number, Tensor

Size = int | Sequence[int] | None


def draw_shape(name: str, shape: Size, *parameters: Shape) -> Shape:
    """The shape that was asked for, or if that is empty, the one that the parameters broadcast to."""
    wanted = () if shape is None else as_shape(name, shape)
    result = broadcast_shapes(name, [x for x in (wanted, *parameters) if x])
    if wanted and result != wanted:
        raise ShapeError(f"{name}: the parameters need shape {result}, which is more than shape={wanted}")
    return result


def choose_dtype(name: str, dtype: Any, options: Sequence[DType]) -> DType:
    if (chosen := dtypes.as_dtype(dtype)) not in options:
        raise DTypeError(f"{name}: cannot draw {chosen}; use one of {', '.join(map(str, options))}")
    return chosen


def float_dtype(name: str, dtype: Any, *parameters: Any) -> DType:
    """The dtype that was asked for, or that of the float arrays among the parameters, or float32."""
    if dtype is None:
        for x in parameters:
            if isinstance(x, Tensor | np.ndarray) and type(x) is not Number and dtypes.is_float(x.dtype):
                dtype = x.dtype if dtype is None else dtypes.promote(dtype, x.dtype)
    return choose_dtype(name, float if dtype is None else dtype, dtypes.FLOATS)


def convert(name: str, dtype: DType, **parameters: Any) -> list[Tensor]:
    for label, value in parameters.items():
        if not isinstance(value, Tensor) and not np.can_cast(np.asarray(value).dtype, np.float64):
            raise ArgumentTypeError(f"{name}: {label} must be a number or a tensor, not {value!r}")
    return [asarray(value, dtype) for value in parameters.values()]


def require(name: str, rule: str, holds: Callable[..., Any], **parameters: Any) -> None:
    """Check numbers and NumPy arrays. Tensors are left to `nan_unless` or `refuse_unless`."""
    if any(isinstance(x, Tensor) for x in parameters.values()):
        return
    with np.errstate(all="ignore"):
        if not np.all(holds(*map(np.asarray, parameters.values()))):
            got = ", ".join(f"{label}={value}" for label, value in parameters.items())
            raise ArgumentError(f"{name}: needs {rule}, but got {got}")


def nan_unless(holds: Callable[[], Tensor], x: Tensor, *parameters: Any) -> Tensor:
    """`x`, with NaN where tensors among the parameters break a rule. Nothing is read."""
    return where(holds(), x, math.nan) if any(isinstance(y, Tensor) for y in parameters) else x


def refuse_unless(name: str, rule: str, holds: Callable[[], Tensor], x: Tensor, *parameters: Any) -> Tensor:
    """The same for a draw that has no NaN to give. A plan can refuse nothing but an index."""
    if not any(isinstance(y, Tensor) for y in parameters):
        return x
    if (verdict := holds().all())._node.traced:
        return where(checked(cast(~verdict, dtypes.int64), 1) == 0, x, zeros((), x.dtype))
    if not verdict:
        raise ArgumentError(f"{name}: needs {rule}, which a tensor among the parameters breaks")
    return x
