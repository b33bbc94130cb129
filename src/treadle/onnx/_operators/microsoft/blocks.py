"""Weights of 2, 4 or 8 bits, packed into bytes, with a scale and a zero point for each block."""

from collections.abc import Callable
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, AxisError, DTypeError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.shapes import with_axis
from treadle._tensor.neural.common import rounded_once, split_axis, widen
from treadle.onnx._operators.common import axis_of, cast
from treadle.onnx._operators.microsoft.common import check_shape, with_bias
from treadle.onnx._operators.narrow import numbers
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import Narrow

BYTES_SUFFICE = 4
"""The accuracy level at which a product's input may be rounded to 8 bits."""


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

    Only uint8 is packed; int8 holds a level in each byte. Zero points that are left out are the middle level.
    `block_of` names the block of each value, where blocks are not runs of `block_size`.
    """
    *rows, blocks = scales.shape
    scales = widen(scales)
    if zero_points is None:
        zero_points = tr.full(scales.shape, 0 if packed.dtype == tr.int8 else 1 << (bits - 1))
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
    if packed.dtype not in (tr.uint8, tr.int8):
        raise DTypeError(f"quantized weights must be bytes, not {packed.dtype}")
    if bits == 8 or packed.dtype == tr.int8:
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
    accuracy_level: int = 0,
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
    # Rounding is only a permission, and would cut the gradient.
    if accuracy_level == BYTES_SUFFICE and K % block_size == 0 and g_idx is None and not a.requires_grad:
        a = _rounded_to_bytes(a, block_size)
    return with_bias(a @ dequantize_blocks(b, scales, zero_points, bits, block_size, K, g_idx).mT, bias)


def _rounded_to_bytes(x: Tensor, block_size: int) -> Tensor:
    blocks = split_axis(x, x.ndim - 1, x.shape[-1] // block_size, block_size)
    scales = tr.max(abs(blocks), axis=-1, keepdims=True) / 127
    levels = cast(tr.round(blocks / tr.where(scales == 0, 1, scales)), tr.int8)
    return (cast(levels, x.dtype) * scales).reshape(x.shape)


@operator("com.microsoft.GatherBlockQuantized")
def blocked_gather(
    table: Tensor | Narrow,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | Narrow | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    data, zero_points = numbers(table), None if zeros is None else numbers(zeros)
    width: int = bits
    if isinstance(table, Narrow):  # which has a level in each byte
        width, zero_points = 8, tr.zeros(scales.shape, dtype=tr.int8) if zero_points is None else zero_points
    gathered, quantized = axis_of(gather_axis, data.ndim), axis_of(quantize_axis, data.ndim)
    count = data.shape[quantized]
    if data.dtype == tr.uint8 and width < 8:
        if quantized != data.ndim - 1 or gathered == quantized:
            raise AxisError(
                "packed data is quantized on its last axis and gathered on another, "
                f"not with {gather_axis=} and {quantize_axis=} of shape {data.shape}"
            )
        count *= 8 // bits
    check_shape(scales, "scales", with_axis(data.shape, quantized, _count_blocks(count, block_size)))
    inside = (indices >= -data.shape[gathered]) & (indices < data.shape[gathered])  # others give zeros

    def take(x: Tensor) -> Tensor:
        return tr.take(x, tr.where(inside, indices, 0), axis=gathered)

    def widened(prepare: Callable[[Tensor], Tensor], axis: int) -> Tensor:
        def rows(x: Tensor) -> Tensor:
            return tr.moveaxis(prepare(x), axis, -1)

        middles = None if zero_points is None else rows(zero_points)
        return tr.moveaxis(
            dequantize_blocks(rows(data), rows(scales), middles, width, block_size, count), -1, axis
        )

    if gathered == quantized:
        values = take(widened(lambda x: x, quantized))
    else:  # only what is gathered is widened
        values = widened(take, quantized if quantized < gathered else quantized - data.ndim)
    inside = inside.reshape(indices.shape + (1,) * (data.ndim - gathered - 1))
    return cast(tr.where(inside, values, 0), scales.dtype)
