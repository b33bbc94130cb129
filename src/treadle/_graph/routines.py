"""Factorizations and transforms: host steps of our own, which have shape rules and derivatives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle._graph.composite import Composite
from treadle._graph.host import HostCall
from treadle._graph.movement import together
from treadle._graph.node import Node
from treadle._storage import Array


@dataclass(frozen=True)
class Routine(Composite):
    """NumPy computes it over the last axes of its operands. The axes before those are a batch."""

    caller: str
    """The public function that it serves, which errors name."""

    costly = True

    @property
    def name(self) -> str:
        return self.caller

    def compute(self, *arrays: Any, **_: Any) -> Array:
        raise NotImplementedError

    def expand(self, *inputs: Node) -> Node:
        return HostCall(_Computing(self), *self.infer(*inputs))(*inputs)

    def batch(self, *inputs: Node) -> Node:
        return self(*together(*inputs))


@dataclass(frozen=True)
class _Computing:
    """Unlike bound methods, those of equal routines are equal, and so share plans."""

    routine: Routine

    def __call__(self, *arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.routine.compute(*arrays)
