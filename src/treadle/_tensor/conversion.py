"""Tensors from other objects, and the dtype in which mixed operands meet."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, as_dtype
from treadle._graph.elementwise import Cast, Elementwise
from treadle._graph.movement import Concat, Reshape
from treadle._graph.node import constant, stored
from treadle._graph.sizes import Size
from treadle._storage import Array, Buffer
from treadle._tensor import dispatch, views
from treadle._tensor.devices import ANY, Loose, choose_device, default_device
from treadle._tensor.entries import Entry, relayed
from treadle._tensor.evaluation import evaluate
from treadle._tensor.handles import alias, in_memory_of
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Number, Tensor

_DEFAULTS: dict[type, DType] = {
    bool: dtypes.bool_,
    int: dtypes.int64,
    Size: dtypes.int64,
    float: dtypes.float32,
    Number: dtypes.float32,
    complex: dtypes.complex64,
}

_NARROWER = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}
_MAY_BE_COMPLEX = complex, np.complex64, np.complex128, np.ndarray

_PYTHON_OPERATORS = {
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "negative", "abs"),
    *("equal", "not_equal", "less", "less_equal"),
}
"""Among Python floats these keep their full precision, so they must among Numbers too."""


def asarray(obj: Any, /, dtype: Any = None, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Like the public `asarray`, but for operands: without a `device`, a new tensor is loose."""
    if type(obj) is Tensor and dtype is None and device is None and not copy:
        return obj
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor):
        wanted = _DEFAULTS.get(type(obj), obj.dtype) if wanted is None else wanted
        if copy is False and wanted != obj.dtype:
            raise ArgumentError(f"asarray: going from {obj.dtype} to {wanted} needs a copy, but copy=False")
        result = cast(obj, wanted)
        device = obj.device if device is None else choose_device(device)
        if (device == "cuda") != (result.device == "cuda"):
            if copy is False:
                raise ArgumentError(f"asarray: going to {device!r} needs a copy, but copy=False")
            return _transferred(result, device)
        if copy:
            result = alias(result, device)
            result._entry = relayed(result._entry)
        if copy or device is result.device:
            return result
        return views.share(alias(result, device), result, ())
    if isinstance(obj, list | tuple | range) or type(obj) in _DEFAULTS:
        if copy is False:
            raise ArgumentError(f"asarray: a {type(obj).__name__} must be copied, but copy=False")
        kinds = _kinds_within(obj)
        if type(obj) is Size:
            size = literal("asarray", obj, dtypes.int64 if wanted is None else wanted)
            return alias(size, default_device() if device is None else choose_device(device))
        if Size in kinds or any(issubclass(kind, Tensor) for kind in kinds):
            return asarray(_stacked(obj, wanted), device=device)
        if wanted is not None and not kinds.isdisjoint(_MAY_BE_COMPLEX):  # NumPy would only warn
            check_cast(_as_array(obj, None).dtype, wanted)
        array = _as_array(obj, wanted)
        if wanted is None and kinds.isdisjoint((np.ndarray, np.float64, np.complex128)):
            wanted = _NARROWER.get(array.dtype)
    else:
        array = _as_array(obj, None)
    wanted = as_dtype(array.dtype) if wanted is None else wanted
    check_cast(array.dtype, wanted)
    if copy is False:
        if device is not None and choose_device(device) == "cuda":
            raise ArgumentError("asarray: going to 'cuda' needs a copy, but copy=False")
        buffer = Buffer.borrow(array)
        if buffer.owned or wanted != array.dtype:
            raise ArgumentError(f"asarray: copy=False needs a C-contiguous array that is already {wanted}")
    elif wanted == array.dtype:
        buffer = Buffer.copy_of(array, wanted)
    else:
        with np.errstate(all="ignore"):
            buffer = Buffer.copy_of(array, wanted)
    if device is None:
        return Tensor(stored(buffer), default_device())
    return Tensor(stored(in_memory_of(device := choose_device(device), buffer)), device)


def _transferred(x: Tensor, device: str) -> Tensor:
    """To or from the GPU. Within a trace only the label changes, as a plan runs on one device."""
    x = x._local()
    node, origin, source = x._node, x._device, x._source() if RECORDING.get() else None
    if not node.traced and (node.buffer or type(origin) is not Loose):
        evaluate([node], origin)
        assert node.buffer is not None
        node = stored(in_memory_of(device, node.buffer))
    return Tensor(node, device, source and Entry([source], lambda g: [asarray(g, device=origin)]))


def _kinds_within(obj: Any) -> set[type]:
    """The types in nested lists, level by level, as far down as a tensor can have axes."""
    level, kinds = [obj], set()
    for _ in range(64):
        kinds |= (found := set(map(type, level)))
        if not any(issubclass(kind, list | tuple) for kind in found):
            break
        level = list(itertools.chain.from_iterable(x for x in level if isinstance(x, list | tuple)))
    if not kinds.isdisjoint((str, type(None))):  # NumPy would parse text, and take None for NaN
        raise ArgumentTypeError("asarray: the list holds text or None, but only numbers make a tensor")
    return kinds


def _as_array(obj: Any, dtype: DType | None) -> Array:
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(obj, dtype)
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"asarray: {error}") from None
    except TypeError as error:
        raise ArgumentTypeError(f"asarray: {error}") from None
    if array.dtype.kind in "OSU":
        raise DTypeError(f"asarray: this {type(obj).__name__} does not hold numbers of at most 64 bits")
    as_dtype(array.dtype)
    return array


