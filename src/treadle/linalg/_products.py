"""Products, powers and diagonals."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from treadle._errors import ArgumentError, ShapeError
from treadle._graph.linalg.solvers import Inverse
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.functions.arguments import Operand, as_axis, as_matrices, integer
from treadle._tensor.functions.primitives import moved, run, stretched, widened
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor
from treadle.linalg._operands import squares

__all__ = ["cross", "diagonal", "matrix_power", "multi_dot", "outer", "trace"]


def diagonal(x: Operand, /, *, offset: int = 0) -> Tensor:
    """That of each matrix. A positive `offset` is above the main one."""
    return tr.diagonal(as_matrices("diagonal", x), offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    return tr.sum(tr.diagonal(as_matrices("trace", x), offset, -2, -1), -1, dtype)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The outer product of two vectors."""
    a, b = promote("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer: shapes {a.shape} and {b.shape} are not both vectors; tr.outer flattens")
    return tr.outer(a, b)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along an axis. The other axes broadcast."""
    operands = promote("cross", x1, x2)
    a, b = (moved(widened(x), [as_axis("cross", axis, x.ndim)], x.ndim - 1) for x in operands)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ShapeError(f"cross: axis {axis} has sizes {a.shape[-1]} and {b.shape[-1]}, but must have 3")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return cast(tr.stack(parts, axis=axis), operands[0].dtype)


def multi_dot(arrays: Sequence[Operand], /) -> Tensor:
    """The product of matrices, in the order that takes least work. The first and last may be vectors."""
    if not isinstance(arrays, list | tuple) or len(arrays) < 2:
        raise ArgumentError("multi_dot: needs a list of at least two matrices")
    factors = promote("multi_dot", *arrays)
    shapes = [x.shape for x in factors]
    if {len(shapes[0]), len(shapes[-1])} - {1, 2} or any(len(shape) != 2 for shape in shapes[1:-1]):
        raise ShapeError(f"multi_dot: shapes {shapes} are not matrices, with vectors only at the ends")
    if any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        raise ShapeError(f"multi_dot: shapes {shapes} do not fit: each one's columns are the next one's rows")
    edges = [math.prod(shapes[0][:-1]), *[shape[0] for shape in shapes[1:]], math.prod(shapes[-1][1:])]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The work for the product of those factors, and where its last step parts them."""
        options = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + edges[start] * edges[cut] * edges[stop], cut)
            for cut in range(start + 1, stop)
        ]
        return min(options, key=lambda option: option[0], default=(0, 0))

    def product(start: int, stop: int) -> Tensor:
        if stop - start == 1:
            return factors[start]
        cut = cheapest(start, stop)[1]
        return tr.matmul(product(start, cut), product(cut, stop))

    return product(0, len(factors))


def matrix_power(x: Operand, n: int, /) -> Tensor:
    """Each matrix times itself `n` times. A negative power is one of the inverse."""
    n, a = int(integer("matrix_power", "n", n)), asarray(x)
    inexact, dtype = squares("matrix_power", a)
    a, dtype = (run(Inverse("matrix_power"), inexact), dtype) if n < 0 else (widened(a), a.dtype)
    result = alias(a) if n else stretched(tr.eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return cast(result, dtype)
