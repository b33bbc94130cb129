"""Attention, its linear variant, and rotary embeddings."""

import functools
import math

from onnx import TensorProto

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.neural import attention
from treadle._tensor.neural.common import split_axis, widen
from treadle.onnx._operators.common import cast, check_choice, check_rank
from treadle.onnx._operators.registry import Site, operator


def split_heads(x: Tensor, heads: int, name: str) -> Tensor:
    """`[batch, heads, length, features]`, which a 4D input is already."""
    check_rank(x, name, 3, 4)
    if x.ndim == 4:
        return x
    if heads < 1 or x.shape[2] % heads:
        raise ShapeError(f"the last axis of {name}, of shape {x.shape}, does not split into {heads} heads")
    return tr.moveaxis(split_axis(x, 2, heads, x.shape[2] // heads), 2, 1)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = x.shape
    return tr.moveaxis(x, 1, 2).reshape(batch, length, heads * features)


@operator("Attention")
def softmax_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    site: Site,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Tensor, ...]:
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    if (past_key is None) != (past_value is None):
        raise ArgumentError("past_key and past_value must be given together")
    q = split_heads(query, q_num_heads, "Q")
    k, v = split_heads(key, kv_num_heads, "K"), split_heads(value, kv_num_heads, "V")
    offset: Tensor | int = 0
    lengths = None if nonpad_kv_seqlen is None else nonpad_kv_seqlen.reshape(-1, 1, 1, 1)
    if past_key is not None and past_value is not None:
        k, v = tr.concat([past_key, k], axis=2), tr.concat([past_value, v], axis=2)
        offset = past_key.shape[2]
    elif lengths is not None:
        offset = lengths - q.shape[2]
    present = k, v
    k, v = (attention.share_heads(cast(x, q.dtype), q.shape[1]) for x in present)
    scale = attention.default_scale(q) if scale is None else scale

    fused = not softcap and site.outputs < 4 and softmax_precision != TensorProto.DOUBLE
    triangular = bool(is_causal) and fused and isinstance(offset, int) and not offset
    right = 0 if is_causal and not triangular else right_window_size
    bias = _bias(q, k.shape[2], attn_mask, lengths, offset, left_window_size, right)
    if fused:
        y, stages = attention.attend(q, k, v, bias, scale, triangular), []
    else:
        raw = attention.scores(q, k, scale)
        capped = soft_capped(raw, softcap)
        # The cap's derivative at a hidden NaN would be NaN.
        seen = raw if bias is None or not softcap else tr.where(bias == -math.inf, 0, raw)
        biased = attention.biased(soft_capped(seen, softcap), bias)
        weights = attention.weights(
            cast(biased, tr.float64) if softmax_precision == TensorProto.DOUBLE else biased
        )
        y = attention.mix(cast(weights, raw.dtype), v)
        stages = [cast((raw, capped, biased, weights)[qk_matmul_output_mode], q.dtype)]
    return join_heads(y) if query.ndim == 3 else y, *present, *stages


def soft_capped(scores: Tensor, cap: float) -> Tensor:
    return tr.tanh(scores / cap) * cap if cap else scores


def _bias(
    q: Tensor,
    keys: int,
    mask: Tensor | None,
    lengths: Tensor | None,
    offset: Tensor | int,
    left: int,
    right: int,
) -> Tensor | None:
    """Every restriction as one term. Query i stands at key `offset + i`, and sees `left` and `right`."""
    position = tr.arange(keys)
    ahead = position - (tr.arange(q.shape[2])[:, None] + offset)
    limits = [] if lengths is None else [position < lengths]
    if left >= 0:
        limits.append(ahead >= -left)
    if right >= 0:
        limits.append(ahead <= right)
    bias = None
    if mask is not None:
        bias = attention.as_bias(mask if mask.dtype == tr.bool else widen(mask), q.dtype)
        if bias.ndim and bias.shape[-1] < keys:
            hidden = tr.full((*bias.shape[:-1], keys - bias.shape[-1]), -math.inf, dtype=bias.dtype)
            bias = tr.concat([bias, hidden], axis=-1)
    if not limits:
        return bias
    visible = functools.reduce(tr.logical_and, limits)
    return attention.as_bias(visible, q.dtype) if bias is None else tr.where(visible, bias, -math.inf)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads, "X")
    turned = rotary_embedding_dim or heads.shape[3]
    angles = []
    for cache in (cos_cache, sin_cache):
        check_rank(cache, "a cache", 3 if position_ids is None else 2)
        # onnx 1.19 defined a cache as wide as half the head, of which the first columns count.
        if 2 * cache.shape[-1] not in (turned, heads.shape[3]) or turned % 2 or turned > heads.shape[3]:
            raise ShapeError(
                f"a cache of shape {cache.shape} cannot turn {turned} of {heads.shape[3]} features"
            )
        if position_ids is not None:
            check_rank(position_ids, "position_ids", 2)
            cache = cache[as_index("position_ids", position_ids, cache.shape[0], wrap=False)]
        angles.append(cache[:, None, :, : turned // 2])
    y = attention.rotate(heads, angles[0], angles[1], bool(interleaved))
    return join_heads(y) if x.ndim == 3 else y


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    site: Site,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> tuple[Tensor, ...]:
    check_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    if (decay is not None, beta is not None) != ("gated" in update_rule, "delta" in update_rule):
        raise ArgumentError(
            f"decay goes with the gated rules and beta with the delta rules, not as for {update_rule!r}"
        )
    heads = v_num_heads or kv_num_heads
    q = split_heads(widen(query), q_num_heads, "query")
    k = attention.share_heads(split_heads(widen(key), kv_num_heads, "key"), heads)
    v = split_heads(widen(value), heads, "value")
    if v_num_heads:
        q = attention.share_heads(q, heads)
    batch, readers, length, depth = q.shape
    shape = (batch, heads, depth, v.shape[3])
    if past_state is None:
        past_state = tr.zeros(shape, dtype=query.dtype)
    if past_state.shape != shape or readers % heads or k.shape != (batch, heads, length, depth):
        raise ShapeError(
            f"query {query.shape}, key {key.shape} and state {past_state.shape} do not fit {heads} heads"
        )
    keep = None if decay is None else tr.exp(split_heads(widen(decay), heads, "decay"))
    rate = None if beta is None else widen(beta).mT[..., None]
    # The query heads that share a state are the rows of one product.
    asked = split_axis(q * (scale or attention.default_scale(q)), 1, heads, readers // heads)
    last, answers, states = attention.remember(widen(past_state), asked, k, v, keep, rate)
    y = tr.moveaxis(answers, 0, 1).reshape(batch, length, readers * v.shape[3])
    results = [cast(y, query.dtype), cast(last, past_state.dtype)]
    if site.outputs > 2:
        results.append(cast(tr.moveaxis(states, 0, 1), past_state.dtype))
    return tuple(results)
