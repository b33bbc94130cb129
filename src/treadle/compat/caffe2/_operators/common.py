"""Conventions that many operators share."""

import math

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import INTEGERS
from treadle.compat._engine import ArgumentError, DTypeError, ShapeError, as_axis, tracing


def axis_of(axis: int, rank: int) -> int:
    return as_axis("axis", axis, rank)


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """The axes before `axis` as rows, and the others as columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def matrix_at(x: Tensor, axis: int) -> Tensor:
    """`as_matrix` at an `axis` argument, which may count from the end."""
    return as_matrix(x, axis_of(axis, x.ndim))


def channels_first(x: Tensor, order: str) -> Tensor:
    if order.upper() not in ("NCHW", "NHWC"):
        raise ArgumentError(f"order must be 'NCHW' or 'NHWC', not {order!r}")
    if x.ndim < 2:
        raise ShapeError(f"shape {x.shape} needs a batch axis and a channel axis")
    return tr.moveaxis(x, -1, 1) if order.upper() == "NHWC" else x


def in_order(y: Tensor, order: str) -> Tensor:
    """The inverse of `channels_first`."""
    return tr.moveaxis(y, 1, -1) if order.upper() == "NHWC" else y


def same_dtype(*tensors: Tensor | None) -> None:
    found = [str(x.dtype) for x in tensors if x is not None]
    if len(set(found)) > 1:
        raise DTypeError(f"the inputs must have one dtype, but have {', '.join(found)}; Cast them")


def alike(*tensors: Tensor) -> None:
    same_dtype(*tensors)
    if any(x.shape != tensors[0].shape for x in tensors):
        raise ShapeError(f"the inputs must have one shape, but have {[x.shape for x in tensors]}")


def vector(what: str, x: Tensor, size: int) -> Tensor:
    if x.size != size:
        raise ShapeError(f"{what} must hold {size} values, but has shape {x.shape}")
    return x.reshape(size)


def scalar(what: str, x: Tensor) -> Tensor:
    return vector(what, x, 1).reshape(())


def integers(what: str, x: Tensor) -> tuple[int, ...]:
    """Values that decide a shape, and so must be read now."""
    if x.dtype not in INTEGERS or x.ndim > 1:
        raise ShapeError(f"{what} must be a vector of integers, not {x.dtype} of shape {x.shape}")
    return tuple(tracing.read_sizes(x))


def integer(what: str, x: Tensor) -> int:
    return integers(what, vector(what, x, 1))[0]


def selected(x: Tensor, mask: Tensor) -> Tensor:
    """The rows where `mask` is true. Only their number is read, so other masks share the plan."""
    count = integer("the count", tr.sum(tr.astype(mask, tr.int64)))
    return tr.take(x, tr.argsort(tr.astype(~mask, tr.int8), stable=True)[:count], axis=0)
