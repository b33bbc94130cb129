"""Layer norms, joined to the sum or the embeddings before them. The simplified ones do not centre."""

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.neural import normalization
from treadle._tensor.neural.common import widen
from treadle.onnx._operators.common import axis_of, cast, check_rank, dtype_of
from treadle.onnx._operators.microsoft.common import check_shape, with_bias
from treadle.onnx._operators.normalization import rms_normalization
from treadle.onnx._operators.quantization import dequantize
from treadle.onnx._operators.registry import Site, operator


def _inverse_root_mean_square(x: Tensor, axis: int, epsilon: float) -> Tensor:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    return 1 / tr.sqrt(tr.mean(tr.square(widen(x)), axis=axes, keepdims=True) + epsilon)


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, site: Site, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor | tuple[Tensor, Tensor]:
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon)
    if site.outputs < 2:
        return y
    return y, cast(_inverse_root_mean_square(x, axis, epsilon), dtype_of(stash_type))


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    site: Site,
    epsilon: float = 1e-12,
) -> Tensor | tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    y = cast(_normalized(total, gamma, beta, epsilon), x.dtype)
    if site.outputs < 2:
        return y
    mean, variance = normalization.moments(total, (x.ndim - 1,))
    return y, cast(mean, tr.float32), cast(1 / tr.sqrt(variance + epsilon), tr.float32), cast(total, x.dtype)


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, site: Site, epsilon: float = 1e-12
) -> Tensor | tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    y = cast(_normalized(total, gamma, None, epsilon, centre=False), x.dtype)
    if site.outputs < 2:
        return y
    inverse = cast(_inverse_root_mean_square(total, -1, epsilon), tr.float32)
    return y, tr.zeros_like(inverse), inverse, cast(total, x.dtype)


def _sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    check_rank(x, "input", 2, 3)
    total = with_bias(widen(x), bias) + skip
    if total.shape != x.shape:
        raise ShapeError(f"skip of shape {skip.shape} does not broadcast to the input, {x.shape}")
    return total


def _normalized(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float, centre: bool = True) -> Tensor:
    for name, values in (("gamma", gamma), ("beta", beta)):
        if values is not None:
            check_shape(values, name, x.shape[-1:])
    return normalization.layer_norm(x, (x.ndim - 1,), gamma, beta, epsilon, centre=centre)


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # says only whether the second output is used
) -> tuple[Tensor, Tensor, Tensor]:
    rows = _rows(input_ids, words, position_ids, positions, segment_ids, segments)
    total = sum(map(widen, rows[1:]), widen(rows[0]))
    y = _normalized(total, gamma, beta, epsilon)
    return cast(y, words.dtype), _lengths(input_ids, mask), cast(total, words.dtype)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero_point: Tensor,
    position_zero_point: Tensor,
    segment_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor]:
    word, position, *segment = _rows(input_ids, words, None, positions, segment_ids, segments)
    total = dequantize(word, word_scale, word_zero_point)
    total = total + dequantize(position, position_scale, position_zero_point)
    if segment:
        if segment_scale is None:
            raise ArgumentError("segment_embedding needs segment_embedding_scale")
        total = total + dequantize(segment[0], segment_scale, segment_zero_point)
    gamma = dequantize(gamma, gamma_scale, gamma_zero_point)
    beta = dequantize(beta, beta_scale, beta_zero_point)
    return _normalized(total, gamma, beta, epsilon), _lengths(input_ids, mask)


def _rows(
    input_ids: Tensor,
    words: Tensor,
    position_ids: Tensor | None,
    positions: Tensor,
    segment_ids: Tensor | None,
    segments: Tensor | None,
) -> list[Tensor]:
    """Each token's row of each table."""
    check_rank(input_ids, "input_ids", 2)
    if (segment_ids is None) != (segments is None):
        raise ArgumentError("segment_ids and segment_embedding must be given together")
    position_ids = tr.arange(input_ids.shape[1]) if position_ids is None else position_ids
    return [
        table[as_index("an embedding", ids, table.shape[0], wrap=False)]
        for ids, table in ((input_ids, words), (position_ids, positions), (segment_ids, segments))
        if ids is not None and table is not None
    ]


def _lengths(input_ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return tr.zeros(input_ids.shape[:1], dtype=tr.int32)
    check_shape(mask, "mask", input_ids.shape)
    return cast(tr.sum(mask == 1, axis=1), tr.int32)
