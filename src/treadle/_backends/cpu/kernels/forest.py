"""Decision trees. An item is a block of rows, which goes through all the trees a few at a time.

Each step of a descent waits for three loads in turn, so a row descends several trees abreast, without
branches, until it is at a leaf in them all. Vectors would be no faster: a gather is a load for each lane.
"""

import functools
import operator
from typing import Any, NamedTuple

from treadle import _settings
from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Value, intrinsic, minimum
from treadle._backends.cpu.launch import Chunk, Launch, code
from treadle._compiler.steps import Step
from treadle._graph.dtypes import DType, int64
from treadle._graph.forest import ABREAST, COLUMN, LOW, THRESHOLD, UNSCORED, Aggregate, Forest
from treadle._graph.sizes import ceiling, late

MOST_ROWS = 256
CACHED_NODES = 1 << 16
MOST_ROWS_UNCACHED = 4096
"""Each block of rows fetches a larger forest anew, so there a thread takes its share in one."""
USUAL_DEPTH = 16
WORDS = 4


class Sizes(NamedTuple):
    rows: Any
    block: Any
    columns: Any
    width: Any
    trees: Any
    leaves: Any


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    forest = step.operation
    assert isinstance(forest, Forest)
    (keys, nodes, roots, starts, _, _), (destination, result) = step.operands, step.stores[0]
    assert keys.storage is not None
    rows, columns = keys.shape
    block = _block(rows, nodes.shape[0], _settings.current().threads)
    sizes = Sizes(rows, block, columns, forest.width, roots.shape[0], starts.shape[0] - 1)
    arguments = [*sizes, *[word for x in (destination, *step.operands) for word in locate(x)]]
    cycles = rows * sizes.trees * 3 * (min(forest.depth, USUAL_DEPTH) + forest.longest)
    kernel = code(emit, target, forest.kind, keys.storage.dtype, result.dtype)
    return Launch(kernel, arguments, ceiling(rows, sizes.block), cycles)


@late
def _block(rows: int, nodes: int, threads: int) -> int:
    if nodes <= CACHED_NODES:
        return min(rows // (4 * threads) + 1, MOST_ROWS)
    return ceiling(rows or 1, threads * ceiling(rows or 1, threads * MOST_ROWS_UNCACHED))


def emit(builder: Builder, kind: Aggregate, word: DType, dtype: DType) -> None:
    frame = Chunk(builder)
    sizes, results = frame.words(Sizes), frame.address(dtype)
    keys, nodes, roots, starts, targets = (frame.address(word) for _ in range(5))
    weights, nodes, starts = frame.address(dtype), nodes + sizes.leaves * WORDS, starts + sizes.leaves

    def descend(row: Value, first_tree: Value) -> list[Value]:
        own = keys + row * sizes.columns
        places = [Variable(roots[first_tree + n].to(int64)) for n in range(ABREAST)]
        with builder.repeat(lambda: functools.reduce(operator.and_, [x.value for x in places]) >= 0):
            for place in places:
                node = nodes + place.value * WORDS
                high = own[node[COLUMN].to(int64)] > node[THRESHOLD]
                place.value = (node + LOW)[high.to(int64)].to(int64)
        return [x.value for x in places]

    for item in frame.items():
        first, last = item * sizes.block, minimum((item + 1) * sizes.block, sizes.rows)
        for place in builder.loop(first * sizes.width, last * sizes.width):
            results[place] = UNSCORED[kind]
        for first_tree in builder.loop(0, sizes.trees, ABREAST):
            for row in builder.loop(first, last):
                scores = results + row * sizes.width
                for leaf in descend(row, first_tree):
                    for entry in builder.loop(starts[leaf].to(int64), starts[leaf + 1].to(int64)):
                        score, weight = scores + targets[entry].to(int64), weights[entry]
                        score.store(
                            score.load() + weight if kind == "add" else intrinsic(kind, score.load(), weight)
                        )
