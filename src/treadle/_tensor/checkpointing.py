"""`checkpoint`: computing a function again for its gradient, instead of keeping what it made on the way."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from treadle._errors import GradientError
from treadle._graph.movement import After
from treadle._graph.node import Node, placeholder
from treadle._graph.walk import substitute, topological
from treadle._tensor import hooks, trees, views
from treadle._tensor.entries import Leaf
from treadle._tensor.functions.arguments import check_functions
from treadle._tensor.handles import alias
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.nesting import Transform
from treadle._tensor.recording import Recording
from treadle._tensor.tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Checkpoint(Transform, hooks.Unnoticed):
    """The inner tape holds placeholders, and so no values. Each pass gets its own copy of the graph."""

    subject = "a function under checkpoint"

    def __init__(self, arguments: Sequence[object]) -> None:
        super().__init__()
        self._passed = set(map(id, arguments))
        self._given: dict[Node, Node] = {}
        self._after: Node | None = None
        self._copies: dict[Node, Node] = {}
        """Of what lies under the values that were read in this pass, so that it is computed once."""
        self._made: list[weakref.ref[Tensor]] = []

    def stand_in(self, tensor: Tensor) -> Tensor:
        inner = self.enter(tensor, own=id(tensor) in self._passed or tensor._entry is not None)
        if inner._entry and not isinstance(source := self._sources[inner._entry][0], Leaf):
            hooks.refer(inner._entry, source)
        return inner

    def adopt(self, tensor: Tensor) -> None:
        self._made.append(weakref.ref(tensor))

    def argument_for(self, node: Node) -> Node:
        self._given[inner := placeholder(node.shape, node.dtype)] = node
        return inner

    @contextmanager
    def going_back(self, cotangents: Sequence[Node]) -> Iterator[None]:
        self._after = next((g for g in cotangents if g.size), None)
        try:
            yield
        finally:
            self._after = None
            self._copies.clear()

    def results_for(self, nodes: Sequence[Node], roles: Sequence[bool]) -> list[Node]:
        given = {inner: After()(x, self._after) if self._after else x for inner, x in self._given.items()}
        return substitute(nodes, {x: x for x in self.outside} | given | self._copies)

    def single(self, node: Node, deed: str) -> Node:
        order = topological([node], self._copies.keys() | self.outside)
        self._copies.update(zip(order, self.results_for(order, [True] * len(order)), strict=True))
        return self._copies[node]

    def run_outside(self, waiting: hooks.Hooks, gradient: Tensor) -> Tensor:
        if isinstance(self.outer, Recording) and self.outer.backward.cotangents:  # they have no values yet
            raise GradientError("a hook within a jitted function needs backward() inside that function too")
        gradient = alias(gradient)
        with changed(TRACE, self.outer):
            gradient = hooks.run(waiting, *self._outer([gradient], [True]))
        return self._inner(gradient, own=True)

    def finish(self) -> None:
        """Whatever the function made, and returned or kept, becomes a tensor of its caller."""
        made = [x._fresh() for alive in self._made if (x := alive()) is not None and x not in self._originals]
        if any(x._requires_grad for x in (*made, *self._originals)):
            raise GradientError("checkpoint: make a tensor that requires a gradient outside the function")
        order = topological([x._entry for x in made if x._entry], self._sources)
        used = {parent for entry in order for parent in entry.inputs}
        shared = {
            x: (self._originals[base][0], views.route_from_base(x), views.is_apart(x), x._place.refusal)
            for x in made
            if x._place and (base := views.base_of(x)) in self._originals
        }
        for x, outer in zip(made, self.leave(made), strict=True):
            # Some of its gradient may never leave the function, or one that is nested in it.
            if outer._entry and x._entry and (x._entry in used or x._entry.hooks is not None):
                hooks.refer(outer._entry, x._entry)
            x._node, x._entry, x._trace = outer._node, outer._entry, self.outer
            if self.outer:
                self.outer.adopt(x)
        for x, place in shared.items():
            views.share(x, *place)
        self._made.clear()
        self._copies.clear()


def checkpoint(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a function keep only its arguments for the backward pass, which computes the rest again.

    Its Python still runs once, so both passes have the same random numbers, and its writes are made once.
    """
    check_functions("checkpoint", function=function)

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not RECORDING.get():
            return function(*args, **kwargs)
        trace = _Checkpoint(trees.flatten((args, kwargs))[0])
        try:
            with trace.tracing():
                return function(*args, **kwargs)
        finally:
            trace.finish()

    vars(checkpointed)["_transformed"] = function
    return checkpointed
