"""From a list of examples to a batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._storage import Buffer
from treadle._tensor.conversion import asarray
from treadle._tensor.modes import TRACE
from treadle._tensor.tensor import Tensor

_TEXT = str | bytes


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the examples along a new first axis, within dicts, lists and tuples.

    As in PyTorch, Python floats become float64, text stays a list, and a plain tuple becomes a list.
    """
    if not len(batch):
        raise ArgumentError("default_collate: the batch has no examples")
    return _collated(batch, "example")


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in one example into tensors. A loader with `batch_size=None` does only this."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSU":
        return asarray(data)
    return map_items(default_convert, data)


def map_items(function: Callable[[Any], Any], holder: Any) -> Any:
    """Apply a function to what a mapping or a sequence holds. Anything else is returned as it is."""
    if isinstance(holder, Mapping):
        return _mapping_like(holder, {key: function(item) for key, item in holder.items()})
    if isinstance(holder, Sequence) and not isinstance(holder, _TEXT):
        return _sequence_like(holder, list(map(function, holder)))
    return holder


def _collated(batch: Sequence[Any], path: str) -> Any:
    first = batch[0]
    if isinstance(first, _TEXT):
        return batch
    if _is_numeric(first):
        _require_all(batch, path, _is_numeric)
        return _stacked(batch, path)
    if isinstance(first, Mapping):
        _require_all(batch, path, lambda x: isinstance(x, Mapping))
        if missing := [key for key in first if not all(key in x for x in batch)]:
            raise ArgumentError(
                f"default_collate: {path}[{missing[0]!r}] is in some examples, but not in all"
            )
        return _mapping_like(
            first, {key: _collated([x[key] for x in batch], f"{path}[{key!r}]") for key in first}
        )
    if isinstance(first, Sequence):
        _require_all(batch, path, lambda x: isinstance(x, Sequence | np.ndarray))
        _require_one(path, "lengths", set(map(len, batch)))
        parts = enumerate(zip(*batch, strict=True))
        return _sequence_like(first, [_collated(part, f"{path}[{number}]") for number, part in parts])
    raise ArgumentTypeError(
        f"default_collate: {path} is a {type(first).__name__}, but only arrays, numbers and text, in dicts, "
        "lists and tuples, make a batch; convert it in the data set, or pass a collate_fn"
    )


def _is_numeric(item: Any) -> bool:
    return isinstance(item, int | float | complex) or hasattr(type(item), "__array__")


def _require_all(batch: Sequence[Any], path: str, fits: Callable[[Any], bool]) -> None:
    for item in batch:
        if not fits(item):
            raise ArgumentTypeError(
                f"default_collate: {path} is a {type(batch[0]).__name__} in one example, "
                f"and a {type(item).__name__} in another"
            )


def _require_one(path: str, what: str, found: set[Any]) -> None:
    if len(found) > 1:
        raise ShapeError(
            f"default_collate: {path} has {what} {sorted(found)[:4]} in one batch; "
            "pass a collate_fn that pads them, as with nn.utils.rnn.pad_sequence"
        )


def _stacked(batch: Sequence[Any], path: str) -> Tensor:
    if not hasattr(first := batch[0], "__array__"):
        return asarray(list(batch), tr.float64 if isinstance(first, float) else None)
    parts = [x if isinstance(x, Tensor) else np.asarray(x) for x in batch]
    _require_one(path, "shapes", {x.shape for x in parts})
    if others := [x.dtype for x in parts if x.dtype.kind in "OSUMm"]:
        raise ArgumentTypeError(f"default_collate: {path} holds {others[0]}, not numbers; pass a collate_fn")
    if TRACE.get() or any(x.dtype != parts[0].dtype or _is_attached(x) for x in parts):
        return tr.stack(list(batch))
    # One copy each: a graph with an input for every example would cost more than the copies do.
    rows = Buffer.empty((len(parts), *parts[0].shape), parts[0].dtype.newbyteorder("=")).array
    for number, x in enumerate(parts):
        rows[number] = x.numpy() if isinstance(x, Tensor) else x
    return asarray(rows, copy=False)


def _is_attached(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.requires_grad or x.device == "cuda")


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(model, MutableMapping):
        return items
    twin = copy.copy(model)  # which keeps a subclass's attributes
    for key, item in items.items():
        twin[key] = item
    return twin


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    return type(model)(*items) if hasattr(model, "_fields") else items
