"""Reading the arguments that many operators share."""

from collections.abc import Collection, Sequence
from typing import Any

from onnx import TensorProto, helper

from treadle import Tensor
from treadle._errors import ArgumentError, AxisError, DTypeError, ShapeError, UnsupportedError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._tensor.conversion import cast as cast
from treadle._tensor.shape_arithmetic import values_of
from treadle._tensor.tracing import read_sizes
from treadle.onnx._values import ELEMENTS

Integers = Tensor | Sequence[int]
"""A list that is an attribute in early opsets and an input in later ones."""

DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in dtypes.ALL}


def dtype_of(code: int) -> DType:
    """The dtype that a `TensorProto.DataType` stands for."""
    if code in DTYPES:
        return DTYPES[code]
    supported = ", ".join(map(TensorProto.DataType.Name, DTYPES))
    if code and code in TensorProto.DataType.values():
        raise UnsupportedError(f"type {TensorProto.DataType.Name(code)} is not supported; only {supported}")
    raise ArgumentError(f"{code} is not the code of an ONNX type, such as 1 for FLOAT")


def element_type(code: int) -> DType:
    """Like `dtype_of`, for an operator that can also give strings or a narrow type."""
    known = code in helper.get_all_tensor_dtypes()
    return dtype if known and (dtype := helper.tensor_dtype_to_np_dtype(code)) in ELEMENTS else dtype_of(code)


def integers(values: Integers | None, name: str) -> list[int]:
    """Read a list that decides a shape. One that was left out is empty."""
    if not isinstance(values, Tensor):
        return list(values or ())
    if values.dtype not in dtypes.INTEGERS and values.size:
        raise DTypeError(f"{name} must hold integers, not {values.dtype}")
    return list(read_sizes(values))


def scalar(x: Tensor, name: str) -> Tensor:
    """A one-element input, without the axes that exporters often leave on it."""
    if not isinstance(x, Tensor):  # a subgraph may give anything
        raise DTypeError(f"{name} must be a tensor of numbers")
    if x.size != 1:
        raise ShapeError(f"{name} must be one value, but has shape {x.shape}")
    return x.reshape(()) if x.ndim else x


def integer(value: Tensor | int, name: str, least: int | None = None) -> int:
    """Read one number that decides a shape."""
    if isinstance(value, Tensor):
        (value,) = integers(scalar(value, name), name)
    if least is not None and value < least:
        raise ArgumentError(f"{name} must be at least {least}, not {value}")
    return value


def known(x: Tensor) -> Any:
    """The value of a one-element tensor that is a constant already, and otherwise None."""
    buffer = x._local()._node.buffer
    return buffer.array.item() if buffer and x.size == 1 and not x.requires_grad else None


def truth(x: Tensor, name: str) -> bool:
    """Read a condition. One on sizes becomes a guard, and does not cut the plan."""
    values = values_of((x := scalar(x, name))._local()._node)
    return bool(x if values is None else values[0])


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def axes_of(axes: Integers | None, rank: int) -> list[int]:
    """Distinct non-negative axes, in the order given."""
    listed = integers(axes, "axes")
    found = [axis_of(axis, rank) for axis in listed]
    if len(set(found)) < len(found):
        raise AxisError(f"axes {listed} name an axis twice")
    return found


def check_choice(name: str, value: object, options: Collection[object]) -> None:
    if value not in options:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def check_rank(x: Tensor, name: str, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise ShapeError(f"{name} must have rank {' or '.join(map(str, ranks))}, but has shape {x.shape}")


def select(x: Tensor, axis: int, index: int | slice) -> Tensor:
    """Index one non-negative axis."""
    return x[(*[slice(None)] * axis, index)]
