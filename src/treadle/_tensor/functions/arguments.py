"""Axes, shapes and counts as users write them, checked and made plain."""

from collections.abc import Iterable, Sequence
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.shapes import nonempty_size
from treadle._graph.sizes import as_size
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.primitives import flattened
from treadle._tensor.tensor import Tensor

Operand = Any
"""A tensor, or anything that `asarray` takes."""
Axes = int | Sequence[int] | None
Sizes = int | Sequence[int]


def integer(name: str, what: str, value: Any) -> int:
    try:
        return as_size(value)
    except TypeError:
        raise ArgumentTypeError(f"{name}: {what} must be an integer, not {value!r}") from None


def is_several(values: Any) -> bool:
    return isinstance(values, tuple | list) or (
        isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    )


def integers(name: str, what: str, values: Any) -> tuple[int, ...]:
    """One integer, or several."""
    try:
        return tuple(map(as_size, values if is_several(values) else [values]))
    except TypeError:
        raise ArgumentTypeError(f"{name}: {what} must be one or more integers, not {values!r}") from None


def as_shape(name: str, sizes: Any) -> Shape:
    shape = integers(name, "the shape", sizes)
    if any(size < 0 for size in shape):
        raise ShapeError(f"{name}: shape {shape} has a negative size")
    if nonempty_size(shape) >= 2**63:
        raise ShapeError(f"{name}: shape {shape} is too large; a tensor has fewer than 2**63 elements")
    return shape


def axis_numbers(name: str, axes: Any) -> tuple[int, ...]:
    """One axis or several, not yet checked against a rank."""
    listed = list(axes) if is_several(axes) else [axes]
    if any(isinstance(axis, bool) for axis in listed):
        raise ArgumentTypeError(
            f"{name}: axis must be an integer, not {axes!r}; pass a flag by its name, as in keepdims=True"
        )
    return tuple(map(int, integers(name, "axis", listed if is_several(axes) else axes)))


def as_axis(name: str, axis: Any, ndim: int) -> int:
    if isinstance(axis, bool):
        axis_numbers(name, axis)
    number = axis if type(axis) is int else int(integer(name, "axis", axis))
    if not -ndim <= number < ndim:
        advice = f"use {-ndim} to {ndim - 1}" if ndim else "a scalar has none"
        raise AxisError(f"{name}: axis {number} is out of range for {ndim} axes; {advice}")
    return number % ndim


def as_axes(name: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes, in the order given. None is all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(name, axes, ndim),)
    numbers = tuple([as_axis(name, axis, ndim) for axis in axis_numbers(name, axes)])
    if len(set(numbers)) < len(numbers):
        raise AxisError(f"{name}: {axes} names an axis twice")
    return numbers


def as_lines(name: str, x: Operand, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and the axis to work along. With None, that is the only axis of the flattened tensor."""
    tensor = asarray(x)
    return (flattened(tensor), 0) if axis is None else (tensor, as_axis(name, axis, tensor.ndim))


def as_matrices(name: str, x: Operand) -> Tensor:
    matrices = asarray(x)
    if matrices.ndim < 2:
        raise ShapeError(f"{name}: shape {matrices.shape} has fewer than the two axes of a matrix")
    return matrices


def check_option(name: str, what: str, value: object, options: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(f"{name}: {what} must be one of {', '.join(map(repr, options))}, not {value!r}")


def check_functions(name: str, **functions: object) -> None:
    for parameter, function in functions.items():
        if not callable(function):
            raise ArgumentTypeError(f"{name}: {parameter} must be a function, not {type(function).__name__}")
