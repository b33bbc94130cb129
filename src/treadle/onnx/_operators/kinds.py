"""The kinds of value that flow into an operator, and which of them an annotation allows."""

import types
import typing
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from treadle._graph import dtypes
from treadle._tensor.tensor import Tensor
from treadle.onnx._model import Declaration, Graph, Weight
from treadle.onnx._values import Maps, Narrow, Strings


class Subgraph(Protocol):
    """A graph attribute, which has already captured the outer values that it reads."""

    @property
    def inputs(self) -> Sequence[Declaration]: ...

    @property
    def outputs(self) -> Sequence[Declaration]: ...

    def is_fixed(self, output: int, carried_by: int) -> bool:
        """Whether an output merely copies a weight, a captured value or the input that it is fed back to."""

    def __call__(self, *inputs: Any) -> list[Any]: ...


_NAMES: dict[Any, str] = {
    Tensor: "a tensor",
    Weight: "a tensor",
    Strings: "a tensor of strings",
    Narrow: "a tensor of a narrow type",
    Maps: "a map",
    list: "a sequence",
    None: "nothing",
    type(None): "nothing",
    int: "an integer",
    float: "a float",
    str: "a string",
    Graph: "a graph",
    Subgraph: "a graph",
    Declaration: "a type",
}
_LISTS = {int: "integers", float: "floats", str: "strings"}
_WIDER = {"an integer": "a float", "integers": "floats"}


def allowed(annotation: Any) -> list[str]:
    """The array functions, which serve as operators too, take `Any`: here that is a tensor."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return [kind for member in arguments for kind in allowed(member)]
    if origin in (tuple, Sequence):
        return [_LISTS[arguments[0]]]
    return [_NAMES.get(type(arguments[0]) if origin is Literal else origin or annotation, "a tensor")]


def kind_of(value: Any) -> str:
    if isinstance(value, tuple):
        return _LISTS.get(type(value[0]), "a list") if value else "an empty list"
    if isinstance(value, Weight) and value.dtype not in dtypes.ALL:
        return _NAMES[Strings if value.dtype.hasobject else Narrow]
    return _NAMES.get(type(value), "a tensor")  # of a subclass


def fits(value: Any, kinds: Sequence[str]) -> bool:
    kind = kind_of(value)
    if kind == "an empty list":
        return any(x in kinds for x in _LISTS.values())
    return kind in kinds or _WIDER.get(kind) in kinds
