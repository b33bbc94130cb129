"""The one routine that multiplies matrices. Every product and convolution calls it.

    sums[r, :] (+)= sum over k of a[rows[r] + depths[k]] * b[k * b_stride + :]

`a` is read in place through the two tables of offsets, so it may be transposed, strided, or the patches of
an image. `b` and `sums` are a whole number of vectors wide. Each sum is made in the order of k, whichever
tile it falls in. Meanwhile the routine prefetches from `ahead`, in steps of `pace` bytes.

With an `encoding`, k counts its groups of terms, and `b_stride` lies between its rows.

Where zeros are `absorbing`, a tile that comes out with a NaN is made again without their terms.
"""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, minimum, multiply_add, select
from treadle._backends.cpu.kernels.encodings import add_quads, block_sums, terms
from treadle._backends.cpu.launch import Table, code
from treadle._compiler.encodings import BlockQuads, Encoding, Quads
from treadle._graph.absorbing import Absorbing
from treadle._graph.dtypes import DType, int64, uint8
from treadle._graph.sizes import ceiling, late

LINE = 64
DECODING_REGISTERS = 6
"""What the terms of an encoding take, beside the sums."""


class Product(NamedTuple):
    a: Pointer
    rows: Pointer
    depths: Pointer
    b: Pointer
    sums: Pointer
    ahead: Pointer
    row_count: Any
    depth: Any
    b_stride: Any
    sums_stride: Any
    adds: Any
    pace: Any


def routines(
    target: Target,
    dtype: DType,
    width: int,
    columns: int,
    absorbing: Absorbing | None = None,
    encoding: Encoding | None = None,
) -> list[int]:
    """Their addresses for a full panel, and for the last one."""
    every = tuple(_routines(target, dtype, absorbing, encoding).items())
    return [_narrowest(every, n) for n in (width, (columns - 1) % width + 1)]


@late
def _narrowest(routines: tuple[tuple[int, int], ...], columns: int) -> int:
    return next(address for most, address in routines if columns <= most)


