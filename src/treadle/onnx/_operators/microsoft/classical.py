"""What skl2onnx uses from onnxruntime for neighbours and hashed features."""

import functools
import struct
from collections.abc import Iterable
from typing import Any, Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.elementwise import Bitcast
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle.onnx._operators import hosted
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import Strings

_WORD = 0xFFFFFFFF


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between all pairs of rows. In float32, the product would lose the digits of near ones."""
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ShapeError(
            f"the points must be matrices with equally many columns, not {a.shape} and {b.shape}"
        )
    left, right = cast(a, tr.float64), cast(b, tr.float64)
    lengths = tr.sum(left * left, axis=1)[:, None] + tr.sum(right * right, axis=1)
    return cast(tr.maximum(lengths - 2 * (left @ right.T), 0), a.dtype)


@operator("com.microsoft.CDist")
def distances(a: Tensor, b: Tensor, *, metric: Literal["euclidean", "sqeuclidean"] = "sqeuclidean") -> Tensor:
    return tr.sqrt(squared_distances(a, b)) if metric == "euclidean" else squared_distances(a, b)


@operator("com.microsoft.MurmurHash3")
def murmur_hash(x: Tensor | Strings, *, positive: int = 1, seed: int = 0) -> Tensor:
    if isinstance(x, Strings):
        hashes = hosted.as_numbers(functools.partial(_hash_text, seed & _WORD), x, dtype=tr.uint32)
    elif x.dtype.itemsize < 4:
        raise DTypeError(f"X must hold strings, or numbers of 32 or 64 bits, not {x.dtype}")
    else:
        bits = cast(apply(Bitcast(dtypes.unsigned(x.dtype)), x), tr.uint64)
        words = [bits & _WORD, bits >> 32][: x.dtype.itemsize // 4]
        hashes = _hash(seed & _WORD, words, 0, x.dtype.itemsize)
    return cast(hashes, tr.uint32 if positive else tr.int32)


def _hash_text(seed: int, text: str) -> Any:
    data = text.encode(errors="surrogateescape")
    count = len(data) // 4
    return _hash(
        seed, struct.unpack_from(f"<{count}I", data), int.from_bytes(data[4 * count :], "little"), len(data)
    )


def _hash(state: Any, words: Iterable[Any], tail: int, length: int) -> Any:
    """Appleby's MurmurHash3 of 32 bits, on Python's integers or on tensors of uint64."""
    for word in words:
        state = (_rotated(state ^ _scrambled(word), 13) * 5 + 0xE6546B64) & _WORD
    state = state ^ _scrambled(tail) ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


def _scrambled(word: Any) -> Any:
    return _rotated(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


def _rotated(word: Any, bits: int) -> Any:
    return (word << bits | word >> (32 - bits)) & _WORD
