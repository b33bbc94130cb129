"""Tables of vectors, looked up by integer. Gradients are always dense, so `sparse` changes nothing."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

from treadle._errors import ArgumentError, BoundsError, ShapeError
from treadle._graph import dtypes
from treadle._graph.indexing import Scatter
from treadle._tensor import functions as xp
from treadle._tensor.autograd import custom_gradient, no_grad
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import checked, filled, gathered, narrowed, widened
from treadle._tensor.neural import normalization
from treadle._tensor.neural.common import known_integers
from treadle._tensor.tensor import Tensor


def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    Those whose norm is above `max_norm` are first scaled down to it, in `weight` itself. An index that is
    negative or too large raises an IndexError when the result is evaluated.
    """
    rows, padding = _look_up("embedding", input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    return rows if padding is None else xp.where(padding[..., None], rows.detach(), rows)


def _look_up(
    name: str,
    input: Any,
    weight: Any,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    by_frequency: bool,
) -> tuple[Tensor, Tensor | None]:
    """The rows, and which of them are padding."""
    weight = asarray(weight)
    if weight.ndim != 2:
        raise ShapeError(f"{name}: the weight is [num_embeddings, embedding_dim], not {weight.shape}")
    count = weight.shape[0]
    if padding_idx is not None and not -count <= padding_idx < count:
        raise BoundsError(f"{name}: padding_idx {padding_idx} is out of range for {count} embeddings")
    indices = as_index(name, input, count, wrap=False)
    if max_norm is not None:
        with no_grad():
            rows = gathered(weight, indices)
            norms = normalization.norm(rows, (rows.ndim - 1,), norm_type)
            weight[indices] = cast(
                xp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows), rows.dtype
            )
    rows = gathered(weight, indices)
    if by_frequency:
        uses = xp.scatter_add(filled((count,), 0, dtypes.int64), indices.ravel(), 1)
        rows = _shared_among(rows, gathered(uses, indices)[..., None])
    return rows, None if padding_idx is None else indices == padding_idx % count


@custom_gradient
def _shared_among(rows: Tensor, uses: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
    return rows, lambda gradient: (widened(gradient) / uses, None)


def embedding_bag(
    input: Any,
    weight: Any,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag of embeddings, padding aside. An empty bag gives zeros.

    The bags are the rows of `input`, or the parts of a vector that start at `offsets`. With
    `include_last_offset`, one more offset says where the last bag ends.
    """
    name, indices = "embedding_bag", asarray(input)
    check_option(name, "mode", mode, ("sum", "mean", "max"))
    if indices.ndim != (2 if offsets is None else 1):
        raise ShapeError(
            f"{name}: the input must be a matrix, or a vector with offsets, but has shape {indices.shape}"
        )
    shares = None if per_sample_weights is None else asarray(per_sample_weights)
    if shares is not None and (mode != "sum" or shares.shape != indices.shape):
        raise ArgumentError(
            f"{name}: per_sample_weights needs mode='sum', and the input's shape, {indices.shape}"
        )
    fold = _over_rows if offsets is None else _Parts(asarray(offsets), indices.size, include_last_offset).fold
    rows, padding = _look_up(name, input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    counted = (filled(indices.shape, True, dtypes.bool_) if padding is None else ~padding)[..., None]
    values = widened(rows) if shares is None else widened(rows) * cast(shares, widened(rows).dtype)[..., None]
    sizes = fold("add", cast(counted, values.dtype))
    if mode == "max":
        return cast(xp.where(sizes > 0, fold("maximum", xp.where(counted, values, -math.inf)), 0), rows.dtype)
    totals = fold("add", xp.where(counted, values, 0))
    return cast(totals / xp.maximum(sizes, 1) if mode == "mean" else totals, rows.dtype)


def _over_rows(kind: Literal["add", "maximum"], values: Tensor) -> Tensor:
    return values.max(axis=1) if kind == "maximum" and values.shape[1] else values.sum(axis=1)


class _Parts:
    """Bags that lie end to end."""

    def __init__(self, offsets: Tensor, size: int, closed: bool) -> None:
        name = "embedding_bag"
        if offsets.ndim != 1 or offsets.size < closed:
            raise ShapeError(f"{name}: offsets must be a vector, not of shape {offsets.shape}")
        known = known_integers(name, "offsets", offsets)
        if known and (known[0] or any(a > b for a, b in itertools.pairwise([*known, size]))):
            raise ArgumentError(
                f"{name}: offsets must start at 0, never fall, and not pass the input's {size} items"
            )
        edges = xp.concat([cast(offsets, dtypes.int64), asarray([size])])
        # Under jit, these checks are the kernel's.
        ends = checked(edges[1:] - edges[:-1], size + 1, wrap=False).cumsum() + checked(
            offsets[:1], 1, wrap=False
        )
        marks = xp.scatter_add(filled((size + 1,), 0, dtypes.int64), ends, 1)
        self._bags, self._count = marks.cumsum()[:size], offsets.size - closed

    def fold(self, kind: Literal["add", "maximum"], values: Tensor) -> Tensor:
        """What lies past the last bag goes into a spare one."""
        start = filled((self._count + 1, values.shape[1]), 0 if kind == "add" else -math.inf, values.dtype)
        return narrowed(apply(Scatter(kind), start, values, self._bags), 0, 0, self._count)
