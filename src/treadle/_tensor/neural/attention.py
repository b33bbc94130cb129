"""Attention over `[..., heads, length, features]`, fused or in steps."""

import math
from typing import Any

from treadle._errors import DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.composites import Attention, MaskedScores, MaskedSoftmax
from treadle._graph.dtypes import DType
from treadle._graph.matmul import Matmul
from treadle._tensor import functions as xp
from treadle._tensor.control import scan
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import filled, iota
from treadle._tensor.neural.common import widen
from treadle._tensor.tensor import Tensor


def default_scale(query: Tensor) -> float:
    return 1 / math.sqrt(max(query.shape[-1], 1))


def as_bias(mask: Tensor, dtype: DType) -> Tensor:
    """What a mask adds to the scores. A bool mask is true where a key may be seen."""
    dtype = dtypes.accumulator(dtype)
    if mask.dtype == dtypes.bool_:
        return xp.where(mask, filled((), 0, dtype), -math.inf)
    if not dtypes.is_float(mask.dtype):
        raise DTypeError(f"attention: a mask is bool or float, not {mask.dtype}; cast it with astype")
    return cast(mask, dtype)


def share_heads(x: Tensor, heads: int) -> Tensor:
    """Keys or values for each of `heads` query heads, of which adjacent ones share theirs."""
    if x.ndim < 3 or not x.shape[-3] or heads % x.shape[-3]:
        raise ShapeError(f"attention: {heads} query heads cannot share the heads (axis -3) of {x.shape}")
    return x if x.shape[-3] == heads else xp.repeat(x, heads // x.shape[-3], axis=-3)


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, causal: bool = False
) -> Tensor:
    """With `causal`, query i sees keys 0 to i. A query that sees no key gives zeros."""
    return apply(Attention(scale, causal), query, key, value, *([] if bias is None else [bias]))


def scores(query: Tensor, key: Tensor, scale: float | Tensor) -> Tensor:
    """The first step of `attend`, widened, for callers that alter or return what lies between."""
    return apply(MaskedScores(), widen(query), widen(key).mT) * scale


def causal_mask(queries: int, keys: int) -> Tensor:
    return iota(keys) <= iota(queries)[:, None]


def biased(scores: Tensor, bias: Tensor | None) -> Tensor:
    """The second step of `attend`. A hidden key scores -inf, whatever it holds."""
    return scores if bias is None else xp.where(bias == -math.inf, -math.inf, scores + bias)


def weights(biased_scores: Tensor) -> Tensor:
    """The third step of `attend`."""
    return apply(MaskedSoftmax(biased_scores.ndim - 1), biased_scores)


def mix(weights: Tensor, value: Tensor) -> Tensor:
    """The last step of `attend`, which gives the dtype of `value`. A weight of zero reads nothing."""
    return cast(apply(Matmul("left"), widen(weights), widen(value)), value.dtype)


def remember(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, keep: Tensor | None, rate: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Linear attention: the last state, and along a first axis of time, the answers and the states.

    A state is `[..., key features, value features]`, and the others have time as their last axis but one. A
    token first scales the state's rows by `keep`. With a `rate`, it then writes only that part of the
    difference between its value and what its key recalls: the delta rule.
    """

    def step(state: Tensor, token: list[Any]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        asked, address, written, kept, share = token
        address, written = address[..., None, :], written[..., None, :]
        if kept is not None:
            state = state * kept[..., None]
        if share is not None:
            written = (written - address @ state) * share[..., None, :]
        state = state + address.mT * written
        return state, (asked @ state, state)

    tokens = [None if x is None else xp.moveaxis(x, -2, 0) for x in (query, key, value, keep, rate)]
    last, (answers, states) = scan(step, state, tokens)
    return last, answers, states


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotary embedding: turn pairs of the leading features, which are neighbours if `interleaved`."""
    half, wide = cos.shape[-1], widen(x)
    if interleaved:
        first, second = wide[..., : 2 * half : 2], wide[..., 1 : 2 * half : 2]
    else:
        first, second = wide[..., :half], wide[..., half : 2 * half]
    turned = xp.stack(
        [first * cos - second * sin, first * sin + second * cos], axis=-1 if interleaved else -2
    )
    turned = cast(turned.reshape(*x.shape[:-1], 2 * half), x.dtype)
    return xp.concat([turned, x[..., 2 * half :]], axis=-1) if 2 * half < x.shape[-1] else turned
