"""Small trees of ONNX operators, in which a value is spelled before it is written down."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import helper

from treadle._graph.dtypes import DType
from treadle._storage import Array
from treadle.onnx._export.values import Value


class Call:
    """An operator with its inputs. Attributes that are None are left out."""

    def __init__(self, operator: str, *operands: Operand, **attributes: Any) -> None:
        self.operator, self.operands = operator, operands
        self.attributes = {name: value for name, value in attributes.items() if value is not None}


@dataclass(frozen=True)
class Output:
    """One of the outputs of a call."""

    call: Call
    position: int
    count: int


@dataclass(frozen=True)
class Repetition:
    """A Loop, whose body is all that depends on its variables."""

    operands: Sequence[Operand]
    variables: Sequence[Value]
    """The turn, and what is carried."""
    condition: Value | None
    outputs: Sequence[Value]


@dataclass(frozen=True)
class LoopOutput:
    """One of the outputs of a value that is spelled as a repetition."""

    loop: Value
    position: int


Operand = Value | Call | Output | LoopOutput | Array | int | tuple[int, ...] | None
"""A size stands for an int64 scalar, a tuple of them for a vector, and None for an input that is left out."""


def cast(operand: Operand, dtype: DType) -> Call:
    return Call("Cast", operand, to=helper.np_dtype_to_tensor_dtype(dtype))


def values_in(operand: Operand | Repetition) -> Iterator[Value]:
    match operand:
        case Value():
            yield operand
        case Output(call):
            yield from values_in(call)
        case LoopOutput(loop):
            yield loop
        case Repetition(operands, _, _, outputs):
            for inner in *operands, *outputs:
                yield from values_in(inner)
        case Call():
            for inner in operand.operands:
                yield from values_in(inner)
