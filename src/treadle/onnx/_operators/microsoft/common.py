"""Steps that the fused operators share."""

from treadle import Tensor
from treadle._errors import ShapeError
from treadle._graph.node import Shape


def check_shape(x: Tensor, name: str, shape: Shape) -> None:
    if x.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, not {x.shape}")


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    check_shape(bias, "bias", x.shape[-1:])
    return x + bias
