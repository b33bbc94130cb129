"""Sequences, which are lists that are never changed in place, and optionals, which are a value or None."""

import itertools

import treadle as tr
from treadle._errors import ArgumentError, BoundsError, ShapeError
from treadle._graph.sizes import ceiling, least
from treadle._limits import MOST_ITERATIONS, check_count
from treadle._tensor.tensor import Tensor
from treadle.onnx._model import Declaration, Value
from treadle.onnx._operators.common import axis_of, integer, integers, select
from treadle.onnx._operators.kinds import Subgraph
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import AnyTensor, Maps


def _position(position: Tensor | int, length: int, last: int) -> int:
    index = integer(position, "position")
    if not -length <= index <= last:
        raise BoundsError(f"position {index} is out of range for a sequence of length {length}")
    return index + length if index < 0 else index


@operator("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct", since=11)
def sequence_construct(*items: AnyTensor) -> list[AnyTensor]:
    return list(items)


@operator("SequenceLength", since=11)
def sequence_length(sequence: list[Tensor] | Maps) -> Tensor:
    return tr.asarray(
        sequence.values.shape[0] if isinstance(sequence, Maps) else len(sequence), dtype=tr.int64
    )


@operator("SequenceAt", since=11)
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@operator("SequenceInsert", since=11)
def sequence_insert(
    sequence: list[AnyTensor], item: AnyTensor, position: Tensor | None = None
) -> list[AnyTensor]:
    index = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return [*sequence[:index], item, *sequence[index:]]


@operator("SequenceErase", since=11)
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    index = _position(-1 if position is None else position, len(sequence), len(sequence) - 1)
    return sequence[:index] + sequence[index + 1 :]


@operator("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return tr.stack(sequence, axis=axis) if new_axis else tr.concat(sequence, axis=axis)


@operator("SplitToSequence", since=11)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    extent = x.shape[axis := axis_of(axis, x.ndim)]
    sizes = 1 if split is None else integers(split, "split") if split.ndim else integer(split, "split")
    if isinstance(sizes, int) and sizes > 0:
        check_count("the sequence", extent // sizes, "items", MOST_ITERATIONS)
        if split is None and not keepdims:
            return list(tr.unstack(x, axis=axis))
        sizes = [least(sizes, extent - part * sizes) for part in range(ceiling(extent, sizes))]
    if isinstance(sizes, int) or sum(sizes) != extent or any(size < 0 for size in sizes):
        raise ShapeError(f"split {sizes} does not divide an axis of size {extent}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [select(x, axis, slice(start, stop)) for start, stop in bounds]


@operator("SequenceMap", since=17)
def sequence_map(first: list[Tensor], *others: Value, body: Subgraph) -> tuple[list[Tensor], ...]:
    columns = [x if isinstance(x, list) else [x] * len(first) for x in others]
    if any(len(column) != len(first) for column in columns):
        raise ShapeError(f"the sequences must have one length, not {[len(x) for x in [first, *columns]]}")
    rows = [body(*items) for items in zip(first, *columns, strict=True)]
    return tuple([row[n] for row in rows] for n in range(len(body.outputs)))


@operator("Optional", since=15)
def optional(value: Value = None, *, type: Declaration | None = None) -> Value:
    return value


@operator("OptionalHasElement", since=15)
def optional_has_element(value: Value = None) -> Tensor:
    return tr.asarray(value is not None)


@operator("OptionalGetElement", since=15)
def optional_get_element(value: Value) -> Value:
    if value is None:
        raise ArgumentError("the optional is empty")
    return value
