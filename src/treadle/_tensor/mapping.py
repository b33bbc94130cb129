"""`vmap`: a function of one example, traced once and rewritten for a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError, TraceError
from treadle._graph.batching import Batching
from treadle._graph.dtypes import bool_, uint64
from treadle._graph.elementwise import cast
from treadle._graph.movement import Iota
from treadle._graph.node import Node, placeholder
from treadle._tensor import routes, trees, views
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.arguments import as_axis, check_functions
from treadle._tensor.functions.manipulation import moveaxis
from treadle._tensor.functions.primitives import filled, moved
from treadle._tensor.nesting import Transform
from treadle._tensor.surroundings.chance import refusing_draws
from treadle._tensor.tensor import Tensor


class Mapped(Transform):
    """Arguments and results have the examples along their first axes."""

    subject = "a function under vmap"

    def __init__(self, count: int) -> None:
        super().__init__()
        self.batching = Batching(count, {}, self.outside)

    def argument_for(self, node: Node) -> Node:
        self.batching.batches[row := placeholder(node.shape[1:], node.dtype)] = node
        return row

    def results_for(self, nodes: Sequence[Node], roles: Sequence[bool]) -> list[Node]:
        pairs = zip(nodes, roles, strict=True)
        return [self.batching.stacked(x) if own else self.batching.summed(x) for x, own in pairs]

    def leave(self, results: Sequence[Tensor]) -> list[Tensor]:
        written = self.aliases.written
        for x in written:
            batch, own = self._originals[x]
            for y, (other, mapped) in self._originals.items():
                if own and y is not x and (mapped or y in written) and _overlap(batch, other):
                    raise TraceError(
                        f"{self.subject} cannot write to an argument that shares elements with another; "
                        "pass a copy()"
                    )
        return super().leave(results)

    def single(self, node: Node, deed: str) -> Node:
        if self.batching.varies(node):
            raise TraceError(f"{self.subject} is traced once, so where the examples differ it cannot {deed}")
        return node


def _overlap(x: Tensor, y: Tensor) -> bool:
    if not (x._place and y._place and (family := x._place.family) and family is y._place.family):
        return x is y
    there, here = views.route_from_base(x), views.route_from_base(y)
    if not routes.may_overlap(family.shape, there, here):
        return False
    if routes.takes_a_part(there + here):
        return True
    marks = routes.written(filled(family.shape, 0, bool_), there, filled(x._node.shape, 1, bool_))
    return bool(routes.read(marks, here).any())


class _Drawing(Mapped):
    """Each example has random numbers of its own, as each turn of a loop has."""

    def turn(self) -> tuple[Node, int] | None:
        count = self.batching.count
        example = self.argument_for(cast(Iota(count)(), uint64))
        around = super().turn()
        return (around[0] * count + example, around[1] * count) if around else (example, count)


def _axes(name: str, axes: Any, outline: trees.Outline) -> list[Any]:
    """One for each leaf. An axis or None may stand for a whole container."""
    if not isinstance(axes, tuple | list | dict):
        return [axes] * trees.count(outline)
    if outline is not None:
        keys = outline[1] or range(len(outline[2]))
        if set(axes if isinstance(axes, dict) else range(len(axes))) == set(keys):
            return [
                x for key, child in zip(keys, outline[2], strict=True) for x in _axes(name, axes[key], child)
            ]
    what = "positional arguments" if name == "in_axes" else "results"
    raise ArgumentError(f"vmap: {name} must be an axis, None, or nested like the {what}, but has {axes!r}")


def _count(batches: Sequence[Tensor]) -> int:
    if not batches:
        raise ArgumentError("vmap: no positional argument is mapped, so the number of examples is not known")
    counts = [x.shape[0] for x in batches]
    if any(count != counts[0] for count in counts):
        raise ShapeError(f"vmap: the mapped axes must have one size, but have {counts}")
    return counts[0]


def _batch(argument: Any, axis: Any) -> Tensor:
    if isinstance(argument, int | float | str) or callable(argument):
        raise ArgumentTypeError(
            f"vmap: a {type(argument).__name__} has no axis to map; give it None in in_axes"
        )
    x = asarray(argument)
    return moveaxis(x, as_axis("vmap", axis, x.ndim), 0)


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Make a function of one example take a batch, as one graph in which no loop goes over the examples.

    `in_axes` says where each positional argument has the examples, and `out_axes` where results get them.
    Either is an axis, None for what they share, or is nested like the arguments. Keywords are shared.
    """
    check_functions("vmap", function=function)

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, outline = trees.flatten(args)
        pairs = enumerate(zip(leaves, _axes("in_axes", in_axes, outline), strict=True))
        batches = {n: _batch(x, axis) for n, (x, axis) in pairs if axis is not None and x is not None}
        trace = _Drawing(_count(list(batches.values())))
        leaves = [trace.enter(batches[n]) if n in batches else x for n, x in enumerate(leaves)]
        with refusing_draws("vmap", "example", function, leaves, kwargs), trace.tracing():
            leaves, outline = trees.flatten(function(*trees.unflatten(outline, leaves), **kwargs))
            axes = _axes("out_axes", out_axes, outline)
            results = {n: asarray(x)._local() for n, x in enumerate(leaves) if x is not None}
        for n in results:
            if axes[n] is None:
                trace.single(results[n]._node, "give one result for None in out_axes; give it an axis")
        for n, x in zip(results, trace.leave(list(results.values())), strict=True):
            leaves[n] = x[0, ...] if axes[n] is None else moved(x, [0], as_axis("vmap", axes[n], x.ndim))
        return trees.unflatten(outline, leaves)

    vars(mapped)["_transformed"] = function
    return mapped
