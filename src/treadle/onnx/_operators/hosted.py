"""Host steps that read or write the text of strings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._graph.shapes import broadcast_shapes
from treadle._storage import Array
from treadle._tensor import tracing
from treadle.onnx._operators.common import integer
from treadle.onnx._strings import STRING, table
from treadle.onnx._values import Strings, codes_of, holder_of


def as_numbers(function: Callable[..., Any], *inputs: Tensor | Strings, dtype: DType) -> Tensor:
    """`function` of each element, which it gets as a Python string or number. The inputs broadcast."""
    shape = broadcast_shapes("the strings", [x.shape for x in inputs])
    step = _Each(function, tuple(isinstance(x, Strings) for x in inputs), dtype)
    return _call(step, *map(codes_of, inputs), shape=shape, dtype=holder_of(dtype))


def as_strings(function: Callable[..., str], *inputs: Tensor | Strings) -> Strings:
    return Strings(as_numbers(function, *inputs, dtype=STRING))


def expanded(function: Callable[[str], Sequence[str]], x: Strings, padding: str) -> tuple[Strings, Tensor]:
    """The strings that `function` makes of each, padded along a new last axis; and how many each gave."""
    summary = _call(_Expansion(function, padding), x.codes, shape=(2 + x.size,), dtype=tr.int64)
    width = integer(summary[1], "the number of parts")
    return Strings(_call(_kept, summary[0], shape=(*x.shape, width), dtype=tr.int64)), summary[2:].reshape(
        x.shape
    )


def ranks(x: Strings) -> Tensor:
    """Integers that are in the order of the strings."""
    return _call(_ranks, x.codes, shape=x.shape, dtype=tr.int64)


def verified(result: Tensor, good: Tensor, x: Tensor | Strings, complaint: str) -> Tensor:
    """`result`, if every element of `x` is `good`. The first that is not goes into the complaint."""
    step = _Verification(complaint, isinstance(x, Strings))
    return _call(step, result, good, codes_of(x), shape=result.shape, dtype=result.dtype)


def _call(function: Callable[..., Array], *inputs: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """The step depends on the run's table, so it can be neither folded into a constant nor put off."""
    result = tr.host_call(function, tracing.feed(int, tr.int64), *inputs, shape=shape, dtype=dtype)
    if not tracing.is_tracing():
        tr.eval(result)
    return result


@dataclass(frozen=True)
class _Each:
    function: Callable[..., Any]
    textual: tuple[bool, ...]
    dtype: DType

    def __call__(self, _: Array, *inputs: Array) -> Array:
        strings, arrays = table(), np.broadcast_arrays(*inputs)
        pairs = zip(arrays, self.textual, strict=True)
        results = map(
            self.function, *[strings.decode(x) if text else x.ravel().tolist() for x, text in pairs]
        )
        flat = strings.encode(results) if self.dtype.hasobject else np.fromiter(results, self.dtype)
        return flat.reshape(arrays[0].shape)


@dataclass(frozen=True)
class _Expansion:
    """Gives where it has kept the parts, the most that any string has, and how many each has."""

    function: Callable[[str], Sequence[str]]
    padding: str

    def __call__(self, _: Array, codes: Array) -> Array:
        strings = table()
        rows = list(map(self.function, strings.decode(codes)))
        counts = np.fromiter(map(len, rows), np.int64)
        parts = np.full((len(rows), width := counts.max(initial=0)), strings[self.padding], np.int64)
        parts[np.arange(width) < counts[:, None]] = strings.encode([part for row in rows for part in row])
        strings.kept.append(parts.reshape(*codes.shape, width))
        return np.concatenate([[len(strings.kept) - 1, width], counts])


@dataclass(frozen=True)
class _Verification:
    complaint: str
    textual: bool

    def __call__(self, _: Array, result: Array, good: Array, x: Array) -> Array:
        if good.all():
            return result
        [culprit] = table().decode(x[~good][:1]) if self.textual else x[~good][:1].tolist()
        raise ArgumentError(self.complaint.format(repr(culprit)[:80]))


def _kept(_: Array, place: Array) -> Array:
    return table().kept[place]


def _ranks(_: Array, codes: Array) -> Array:
    texts = table().decode(codes)
    order = {text: rank for rank, text in enumerate(sorted(set(texts)))}
    return np.fromiter(map(order.__getitem__, texts), np.int64).reshape(codes.shape)
