"""Reading arguments the way PyTorch's functions take them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.node import Shape
from treadle._graph.windows import Window
from treadle._tensor.conversion import cast, promote
from treadle._tensor.functions.arguments import integers
from treadle._tensor.functions.operands import beside
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor

Sizes = int | Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Any])


def named(name: str) -> Callable[[Function], Function]:
    """For the functions that are made once for each number of spatial axes."""

    def rename(function: Function) -> Function:
        function.__name__ = function.__qualname__ = name
        return function

    return rename


def floating(input: Any) -> Tensor:
    """Integers become float32."""
    if type(input) is Tensor and dtypes.is_float(input.dtype):
        return input
    return promote("asarray", input, floating=True)[0]


def optional(values: Any, *others: Any) -> Tensor | None:
    return None if values is None else beside(values, *others)


def like_weight(name: str, input: Any, weight: Tensor | None) -> Tensor:
    """The input of a layer. Silent promotion would run a whole network in float64."""
    if weight is None:
        return floating(input)
    x = beside(input, weight)
    if x.dtype is weight.dtype:
        return x
    if dtypes.is_inexact(x.dtype) and x.dtype != weight.dtype:
        raise DTypeError(
            f"{name}: the input is {x.dtype} but the weights are {weight.dtype}; "
            f"cast the input with .astype(tr.{weight.dtype})"
        )
    return cast(x, weight.dtype)


def deliver(input: Any, result: Tensor, inplace: bool) -> Tensor:
    if inplace and isinstance(input, Tensor):
        input._rebind(result)
        return input
    return result


def check_fraction(name: str, argument: str, value: float | Tensor) -> None:
    """A tensor passes, as it may be a float argument of a jitted function, which has no value yet."""
    if not isinstance(value, Tensor) and not 0 <= value <= 1:
        raise ArgumentError(f"{name}: {argument} must be between 0 and 1, not {value}")


def per_axis(name: str, argument: str, value: Sizes, rank: int, least: int = 1) -> Shape:
    """One integer for each of `rank` axes, from one for all or one for each."""
    sizes = integers(name, argument, value)
    if len(sizes) not in (1, rank) or any(size < least for size in sizes):
        raise ArgumentError(f"{name}: {argument} is one or {rank} integers of at least {least}, not {value}")
    return sizes * rank if len(sizes) == 1 else sizes


def window(name: str, rank: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Window:
    return Window(
        per_axis(name, "kernel_size", size, rank),
        per_axis(name, "stride", stride, rank),
        per_axis(name, "dilation", dilation, rank),
        tuple((width, width) for width in per_axis(name, "padding", padding, rank, least=0)),
    )


def batched(name: str, x: Tensor, rank: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`x` with a batch axis, and what takes that axis off a result if it was added here."""
    if x.ndim == rank + 2:
        return x, alias
    if x.ndim == rank + 1:
        return x[None], lambda y: y[0]
    raise ShapeError(
        f"{name}: expected [batch, channels] or [channels], then {rank} more axes, but got shape {x.shape}"
    )
