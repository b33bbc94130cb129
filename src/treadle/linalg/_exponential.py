"""The exponential of a matrix: that of one which is halved until it is small, squared as often."""

import functools
import math
from collections.abc import Callable

from treadle._graph.dtypes import float64, int64, promote
from treadle._tensor import functions as tr
from treadle._tensor.autograd import custom_gradient
from treadle._tensor.control import while_loop
from treadle._tensor.conversion import cast
from treadle._tensor.functions.arguments import Operand
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.linalg._norms import matrix_norm
from treadle.linalg._operands import adjoint, squares

TERMS, STRIDE = 20, 4
"""Of the series: enough for float64 up to a norm of 1, and how many of them go between two products."""


def matrix_exp(x: Operand, /) -> Tensor:
    """The exponential of each matrix. It is computed in float64, since each squaring doubles the error."""
    a, dtype = squares("matrix_exp", x)
    a = cast(a, promote(a.dtype, float64))
    size = tr.maximum(*[matrix_norm(detached(a), order, keepdims=True) for order in (1, math.inf)])
    halvings = tr.where((size > 1) & (size < math.inf), tr.ceil(tr.log2(size)), 0)
    return cast(_exponential(a, halvings), dtype)


@custom_gradient
def _exponential(a: Tensor, halvings: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, None]]]:
    def pull(g: Tensor) -> tuple[Tensor, None]:
        """The derivative is a corner of another exponential. It is linear in `g`, whose size is no matter."""
        size, top = a.shape[-1], tr.concat([adjoint(a), g], axis=-1)
        blocks = tr.concat([top, tr.concat([tr.zeros_like(g), adjoint(a)], axis=-1)], axis=-2)
        return _exponential(blocks, halvings)[..., :size, size:], None

    def square(carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        result, left = carry
        return tr.where(left > 0, result @ result, result), left - 1

    first = _series(detached(a) * tr.pow(0.5, halvings)), cast(halvings, int64)
    return while_loop(lambda carry: (carry[1] > 0).any(), square, first)[0], pull


def _series(a: Tensor) -> Tensor:
    powers = [tr.eye(a.shape[-1], dtype=a.dtype, device=a.device), a]
    while len(powers) <= STRIDE:
        powers.append(powers[-1] @ a)
    groups = [
        functools.reduce(tr.add, [powers[n] * (1 / math.factorial(start + n)) for n in range(STRIDE)])
        for start in reversed(range(0, TERMS, STRIDE))
    ]
    return functools.reduce(lambda later, terms: later @ powers[STRIDE] + terms, groups)
