"""Decision trees."""

from typing import Literal

from treadle._graph.composite import Composite
from treadle._graph.dtypes import int64
from treadle._graph.elementwise import cast, where
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.movement import Iota, broadcast, full, positions, reshape
from treadle._graph.node import Gradients, Node, Signature, constant
from treadle._records import record

Aggregate = Literal["add", "minimum", "maximum"]
UNSCORED: dict[Aggregate, float] = {"add": -0.0, "minimum": float("inf"), "maximum": -float("inf")}
THRESHOLD, COLUMN, LOW, HIGH = range(4)
"""The words of a node. It leads to its HIGH child if the row's key in the COLUMN is above the THRESHOLD."""
ABREAST = 8
"""The number of trees is a multiple of this."""


@record
class Forest(Composite):
    """Each row of integer `keys` descends from every root to a leaf, whose weights go into the row's targets.

    `nodes` starts with the leaves, which are their own children. Children and roots count from the first node
    after those, so leaves are negative. A leaf's run of `targets` and `weights` lies between two of `starts`.
    The weights are combined in order, from `UNSCORED`. Kernels trust all these tables.
    """

    kind: Aggregate
    width: int
    depth: int
    """Of the deepest leaf."""
    longest: int
    """Of the leaves' runs."""
    costly = True

    def infer(
        self, keys: Node, nodes: Node, roots: Node, starts: Node, targets: Node, weights: Node
    ) -> Signature:
        return (keys.shape[0], self.width), weights.dtype

    def gradient(self, *values: Node) -> Gradients:
        return [None] * 6

    def expand(
        self, keys: Node, nodes: Node, roots: Node, starts: Node, targets: Node, weights: Node
    ) -> Node:
        def read(table: Node, *places: Node | int) -> Node:
            return Gather()(
                table, *[cast(x, int64) if isinstance(x, Node) else constant(x, int64) for x in places]
            )

        shape, leaves = (keys.shape[0], roots.size, 1), starts.size - 1
        row, at = positions(shape, 0), broadcast(reshape(roots, (roots.size, 1)), shape) + leaves
        for _ in range(self.depth):
            high = read(keys, row, read(nodes, at, COLUMN)) > read(nodes, at, THRESHOLD)
            at = read(nodes, at, cast(high, int64) + LOW) + leaves
        entry = read(starts, at) + cast(Iota(self.longest)(), starts.dtype)
        inside = entry < read(starts, at + 1)
        entry = where(inside, entry, 0)
        scores = where(inside, read(weights, entry), UNSCORED[self.kind])
        unscored = full((keys.shape[0], self.width), UNSCORED[self.kind], weights.dtype)
        return Scatter(self.kind)(unscored, scores, row, cast(read(targets, entry), int64))
