"""Computing, once, whatever depends only on constants. Weights are packed this way."""

import weakref
from collections.abc import Callable, Hashable, Sequence

from treadle._compiler.operations import Contiguous
from treadle._graph.elementwise import Pointwise
from treadle._graph.graph import Graph
from treadle._graph.indexing import Gather
from treadle._graph.loops import Result
from treadle._graph.movement import Movement
from treadle._graph.node import SMALL, Node, stored
from treadle._graph.sizes import CURRENT
from treadle._graph.walk import rebuild, substitute, topological
from treadle._storage import Buffer

MOST_GROWTH = 8
ALWAYS_FOLD = 1 << 20

# Plans for other input shapes find their packed weights here, for as long as any plan holds them.
_folded: weakref.WeakValueDictionary[Hashable, Buffer] = weakref.WeakValueDictionary()


def fold_constants(
    outputs: Sequence[Node], run: Callable[[Graph], list[Buffer]], home: Hashable
) -> list[Node]:
    """`home` tells apart the memories in which `run` may leave its results."""
    if CURRENT.get() is not None:
        outputs = _with_tables(outputs)
    chosen = _worth_storing(topological(outputs), lambda node: node.traced)
    keys = {node: (home, Graph([], [node]).structure()) for node in chosen}
    buffers = {node: buffer for node in chosen if (buffer := _folded.get(keys[node]))}
    if missing := [node for node in chosen if node not in buffers]:
        for node, buffer in zip(missing, run(Graph([], missing)), strict=True):
            buffers[node] = _folded[keys[node]] = buffer
    return substitute(outputs, {node: stored(buffer) for node, buffer in buffers.items()})


def _worth_storing(order: Sequence[Node], varies: Callable[[Node], bool]) -> list[Node]:
    """The last nodes before those that vary."""
    wanted = {source for node in order if varies(node) for source in node.inputs}
    supply: dict[Node, int] = {}
    for node in order:
        supply[node] = node.size if node.buffer else max([supply[x] for x in node.inputs], default=0)
    widened = _widened_tables(order, varies)
    chosen = []
    for node in reversed(order):
        if node in wanted and node.inputs and not varies(node):
            # A view is free as it is, and a huge pattern is better made on the fly.
            huge = node.size > max(MOST_GROWTH * supply[node], ALWAYS_FOLD)
            stays = node in widened or (huge and not isinstance(node.operation, Result))
            if stays or isinstance(node.operation, Movement):
                wanted.update(node.inputs)
            else:
                chosen.append(node)
    return chosen


def _widened_tables(order: Sequence[Node], varies: Callable[[Node], bool]) -> set[Node]:
    """Elementwise work on narrower tables, that are only gathered from. It is done for those rows alone."""
    wider: set[Node] = set()
    for node in order:
        large = isinstance(node.operation, Pointwise) and not varies(node) and node.size > SMALL
        if large and any(x in wider or x.dtype.itemsize < node.dtype.itemsize for x in node.inputs):
            wider.add(node)
    for node in reversed(order):
        if node not in wider:
            wider.difference_update(node.inputs[isinstance(node.operation, Gather) :])
    return wider


def _with_tables(outputs: Sequence[Node]) -> list[Node]:
    """What fixed sizes would fold, such as a mask, is stored on each run: its layout can order a sum."""
    order = topological(outputs)
    tables = {x for x in _worth_storing(order, lambda node: node.fed) if x.traced and x.size != 1}
    is_table = (node in tables for node in order)  # `rebuild` visits nodes in this same order
    return rebuild(outputs, lambda node: Contiguous()(node) if next(is_table) else node)
