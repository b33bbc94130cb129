"""Graphs with symbolic sizes, each of which stands for a family of graphs of fixed sizes."""

import math
from contextlib import suppress

import numpy as np

from tests.backends.random_graphs import LARGEST, RandomGraph, quarters
from treadle._backends import Plans, buffer_class, reference
from treadle._backends.plans import Planned
from treadle._errors import BoundsError, ShapeError
from treadle._graph import dtypes
from treadle._graph.elementwise import ABS, REMAINDER, cast
from treadle._graph.graph import Graph
from treadle._graph.indexing import CheckIndex
from treadle._graph.movement import positions
from treadle._graph.node import constant, placeholder
from treadle._graph.reduction import Reduce
from treadle._graph.sizes import SMALLEST, Symbols, evaluator, example, resolved, sizes_in
from treadle._graph.walk import topological
from treadle._storage import Buffer

EDGES = [0, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 70]
"""Either side of each vector, tile and panel."""
BLOCKS = [255, 256, 257, 511, 512, 513, 1024, 2049, 4096, 4097, 16_383, 16_384, 16_385, 32_768, 40_000]


class RandomFamily(RandomGraph):
    """Its `sizes` are the example's, and then others for which it is a valid graph."""

    def __init__(self, seed, count=6):
        self.rng, self.ranges = np.random.default_rng([seed, 1]), []
        self.symbols = Symbols()
        with self.symbols.used():
            self.varying = [self.symbols.new(self.pick(EDGES[2:])) for _ in range(3)]
            super().__init__(seed)
        self.close()
        self.sizes = [tuple(self.symbols.examples)]
        for _ in range(30 * count):
            # Most keep some sizes of the one before, and some make two sizes equal.
            drawn = [self.pick(BLOCKS if self.rng.random() < 0.15 else EDGES) for _ in self.varying]
            sizes = tuple(
                self.pick([new, new, old, drawn[0]]) for new, old in zip(drawn, self.sizes[-1], strict=True)
            )
            wanted = self.admits(sizes) or len(self.sizes) % 3 == 2
            if wanted and sizes not in self.sizes and len(self.sizes) < count and self.is_valid(sizes):
                self.sizes.append(sizes)

    def close(self):
        graph = self.graph
        self.general = Graph(graph.inputs, graph.outputs, graph.overwrites, self.symbols).at_rest()
        self._guards = evaluator(list(self.symbols.guards))

    def size(self):
        a, b = self.pick(self.varying), self.pick(self.varying)
        return self.pick(
            [a, a, a, a, super().size(), super().size(), self.pick([a + 1, 2 * a, a + b, a - 1, a // 2])]
        )

    def partner(self, x):
        if x.dtype in (dtypes.float32, dtypes.int64) and self.rng.random() < 0.1:
            return constant(self.pick(self.varying) % 7, x.dtype)
        return super().partner(x)

    def region(self, shape):
        """Some bounds lie beyond the end at some sizes."""
        return tuple(span[: self.pick([None, None, 9, 300])] for span in super().region(shape))

    def move(self, x):
        """Often followed by a sum, whose bits show any change of layout."""
        moved = super().move(x)
        if self.rng.random() < 0.5 or not dtypes.is_float(x.dtype) or not x.size:
            return moved
        axes = tuple(range(moved.ndim))[self.pick([0, 0, 1]) :][: self.pick([1, 9])]
        self.nodes.append(total := Reduce("add", axes)(ABS(moved)))
        self.final.add(self.inexact(total))
        return moved

    def place(self, size):
        return self.pick([0, 1, size // 2, -1, -3]) if example(size) > 1 else 0

    def leaf(self, shape, dtype, low, high):
        if dtypes.is_float(dtype) and shape and self.rng.random() < 0.2:  # which only fixed sizes can fold
            pattern = sum(
                (positions(shape, axis) * (axis + 1) for axis in range(len(shape))), constant(0, dtypes.int64)
            )
            return cast(REMAINDER(pattern, 5), dtype)
        if not sizes_in((shape, low, high)) and self.rng.random() < 0.3:
            return constant(quarters(self.rng, shape, dtype, low, high), dtype)
        self.ranges.append((low, high))
        self.inputs.append(placeholder(shape, dtype))
        return self.inputs[-1]

    def admits(self, sizes):
        return min(sizes) >= SMALLEST and self._guards(sizes) is not None

    def is_valid(self, sizes):
        with suppress(BoundsError, ShapeError, ZeroDivisionError):
            graph = self.member(sizes)
            nodes = topological([*graph.inputs, *graph.outputs])
            shapes = [resolved(x.shape, sizes) for x in self.graph.outputs]
            return (
                shapes == [x.shape for x in graph.outputs]
                and all(
                    min(x.shape, default=0) >= 0 and math.prod(filter(None, x.shape)) <= 2 * LARGEST
                    for x in nodes
                )
                and all(low < high for low, high in resolved(tuple(self.ranges), sizes))
            )
        return False

    def member(self, sizes):
        """The graph at these sizes. Its shapes are inferred anew."""
        new = {x: placeholder(resolved(x.shape, sizes), x.dtype) for x in self.graph.inputs}
        for node in topological(self.graph.outputs, set(new)):
            if node not in new:
                operation = resolved(node.operation, sizes)
                new[node] = node if node.buffer else operation(*[new[x] for x in node.inputs])
        graph = self.graph
        return Graph([new[x] for x in graph.inputs], [new[x] for x in graph.outputs], graph.overwrites)

    def arrays(self, sizes):
        """Inputs whose sums are exact, and inputs whose sums show their order."""
        rng, ranges = np.random.default_rng(sizes), resolved(tuple(self.ranges), sizes)
        exact = [
            quarters(rng, resolved(x.shape, sizes), x.dtype, *bounds)
            for x, bounds in zip(self.inputs, ranges, strict=True)
        ]
        return exact, [
            (x + rng.random(x.shape)).astype(x.dtype) if dtypes.is_float(x.dtype) else x for x in exact
        ]


class Family(RandomFamily):
    """`build(source, *sizes)` gives the outputs. An output `(node, input)` overwrites that input."""

    def __init__(self, build, sizes):
        self.rng, self.ranges, self.inputs, self.sizes = np.random.default_rng(0), [], [], sizes
        self.dtype, self.symbols = dtypes.float32, Symbols()
        with self.symbols.used():
            outputs = build(self.given, *map(self.symbols.new, sizes[0]))
        overwrites = {n: self.inputs.index(x[1]) for n, x in enumerate(outputs) if isinstance(x, tuple)}
        self.graph = Graph(self.inputs, [x[0] if isinstance(x, tuple) else x for x in outputs], overwrites)
        self.rounded = {x for x in self.graph.outputs if dtypes.is_float(x.dtype)}
        self.close()

    def given(self, *shape, below=None):
        """Floats, or indices `below` a size."""
        self.ranges.append((-8, 9) if below is None else (-below, below))
        self.inputs.append(placeholder(shape, self.dtype if below is None else dtypes.int32))
        return self.inputs[-1] if below is None else CheckIndex(below)(self.inputs[-1])


def run(executable, arrays, device="cpu"):
    home = buffer_class(device)
    return executable.run([home.like(Buffer(np.array(x, order="C"))) for x in arrays])


def bits(outputs):
    """Which of two NaNs an instruction passes on is not promised."""
    arrays = [x.array for x in outputs]
    return [(x.shape, np.where(x != x, x.dtype.type(0), x).tobytes(), (x != x).tobytes()) for x in arrays]


def check(family, device="cpu"):
    """Each road to a plan must give the bits of a plan for just those sizes. Gives the general plan."""
    forwards, backwards, of_form = Planned(family.general, device), Planned(family.general, device), Plans(4)
    admitted = list(filter(family.admits, family.sizes))
    for sizes in admitted[::-1]:
        backwards.at(sizes)
    for sizes in family.sizes:
        graph, (exact, rough) = family.member(sizes), family.arrays(sizes)
        fixed = Planned(graph, device).at()
        wanted = run(reference.build(graph).bind(()), exact)
        family.compare(run(fixed, exact, device), wanted, sizes)
        roads = {"form": of_form.get(graph, device).at()}
        if sizes in admitted:
            roads |= {"forwards": forwards.at(sizes), "backwards": backwards.at(sizes)}
        own = bits(run(fixed, rough, device))
        for road, executable in roads.items():
            family.compare(run(executable, exact, device), wanted, sizes)
            assert bits(run(executable, rough, device)) == own, (road, sizes)
    return forwards
