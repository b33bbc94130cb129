"""Checking what a user feeds against what the model declares."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph.dtypes import DType, as_dtype
from treadle._storage import Array
from treadle._tensor.tensor import Tensor
from treadle.onnx._model import Declaration


def check_names(given: Collection[str], known: Mapping[str, Declaration], required: Iterable[str]) -> None:
    given, required = dict.fromkeys(given), list(required)
    if unknown := [name for name in given if name not in known]:
        raise ArgumentError(
            f"input not found: {unknown} is not attached to the model, which takes {required}"
        )
    if missing := [describe(known[name]) for name in required if name not in given]:
        raise ArgumentError(f"variable not found: the model also needs input {', '.join(missing)}")


def describe(declared: Declaration) -> str:
    sizes = ["?" if size is None else repr(size).strip("'") for size in declared.shape or ()]
    shape = "" if declared.shape is None else f"[{', '.join(sizes)}]"
    element = "tensor" if declared.dtype is None else declared.dtype
    return f"{declared.name!r} ({' of '.join([*declared.containers, f'{element}{shape}'])})"


def as_feed(declared: Declaration, value: Any) -> Array | list[Array] | None:
    """The value as an array, a list of them or None, whichever the input takes."""
    if value is None:
        if "optional" in declared.containers:
            return None
        raise ArgumentTypeError(f"input {describe(declared)} needs a value, but got None")
    if "sequence" not in declared.containers:
        return _array(declared, value)
    if not isinstance(value, list | tuple):
        raise ArgumentTypeError(f"input {describe(declared)} needs a list, but got {type(value).__name__}")
    return [_array(declared, item) for item in value]


def _array(declared: Declaration, value: Any) -> Array:
    try:
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        literal = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
        if literal and declared.dtype is not None and array.dtype.kind in "biuf":
            loses_fractions = array.size and array.dtype.kind == "f" and declared.dtype.kind in "biu"
            array = array if loses_fractions else np.asarray(value, declared.dtype)
        dtype = as_dtype(array.dtype)
    except (ValueError, OverflowError) as error:
        raise DTypeError(
            f"input {describe(declared)} cannot take this {type(value).__name__}: {error}"
        ) from None
    if declared.dtype is not None and dtype != declared.dtype:
        raise wrong_dtype(declared, dtype)
    return array


def wrong_dtype(declared: Declaration, dtype: DType) -> DTypeError:
    return DTypeError(f"input {describe(declared)} got {dtype}; convert it with .astype('{declared.dtype}')")


def check_shape(declared: Declaration, shape: tuple[int, ...], *, exact: bool) -> None:
    """Unless `exact`, a declared scalar fits anything, since exporters write that for an unknown shape."""
    if declared.shape is None or not (declared.shape or exact):
        return
    if fits(declared.shape, shape):
        return
    remedy = "" if exact else "; if the file declares it wrongly, give Runner the shape in `inputs`"
    if fits(declared.shape, (1, *shape)):
        remedy = "; add the batch axis, as in x[None]"
    elif len(shape) > 2 and fits(declared.shape, (shape[0], shape[-1], *shape[1:-1])):
        remedy = "; move the channels to axis 1, as in np.moveaxis(x, -1, 1)"
    raise ShapeError(f"dimension mismatch: input {describe(declared)} got shape {list(shape)}{remedy}")


def fits(declared: Sequence[int | str | None], shape: tuple[int, ...]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(shape) == len(declared) and all(not isinstance(x, int) or x == size for x, size in pairs)
