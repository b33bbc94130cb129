"""Limits on work that is left for later: how long it gets, what it keeps alive, and what it may break."""

from __future__ import annotations

import weakref
from collections import Counter
from contextlib import suppress

from treadle import _settings
from treadle._graph.movement import Update
from treadle._graph.node import LARGE, SIZED, Node
from treadle._graph.reduction import Reduce
from treadle._graph.walk import topological
from treadle._system import engine_lock
from treadle._tensor.evaluation import evaluate
from treadle._tensor.keeping import shared_nodes

MOST_BACKLOG = 256
MOST_HELD = 1 << 25
"""In bytes. Each time pending work has taken hold of this many more, we look for any that only it holds."""
NODE_BYTES = 1 << 12
"""What reading would cost as much as looking at one node. It keeps the looking in proportion."""

_devices: dict[weakref.ref[Node], str] = {}
"""Of the pending nodes that tensors were made for."""
_taken = 0


def admit(node: Node, device: str) -> None:
    """Let a new node wait, unless too much hangs on it or on the others that wait."""
    global _taken
    if node.buffer or node.backlog >= SIZED:
        return None
    if node.backlog > MOST_BACKLOG:
        # Storing a large value is a last resort, but writes into one are cheap to apply.
        most = MOST_BACKLOG * (1 if node.nbytes < LARGE or isinstance(node.operation, Update) else 16)
        if node.backlog > most and _measured_again(node) > most // 2:
            return evaluate([node], device)
    _devices.setdefault(weakref.ref(node, _discard), device)
    for source in node.inputs:
        if source.buffer and not source.counted:
            source.counted = True
            _taken += source.buffer.nbytes
    if _taken > len(_devices) * NODE_BYTES and _taken > min(
        MOST_HELD, _settings.current().memory_limit // 16
    ):
        _taken = 0
        for holder, home in _holders():
            with suppress(Exception):  # it stays pending, and fails again for whoever reads it
                evaluate([holder], home)
    return None


def _discard(reference: weakref.ref[Node]) -> None:
    _devices.pop(reference, None)


def _measured_again(root: Node) -> float:
    """Nodes under it may have been evaluated since they were counted."""
    for node in topological([root]):
        if node.inputs:
            node.backlog = 1 + max([source.backlog for source in node.inputs])
    return root.backlog


def _holders() -> list[tuple[Node, str]]:
    """The results that someone waits for, and that are much smaller than what only they keep alive."""
    with engine_lock:
        order = topological(_waiting())
        shared = shared_nodes(order)
        uses = Counter(source for node in order for source in node.inputs)
        held: dict[Node, float] = {}
        found = []
        for node in order:
            size = node.nbytes if node.buffer else sum([held[x] / uses[x] for x in node.inputs])
            held[node] = 0 if node in shared else size
            if (
                node in shared
                and size > 2 * node.nbytes
                and (device := _devices.pop(weakref.ref(node), None))
            ):
                found.append((node, device))
    return found


def _waiting() -> list[Node]:
    nodes = []
    for reference in _devices.copy():
        if (node := reference()) is None or node.buffer:
            _discard(reference)
        else:
            nodes.append(node)
    return nodes


def check(root: Node, device: str) -> None:
    """Raise now whatever evaluating `root` would, before a tensor gives up its value for it."""
    order = topological([root])
    risks = [node for node in order if node.operation.can_fail and node.doubtful]
    evaluate([x if x.nbytes < LARGE else Reduce("maximum", tuple(range(x.ndim)))(x) for x in risks], device)
    for node in order:
        node.doubtful = False
