"""Multi-head attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._tensor.functions.primitives import narrowed, reshaped, transposed
from treadle._tensor.neural import attention
from treadle._tensor.tensor import Tensor
from treadle.nn import functional, init
from treadle.nn._layer import Layer
from treadle.nn._linear import Linear

_BY_HEAD = (0, 2, 1, 3)


class MultiheadAttention(Layer):
    """In a mask, True forbids a position, and floats are added to the scores."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ArgumentError(
                f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}"
            )
        super().__init__(embed_dim=embed_dim, num_heads=num_heads, dropout=dropout, batch_first=batch_first)
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.head_dim, self.add_zero_attn = embed_dim // num_heads, add_zero_attn
        packed = self.kdim == self.vdim == embed_dim
        self._add_parameter("in_proj_weight", (3 * embed_dim, embed_dim) if packed else None, device, dtype)
        for part, features in zip("qkv", (embed_dim, self.kdim, self.vdim), strict=True):
            self._add_parameter(
                f"{part}_proj_weight", None if packed else (embed_dim, features), device, dtype
            )
        self._add_parameter("in_proj_bias", (3 * embed_dim,) if bias else None, device, dtype)
        for name in ("bias_k", "bias_v"):
            self._add_parameter(name, (1, 1, embed_dim) if add_bias_kv else None, device, dtype)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name.startswith("bias"):
                init.xavier_normal_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and, if `need_weights`, the attention weights. Without them it is faster."""
        batched = self._check(query, key, value)
        swapped = batched and not self.batch_first
        inputs = [x.swapaxes(0, 1) if swapped else x if batched else x[None] for x in (query, key, value)]
        (batch, queries, _), keys = inputs[0].shape, inputs[1].shape[1]
        extra_keys = (self.bias_k is not None) + bool(self.add_zero_attn)

        # With a mask, `is_causal` only promises what the mask holds.
        causal = is_causal and key_padding_mask is None and not need_weights and not extra_keys
        if is_causal and attn_mask is None:
            attn_mask = ~attention.causal_mask(queries, keys)
        biases, dtype, heads = [], next(self.parameters()).dtype, self.num_heads
        if attn_mask is not None and not causal:
            per_head = (batch, heads, queries, keys)
            shapes: list[tuple[Shape, Shape]]
            shapes = [((queries, keys), (1, 1, queries, keys)), ((batch * heads, queries, keys), per_head)]
            biases.append(_as_bias("attn_mask", attn_mask, shapes, dtype))
        if key_padding_mask is not None:
            shapes = [((batch, keys) if batched else (keys,), (batch, 1, 1, keys))]
            biases.append(_as_bias("key_padding_mask", key_padding_mask, shapes, dtype))
        bias = sum(biases[1:], biases[0]) if biases else None

        if query is key is value:
            inputs = [inputs[0]] * 3
        elif bias is not None or causal:  # what no query sees must not reach the projections' gradients
            seen = tr.arange(keys) < queries if bias is None else tr.any(bias != -math.inf, axis=(1, 2))
            inputs[1:] = (tr.where(seen[..., None], x, 0) for x in inputs[1:])
        q, k, v = self._project(*inputs)
        k, v = self._extend(k, self.bias_k), self._extend(v, self.bias_v)
        q, k, v = (transposed(reshaped(x, (*x.shape[:2], heads, self.head_dim)), _BY_HEAD) for x in (q, k, v))
        if bias is not None and extra_keys:
            bias = functional.pad(bias, (0, extra_keys))

        weights, dropout = None, self.dropout if self.training else 0.0
        if need_weights:
            scores = attention.scores(q, k, attention.default_scale(q))
            weights = functional.dropout(attention.weights(attention.biased(scores, bias)), dropout)
            mixed = attention.mix(weights, v)
            weights = (weights.mean(axis=1) if average_attn_weights else weights).astype(q.dtype)
            weights = weights if batched else weights[0]
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, bias, dropout, causal)
        result = self.out_proj(reshaped(transposed(mixed, _BY_HEAD), (batch, queries, self.embed_dim)))
        return result.swapaxes(0, 1).copy() if swapped else result if batched else result[0], weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> bool:
        """Whether there is a batch axis."""
        axis = 0 if self.batch_first else 1
        if not (
            query.ndim in (2, 3)
            and query.ndim == key.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == (self.embed_dim, self.kdim, self.vdim)
            and (query.ndim == 2 or query.shape[axis] == key.shape[axis])
        ):
            layout = "batch, length" if self.batch_first else "length, batch"
            raise ShapeError(
                f"MultiheadAttention: query {query.shape}, key {key.shape} and value {value.shape} must be "
                f"({layout}, features), with {self.embed_dim}, {self.kdim} and {self.vdim} features"
            )
        return query.ndim == 3

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        thirds = [slice(part * self.embed_dim, (part + 1) * self.embed_dim) for part in range(3)]
        if weight is not None and query is key is value:
            packed = functional.linear(query, weight, bias)
            return [narrowed(packed, 2, third.start, third.stop) for third in thirds]
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        return [
            functional.linear(
                x, own if weight is None else weight[third], None if bias is None else bias[third]
            )
            for x, own, third in zip((query, key, value), separate, thirds, strict=True)
        ]

    def _extend(self, sequence: Tensor, learned: Tensor | None) -> Tensor:
        """Append the positions that `add_bias_kv` and `add_zero_attn` ask for."""
        shape = sequence.shape[0], 1, self.embed_dim
        extra = [] if learned is None else [tr.broadcast_to(learned, shape)]
        extra += [tr.zeros(shape, dtype=sequence.dtype, device=sequence.device)] if self.add_zero_attn else []
        return tr.concat([sequence, *extra], axis=1) if extra else sequence


def _as_bias(name: str, mask: Tensor, shapes: Sequence[tuple[Shape, Shape]], dtype: DType) -> Tensor:
    """`shapes` pairs each shape that the mask may have with the one in which it meets the scores."""
    for given, wanted in shapes:
        if mask.ndim == len(given) and mask.shape == given:
            return attention.as_bias(~mask if mask.dtype == tr.bool else mask, dtype).reshape(wanted)
    allowed = " or ".join(str(given) for given, _ in shapes)
    raise ShapeError(f"MultiheadAttention: {name} has shape {mask.shape}, but must have {allowed}")
