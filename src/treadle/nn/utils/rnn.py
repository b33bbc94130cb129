"""Sequences of different lengths: in a list, padded, or packed for a recurrent layer."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError, UnsupportedError
from treadle._graph.sizes import greatest
from treadle._storage import Array, Buffer
from treadle._tensor import tracing
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_option, integer
from treadle._tensor.functions.calls import explain_functions
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import gathered, iota
from treadle._tensor.neural.common import known_integers
from treadle._tensor.neural.sequence import running
from treadle._tensor.tensor import Tensor
from treadle.nn._packed import PackedSequence

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


def _listed(name: str, sequences: Iterable[Any]) -> list[Tensor]:
    items = list(map(asarray, sequences))
    if not items:
        raise ArgumentError(f"{name}: there are no sequences")
    for x in items:
        if not x.ndim or x.shape[1:] != items[0].shape[1:]:
            raise ShapeError(
                f"{name}: shapes {items[0].shape} and {x.shape} must be [length, ...], alike but for that"
            )
    return items


def pad_sequence(
    sequences: Iterable[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Sequences of `[length, ...]` as one tensor of `[longest, batch, ...]`."""
    check_option("pad_sequence", "padding_side", padding_side, ("right", "left"))
    items = _listed("pad_sequence", sequences)
    dtype = tr.result_type(*[x for x in items if x.size] or items)  # an empty list has no dtype to speak of
    longest = functools.reduce(greatest, [x.shape[0] for x in items])
    plain = not tracing.is_tracing() and all(x.device == "cpu" and not x.requires_grad for x in items)
    padded = (_collated if plain else _joined)(
        items, longest, asarray(padding_value, dtype), padding_side == "left"
    )
    return padded if batch_first else padded.swapaxes(0, 1).copy()


def _collated(items: list[Tensor], longest: int, padding: Tensor, left: bool) -> Tensor:
    """Input data is copied into place, as a loader's batches are: with so many sizes, no plan would recur."""
    batch = Buffer.empty((len(items), longest, *items[0].shape[1:]), padding.dtype).array
    batch[...] = padding.numpy()
    for row, x in zip(batch, items, strict=True):
        start = len(row) - len(x) if left else 0
        row[start : start + len(x)] = x.numpy()
    return asarray(batch, batch.dtype, items[0].device, copy=False)


def _joined(items: list[Tensor], longest: int, padding: Tensor, left: bool) -> Tensor:
    """One gather from all the steps in a row, with a step of padding after them."""
    lengths, spare = [x.shape[0] for x in items], tr.broadcast_to(padding, (1, *items[0].shape[1:]))
    rows = tr.concat([*[cast(x, padding.dtype) for x in items], spare])
    counts = asarray(lengths)[:, None]
    time = iota(longest) - (longest - counts) if left else iota(longest)
    inside = (time >= 0) & (time < counts)
    return gathered(rows, tr.where(inside, counts.cumsum(axis=0) - counts + time, sum(lengths)))


def unpad_sequence(padded_sequences: Any, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    """Each sequence of a padded batch, cut to its length. This reads the lengths."""
    x, counts = _batch("unpad_sequence", padded_sequences, lengths, batch_first)
    return [x[:count, number] for number, count in enumerate(counts.tolist())]


def _batch(name: str, input: Any, lengths: Any, batch_first: bool) -> tuple[Tensor, Tensor]:
    x, counts = asarray(input), asarray(lengths)
    if x.ndim < 2 or counts.shape != (x.shape[not batch_first],):
        layout = "batch, time" if batch_first else "time, batch"
        raise ShapeError(
            f"{name}: an input of [{layout}, ...] needs a length for each sequence, "
            f"but the shapes are {x.shape} and {counts.shape}"
        )
    x = x.swapaxes(0, 1) if batch_first else x
    if (known := known_integers(name, "lengths", counts)) and not 0 <= min(known) <= max(known) <= x.shape[0]:
        raise ArgumentError(
            f"{name}: lengths from {min(known)} to {max(known)} do not fit in {x.shape[0]} steps"
        )
    return x, counts


def _check_packable(name: str, lengths: list[int], enforce_sorted: bool) -> None:
    if not lengths or any(length < 1 for length in lengths):
        raise ArgumentError(f"{name}: it needs at least one sequence, and none may be empty")
    if enforce_sorted and any(a < b for a, b in itertools.pairwise(lengths)):
        raise ArgumentError(f"{name}: the lengths must never rise; sort them, or pass enforce_sorted=False")


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """A batch of `[time, batch, ...]`, with its `lengths`. As a tensor, they may change under `jit`."""
    name = "pack_padded_sequence"
    x, counts = _batch(name, input, lengths, batch_first)
    if (known := known_integers(name, "lengths", counts)) is None:
        counts = as_index(name, counts, x.shape[0] + 1, wrap=False)
        return PackedSequence._from_padded(x.copy(), counts, None, enforce_sorted)
    _check_packable(name, known, enforce_sorted)
    return PackedSequence._from_padded(
        x[: max(known)].copy(), counts.astype(tr.int64), sum(known), enforce_sorted
    )


def pack_sequence(sequences: Iterable[Any], enforce_sorted: bool = True) -> PackedSequence:
    """Sequences of `[length, ...]`, packed."""
    items = _listed("pack_sequence", sequences)
    lengths = [x.shape[0] for x in items]
    _check_packable("pack_sequence", lengths, enforce_sorted)
    return PackedSequence._from_padded(pad_sequence(items), asarray(lengths), sum(lengths), enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The sequences as `[longest, batch, ...]` or `[total_length, batch, ...]`, and their lengths.

    Where a trace cannot read the lengths, it takes the longest to fill the batch that was packed, and a run
    in which that is not so fails. With `total_length`, any lengths will do.
    """
    name = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise ArgumentTypeError(f"{name}: got {type(sequence).__name__}, not a PackedSequence")
    x, lengths = sequence._padded, sequence._lengths.copy()
    if total_length is not None:
        steps = integer(name, "total_length", total_length)
        if sequence._places is not None and steps < x.shape[0]:
            raise ArgumentError(f"{name}: total_length={steps} is less than the longest length, {x.shape[0]}")
        x = tr.pad(x, [(0, greatest(steps - x.shape[0], 0)), *[(0, 0)] * (x.ndim - 1)])[:steps]
    elif sequence._places is None:
        if tracing.is_exporting():
            raise UnsupportedError(f"{name}: pass total_length, or the result's shape would depend on data")
        lengths = tr.host_call(_filling, lengths, x.shape[0], shape=lengths.shape, dtype=lengths.dtype)
    x = tr.where(running(name, x, lengths), x, asarray(padding_value, x.dtype))
    return x.swapaxes(0, 1).copy() if batch_first else x, lengths


def _filling(lengths: Array, steps: Array) -> Array:
    if lengths.max() != steps:
        raise ArgumentError(
            f"pad_packed_sequence: the longest sequence has {lengths.max()} of the batch's {steps} steps, "
            "and under jit a shape cannot depend on that; pass total_length"
        )
    return lengths


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences in a list again. This reads their lengths."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


explain_functions(globals(), __all__)
