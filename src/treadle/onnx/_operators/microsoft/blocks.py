"""Weights of 2, 4 or 8 bits, packed into bytes, with a scale and a zero point for each block."""

from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, AxisError, DTypeError, ShapeError
from treadle._graph.node import Shape
from treadle._tensor.neural.common import rounded_once, widen
from treadle.onnx._operators.common import axis_of, cast
from treadle.onnx._operators.microsoft.common import check_shape, with_bias
from treadle.onnx._operators.registry import operator


def dequantize_blocks(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    bits: int,
    block_size: int,
    count: int,
    block_of: Tensor | None = None,
) -> Tensor:
    """Rows of `count` widened values, from `packed` of `[..., bytes]` and `scales` of `[..., blocks]`.

    Zero points are floats, or packed like the values, or else the middle level. `block_of` names the block
    of each value, where blocks are not runs of `block_size`.
    """
    *rows, blocks = scales.shape
    scales = widen(scales)
    if zero_points is None:
        zero_points = tr.full(scales.shape, 1 << (bits - 1), dtype=scales.dtype)
    elif zero_points.dtype == tr.uint8:
        zero_points = _unpacked(zero_points, bits)[..., :blocks]
    check_shape(zero_points, "the unpacked zero points", scales.shape)
    levels, zero_points = (cast(x, scales.dtype) for x in (_unpacked(packed, bits), zero_points))
    if block_of is None and levels.shape[-1] == blocks * block_size:
        values = (levels.reshape(*rows, blocks, block_size) - zero_points[..., None]) * scales[..., None]
        return values.reshape(levels.shape)[..., :count]
    block_of = tr.arange(count) // block_size if block_of is None else block_of[:count]
    return (levels[..., :count] - zero_points[..., block_of]) * scales[..., block_of]


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The lowest bits of a byte come first."""
    if packed.dtype != tr.uint8:
        raise DTypeError(f"packed values must be uint8, not {packed.dtype}")
    if bits == 8:
        return packed
    codes = (packed[..., None] >> tr.asarray(list(range(0, 8, bits)), tr.uint8)) & ((1 << bits) - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def _count_blocks(count: int, block_size: int) -> int:
    if block_size < 1:
        raise ArgumentError(f"block_size must be positive, not {block_size}")
    return -(-count // block_size)


def _as_rows(x: Tensor, name: str, shape: Shape) -> Tensor:
    """Older files hold these flat."""
    if x.size != shape[0] * shape[1]:
        raise ShapeError(f"{name} must hold {shape[0]} rows of {shape[1]}, but has shape {x.shape}")
    return x.reshape(shape)


@operator("com.microsoft.MatMulNBits")
@rounded_once
def blocked_matmul(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # the least precision that A may be rounded to; here it is never rounded
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    blocks = _count_blocks(K, block_size)
    b, scales = (
        _as_rows(b, "B", (N, blocks * block_size * bits // 8)),
        _as_rows(scales, "scales", (N, blocks)),
    )
    if zero_points is not None:
        width = -(-blocks * bits // 8) if zero_points.dtype == tr.uint8 else blocks
        zero_points = _as_rows(zero_points, "zero_points", (N, width))
    return with_bias(a @ dequantize_blocks(b, scales, zero_points, bits, block_size, K, g_idx).mT, bias)


@operator("com.microsoft.GatherBlockQuantized")
def blocked_gather(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if data.ndim < 2 or axis_of(gather_axis, data.ndim) or axis_of(quantize_axis, data.ndim) != data.ndim - 1:
        raise AxisError(
            f"packed data is gathered on its first axis and quantized on its last, "
            f"not with {gather_axis=} and {quantize_axis=} of shape {data.shape}"
        )
    count = data.shape[-1] * 8 // bits
    check_shape(scales, "scales", (*data.shape[:-1], _count_blocks(count, block_size)))
    inside = (indices >= -data.shape[0]) & (indices < data.shape[0])  # any other index gives zeros
    rows = tr.where(inside, indices, 0)
    zero_points = None if zero_points is None else zero_points[rows]
    values = dequantize_blocks(data[rows], scales[rows], zero_points, bits, block_size, count)
    return cast(tr.where(inside.reshape(indices.shape + (1,) * (data.ndim - 1)), values, 0), scales.dtype)
