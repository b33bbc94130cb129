"""Steps that several computations share."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from treadle._errors import DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.absorbing import AbsorbingMultiply
from treadle._graph.complex_numbers import Complex
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import widened
from treadle._tensor.tensor import Tensor

Arguments = ParamSpec("Arguments")


def widen(x: Tensor) -> Tensor:
    """`x` in the float dtype that a formula of several steps is carried in."""
    if dtypes.is_complex(x.dtype):
        raise DTypeError(
            f"this layer or loss takes real numbers, not {x.dtype}; use tr.real, tr.imag or tr.abs first"
        )
    return cast(x, dtypes.float64 if x.dtype == dtypes.float64 else dtypes.float32)


def as_pairs(x: Tensor) -> Tensor:
    """A complex tensor as its two parts, along a new first axis. A real one stays as it is."""
    return xp.stack([xp.real(x), xp.imag(x)]) if dtypes.is_complex(x.dtype) else x


def from_pairs(x: Tensor, dtype: dtypes.DType) -> Tensor:
    """Back from `as_pairs`, to a tensor of `dtype`."""
    if not dtypes.is_complex(dtype):
        return cast(x, dtype)
    return apply(Complex(), *xp.unstack(cast(x, dtypes.real_of(dtype))))


def rounded_once(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Carry a formula on tensors of a half type in float32, so that only its result rounds or overflows."""

    def wide(argument: Any) -> Any:
        return widened(argument) if isinstance(argument, Tensor) else argument

    @functools.wraps(function)
    def carried(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        found = {x.dtype for x in (*arguments, *keywords.values()) if isinstance(x, Tensor)}
        floats = list(filter(dtypes.is_float, found))
        if len(floats) != 1 or floats[0] not in dtypes.HALVES:
            return function(*arguments, **keywords)
        result = function(*map(wide, arguments), **{name: wide(x) for name, x in keywords.items()})
        return cast(result, floats[0])

    return carried


def weigh(values: Tensor, weights: Tensor) -> Tensor:
    """`values * weights`, in which a weight of zero reads nothing, not even a NaN or an infinity."""
    return apply(AbsorbingMultiply("left"), *promote("multiply", weights, values))


def is_zero(setting: float | Tensor) -> bool:
    """Whether a term can be left out. Under `jit`, a float argument is a tensor that cannot be read."""
    return not isinstance(setting, Tensor) and setting == 0


def known_integers(name: str, argument: str, values: Any) -> list[int] | None:
    """Lengths or offsets, to be checked at the call. None if they have no value until a plan runs."""
    x = asarray(values)
    if x.dtype not in dtypes.INTEGERS and x.size:
        raise DTypeError(f"{name}: {argument} must be integers, not {x.dtype}")
    return None if x._local()._node.traced else x.numpy().ravel().tolist()


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one of `rank` axes."""
    return values.reshape(values.size, *[1] * (rank - axis - 1))


def per_channel(name: str, values: Tensor, x: Tensor) -> Tensor:
    """One value for each channel, shaped to broadcast against `x`."""
    if x.ndim < 2 or values.shape != x.shape[1:2]:
        raise ShapeError(
            f"{name}: a parameter of shape {values.shape} needs one value for each channel (axis 1) "
            f"of shape {x.shape}"
        )
    return along(values, 1, x.ndim)


def spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def split_axis(x: Tensor, axis: int, *sizes: int) -> Tensor:
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
