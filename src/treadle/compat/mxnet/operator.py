"""Operators written in Python. Register a CustomOpProp, and call `nd.Custom` or `sym.Custom`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet._operators.custom import PROPERTIES
from treadle.compat.mxnet.ndarray import NDArray

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

Arrays = Sequence[NDArray]
Kind = TypeVar("Kind", bound=type)


class CustomOp:
    """Override `forward` and `backward`, which write their results with `assign`."""

    def forward(self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays) -> None:
        """Fill `out_data`."""

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        """Fill `in_grad`."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req != "null":
            dst[:] = dst + src if req == "add" else src


class CustomOpProp:
    """Describes an operator. Its constructor gets the options of the call, as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: list[Any]) -> tuple[Sequence[Any], ...]:
        """The shapes of the arguments, the outputs and the auxiliary states."""
        return in_shape, in_shape[:1] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> tuple[Sequence[Any], ...]:
        first = in_type[:1]
        return in_type, first * len(self.list_outputs()), first * len(self.list_auxiliary_states())

    def create_operator(self, ctx: Any, in_shapes: list[Any], in_dtypes: list[Any]) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Kind], Kind]:
    """A decorator that makes a CustomOpProp available as `op_type=reg_name`."""

    def enter(kind: Kind) -> Kind:
        PROPERTIES[reg_name] = kind
        return kind

    return enter


def get_all_registered_operators() -> list[str]:
    return sorted(OPERATORS)


explain_module(__name__)
