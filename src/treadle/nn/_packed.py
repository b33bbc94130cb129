"""A batch of sequences that knows their lengths.

PyTorch keeps only the steps that count, so every shape depends on the lengths. Here the batch stays padded,
which one plan can run whatever the lengths are, and the packed rows are gathered if someone asks for them.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError, ShapeError, TraceError
from treadle._graph.indexing import Scatter
from treadle._tensor import views
from treadle._tensor.conversion import asarray
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import filled, gathered, iota
from treadle._tensor.neural.common import known_integers
from treadle._tensor.tensor import Tensor

_FIELDS = "data", "batch_sizes", "sorted_indices", "unsorted_indices"


@dataclass(init=False, eq=False, repr=False)
class PackedSequence:
    """What `pack_padded_sequence` and `pack_sequence` give, and the recurrent layers take.

    It unpacks into `data`, `batch_sizes`, `sorted_indices` and `unsorted_indices`, and
    `packed._replace(data=rows)` gives the same sequences with other rows.
    """

    _padded: Tensor
    """`[time, batch, ...]`, in the caller's order. The padding may hold anything."""
    _lengths: Tensor
    _order: Tensor | None
    """The sequences from the longest down, unless they are promised to lie so."""
    _places: Tensor | None
    """Of the packed rows, in time * batch. None if a trace cannot tell the lengths, nor so the longest."""

    def __init__(
        self, data: Any, batch_sizes: Any, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> None:
        rows, sizes = asarray(data), known_integers("PackedSequence", "batch_sizes", batch_sizes)
        if sizes is None:
            raise TraceError(
                "PackedSequence: batch_sizes has no value under jit; use packed._replace(data=rows)"
            )
        if not sizes or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1:
            raise ArgumentError("PackedSequence: batch_sizes must be positive, and never rise")
        lengths = (iota(sizes[0])[:, None] < asarray(batch_sizes)).sum(axis=1)
        self._order = None if sorted_indices is None else asarray(sorted_indices, copy=True)
        if self._order is not None and self._order.shape != lengths.shape:
            raise ShapeError(
                f"PackedSequence: sorted_indices has shape {self._order.shape}, not {lengths.shape}"
            )
        self._lengths = lengths if self._order is None else gathered(lengths, tr.argsort(self._order))
        self._locate(len(sizes), sum(sizes))
        self._spread(rows, len(sizes))

    @classmethod
    def _from_padded(
        cls, padded: Tensor, lengths: Tensor, total: int | None, ordered: bool
    ) -> PackedSequence:
        """If the `total` of the lengths is known, the longest must fill the time axis."""
        packed = object.__new__(cls)
        packed._padded, packed._lengths, packed._places = padded, lengths, None
        packed._order = None if ordered else tr.argsort(-lengths)
        if total is not None:
            packed._locate(padded.shape[0], total)
        return packed

    def _locate(self, steps: int, total: int) -> None:
        batch, time = self._lengths.shape[0], iota(steps)[:, None]
        order = iota(batch) if self._order is None else self._order
        counted = (time < self._lengths.take(order)).ravel()
        slots = tr.where(counted, counted.cumsum(), 0)  # the padding shares a slot that is dropped
        places = apply(
            Scatter("set"), filled((total + 1,), 0, tr.int64), (time * batch + order).ravel(), slots
        )
        self._places = places[1:]

    def _spread(self, rows: Tensor, steps: int) -> None:
        places, batch = self._known_places(), self._lengths.shape[0]
        if rows.shape[:1] != places.shape:
            raise ShapeError(f"PackedSequence: data has shape {rows.shape}, but must have {places.size} rows")
        empty = filled((steps * batch, *rows.shape[1:]), 0, rows.dtype)
        self._padded = apply(Scatter("add"), empty, rows, places).reshape(steps, batch, *rows.shape[1:])

    def _known_places(self) -> Tensor:
        if self._places is None:
            raise TraceError(
                "the shapes of a PackedSequence's data and batch_sizes depend on lengths that a trace cannot "
                "read; pack it outside the jitted function, or work on the result of pad_packed_sequence"
            )
        return self._places

    def _with_padded(self, padded: Tensor) -> PackedSequence:
        twin = copy.copy(self)
        twin._padded = padded
        return twin

    def _replace(self, **fields: Any) -> PackedSequence:
        if fields.keys() != {"data"}:
            return PackedSequence(**dict(zip(_FIELDS, self, strict=True)) | fields)
        twin = copy.copy(self)
        twin._spread(asarray(fields["data"]), self._padded.shape[0])
        return twin

    @property
    def data(self) -> Tensor:
        """The first step of every sequence, the longest first; then the second steps, and so on."""
        shape = self._padded.shape
        rows = gathered(self._padded.reshape(math.prod(shape[:2]), *shape[2:]), self._known_places())
        return views.view(rows, refusal="the data of a PackedSequence; use packed._replace(data=rows)")

    @property
    def batch_sizes(self) -> Tensor:
        """How many sequences reach each step."""
        self._known_places()
        return (iota(self._padded.shape[0])[:, None] < self._lengths).sum(axis=1)

    @property
    def sorted_indices(self) -> Tensor | None:
        return None if self._order is None else self._order.copy()

    @property
    def unsorted_indices(self) -> Tensor | None:
        return None if self._order is None else tr.argsort(self._order)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in _FIELDS)

    def __getitem__(self, position: int) -> Any:
        return getattr(self, _FIELDS[position])

    def __repr__(self) -> str:
        return f"PackedSequence(lengths={self._lengths!r}, steps of shape {self._padded.shape[2:]})"
