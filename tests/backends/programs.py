"""A family for each kind of kernel, at sizes on either side of its tiles and blocks."""

import numpy as np

from tests.backends.families import Family
from treadle._graph import dtypes, elementwise
from treadle._graph.composites import ArgReduce, Normalize, Softmax
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.host import HostCall
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import Concat, Update, broadcast, crop, flip, narrow, pad, reshape, whole
from treadle._graph.node import constant
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.sizes import counted
from treadle._graph.windows import Pool, PoolArgMax, Window

TANH = elementwise.TABLE["tanh"]
FAMILIES = {}
"""By name: how to make it, and the kinds of step that the CPU must take for its last sizes."""


def family(kinds, *sizes):
    def register(build):
        FAMILIES[build.__name__] = lambda: Family(build, list(sizes)), set(kinds.split())
        return build

    return register


def weights(*shape):
    return constant(np.random.default_rng(0).normal(size=shape), dtypes.float32)


def window(size, stride=1, padding=0):
    return Window((size, size), (stride, stride), (1, 1), ((padding, padding),) * 2)


def with_adjoints(conv, given, x, weight):
    y = conv(x, weight)
    g = given(*y.shape)
    return [TANH(y / 50), ConvTranspose(conv, x.shape[2:])(g, weight), ConvWeightGradient(conv)(x, g)]


@family("map", (5, 5), (3, 17), (16, 15), (0, 4), (1, 9), (9, 1), (64, 65), (2, 4097), (4097, 3), (131, 77))
def maps(given, rows, columns):
    x = given(rows, columns)
    return [TANH(x * given(columns)) + given(rows, 1), swap(x) + swap(given(rows, columns))]


@family("row", (3, 3), (2, 17), (5, 16), (1, 7), (4, 0), (2, 16_384), (2, 16_385), (3, 32_768), (2, 40_000))
def row_folds(given, rows, columns):
    x = given(rows, columns)
    return [Reduce("add", (1,))(x * x), Reduce("add", (0, 1))(x), Softmax(1)(x), Normalize((1,), 0.1)(x)]


@family("reduce", (4, 4), (9, 33), (256, 5), (257, 5), (512, 7), (32, 1024), (33, 1024), (0, 3), (700, 257))
def column_folds(given, rows, columns):
    x = given(rows, columns)
    return [Reduce("add", (0,))(x), Reduce("add", (1,))(flip(swap(x), [1])), Normalize((0,), 0.1)(x)]


@family(
    "gemm",
    *[
        (8, 8, 8),
        (7, 9, 17),
        (6, 3, 16),
        (13, 40, 15),
        (2, 70, 70),
        (1, 5, 6),
        (5, 1, 6),
        (5, 6, 1),
        (4, 0, 3),
    ],
    *[(25, 512, 48), (24, 513, 49), (257, 20, 64), (12, 33, 65), (14, 30, 97), (130, 1030, 130)],
)
def products(given, rows, depth, columns):
    a = given(rows, depth)
    return [TANH(Matmul()(a, given(depth, columns)) / 9), Matmul()(a, swap(given(columns, depth)))]


@family("gemm", (4, 4), (3, 17), (1, 6), (1, 1), (2, 129), (0, 5), (9, 60))
def products_with_constants(given, batch, length):
    x = given(batch, length, 40)
    return [Matmul()(TANH(Matmul()(x, weights(40, 70))), weights(70, 40)) + x]


@family("gemm reduce", (3000, 5), (2048, 5), (2049, 17), (3072, 6), (4099, 16), (1031 * 3, 33), (9001, 4))
def products_in_parts(given, depth, columns):
    return [Matmul()(swap(given(depth, 7)), given(depth, columns))]


@family(
    "chain", (9, 9), (24, 24), (7, 33), (1, 20), (150, 600), (108, 600), (216, 601), (25, 2800), (97, 1700)
)
def attention(given, queries, keys):
    scores = Matmul()(given(2, 2, queries, 8), swap(given(2, 2, keys, 8))) * 0.1 + given(queries, keys)
    return [Matmul()(Softmax(3)(scores), given(2, 2, keys, 10))]


@family(
    "winograd tiles taps",
    (3, 28, 28),
    (2, 29, 30),
    (2, 31, 33),
    (1, 32, 27),
    (2, 3, 2),
    (2, 9, 9),
    (4, 26, 25),
)
def winograd(given, batch, height, width):
    conv, x = Conv(window(3, 1, 1)), given(batch, 19, height, width)
    return [*with_adjoints(conv, given, x, given(40, 19, 3, 3)), conv(x, weights(20, 19, 3, 3))]


