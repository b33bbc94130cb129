"""Which of the values under a result an evaluation stores as well, because someone may ask for them next."""

import weakref
from collections import Counter
from collections.abc import Container, Sequence

from treadle import _settings
from treadle._graph.loops import Loop, Result
from treadle._graph.movement import Iota, Movement, Slice
from treadle._graph.node import LARGE, Node
from treadle._storage import other_holders

KEEP_COST = 8
"""Recomputing this many elementwise operations costs about as much as storing their result."""

_results: weakref.WeakKeyDictionary[Node, weakref.WeakKeyDictionary[Node, None]] = weakref.WeakKeyDictionary()


def made_together(nodes: Sequence[Node]) -> None:
    """Note the results of a loop, so that asking for one does not cost another run for the next."""
    for node in nodes:
        if isinstance(node.operation, Result):
            _results.setdefault(node.inputs[0], weakref.WeakKeyDictionary())[node] = None


def siblings(order: list[Node]) -> list[Node]:
    """The other results of the loops in `order` that someone still holds."""
    if not _results:
        return []
    inside = set(order)
    found = [x for node in order if type(node.operation) is Loop for x in _results.get(node, ())]
    return [x for x in found if x not in inside and x.buffer is None]


def shared_nodes(order: list[Node]) -> set[Node]:
    """The nodes that something other than `order` and its members refers to."""
    uses = Counter(id(source) for node in order for source in node.inputs)
    return {node for node, count in zip(order, other_holders(order), strict=True) if count > uses[id(node)]}


def worth_keeping(
    order: list[Node], shared: set[Node], roots: list[Node], known: Container[Node] = ()
) -> list[Node]:
    """The shared nodes that would be costly to compute again, given the roots and each other."""
    kept: list[Node] = []
    cost = dict.fromkeys(roots, 0)
    if not any(node.inputs and node not in cost for node in shared):
        return []
    # The size of the largest value under each node that was read, and that was costly to compute.
    read: dict[Node, int] = {}
    earned: dict[Node, int] = {}
    whole: set[Node] = set()
    for node in order:
        if node in cost or node in known or not node.inputs:
            cost[node], read[node], earned[node] = 0, 0 if isinstance(node.operation, Iota) else node.size, 0
            continue
        operation = node.operation
        own = KEEP_COST if operation.costly else 0 if isinstance(operation, Movement) else 1
        cost[node] = own + max([cost[source] for source in node.inputs])
        read[node] = max([read[source] for source in node.inputs])
        earned[node] = node.size if operation.costly else max([earned[source] for source in node.inputs])
        if node.written and node in shared and node.nbytes < LARGE and read[node] >= node.size:
            kept.append(node)  # or `p -= step` would pile up, and no two iterations would have one graph
            cost[node], earned[node] = 0, 0
        if cost[node] < KEEP_COST or node not in shared or isinstance(operation, Loop):
            continue
        whole = whole or _needed_whole(order, roots)
        if earned[node] >= node.size:
            keep = node.nbytes < LARGE or node in whole
        else:  # elementwise work is cheap to do in part, once; and a draw is not worth a spill
            room = LARGE if read[node] >= node.size else min(LARGE, _settings.current().memory_limit // 4)
            keep = node.nbytes < room and (node in whole or node.passed_over)
            node.passed_over = True
        if keep and (operation.costly or node.size <= max(source.size for source in node.inputs)):
            kept.append(node)
            cost[node], read[node], earned[node] = 0, node.size, 0
    return kept


def _needed_whole(order: list[Node], roots: list[Node]) -> set[Node]:
    found = set(roots)
    for node in reversed(order):
        if node in found and not (isinstance(node.operation, Slice) and 2 * node.size <= node.inputs[0].size):
            found.update(node.inputs)
    return found
