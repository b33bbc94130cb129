"""Steps: the units of a plan, each of which becomes one kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from treadle._compiler.terms import Term, rewrite
from treadle._compiler.views import Storage, View
from treadle._graph.node import Operation, Shape
from treadle._graph.walk import topological

Kind = Literal[
    "map",
    "row",
    "reduce",
    "gemm",
    "winograd",
    "tiles",
    "taps",
    "chain",
    "window",
    "scatter",
    "scan",
    "forest",
    "blas",
    "merge",
    "host",
    "loop",
    "relay",
]


class Store(NamedTuple):
    view: View
    term: Term


@dataclass(frozen=True, eq=False)
class Step:
    """Compute terms at each point of `shape`, and store them.

    "row" and "reduce" steps fold their last axis: the first with vectors along that axis, the second with
    vectors across it. Kinds after those compute a *core* `operation` of their `operands`, which the terms
    then refine as its epilogue.
    """

    kind: Kind
    shape: Shape
    stores: tuple[Store, ...]
    operation: Operation | None = None
    operands: tuple[View, ...] = ()
    flops: int = field(default=0, kw_only=True)

    @cached_property
    def terms(self) -> list[Term]:
        return topological(store.term for store in self.stores)

    @cached_property
    def loads(self) -> list[View]:
        """Every view that the step reads."""
        found = [term.view for term in self.terms if term.view is not None]
        return [x for x in (*found, *self.operands) if x.storage is not None]

    @cached_property
    def reads(self) -> set[Storage]:
        return {x.storage for x in self.loads if x.storage}

    @cached_property
    def writes(self) -> list[Storage]:
        return [store.view.storage for store in self.stores if store.view.storage]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes_read(self) -> int:
        return _bytes(self.loads)

    @property
    def bytes_written(self) -> int:
        return _bytes([store.view for store in self.stores])

    @property
    def folds(self) -> bool:
        return self.kind in ("row", "reduce")

    @property
    def in_python(self) -> bool:
        """Whether Python may have to run it, between two native calls."""
        return self.kind in ("host", "loop")

    @property
    def can_fail(self) -> bool:
        """Whether the run may end here: at a bad index, an error in Python, or Ctrl-C in a loop."""
        return self.in_python or self.kind == "relay" or any(term.kind == "check" for term in self.terms)

    @property
    def copies(self) -> bool:
        return self.kind == "map" and len(self.stores) == 1 and self.stores[0].term.kind == "load"

    def moved(self, move: Callable[[View], View]) -> Step:
        """The same work over another arrangement of its points."""
        terms = rewrite([store.term for store in self.stores], move)
        stores = tuple(Store(move(store.view), term) for store, term in zip(self.stores, terms, strict=True))
        return replace(self, shape=stores[0].view.shape, stores=stores)


def _bytes(views: list[View]) -> int:
    return sum(min(x.footprint, x.storage.size) * x.storage.dtype.itemsize for x in set(views) if x.storage)
