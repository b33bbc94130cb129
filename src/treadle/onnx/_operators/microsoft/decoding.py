"""The attention of decoders: shared heads, rotary embeddings, and a cache with a length for each sequence."""

import math
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError, TraceError
from treadle._graph.sizes import greatest
from treadle._tensor.functions.primitives import checked
from treadle._tensor.neural import attention
from treadle._tensor.neural.common import widen
from treadle.onnx._operators.attention import join_heads, rotary_embedding, soft_capped, split_heads
from treadle.onnx._operators.common import cast, check_choice, check_rank, integer, integers
from treadle.onnx._operators.microsoft.attention import parts
from treadle.onnx._operators.microsoft.common import check_shape
from treadle.onnx._operators.normalization import rms_normalization
from treadle.onnx._operators.registry import operator


@operator("com.microsoft.RotaryEmbedding")
def rotary(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # which onnxruntime never applies
) -> Tensor:
    check_rank(x, "input", 3, 4)
    check_rank(cos_cache, "cos_cache", 2)
    if position_ids.ndim < 2:  # the position of the first token
        check_shape(position_ids.reshape(-1), "an offset in position_ids", (1,))
        position_ids = position_ids + tr.arange(x.shape[-2])[None]
    return rotary_embedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // max(2 * cos_cache.shape[1], 1),
        rotary_embedding_dim=rotary_embedding_dim or 2 * cos_cache.shape[1],
    )


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Literal[0] = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, ...]:
    check_choice("qk_output", qk_output, range(3))
    if (past_key is None) != (past_value is None):
        raise ArgumentError("past_key and past_value must be given together")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    q, k = (
        x if weight is None else rms_normalization(x, weight, epsilon=qk_norm_epsilon)
        for x, weight in ((q, q_norm_weight), (k, k_norm_weight))
    )
    batch, _, length, _ = q.shape
    total = integer(total_sequence_length, "total_sequence_length", least=length)
    room = greatest(total, 0 if past_key is None else past_key.shape[2])
    check_shape(seqlens_k.reshape(-1), "seqlens_k", (batch,))
    ends = checked(seqlens_k.reshape(batch, 1), room, wrap=False) + 1
    prompt = total == length  # which alone may be padded
    places = tr.arange(length)[None] + (0 if prompt else checked(ends - length, room, wrap=False))

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ArgumentError("do_rotary needs cos_cache and sin_cache")
        if position_ids is None:
            position_ids = places
        elif prompt:
            position_ids = position_ids.reshape(-1)[:1]
        q, k = (rotary(x, position_ids, cos_cache, sin_cache, interleaved=rotary_interleaved) for x in (q, k))
    appends = prompt or (batch == 1 and _fills(seqlens_k, room))
    k, v = (_present(past, new, places, room, appends) for past, new in ((past_key, k), (past_value, v)))

    position = tr.arange(room)
    behind, seen = places[:, None, :, None] - position, position < ends[:, None, None]
    if causal:
        seen = seen & (behind >= 0)
    if local_window_size >= 0:
        seen = seen & (behind < local_window_size)
    if attention_bias is None:
        bias = attention.as_bias(seen, q.dtype)
    else:
        check_rank(attention_bias, "attention_bias", 4)
        bias = tr.where(seen, _extended(widen(attention_bias), 3, room), -math.inf)
    if head_sink is None and smooth_softmax == 1:
        head_sink = tr.zeros(num_heads)
    keys, values = (attention.share_heads(x, num_heads) for x in (k, v))
    scale = scale or attention.default_scale(q)
    if not softcap and head_sink is None and not qk_output:
        return join_heads(attention.attend(q, keys, values, bias, scale)), k, v
    # The cap's derivative at a hidden NaN would be NaN.
    scores = attention.biased(soft_capped(tr.where(seen, attention.scores(q, keys, scale), 0), softcap), bias)
    weights = _weights(scores, head_sink)
    stages = [tr.where(seen, scores, 0) if qk_output == 1 else weights] if qk_output else []
    return join_heads(attention.mix(weights, values)), k, v, *(cast(x[..., :total], q.dtype) for x in stages)


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int) -> list[Tensor]:
    check_rank(query, "query", 3)
    if (key is None) != (value is None):
        raise ArgumentError("key and value must be given together")
    counts = heads, shared, shared
    if key is None or value is None:
        features = query.shape[2] // max(sum(counts), 1)
        query, key, value = parts(query, "a packed query", [count * features for count in counts])
    if key.shape[:2] != query.shape[:2]:
        raise ShapeError(f"key {key.shape} must have the batch and the length of query {query.shape}")
    return list(map(split_heads, (query, key, value), counts, "QKV"))


def _fills(last: Tensor, room: int) -> bool:
    """Whether a lone sequence is known to fill its cache, so that appending spares a copy of all of it."""
    try:
        return integers(last, "seqlens_k")[0] + 1 == room
    except TraceError:  # only a runner can stop to look
        return False


def _extended(x: Tensor, axis: int, size: int) -> Tensor:
    """Cut, or filled up with zeros."""
    if x.shape[axis] >= size:
        return x[(*[slice(None)] * axis, slice(size))]
    return tr.pad(x, [(0, size - x.shape[axis] if other == axis else 0) for other in range(x.ndim)])


def _present(past: Tensor | None, new: Tensor, places: Tensor, room: int, appends: bool) -> Tensor:
    """A cache of `room` tokens: those of `past` before `places`, then the `new` ones, then zeros."""
    length = new.shape[2]
    if appends and length == room:
        return new
    past = new[:, :, :0] if past is None else past
    check_rank(past, "a past", 4)
    if appends and past.shape[2] + length == room:
        return tr.concat([past, new], axis=2)
    step = (tr.arange(room) - places[:, :1])[:, None, :, None]
    written = tr.take_along_axis(new, tr.clip(step, 0, length - 1), axis=2)
    return tr.where(step < 0, _extended(past, 2, room), tr.where(step < length, written, 0))


def _weights(scores: Tensor, sink: Tensor | None) -> Tensor:
    """A sink is one more score for each head, whose weight goes nowhere."""
    if sink is None:
        return attention.weights(scores)
    check_shape(sink, "head_sink", scores.shape[1:2])
    column = tr.broadcast_to(cast(sink, scores.dtype)[:, None, None], (*scores.shape[:3], 1))
    return attention.weights(tr.concat([scores, column], axis=3))[..., :-1]