@family("gemm", (2, 8, 8), (3, 9, 14), (2, 2, 3), (1, 7, 7), (0, 5, 5), (2, 1, 1), (5, 50, 47))
def strided_convolution(given, batch, height, width):
    return with_adjoints(Conv(window(3, 2, 1), 2), given, given(batch, 6, height, width), given(10, 3, 3, 3))


@family("window", (4, 8, 8), (17, 9, 14), (16, 2, 3), (1, 7, 7), (3, 1, 1), (2, 3, 40), (33, 30, 23))
def windows(given, channels, height, width):
    x, pool = given(2, channels, height, width), window(3, 2, 1)
    return [Pool("add", pool)(x), Pool("maximum", pool)(x), PoolArgMax(pool)(x)]


@family("window", (2, 8, 8), (3, 9, 14), (2, 2, 3), (1, 1, 7), (2, 30, 23))
def depthwise(given, batch, height, width):
    return with_adjoints(
        Conv(window(3, 1, 1), 20), given, given(batch, 20, height, width), given(20, 1, 3, 3)
    )


@family(
    "scatter",
    (5, 5, 5),
    (3, 20, 17),
    (9, 4, 64),
    (2, 2, 65),
    (1, 6, 3),
    (4, 0, 3),
    (7, 5, 1),
    (70, 300, 1100),
)
def indexing(given, rows, count, columns):
    x, index = given(rows, columns), given(count, below=rows)
    picked = Gather()(x, index)
    return [picked, Scatter("add")(x, picked, index), Scatter("set")(x, given(count, columns), index)]


@family("scan", (5, 5), (3, 17), (40, 16), (1, 4), (4, 1), (0, 2), (300, 33))
def scans(given, depth, columns):
    x = given(depth, columns)
    return [Scan("add", 0)(x), Scan("add", 1)(x)]


@family("host", (4, 4), (3, 17), (1, 8), (2, 1), (2, 64), (5, 65), (3, 1000))
def sorts(given, rows, columns):
    x = given(rows, columns)
    return [Sort(1)(x), ArgSort(0)(x), ArgReduce("maximum", 1)(x)]


@family(
    "host row", (2, 600), (3, 511), (2, 512), (3, 513), (1, 640), (2, 5), (2, 3072), (2, 20_011), (2, 4001)
)
def selections(given, rows, columns):
    line = counted(0, columns)
    return [
        narrow(ArgSort(1)(given(rows, columns)), 1, line[:3]),
        narrow(Sort(1)(given(rows, columns)), 1, line[-2:]),
    ]


@family("gemm", (6, 6), (2, 9), (3, 3), (4, 2), (5, 4), (7, 1), (24, 33), (90, 70))
def narrowing(given, rows, columns):
    x = given(rows, columns)
    y = reshape(TANH(Matmul()(Concat(0)(x, x * 2), given(columns, 12)) / 9), (2, rows, 3, 4))
    first, second, *rest = whole(y.shape)
    return [crop(y, (first[1:], second[-1:], *rest)), crop(y, (first, second[:2], rest[0][::2], rest[1][:1]))]


@family("row", (4, 4), (3, 17), (2, 2), (1, 5), (33, 16), (70, 300))
def seams(given, rows, columns):
    x = given(rows, columns)
    joined = Concat(1)(x, pad(x, [(2, 1)], 1), flip(x, [0]))
    region = (counted(0, rows)[::-2], counted(1, columns))
    return [
        Reduce("add", (1,))(Update(region)(joined, broadcast(given(columns), crop(joined, region).shape)))
    ]


@family("host map", (4, 4), (3, 17), (0, 3), (1, 5), (33, 16))
def host_steps(given, rows, columns):
    x = swap(given(columns, rows) * 2)
    return [HostCall(np.add, x.shape, x.dtype)(x, flip(given(columns), [0])) * x]


@family("gemm map", (4, 4), (3, 17), (9, 9), (1, 5), (0, 2), (33, 16), (70, 130))
def overwrites(given, rows, columns):
    weight, momentum, state = given(rows, columns), given(rows, columns), given(rows, columns)
    step = momentum * 0.5 + Matmul()(given(rows, rows), weight)
    return [(weight - step, weight), (step, momentum), (flip(state, [0]) + weight, state)]
