"""The matrix product."""

from treadle._errors import ShapeError
from treadle._graph.absorbing import Absorbing
from treadle._graph.complex_numbers import conjugate
from treadle._graph.elementwise import widen
from treadle._graph.movement import Transpose, is_shared, merged, reshape, together
from treadle._graph.node import Gradients, Node, Operation, Signature
from treadle._graph.shapes import broadcast_shapes, common_dtype
from treadle._records import record


@record
class Matmul(Operation):
    """`a @ b` for operands of two or more axes. The leading axes broadcast."""

    absorbing: Absorbing | None = None
    """If given, the zeros of both operands absorb in the gradient."""
    costly = True

    def infer(self, a: Node, b: Node) -> Signature:
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(
                f"matmul: shapes {a.shape} and {b.shape} do not fit: "
                "the last axis of the first must match the second to last of the second"
            )
        try:
            batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
        except ShapeError:
            raise ShapeError(
                f"matmul: the leading axes of {a.shape} and {b.shape} do not broadcast"
            ) from None
        return (*batch, a.shape[-2], b.shape[-1]), common_dtype("matmul", [a, b])

    def gradient(self, g: Node, result: Node, a: Node, b: Node) -> Gradients:
        if a.shape[:-2] != b.shape[:-2]:  # products are summed over a broadcast, and round only after that
            g, a, b = map(widen, (g, a, b))
        times = Matmul("both") if self.absorbing else self
        for_a = times(g, swap(conjugate(b)))
        if b.ndim == 2 and a.size and g.size:  # one long product, instead of a sum of many short ones
            a, g = (reshape(x, (x.size // x.shape[-1], x.shape[-1])) for x in (a, g))
        return for_a, times(swap(conjugate(a)), g)

    def batch(self, a: Node, b: Node) -> Node:
        if is_shared(b) and b.ndim == 3:  # one long product, with the rows of all examples
            return self(a, merged(b))
        if is_shared(a) and a.ndim == 3 and self.absorbing != "left":
            return swap(self(swap(b), swap(merged(a))))
        return self(*together(a, b))


def swap(x: Node) -> Node:
    """Transpose the last two axes."""
    return Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))(x)
