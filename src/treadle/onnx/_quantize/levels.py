"""Choosing scales, and rounding floats to levels: `value = (level - zero) * scale`."""

import numpy as np

from treadle._storage import Array
from treadle.onnx._nibbles import UINT4

FULL = 127
PAIRED = 64
"""For weights that multiply 8-bit activations. AVX2 adds two products in 16 bits: 2 * 255 * 64 just fits."""
BLOCK = 32

LEAST_SCALE = np.finfo(np.float32).tiny


def per_channel(values: Array, axis: int, limit: int, least: Array | float = 0.0) -> tuple[Array, Array]:
    """Levels within `limit` of zero, and for each slice along `axis` a scale of at least `least`."""
    others = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
    scale = np.maximum(_scale(np.abs(values).max(others), limit), least, dtype=np.float32)
    return np.rint(values / np.expand_dims(scale, others)).astype(np.int8, order="C"), scale


def per_block(matrix: Array) -> tuple[Array, Array, Array]:
    """Levels of 4 bits, with a scale and a zero for each `BLOCK` rows of a column."""
    rows, columns = matrix.shape
    blocks = np.pad(matrix, [(0, -rows % BLOCK), (0, 0)]).reshape(-1, BLOCK, columns)
    scale, zero = spanning(blocks.min(1), blocks.max(1), 15)
    levels = np.rint(blocks / scale[:, None]) + zero[:, None]
    narrow = levels.clip(0, 15).astype(np.uint8).reshape(-1, columns)[:rows]
    return narrow.view(UINT4), scale, zero.view(UINT4)


def spanning(low: Array, high: Array, steps: int) -> tuple[Array, Array]:
    """The scale and zero with which levels from 0 to `steps` cover a range, and hold 0 exactly."""
    low, high = np.minimum(low, 0, dtype=np.float64), np.maximum(high, 0, dtype=np.float64)
    scale = _scale(high - low, steps)
    return scale, np.asarray(np.rint(-low / scale), np.uint8)


def _scale(extent: Array, steps: int) -> Array:
    return np.where(extent > 0, np.maximum(extent / steps, LEAST_SCALE), 1).astype(np.float32)
