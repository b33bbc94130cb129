"""Seeded random graphs over every primitive, for comparing a device with the reference."""

import math
import operator

import numpy as np

from treadle._graph import dtypes, elementwise, movement
from treadle._graph.composites import ArgReduce, Normalize, Softmax
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.graph import Graph
from treadle._graph.indexing import CheckIndex, Gather, Scatter
from treadle._graph.matmul import Matmul
from treadle._graph.node import constant, placeholder
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.sizes import counted, example, resolved, same
from treadle._graph.walk import topological
from treadle._graph.windows import Pool, PoolArgMax, Window, fold, unfold
from treadle._storage import Buffer

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 70]
LARGEST = 200_000
SMOOTH = ["add", "subtract", "negative", "abs", "maximum", "minimum", "relu", "tanh", "sigmoid", "erf"]
UNARY = ["negative", "abs", "sign", "relu", "floor", "ceil", "trunc", "round", "sqrt", "bitwise_invert"]
UNARY += ["tanh", "sigmoid", "erf"]
BINARY = [name for name, row in elementwise.TABLE.items() if row.exact and name not in UNARY]
# Given a quotient or a root, rounding errors could grow without bound; given a zero, so could its sign.
ILL_BEHAVED = {"divide", "floor_divide", "remainder", "fmod", "sqrt", "nextafter"}


def quarters(rng, shape, dtype, low, high):
    values = rng.integers(low, high, shape)
    return np.asarray(
        values / 4 if dtypes.is_float(dtype) else values > 0 if dtype.kind == "b" else values
    ).astype(dtype)


