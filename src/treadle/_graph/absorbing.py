"""Multiplication by a weight that may be zero, and must then read nothing."""

from typing import Literal

from treadle._graph.composite import Composite
from treadle._graph.elementwise import EQUAL, MULTIPLY, where
from treadle._graph.node import Gradients, Node, Signature
from treadle._records import record

Absorbing = Literal["left", "both"]
"""The operands whose zeros give zero with anything: with a NaN or an infinity too."""


@record
class AbsorbingMultiply(Composite):
    """In its gradient, a cotangent of zero reads nothing either."""

    absorbing: Absorbing
    exact = True

    def infer(self, a: Node, b: Node) -> Signature:
        return MULTIPLY.infer(a, b)

    def expand(self, a: Node, b: Node) -> Node:
        return where(EQUAL(a, 0) if self.absorbing == "left" else EQUAL(a, 0) | EQUAL(b, 0), 0, a * b)

    def gradient(self, g: Node, result: Node, a: Node, b: Node) -> Gradients:
        times = AbsorbingMultiply("both")
        return times(g, b), times(g, a)
