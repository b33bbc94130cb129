"""Dense layers and embeddings."""

from typing import Any

from treadle._errors import BoundsError, ShapeError
from treadle._graph import dtypes
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.operands import beside
from treadle._tensor.functions.primitives import gathered
from treadle._tensor.neural import linear as core
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import like_weight, optional


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`."""
    weight = beside(weight, input, bias)
    return core.linear(like_weight("linear", input, weight), weight, optional(bias, weight))


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    An index that is negative or too large raises an IndexError when the result is evaluated.
    """
    weight = asarray(weight)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight is [num_embeddings, embedding_dim], not {weight.shape}")
    count = weight.shape[0]
    indices = as_index("embedding", input, count, wrap=False)
    rows = gathered(weight, indices)
    if padding_idx is None:
        return rows
    if not -count <= padding_idx < count:
        raise BoundsError(f"embedding: padding_idx {padding_idx} is out of range for {count} embeddings")
    return xp.where((indices == padding_idx % count)[..., None], rows.detach(), rows)


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """An int64 axis of classes, last. Without `num_classes`, the labels are read to find the largest."""
    if num_classes == -1:
        num_classes = int(xp.max(tensor)) + 1
    return xp.one_hot(tensor, num_classes, dtype=dtypes.int64)