class RandomGraph:
    """Values start as small multiples of 1/4. Once a device may have rounded them, steps are smooth."""

    def __init__(self, seed, steps=10):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.buffers, self.rounded, self.final = [], [], set(), set()
        self.dtype = dtypes.float32 if seed % 2 else dtypes.ALL[seed // 2 % len(dtypes.ALL)]
        self.nodes = [self.source(self.shape())]
        moves = [self.pointwise] * 6 + [self.move] * 5 + [self.reduce] * 3
        moves += [self.assemble, self.index, self.product, self.convolve, self.pool, self.order, self.cast]
        for _ in range(steps):
            usable = [node for node in self.nodes if node not in self.final]
            x = usable[-1] if self.rng.random() < 0.7 else self.pick(usable)
            node = self.pick(moves)(x)
            if node is not None and example(node.size) <= LARGEST and node.ndim <= 6:
                if any(source in self.rounded for source in topological([node])):
                    self.rounded.add(node)
                self.nodes.append(node)
        if self.rng.random() < 0.3 and (last := self.nodes[-1]).size:  # so that narrowing has work to do
            corner = movement.crop(
                last, tuple(counted(0, size)[self.place(size) :][:3] for size in last.shape)
            )
            self.nodes[-1] = corner
            if last in self.rounded:
                self.rounded.add(corner)
        wanted = [node for node in self.nodes[:-1] if node in self.final or self.rng.random() < 0.15]
        self.graph = Graph(self.inputs, [*wanted, self.nodes[-1]])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return self.pick(SIZES)

    def place(self, size):
        return self.rng.integers(size)

    def shape(self):
        shape = [self.size() if self.rng.random() < 0.98 else 0 for _ in range(self.rng.integers(5))]
        if self.rng.random() < 0.15:  # long enough for blocks and for threads
            shape = [*shape[:1], self.pick([300, 1100, 17_000, 40_000])][:: self.pick([1, -1])]
        return tuple(shape) if example(math.prod(shape)) <= LARGEST else tuple(shape[1:])

    def source(self, shape, dtype=None, low=-8, high=9):
        dtype = self.dtype if dtype is None else dtype
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.3 else range(len(shape))
        node = self.leaf(tuple(shape[axis] for axis in order), dtype, low, high)
        return movement.transpose(node, np.argsort(order).tolist())

    def leaf(self, shape, dtype, low, high):
        node = constant(quarters(self.rng, shape, dtype, low, high), dtype)
        if self.rng.random() < 0.8:
            self.buffers.append(Buffer.copy_of(node.buffer.array))
            self.inputs.append(node := placeholder(node.shape, dtype))
        return node

    def inexact(self, node):
        if dtypes.is_float(node.dtype):
            self.rounded.add(node)
        return node

    def partner(self, x):
        """Something that broadcasts to `x`: an earlier value if there is one."""
        fitting = [
            node
            for node in self.nodes
            if node.dtype == x.dtype
            and node not in self.final
            and node.ndim <= x.ndim
            and all(same(a, 1) or same(a, b) for a, b in zip(node.shape[::-1], x.shape[::-1], strict=False))
        ]
        if fitting and self.rng.random() < 0.6:
            return self.pick(fitting)
        shape = [size if self.rng.random() < 0.7 else 1 for size in x.shape]
        return self.source(shape[self.pick([0, 0, 1]) :], x.dtype)

    def pointwise(self, x):
        y = self.partner(x)
        loose = x in self.rounded or y in self.rounded
        name = self.pick(
            [n for n in (SMOOTH if loose else UNARY + BINARY * 2) if x.dtype in elementwise.TABLE[n].accepts]
        )
        operation = elementwise.TABLE[name]
        node = operation(x) if name in UNARY else operation(*[x, y][:: self.pick([1, -1])])
        if node.dtype != x.dtype:
            return elementwise.where(node, x, y)
        if name in ILL_BEHAVED and dtypes.is_float(x.dtype):
            self.final.add(node)
        return node if operation.exact else self.inexact(node)

    def cast(self, x):
        return None if x in self.rounded else elementwise.cast(x, self.pick(dtypes.ALL))

    def region(self, shape):
        spans = [counted(0, size)[self.pick([0, 0, 1]) : self.pick([None, None, -1])] for size in shape]
        return tuple(span[:: self.pick([1, 1, 1, 2, -1, -3])] for span in spans)

    def move(self, x):
        kind = self.rng.integers(5)
        if kind == 0:
            return movement.transpose(x, self.rng.permutation(x.ndim).tolist())
        if kind == 1:
            return movement.crop(x, self.region(x.shape))
        if kind == 2:
            return movement.broadcast(x, (2, *[3 if size == 1 else size for size in x.shape]))
        cut = self.rng.integers(x.ndim + 1)
        front, back = math.prod(x.shape[:cut]), math.prod(x.shape[cut:])
        factor = self.pick([n for n in range(1, 9) if same(back % n, 0)])
        return movement.reshape(
            x, self.pick([(front, factor, back // factor), (*x.shape[:cut], back), (back, front)])
        )

    def assemble(self, x):
        kind = self.rng.integers(3) if x.ndim else 0
        if kind == 0:
            region = self.region(x.shape)
            old = movement.crop(x, region)
            return movement.Update(region)(
                x, movement.broadcast(self.partner(movement.flip(old, [0])), old.shape)
            )
        if kind == 1:
            return movement.pad(x, self.rng.integers(0, 3, (x.ndim, 2)).tolist(), 1)
        other = movement.broadcast(self.partner(x), x.shape)
        return movement.Concat(int(self.rng.integers(x.ndim)))(x, other, x)

    def reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.5)
        kind = self.pick(["add", "add", "maximum", "minimum", "softmax", "normalize", "multiply"])
        if kind in ("softmax", "normalize"):
            if not axes or x.dtype not in (dtypes.float32, dtypes.float64) or x in self.rounded:
                return None
            return self.inexact((Softmax(axes[-1]) if kind == "softmax" else Normalize(axes, 0.1))(x))
        if dtypes.is_float(x.dtype) and (kind == "multiply" or not x.size):
            return None
        node = self.inexact(Reduce(kind, axes)(x))  # a maximum too, in the sign of a zero
        if self.rng.random() < 0.5:
            self.nodes.append(node)
            return elementwise.MAXIMUM(x, node)
        return node

    def order(self, x):
        if not x.ndim or not x.size or x in self.rounded:
            return None
        axis = int(self.rng.integers(x.ndim))
        return self.inexact(
            self.pick([Sort(axis), ArgSort(axis), Scan("add", axis), ArgReduce("maximum", axis)])(x)
        )

    def index(self, x):
        count = min(self.rng.integers(1, 3), x.ndim)
        if not count or not x.size:
            return None
        shape = self.shape()[:2]
        indices = [
            CheckIndex(n)(self.source(shape[self.pick([0, 1]) :], dtypes.int32, -n, n))
            for n in x.shape[:count]
        ]
        picked = Gather()(x, *indices)
        if self.rng.random() < 0.5 or example(picked.size) > LARGEST:
            return picked
        kind = self.pick(["set", "add", "maximum"])
        return self.inexact(Scatter(kind)(x, self.source(picked.shape, x.dtype), *indices))

    def product(self, x):
        if x.ndim < 2:
            return None
        batch = [size if self.rng.random() < 0.5 else 1 for size in x.shape[self.pick([0, 1, 9]) : -2]]
        if self.rng.random() < 0.7:
            return self.inexact(Matmul()(x, self.source((*batch, x.shape[-1], self.size()), x.dtype)))
        return self.inexact(Matmul()(self.source((*batch, self.size(), x.shape[-2]), x.dtype), x))

    def window(self, x):
        rank = x.ndim - 2
        size, stride, dilation = (
            tuple(self.pick(choices) for _ in range(rank))
            for choices in ([1, 2, 3, 3, 4], [1, 1, 2, 3], [1, 1, 1, 2])
        )
        window = Window(
            size, stride, dilation, tuple(map(tuple, self.rng.integers(0, 3, (rank, 2)).tolist()))
        )
        fits = (
            rank > 0
            and example(x.size) < 20_000
            and all(map(operator.ge, window.padded(x.shape), window.span))
        )
        return window if fits else None

    def convolve(self, x):
        if x.ndim < 3 or x.dtype.kind == "b" or not (window := self.window(x)):
            return None
        channels = x.shape[1]
        groups = self.pick([1] + [n for n in (2, channels) if type(n) is int and n and same(channels % n, 0)])
        weight = self.source((groups * self.pick([1, 1, 3, 20]), channels // groups, *window.size), x.dtype)
        conv = Conv(window, groups)
        y = self.source(conv(x, weight).shape, x.dtype)
        adjoints = [ConvTranspose(conv, x.shape[2:])(y, weight), ConvWeightGradient(conv)(x, y)]
        return self.inexact(self.pick([conv(x, weight), conv(x, weight), *adjoints]))

    def pool(self, x):
        if x.ndim < 3 or not x.size or not (window := self.window(x)):
            return None
        options = [Pool("add", window)(x), fold(unfold(x, window), window, x.shape)]
        options.append(elementwise.MAXIMUM(Pool("maximum", window)(x), 0))  # a window of padding gives -inf
        if x not in self.rounded:
            options.append(PoolArgMax(window)(x))
        return self.inexact(self.pick(options))

    def compare(self, got, want, sizes=()):
        """Bit for bit, unless rounding is the device's choice: then within the precision of the inputs."""
        for node, mine, theirs in zip(self.graph.outputs, got, want, strict=True):
            mine, theirs = mine.array, theirs.array
            assert (
                (mine.shape, mine.dtype)
                == (theirs.shape, theirs.dtype)
                == (resolved(node.shape, sizes), node.dtype)
            )
            if dtypes.is_float(node.dtype):
                mine, theirs = mine.astype(float), theirs.astype(float)
            if node in self.rounded:
                precision = {2: 2e-2, 4: 1e-4, 8: 1e-11}[node.dtype.itemsize]
                scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
                np.testing.assert_allclose(mine, theirs, rtol=0, atol=precision * scale)
            else:
                np.testing.assert_array_equal(mine, theirs)
                np.testing.assert_array_equal(np.signbit(mine[mine == 0]), np.signbit(theirs[theirs == 0]))
