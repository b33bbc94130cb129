"""A Python function as a step of a graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from treadle._graph.dtypes import DType
from treadle._graph.movement import aligned, spread
from treadle._graph.node import Node, Operation, Shape, Signature
from treadle._records import record


@record
class HostCall(Operation):
    """`function` maps read-only NumPy arrays to an array of `shape`. It must depend on nothing else."""

    function: Callable[..., Any]
    shape: Shape
    dtype: DType
    pointwise: bool = False
    """Whether it broadcasts its inputs and treats each element alone, so that a part can be computed."""

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return not self.pointwise

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return not self.pointwise

    def infer(self, *inputs: Node) -> Signature:
        return self.shape, self.dtype

    def batch(self, *inputs: Node) -> Node | None:
        if not self.pointwise:
            return None
        inputs = tuple([aligned(x, len(self.shape)) for x in spread(*inputs)])
        return replace(self, shape=(inputs[0].shape[0], *self.shape))(*inputs)
