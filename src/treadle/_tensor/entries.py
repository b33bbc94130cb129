"""The tape: what was computed from leaves, kept apart from the value graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from treadle._graph.node import Node

if TYPE_CHECKING:
    from treadle._tensor import hooks
    from treadle._tensor.tensor import Tensor

Parents = Sequence["Entry | None"]
Pull = Callable[[Any], Sequence[Any]]


class Entry:
    """One call. `pull` maps the cotangent of its result to those of its parents, until it is freed."""

    __slots__ = ("hooks", "parents", "pull")

    def __init__(self, parents: Parents, pull: Pull | None) -> None:
        self.parents, self.pull = parents, pull
        self.hooks: hooks.Hooks | None = None

    @property
    def inputs(self) -> list[Entry]:
        return [parent for parent in self.parents if parent is not None]

    def free(self) -> None:
        self.parents, self.pull = (), None

    @property
    def spent(self) -> bool:
        """Whether this entry, or all that is right under it, has been freed."""
        return self.pull is None or (bool(self.parents) and all(x.pull is None for x in self.inputs))


class Leaf(Entry):
    """One use of a tensor that requires a gradient."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__((), _nothing)
        self.tensor = tensor

    def free(self) -> None:
        pass


def _nothing(cotangent: Any) -> Sequence[Any]:
    return ()


FREED = Entry((), None)


class Primitive(Entry):
    __slots__ = ("inputs_then", "operation", "result")

    def __init__(self, parents: Parents, result: Node) -> None:
        super().__init__(parents, _nothing)
        # Evaluation clears a node's recipe, so the entry keeps its own.
        self.operation, self.inputs_then, self.result = result.operation, result.inputs, result

    def free(self) -> None:
        if self.pull is not None:
            super().free()
            del self.inputs_then, self.result


def record(parents: Parents, result: Node) -> Entry:
    """The entry for a pending node. Calls on nothing but freed history keep none of their own."""
    if all(parent is None or parent.spent for parent in parents):
        return FREED
    return Primitive(parents, result)


def relayed(source: Entry | None) -> Entry | None:
    """For a copy or a view that changes nothing. A hook on it must see its own gradient alone."""
    return source if source is None or type(source) is Leaf else Entry([source], _same)


def _same(cotangent: Any) -> Sequence[Any]:
    return [cotangent]


def record_results(
    parents: Parents, count: int, pull: Callable[[dict[int, Tensor]], Sequence[Any]]
) -> list[Entry]:
    """Entries for the results of one call. `pull` gets, by position, those cotangents that exist."""
    joint = Entry(parents, pull)
    return [Entry([joint], lambda g, number=number: [{number: g}]) for number in range(count)]  # type: ignore[misc]
