"""Attention, and sequences of different lengths."""

import math
from typing import Any

from treadle._errors import DTypeError, ShapeError
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray
from treadle._tensor.neural import attention, sequence
from treadle._tensor.neural.common import is_zero
from treadle._tensor.tensor import Tensor
from treadle.nn.functional._arguments import floating
from treadle.nn.functional._dropout import dropout


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, over `[..., heads, length, features]`.

    A bool mask is true where a key may be seen. A query that sees no key gives zeros.
    With `enable_gqa`, adjacent query heads share a head of the keys and values.
    """
    name = "scaled_dot_product_attention"
    q, k, v = floating(query), floating(key), floating(value)
    if not q.dtype == k.dtype == v.dtype:
        raise DTypeError(
            f"{name}: query, key and value are {q.dtype}, {k.dtype} and {v.dtype}; cast with astype"
        )
    if min(q.ndim, k.ndim, v.ndim) < 2 + enable_gqa:
        raise ShapeError(f"{name}: query {q.shape}, key {k.shape} and value {v.shape} have too few axes")
    if enable_gqa:
        k, v = (attention.share_heads(x, q.shape[-3]) for x in (k, v))
    scale = attention.default_scale(q) if scale is None else scale
    bias = None if attn_mask is None else attention.as_bias(asarray(attn_mask), q.dtype)
    if is_zero(dropout_p) and not isinstance(scale, Tensor):  # as a float argument is under jit
        return attention.attend(q, k, v, bias, scale, is_causal)
    if is_causal:
        seen = attention.causal_mask(q.shape[-2], k.shape[-2])
        bias = attention.as_bias(seen, q.dtype) if bias is None else xp.where(seen, bias, -math.inf)
    weights = attention.weights(attention.biased(attention.scores(q, k, scale), bias))
    return attention.mix(dropout(weights, dropout_p), v)


def _swap(x: Tensor, batch_first: bool) -> Tensor:
    return xp.moveaxis(x, 0, 1) if batch_first else x


def sequence_mask(input: Any, lengths: Any, value: float = 0, batch_first: bool = False) -> Tensor:
    """`value` at every step past each sequence's length. The input is `[time, batch, ...]`."""
    return _swap(sequence.mask(_swap(asarray(input), batch_first), asarray(lengths), value), batch_first)


def sequence_reverse(input: Any, lengths: Any, batch_first: bool = False) -> Tensor:
    """Each sequence of `[time, batch, ...]` backward. Steps past its length stay where they are."""
    return _swap(sequence.reverse(_swap(asarray(input), batch_first), asarray(lengths)), batch_first)


def sequence_last(input: Any, lengths: Any, batch_first: bool = False) -> Tensor:
    """The last step of each sequence of `[time, batch, ...]`."""
    return sequence.last(_swap(asarray(input), batch_first), asarray(lengths))
