"""Dense layers, and labels as their inputs."""

import math
from typing import Any

from treadle._errors import ShapeError
from treadle._graph import dtypes
from treadle._tensor import functions as xp
from treadle._tensor.functions.operands import beside
from treadle._tensor.neural import linear as core
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import like_weight, optional


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`."""
    weight = beside(weight, input, bias)
    return core.linear(like_weight("linear", input, weight), weight, optional(bias, weight))


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input1 @ weight[n] @ input2 + bias[n]` for each output `n`."""
    weight = beside(weight, input1, input2, bias)
    first, second = (like_weight("bilinear", x, weight) for x in (input1, input2))
    if first.shape[:-1] != second.shape[:-1] or weight.shape[1:] != first.shape[-1:] + second.shape[-1:]:
        raise ShapeError(
            f"bilinear: inputs {first.shape} and {second.shape} do not fit the weight {weight.shape}"
        )
    count = math.prod(weight.shape[1:])
    pairs = (first[..., :, None] * second[..., None, :]).reshape(*first.shape[:-1], count)
    return core.linear(pairs, weight.reshape(weight.shape[0], count), optional(bias, weight))


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """An int64 axis of classes, last. Without `num_classes`, the labels are read to find the largest."""
    if num_classes == -1:
        num_classes = int(xp.max(tensor)) + 1
    return xp.one_hot(tensor, num_classes, dtype=dtypes.int64)
