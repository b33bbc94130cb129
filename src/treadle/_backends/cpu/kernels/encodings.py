"""The terms of a product whose right operand is encoded. Every processor gives the same bits."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from treadle._backends.codegen import targets
from treadle._backends.codegen.builder import Variable
from treadle._backends.codegen.conversions import decode
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value, type_name
from treadle._compiler.encodings import FLOAT_OF_INTEGER, BlockQuads, Blocks, Encoding, Halves, Quads
from treadle._graph.dtypes import DType, float16, float32, int8, int16, int32, uint16, uint32

FLOAT_OF_INTEGER_BITS = 0x4B000000
TOP_BITS = 0x80808080 - 2**32
SHORT_WORDS = 4
"""So many words of 4-bit levels have sums that fit 16 bits: 16 x 15 x 128 in each."""
_BY_BITS = {
    128: {"words": "sse2.pmadd.wd", "bytes": "ssse3.pmadd.ub.sw.128"},
    256: {"words": "avx2.pmadd.wd", "bytes": "avx2.pmadd.ub.sw"},
    512: {"words": "avx512.pmaddw.d.512", "bytes": "avx512.pmaddubs.w.512"},
}


def terms(
    b: Pointer, vectors: Sequence[int], stride: Value, encoding: Encoding | None, unrolled: bool
) -> Iterator[tuple[Value | int, list[Value]]]:
    """Emit the walk over one group of terms, whose rows lie `stride` apart. Give their numbers and rows."""
    builder, row = b.builder, functools.partial(_row, b, vectors, stride)
    if isinstance(encoding, Halves):
        for half in range(2):
            yield half, [_widened((x.view(uint32) >> 16 * half).to(uint16), encoding.dtype) for x in row(0)]
    elif isinstance(encoding, Blocks):
        bits, header, count = encoding.bits, 1 + (encoding.zero is None), 32 // encoding.bits
        for word in builder.loop(0, encoding.rows - header):
            for number in range(count) if unrolled else builder.loop(0, count):
                shift = number * bits if isinstance(number, int) else (number * bits).to(uint32)
                zeros: Any = (
                    row(1) if encoding.zero is None else [FLOAT_OF_INTEGER + encoding.zero] * len(vectors)
                )
                levels = [(x.view(uint32) >> shift) & (1 << bits) - 1 for x in row(word + header)]
                floats = [(x | FLOAT_OF_INTEGER_BITS).view(float32) for x in levels]
                yield (
                    word * count + number,
                    [(x - zero) * scale for x, zero, scale in zip(floats, zeros, row(0), strict=True)],
                )
    else:
        yield 0, row(0)


def _widened(raw: Value, dtype: DType) -> Value:
    if dtype != float16 or not ("f16c" in targets.features() or targets.host().name == "neon"):
        return decode(raw, dtype)
    halves = raw.builder.assign(f"bitcast {raw} to <{raw.lanes} x half>")
    return raw.builder.value(
        float32, raw.lanes, f"fpext <{raw.lanes} x half> {halves} to {type_name(float32, raw.lanes)}"
    )


def _way(target: targets.Target, quads: Quads, lanes: int) -> str:
    """The best way that both the target and this processor have."""
    has = targets.features()
    if target.name == "neon":
        return "signed dot" if "dotprod" in has else "plain"
    if target.vector_bytes > targets.host().vector_bytes or "sse2" not in has or 32 * lanes not in _BY_BITS:
        return "plain"
    if "avx512vnni" in has and target.name == "avx512":
        return "dot"
    return "byte pairs" if quads.modest and "ssse3" in has else "word pairs"


def add_quads(a: Value, b: Value, total: Value, quads: Quads) -> Value:
    """Four of the target's kind of bytes times four signed ones, added to each lane."""
    builder, lanes, way = a.builder, a.lanes, _way(a.builder.target, quads, a.lanes)
    if way == "signed dot":
        name = f"llvm.aarch64.neon.sdot.v{lanes}i32.v{4 * lanes}i8"
        return builder.call(name, int32, lanes, total, _split(a, int8), _split(b, int8))
    if way == "plain":
        for shift in range(0, 32, 8):
            left, right = ((x << shift) >> 24 for x in (a, b))
            total += (left if builder.target.signed_bytes else left & 255) * right
        return total
    if way == "dot":
        return builder.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", int32, lanes, total, a, b)
    if way == "byte pairs":
        return total + _word_pairs(_byte_pairs(a, b), 1)
    left, right = _split(a, uint16), _split(b, int16)
    return total + _word_pairs(left & 255, (right << 8) >> 8) + _word_pairs(left >> 8, right >> 8)


