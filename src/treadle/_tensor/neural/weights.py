"""Weights that are held to a norm."""

from treadle._tensor import functions as xp
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural import normalization
from treadle._tensor.tensor import Tensor


def lengths(weight: Tensor, axis: int | None) -> Tensor:
    """Of each slice along an axis, shaped to broadcast; or of the whole. They are widened."""
    found = normalization.norm(weight, tuple(other for other in range(weight.ndim) if other != axis), 2)
    return found.reshape(()) if axis is None else found


def with_lengths(wanted: Tensor, direction: Tensor, axis: int | None) -> Tensor:
    return cast(direction * (wanted / lengths(direction, axis)), direction.dtype)


def as_matrix(weight: Tensor, axis: int) -> Tensor:
    return widened(xp.moveaxis(weight, axis, 0).reshape(weight.shape[axis], -1))


def unit(vector: Tensor, epsilon: float) -> Tensor:
    return normalization.unit(vector, (0,), 2, epsilon)


def power_iteration(matrix: Tensor, right: Tensor, turns: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """Better guesses of the first left and right singular vectors, from one of the right."""
    for _ in range(turns):
        left = unit(matrix @ right, epsilon)
        right = unit(left @ matrix, epsilon)
    return left, right


def over_singular_value(weight: Tensor, axis: int, left: Tensor, right: Tensor) -> Tensor:
    return cast(weight / (widened(left) @ (as_matrix(weight, axis) @ widened(right))), weight.dtype)