def _stacked(items: Sequence[Any], dtype: DType | None) -> Tensor:
    """A list that holds tensors, without reading them."""
    parts = promote("asarray", *items) if dtype is None else [asarray(item, dtype) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        shapes = sorted({part.shape for part in parts})
        raise ShapeError(f"asarray: the items of a list must have one shape, not {shapes}")
    return dispatch.apply(Concat(0), *[dispatch.apply(Reshape((1, *part.shape)), part) for part in parts])


def cast(x: Tensor, dtype: DType) -> Tensor:
    if (source := x.dtype) == dtype:
        return x
    check_cast(source, dtype)
    return dispatch.apply(Cast(dtype), x)


def check_cast(source: DType, target: DType) -> None:
    if dtypes.is_complex(source) and target in dtypes.NUMBERS:
        raise DTypeError(f"{source} cannot become {target}; choose a part with tr.real, tr.imag or tr.abs")


def literal(name: str, value: Any, dtype: DType) -> Tensor:
    """A Python number as a tensor."""
    if type(value) is complex:
        return Tensor(constant(value, dtype), ANY)
    if type(value) is Size:
        lowest, highest = dtypes.limits(dtype)
        if lowest <= value <= highest:
            return Tensor(constant(value, dtype), ANY)
    elif -128 < value < 128 and (value >= 0 or dtype.kind != "u"):  # it fits anywhere, which saves the checks
        return Tensor(stored(Buffer(np.array(value, dtype))), ANY)
    try:
        return Tensor(constant(float(value) if dtypes.is_float(dtype) else value, dtype), ANY)
    except OverflowError:
        raise ArgumentError(f"{name}: {value} does not fit in {dtype}; cast the tensor with astype") from None


def common_type(name: str, found: Sequence[DType], kinds: Collection[type], floating: bool = False) -> DType:
    """Where tensors of the dtypes `found` meet Python numbers of some `kinds`: a float if `floating`.

    Python numbers take the dtype of the tensors, unless they are of a higher kind than all of them.
    """
    floats = [dtype for dtype in found if dtypes.is_inexact(dtype)] + [dtypes.complex64] * (complex in kinds)
    if not floats and (floating or float in kinds or Number in kinds):
        return dtypes.float32
    try:
        dtype = functools.reduce(dtypes.promote, floats or found or [dtypes.bool_])
    except DTypeError as error:
        raise DTypeError(f"{name}: {error}") from None
    return dtypes.int64 if (int in kinds or Size in kinds) and dtype == dtypes.bool_ else dtype


def promote(name: str, *operands: Any, floating: bool = False) -> list[Tensor]:
    """The operands as tensors of their `common_type`."""
    items = [x if isinstance(x, Tensor) or type(x) in _DEFAULTS else asarray(x) for x in operands]
    # Like a Python number, a list keeps its digits beside float64.
    if any(type(x) not in _DEFAULTS and x.dtype in _NARROWER for x in items):
        items = [
            asarray(x, dtypes.promote(y.dtype, dtypes.float64)) if isinstance(x, list | tuple) else y
            for x, y in zip(operands, items, strict=True)
        ]
    found = [x.dtype for x in items if type(x) not in _DEFAULTS]
    dtype = common_type(name, found, set(map(type, items)), floating)
    return [cast(x, dtype) if isinstance(x, Tensor) else literal(name, x, dtype) for x in items]


def elementwise(operation: Elementwise, first: Any, *others: Any) -> Tensor:
    """Promote and apply. An operation on floats takes integers as float32."""
    if (
        type(first) is Tensor
        and first._node.buffer
        and others
        and (result := dispatch.at_once(operation, first, others[0])) is not None
    ):
        return result
    if type(first) not in _DEFAULTS and isinstance(first, Tensor) and (dtype := first.dtype).char in "fd":
        # Most calls are on a float tensor, with nothing to promote.
        if not others:
            return dispatch.apply(operation, first)
        if type(second := others[0]) is float or type(second) is int:
            return dispatch.apply(operation, first, literal(operation.name, second, dtype))
        if type(second) is not Number and isinstance(second, Tensor) and second.dtype is dtype:
            return dispatch.apply(operation, first, second)
    operands = (first, *others)
    kinds = set(map(type, operands))
    if Number in kinds and kinds <= _DEFAULTS.keys() - {complex} and operation.name in _PYTHON_OPERATORS:
        wide = [x if isinstance(x, Tensor) else literal(operation.name, x, dtypes.float64) for x in operands]
        result = dispatch.apply(operation, *wide)
        return Number(result._node, result._device) if result.dtype == dtypes.float64 else result
    floating = dtypes.float32 in operation.accepts and dtypes.int32 not in operation.accepts
    promoted = promote(operation.name, *operands, floating=floating)
    dtype = promoted[0].dtype
    narrow = dtype in dtypes.HALVES and operation in dispatch.ARITHMETIC
    if narrow and any(
        type(x) in (Number, Size) or (type(x) in (int, float) and not _fits(x, dtype)) for x in operands
    ):
        # The number must not be rounded first, or `x / 70000` would be 0.
        wide = [x if type(x) in _DEFAULTS else asarray(x, dtypes.float32) for x in operands]
        return cast(elementwise(operation, *wide), dtype)
    return dispatch.apply(operation, *promoted)


def _fits(number: float, dtype: DType) -> bool:
    with np.errstate(over="ignore"):
        return float(np.array(float(number), dtype)) == number


def fitted_in_place(name: str, result: Tensor, target: Tensor) -> Tensor:
    """The result of `target += ...` and the like, in the target's dtype. It may lose width, but not kind."""
    if result.shape != target.shape:
        raise ShapeError(
            f"in-place {name}: the result has shape {result.shape}, not the target's {target.shape}"
        )
    dtype = target.dtype
    if not dtypes.is_inexact(dtype) and result.dtype.kind != dtype.kind:
        raise DTypeError(
            f"in-place {name}: the result is {result.dtype}, which {dtype} cannot hold; cast first"
        )
    return cast(result, dtype)
