"""Attention with padding masks, from one packed projection or from three that are given."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.neural import attention
from treadle._tensor.neural.common import widen
from treadle.onnx._operators.attention import join_heads, split_heads
from treadle.onnx._operators.common import cast, check_rank
from treadle.onnx._operators.microsoft.common import check_shape, with_bias
from treadle.onnx._operators.microsoft.products import scaled_product
from treadle.onnx._operators.registry import Site, operator


def parts(x: Tensor, name: str, widths: Sequence[int]) -> list[Tensor]:
    """The queries, keys and values that lie side by side on the last axis."""
    if len(widths) != 3 or min(widths) < 1 or sum(widths) != x.shape[-1]:
        raise ShapeError(f"the last axis of {name}, of shape {x.shape}, is not three parts of {list(widths)}")
    first, second = widths[0], widths[0] + widths[1]
    return [x[..., :first], x[..., first:second], x[..., second:]]


def _padding(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys count. A vector holds each sequence's end, and perhaps then each one's start."""
    check_rank(mask, "the mask", 1, 2, 3)
    if mask.ndim > 1:
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    position, bounds = tr.arange(keys), mask[:, None, None, None]
    if mask.size == batch or mask.size == 3 * batch + 2:
        return position < bounds[:batch]
    check_shape(mask, "a mask of ends and starts", (2 * batch,))
    return (position < bounds[:batch]) & (position >= bounds[batch:])


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    with_scores: bool = False,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """The output, the keys and values with their past, and perhaps the scores."""
    if past:
        k, v = tr.concat([past[0], k], axis=2), tr.concat([past[1], v], axis=2)
    queries, keys, scale = q.shape[2], k.shape[2], scale or attention.default_scale(q)
    bias = None if bias is None else widen(bias)
    if mask is not None:  # the penalty is finite, so a sequence that is all padding still attends
        padding = cast(tr.where(_padding(mask, q.shape[0], keys), 0.0, mask_filter_value), widen(q).dtype)
        bias = padding if bias is None else bias + padding
    causal = bool(unidirectional) and queries > 1
    if causal and (past or with_scores or keys != queries):
        row = tr.arange(queries)[:, None]
        # In onnxruntime the last query sees all keys, even if they outnumber the queries.
        seen = (tr.arange(keys) <= row + (past[0].shape[2] if past else 0)) | (row == queries - 1)
        bias = attention.as_bias(seen, q.dtype) if bias is None else tr.where(seen, bias, -math.inf)
        causal = False
    y = join_heads(attention.attend(q, k, v, bias, scale, causal))
    if not with_scores:
        return y, k, v
    return y, k, v, cast(attention.biased(attention.scores(q, k, scale), bias), q.dtype)


def _attend_to_itself(
    projected: Tensor,
    widths: Sequence[int],
    heads: int,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    site: Site,
    **options: Any,
) -> tuple[Tensor, ...]:
    check_rank(projected, "input", 3)
    three = parts(projected, "the projection", widths or [projected.shape[2] // 3] * 3)
    q, k, v = (split_heads(x, heads, "a projection") for x in three)
    if past is not None and (past.ndim != 5 or past.shape[0] != 2):
        raise ShapeError(f"past must have shape (2, batch, heads, length, features), not {past.shape}")
    if mask is not None and mask.ndim == 2 and mask.shape[1] == 1:  # a placeholder, to onnxruntime
        mask = None
    y, *present = _attend(q, k, v, () if past is None else tr.unstack(past), mask, bias, **options)
    return (y, tr.stack(present)) if site.outputs > 1 else (y,)


@operator("com.microsoft.Attention", forwards=_attend)
def projecting_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: None = None,
    *,
    site: Site,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    check_rank(weights, "weights", 2)
    projected = with_bias(x @ weights, bias)
    return _attend_to_itself(
        projected, qkv_hidden_sizes, num_heads, mask, past, attention_bias, site, **options
    )


@operator("com.microsoft.QAttention", forwards=_attend)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    site: Site,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    check_rank(weights, "weight", 2)
    projected = scaled_product(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    return _attend_to_itself(projected, (), num_heads, mask, past, None, site, **options)


@operator("com.microsoft.MultiHeadAttention", forwards=_attend)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    site: Site,
    num_heads: int,
    **options: Any,
) -> tuple[Tensor, ...]:
    if (past_key is None) != (past_value is None):
        raise ArgumentError("past_key and past_value must be given together")
    if key is None:
        three = _unpacked(query, "query", 3)
    else:
        three = [query, *(_unpacked(key, "key", 2) if value is None else (key, value))]
    if bias is not None:  # keys and values that come split into heads have had theirs
        widths = [x.shape[-1] * (num_heads if x.ndim == 4 else 1) for x in three]
        shares = zip(three, parts(bias, "bias", widths), strict=True)
        three = [x if x.ndim == 4 else with_bias(x, share) for x, share in shares]
    q, k, v = (split_heads(x, num_heads, name) for x, name in zip(three, "QKV", strict=True))
    past = [x for x in (past_key, past_value) if x is not None]
    return _attend(q, k, v, past, key_padding_mask, attention_bias, site.outputs > 3, **options)


def _unpacked(x: Tensor, name: str, count: int) -> list[Tensor]:
    if x.ndim != 5 or x.shape[3] != count:
        raise ShapeError(f"a packed {name} must be (batch, length, heads, {count}, features), not {x.shape}")
    return [part.reshape(*x.shape[:2], x.shape[2] * x.shape[4]) for part in tr.unstack(x, axis=3)]
