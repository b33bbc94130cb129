"""The terms of a product whose right operand is encoded. Every processor gives the same bits."""

import functools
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


def _way(target: targets.Target, quads: Quads) -> str:
    """The best way that both the target and this processor have."""
    has = targets.features()
    if target.name == "neon":
        return "signed dot" if "dotprod" in has else "plain"
    if target.vector_bytes > targets.host().vector_bytes or "sse2" not in has:
        return "plain"
    if "avx512vnni" in has and target.name == "avx512":
        return "dot"
    return "byte pairs" if quads.modest and "ssse3" in has else "word pairs"


def add_quads(a: Value, b: Value, total: Value, quads: Quads) -> Value:
    """Four of the target's kind of bytes times four signed ones, added to each lane."""
    builder, lanes, names, way = a.builder, a.lanes, _BY_BITS.get(32 * a.lanes), _way(a.builder.target, quads)
    if way == "signed dot":
        name = f"llvm.aarch64.neon.sdot.v{lanes}i32.v{4 * lanes}i8"
        return builder.call(name, int32, lanes, total, _split(a, int8), _split(b, int8))
    if way == "plain" or names is None:
        for shift in range(0, 32, 8):
            left, right = ((x << shift) >> 24 for x in (a, b))
            total += (left if builder.target.signed_bytes else left & 255) * right
        return total
    if way == "dot":
        return builder.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", int32, lanes, total, a, b)

    def summed_pairs(x: Value, y: Value) -> Value:
        return builder.call(f"llvm.x86.{names['words']}", int32, lanes, x, y)

    if way == "byte pairs":
        pairs = builder.call(f"llvm.x86.{names['bytes']}", int16, 2 * lanes, _split(a, int8), _split(b, int8))
        return total + summed_pairs(pairs, pairs.like(1))
    left, right = _split(a, uint16), _split(b, int16)
    return total + summed_pairs(left & 255, (right << 8) >> 8) + summed_pairs(left >> 8, right >> 8)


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
    for word in builder.loop(0, encoding.rows - header):
        for part in range(8 // bits):
            row = _row(b.view(int32), vectors, stride, word + header)
            levels = [
                (x >> 4 * part) & 0x0F0F0F0F if bits == 4 else x ^ TOP_BITS if moved else x for x in row
            ]
            for x, totals in zip(words, sums, strict=True):
                left = (x + (word * (8 // bits) + part + encoding.header // 4)).load()
                for total, right in zip(totals, levels, strict=True):
                    total.value = add_quads(right, left.spread(right.lanes), total.value, Quads(bits == 4))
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
