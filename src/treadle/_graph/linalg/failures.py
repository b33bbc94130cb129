"""What NumPy's routines cannot do: one such matrix makes them give up a whole batch, without saying which."""

from collections.abc import Callable

import numpy as np

from treadle._errors import LinAlgError
from treadle._storage import Array


def refusal(caller: str, index: tuple[int, ...], fault: str) -> LinAlgError:
    which = f"the matrix at {list(map(int, index))} of the batch" if index else "the matrix"
    return LinAlgError(f"{caller}: {which} {fault}")


def attempted(
    caller: str, fault: str | None, function: Callable[..., Array], a: Array, *more: Array
) -> Array:
    """`function(a, *more)`, where all have the same leading axes.

    A matrix that it fails on has the `fault`. If there is none to raise, or the matrix is not finite, its
    result is NaN.
    """
    try:
        return function(a, *more)
    except np.linalg.LinAlgError:
        pass
    failed = np.zeros(a.shape[:-2], bool)
    for index in np.ndindex(failed.shape):
        try:
            function(a[index], *[x[index] for x in more])
        except np.linalg.LinAlgError:
            if fault and np.isfinite(a[index]).all():
                raise refusal(caller, index, fault) from None
            failed[index] = True
    return without(failed, lambda a: function(a, *more), a)


def without(spoilt: Array, function: Callable[[Array], Array], a: Array) -> Array:
    """`function(a)`, but NaN for the `spoilt` matrices, which it never sees."""
    if not spoilt.any():
        return function(a)
    result = np.array(function(np.where(spoilt[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)))
    result[spoilt] = np.nan
    return result


def on_finite(caller: str, function: Callable[[Array], Array], a: Array) -> Array:
    """For a routine that iterates, and might never stop on an infinity."""
    spoilt = np.asarray(~np.isfinite(a).all((-2, -1)))
    return without(spoilt, lambda a: attempted(caller, "kept the iteration from converging", function, a), a)