@functools.cache
def _routines(
    target: Target, dtype: DType, absorbing: Absorbing | None, encoding: Encoding | None
) -> dict[int, int]:
    """By their columns. Sizes choose among them, so all are compiled at once.

    The last vector may be a half, which takes half the time on processors that split a whole one.
    """
    lanes = target.vector_bytes // dtype.itemsize
    step = max(lanes // 2, 2)
    return {
        columns: code(
            emit,
            target,
            dtype,
            tuple(min(columns - n, lanes) for n in range(0, columns, lanes)),
            absorbing,
            encoding,
        )
        for columns in range(step, len(target.tile_rows) * lanes + 1, step)
    }


@late
def height(target: Target, dtype: DType, columns: int) -> int:
    return target.tile_rows[ceiling(columns * dtype.itemsize, target.vector_bytes) - 1]


def _prefetches(row_bytes: int) -> int:
    """For each k: enough for two tiles to fetch as much of `b` as they use."""
    return ceiling(row_bytes, 2 * LINE)


@late
def pace(target: Target, dtype: DType, width: int, rows: int) -> int:
    """So that `rows` between them prefetch as much as they use. Skipping lines is worse than nothing."""
    row_bytes = width * dtype.itemsize
    return min(ceiling(row_bytes, _prefetches(row_bytes) * ceiling(rows, height(target, dtype, width))), LINE)


def offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Table:
    """The table for the points of a strided view, in row-major order."""
    return Table(_offsets, (shape, strides))


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray[Any, Any]:
    table = np.zeros(1, int64)
    for size, stride in zip(shape, strides, strict=True):
        table = (table[:, None] + np.arange(size) * stride).ravel()
    return table


def parameters(builder: Builder, dtype: DType, encoding: Encoding | None) -> Product:
    left = uint8 if isinstance(encoding, Quads | BlockQuads) else dtype
    pointers = [builder.pointer_parameter(kind) for kind in (left, int64, int64, dtype, dtype, uint8)]
    return Product(*pointers, *(builder.integer_parameter() for _ in range(6)))


def emit(
    builder: Builder,
    dtype: DType,
    vectors: tuple[int, ...],
    absorbing: Absorbing | None = None,
    encoding: Encoding | None = None,
) -> None:
    product = parameters(builder, dtype, encoding)
    tallest = builder.target.tile_rows[len(vectors) - 1]
    if encoding:
        tallest = min(tallest, (builder.target.registers - DECODING_REGISTERS) // len(vectors))
    done, ahead = Variable(builder.constant(0)), Variable(product.ahead)
    with builder.repeat(lambda: done.value < product.row_count):
        first, left = done.value, product.row_count - done.value
        # Two middling tiles beat a full one and a sliver, which has too few sums to hide their latency.
        count = select((left > tallest) & (left < tallest + 3), left >> 1, minimum(left, tallest))
        spoilt = Variable(~builder.true())
        for rows in range(tallest, 0, -1):
            with builder.when(count.equals(rows)):
                sums = sum_tile(product, first, rows, vectors, ahead, encoding=encoding)
                if absorbing:
                    spoilt.value = _has_nan(sums)
                with builder.when(~spoilt.value):
                    store(product, first, sums)
        if absorbing:
            with builder.when(spoilt.value, rare=True):
                for row in builder.loop(first, first + count):
                    store(product, row, sum_tile(product, row, 1, vectors, ahead, absorbing))
        done.value = first + count


def _has_nan(sums: list[list[Value]]) -> Value:
    lanes = sums[0][0].lanes
    columns = [functools.reduce(operator.add, column) for column in zip(*sums, strict=True)]
    total = functools.reduce(operator.add, [_resized(x, lanes) for x in columns])
    return total.differs(total).any()


def sum_tile(
    product: Product,
    first: Value,
    rows: int,
    vectors: tuple[int, ...],
    ahead: Variable[Pointer],
    absorbing: Absorbing | None = None,
    encoding: Encoding | None = None,
) -> list[list[Value]]:
    builder, dtype = first.builder, product.b.dtype
    starts = [product.a + product.rows[first + row] for row in range(rows)]
    sums = [[Variable(builder.constant(0, dtype, n)) for n in vectors] for _ in range(rows)]
    b, row_bytes = Variable(product.b), len(vectors) * builder.target.vector_bytes

    def add_group(k: Value, b_stride: Value) -> None:
        offset = product.depths[k]
        if isinstance(encoding, BlockQuads):
            blocks = block_sums([x + offset for x in starts], b.value, vectors, b_stride, encoding)
            for total, block in zip(itertools.chain(*sums), itertools.chain(*blocks), strict=True):
                total.value = multiply_add(*block, total.value)
        else:
            for number, right in terms(b.value, vectors, b_stride, encoding, unrolled=rows <= 2):
                for start, totals in zip(starts, sums, strict=True):
                    left = (start + (offset + number)).view(dtype).load().spread(vectors[0])
                    for total, x in zip(totals, right, strict=True):
                        total.value = _added(_resized(left, x.lanes), x, total.value, absorbing, encoding)
        b.value += b_stride * (encoding.rows if encoding else 1)

    def add_groups(start: Value | int, stop: Value, at_once: int, b_stride: Value) -> None:
        prefetches = _prefetches(at_once * row_bytes)
        hurry = at_once * _prefetches(row_bytes) // prefetches
        pace = minimum(product.pace * hurry, LINE) if hurry > 1 else product.pace
        for k in builder.loop(start, stop, at_once):
            for number in range(at_once):
                add_group(k + number, b_stride)
            for _ in range(prefetches):
                ahead.value.prefetch()
                ahead.value += pace

    unrolled: Value | int = 0
    if (at_once := _unrolled(builder.target, rows, vectors)) > 1 and not encoding:
        packed = builder.constant(sum(vectors))  # a stride in the code needs no register
        unrolled = select(product.b_stride.equals(packed), product.depth & -at_once, 0)
        add_groups(0, unrolled, at_once, packed)
    add_groups(unrolled, product.depth, 1, product.b_stride)
    return [[total.value for total in totals] for totals in sums]


def _unrolled(target: Target, rows: int, vectors: tuple[int, ...]) -> int:
    """Only the large tiles of a full panel do enough of the work to repay compiling more."""
    full = len(vectors) == len(target.tile_rows) and vectors[-1] == vectors[0]
    return target.unrolled_terms if full and 2 * rows > target.tile_rows[-1] else 1


def _added(a: Value, b: Value, total: Value, absorbing: Absorbing | None, encoding: Encoding | None) -> Value:
    more = add_quads(a, b, total, encoding) if isinstance(encoding, Quads) else multiply_add(a, b, total)
    if not absorbing:
        return more
    return select(a.equals(0) if absorbing == "left" else a.equals(0) | b.equals(0), total, more)


def store(product: Product, first: Value, sums: list[list[Value]]) -> None:
    builder = first.builder
    lanes = builder.target.vector_bytes // product.b.dtype.itemsize
    starts = (product.sums + first * product.sums_stride).spaced(product.sums_stride, len(sums))
    places = [
        (start + vector * lanes, Variable(total))
        for start, totals in zip(starts, sums, strict=True)
        for vector, total in enumerate(totals)
    ]
    with builder.when(product.adds.differs(0)):
        for place, total in places:
            total.value += place.load(total.value.lanes)
    for place, total in places:  # zeros fill up a half vector, as stray subnormals would slow an epilogue
        place.store(_resized(total.value, lanes))


def _resized(x: Value, lanes: int) -> Value:
    return x if x.lanes == lanes else x.shuffle(list(range(lanes)), x.like(0))
