"""Checking what a user feeds against what the model declares."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph.dtypes import DType, as_dtype
from treadle._storage import Array
from treadle._tensor.tensor import Tensor
from treadle.onnx._boundary import Entries
from treadle.onnx._model import Declaration
from treadle.onnx._strings import STRING
from treadle.onnx._values import NARROW, type_name

REDECLARE = "; if the file declares it wrongly, give Runner the shape in `inputs`"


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
    element = "tensor" if declared.dtype is None else type_name(declared.dtype)
    return f"{declared.name!r} ({contained(declared, element + shape)})"


def contained(declared: Declaration, element: str) -> str:
    """Such as "sequence of map from string to float32"."""
    key = "" if declared.key is None else type_name(declared.key)
    return "".join(f"map from {key} to " if x == "map" else f"{x} of " for x in declared.containers) + element


def as_feed(declared: Declaration, value: Any, depth: int = 0) -> Any:
    """The value as an array, a list, `Entries` or None, as the input takes it within `depth` containers."""
    container = declared.containers[depth] if depth < len(declared.containers) else None
    if container == "optional":
        return None if value is None else as_feed(declared, value, depth + 1)
    if value is None:
        raise ArgumentTypeError(f"input {describe(declared)} needs a value, but got None")
    if container == "sequence" and isinstance(value, list | tuple):
        return [as_feed(declared, item, depth + 1) for item in value]
    if container == "map" and isinstance(value, Mapping):
        entries = (
            _array(declared, [*value], declared.key),
            _array(declared, [*value.values()], declared.dtype),
        )
        if any(x.size != len(value) for x in entries):
            raise ShapeError(f"input {describe(declared)} needs one number or string under each key")
        return Entries(*[x.reshape(-1) for x in entries])
    if container:
        kind = "dict" if container == "map" else "list"
        raise ArgumentTypeError(f"input {describe(declared)} needs a {kind}, but got {type(value).__name__}")
    return _array(declared, value, declared.dtype)


def _array(declared: Declaration, value: Any, wanted: DType | None) -> Array:
    literal = isinstance(value, list | tuple | int | float | str | bytes) and not isinstance(
        value, np.generic
    )
    try:
        if literal and wanted == STRING:
            array = np.array(value, STRING)
            if not _holds_text(array):
                raise ValueError("it must hold strings, in rows of one length")
            return array
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        if literal and wanted is not None and array.dtype.kind in "biuf":
            loses_fractions = array.size and array.dtype.kind == "f" and "float" not in wanted.name
            array = array if loses_fractions else np.asarray(value, wanted)
        # As in onnxruntime, an array of objects may hold anything, such as NaN for a missing category.
        if array.dtype.kind in "SUT" or (array.dtype == STRING and (wanted == STRING or _holds_text(array))):
            array = array.astype(dtype := STRING, copy=False)
        else:
            dtype = array.dtype if array.dtype in NARROW else as_dtype(array.dtype)
    except (ValueError, OverflowError) as error:
        raise DTypeError(
            f"input {describe(declared)} cannot take this {type(value).__name__}: {error}"
        ) from None
    if wanted is not None and dtype != wanted:
        raise wrong_dtype(declared, dtype, wanted)
    return array


def _holds_text(array: Array) -> bool:
    return all(isinstance(x, str | bytes) for x in array.flat)


def wrong_dtype(declared: Declaration, dtype: DType, wanted: DType) -> DTypeError:
    remedy = f"; convert it with .astype('{'str' if wanted.hasobject else wanted}')"
    return DTypeError(f"input {describe(declared)} got {type_name(dtype)}{remedy * (declared.key is None)}")


def check_shape(declared: Declaration, shape: tuple[int, ...], *, exact: bool) -> None:
    """Unless `exact`, a declared scalar fits anything, since exporters write that for an unknown shape."""
    if declared.shape is None or not (declared.shape or exact):
        return
    if fits(declared.shape, shape):
        return
    remedy = "" if exact else REDECLARE
    if fits(declared.shape, (1, *shape)):
        remedy = "; add the batch axis, as in x[None]"
    elif len(shape) > 2 and fits(declared.shape, (shape[0], shape[-1], *shape[1:-1])):
        remedy = "; move the channels to axis 1, as in np.moveaxis(x, -1, 1)"
    raise ShapeError(f"dimension mismatch: input {describe(declared)} got shape {list(shape)}{remedy}")


def fits(declared: Sequence[int | str | None], shape: tuple[int, ...]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(shape) == len(declared) and all(not isinstance(x, int) or x == size for x, size in pairs)
