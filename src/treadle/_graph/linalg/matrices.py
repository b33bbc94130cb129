"""The notation of the derivatives."""

from treadle._graph.complex_numbers import conjugate, real
from treadle._graph.elementwise import EQUAL, LESS_EQUAL, cast, where
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import narrow, positions, reshape
from treadle._graph.node import Node
from treadle._graph.reduction import total
from treadle._graph.sizes import counted


def times(first: Node, *others: Node) -> Node:
    for other in others:
        first = Matmul()(first, other)
    return first


def adjoint(a: Node) -> Node:
    return swap(conjugate(a))


def hermitian_part(a: Node) -> Node:
    return (a + adjoint(a)) * 0.5


def real_part(a: Node) -> Node:
    """In the same dtype."""
    return cast(real(a), a.dtype)


def _places(a: Node) -> tuple[Node, Node]:
    return positions(a.shape[-2:], 0), positions(a.shape[-2:], 1)


def on_diagonal(a: Node) -> Node:
    return EQUAL(*_places(a))


def triangle(a: Node, upper: bool, strict: bool = False) -> Node:
    """With zeros elsewhere, and if `strict` on the diagonal too."""
    row, column = _places(a)
    first, second = (row, column) if upper else (column, row)
    return where(first < second if strict else LESS_EQUAL(first, second), a, 0)


def diagonal(a: Node) -> Node:
    """Of a square matrix, as a row."""
    return total(where(on_diagonal(a), a, 0), (a.ndim - 2,))


def as_row(x: Node) -> Node:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_scale(x: Node) -> Node:
    """A number for each matrix, ready to multiply it."""
    return reshape(x, (*x.shape, 1, 1))


def columns(a: Node, count: int) -> tuple[Node, Node]:
    """The first so many, and the rest."""
    return narrow(a, a.ndim - 1, counted(0, count)), narrow(
        a, a.ndim - 1, counted(count, a.shape[-1] - count)
    )


def turned(g: Node, basis: Node, count: int) -> tuple[Node, Node]:
    """The cotangent of a basis's first columns, and those columns. The rest move only to stay orthogonal."""
    (for_first, for_rest), (first, rest) = columns(g, count), columns(basis, count)
    return for_first - times(rest, times(adjoint(for_rest), first)), first