def _byte_pairs(a: Value, b: Value) -> Value:
    """Each two neighbouring products, added in 16 bits."""
    name = f"llvm.x86.{_BY_BITS[32 * a.lanes]['bytes']}"
    return a.builder.call(name, int16, 2 * a.lanes, _split(a, int8), _split(b, int8))


def _word_pairs(a: Value, b: Value | int) -> Value:
    """Each two neighbouring products, added in 32 bits."""
    name = f"llvm.x86.{_BY_BITS[16 * a.lanes]['words']}"
    return a.builder.call(name, int32, a.lanes // 2, a, a.like(b) if isinstance(b, int) else b)


def block_sums(
    starts: Sequence[Pointer], b: Pointer, vectors: Sequence[int], stride: Value, encoding: BlockQuads
) -> list[list[tuple[Value, Value]]]:
    """For one block of each row and vector, the exact sum and its scale."""
    builder, bits, header = b.builder, encoding.bits, 1 + (encoding.zero is None)
    moved = 128 if bits == 8 and builder.target.signed_bytes else 0
    words = [start.view(int32) for start in starts]
    zeros: Any = (
        _row(b.view(int32), vectors, stride, 1) if encoding.zero is None else [encoding.zero] * len(vectors)
    )
    sums = [
        [Variable((x + 1).load().spread(n) * (moved - zero)) for n, zero in zip(vectors, zeros, strict=True)]
        for x in words
    ]
    count, quads = encoding.rows - header, Quads(bits == 4)

    def factors(first: Value | int, last: Value | int) -> Iterator[tuple[int, Value, Value]]:
        """The levels and the bytes for each sum, by its number."""
        for word in builder.loop(first, last):
            for part in range(8 // bits):
                row = _row(b.view(int32), vectors, stride, word + header)
                levels = [
                    (x >> 4 * part) & 0x0F0F0F0F if bits == 4 else x ^ TOP_BITS if moved else x for x in row
                ]
                for down, x in enumerate(words):
                    left = (x + (word * (8 // bits) + part + encoding.header // 4)).load()
                    for number, right in enumerate(levels, down * len(levels)):
                        yield number, right, left.spread(right.lanes)

    totals = list(itertools.chain(*sums))
    if all(_way(builder.target, quads, n) == "byte pairs" for n in vectors):
        at_once = math.gcd(count, SHORT_WORDS)
        for first in builder.loop(0, count, at_once):
            shorts = [Variable(builder.constant(0, int16, 2 * total.value.lanes)) for total in totals]
            for number, right, left in factors(first, first + at_once):
                shorts[number].value += _byte_pairs(right, left)
            for total, short in zip(totals, shorts, strict=True):
                total.value += _word_pairs(short.value, 1)
    else:
        for number, right, left in factors(0, count):
            totals[number].value = add_quads(right, left, totals[number].value, quads)
    return [
        [
            (total.value.to(float32), start.view(float32).load().spread(scale.lanes) * scale)
            for total, scale in zip(totals, _row(b, vectors, stride, 0), strict=True)
        ]
        for start, totals in zip(starts, sums, strict=True)
    ]


def _row(b: Pointer, vectors: Sequence[int], stride: Value, number: Value | int) -> list[Value]:
    return [(b + (stride * number + place * vectors[0])).load(n) for place, n in enumerate(vectors)]


def _split(x: Value, dtype: DType) -> Value:
    lanes = x.lanes * 4 // dtype.itemsize
    return x.builder.value(dtype, lanes, f"bitcast {x} to {type_name(dtype, lanes)}")
