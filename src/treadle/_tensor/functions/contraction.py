"""`einsum`, as a series of matrix products."""

import functools
import math
import operator
import re
import string
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.sizes import CURRENT, example, late, mapped, surely
from treadle._tensor.conversion import cast, promote
from treadle._tensor.functions.arguments import Operand
from treadle._tensor.functions.linear_algebra import diagonal, matmul, vecdot
from treadle._tensor.functions.manipulation import permute_dims
from treadle._tensor.functions.primitives import reshaped, transposed, widened
from treadle._tensor.tensor import Tensor

__all__ = ["einsum"]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_MOST_FOR_FULL_SEARCH = 5
_Order = tuple[tuple[int, ...], ...]
"""The places of the terms that each step contracts. Its result goes last."""


class _Term(NamedTuple):
    """A tensor, and a letter for each of its axes."""

    value: Tensor
    letters: str

    def sizes(self, letters: str) -> Shape:
        return tuple(self.value.shape[self.letters.index(c)] if c in self.letters else 1 for c in letters)

    def arranged(self, letters: str) -> Tensor:
        """With the axes in this order, and size 1 for those it lacks."""
        order = [self.letters.index(c) for c in letters if c in self.letters]
        return reshaped(transposed(self.value, order), self.sizes(letters))

    def grouped(self, batch: str, *groups: str) -> Tensor:
        """With the batch axes first, and each group merged into one axis."""
        merged = [math.prod(self.sizes(group)) for group in groups]
        return reshaped(self.arranged(batch + "".join(groups)), (*self.sizes(batch), *merged))


def einsum(subscripts: str, /, *operands: Operand, optimize: Any = True) -> Tensor:
    """Einstein summation, in NumPy's notation. A cheap order is always sought, whatever `optimize` is."""
    if not isinstance(subscripts, str):
        raise ArgumentTypeError(
            f"einsum: subscripts must be text like 'ij,jk->ik', not {type(subscripts).__name__}"
        )
    tensors = promote("einsum", *operands)
    plan = _plan if CURRENT.get() else _remembered_plan  # a cache would pin symbolic sizes
    inputs, output, sizes, order = plan(subscripts, tuple(x.shape for x in tensors))
    if len(tensors) == 1 and set(inputs[0]) == set(output):  # nothing is summed, so NumPy gives a view
        x, letters = _diagonals(tensors[0], inputs[0])
        return permute_dims(x, tuple(map(letters.index, output)))
    terms = [_simplified(widened(x), letters, sizes) for x, letters in zip(tensors, inputs, strict=True)]
    for step in order:
        chosen = [terms.pop(place) for place in sorted(step, reverse=True)]
        result = chosen.pop()
        while chosen:
            other = chosen.pop()
            result = _contracted(result, other, output + "".join(term.letters for term in terms + chosen))
        terms.append(result)
    return cast(_summed(terms[0], output).arranged(output), tensors[0].dtype)


def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with unused letters in place of `...`."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*written, right)):
        raise ArgumentError(
            f"einsum: {subscripts!r} is not like 'ij,jk->ik': letters, and at most one ... each"
        )
    if len(written) != len(shapes):
        raise ArgumentError(f"einsum: {subscripts!r} names {len(written)} operands, but got {len(shapes)}")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    inputs, most = [], 0
    for term, shape in zip(written, shapes, strict=True):
        hidden = max(len(shape) - len(term.replace("...", "")), 0)
        inputs.append(term.replace("...", spare[:hidden][::-1]))
        if len(inputs[-1]) != len(shape):
            raise ShapeError(f"einsum: {term!r} does not name the axes of shape {shape}")
        most = max(most, hidden)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = right.replace("...", spare[:most][::-1])
    if len(set(output)) < len(output) or not set(output) <= set("".join(inputs)):
        raise ArgumentError(
            f"einsum: each letter after -> in {subscripts!r} must occur once, and in an operand"
        )
    return inputs, output


def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int], _Order]:
    inputs, output = _parse(subscripts, shapes)
    sizes: dict[str, int] = {}
    for letters, shape in zip(inputs, shapes, strict=True):
        for letter, size in zip(letters, shape, strict=True):
            known = size if surely(operator.eq, size, 1) else sizes.setdefault(letter, size)
            if size != shape[letters.index(letter)] or (known != size and 1 not in (known, size)):
                raise ShapeError(f"einsum: shapes {shapes} give one axis of {subscripts!r} two sizes")
            if known != size and known == 1:
                sizes[letter] = size
    if len(shapes) < 3:
        return inputs, output, sizes, (tuple(range(len(shapes))),)
    explicit = f"{','.join(inputs)}->{output}"
    order = _cheapest(explicit, mapped(shapes, example))
    surely(
        operator.eq, _is_cheapest(order, explicit, shapes), 1
    )  # a guard, since the order decides the rounding
    return inputs, output, sizes, order


_remembered_plan = functools.lru_cache(maxsize=256)(_plan)


@functools.lru_cache(maxsize=256)
def _cheapest(subscripts: str, shapes: tuple[Shape, ...]) -> _Order:
    search: Any = ("optimal" if len(shapes) <= _MOST_FOR_FULL_SEARCH else "greedy", 2**62)
    outlines = [np.broadcast_to(False, shape) for shape in shapes]
    return tuple(np.einsum_path(subscripts, *outlines, optimize=search)[0][1:])


@late
def _is_cheapest(order: _Order, subscripts: str, shapes: tuple[Shape, ...]) -> int:
    return int(order == _cheapest(subscripts, shapes))


def _simplified(x: Tensor, letters: str, sizes: dict[str, int]) -> _Term:
    """Without axes of size 1, which only broadcast, and with the diagonal for a repeated letter."""
    letters = "".join(c for c, size in zip(letters, x.shape, strict=True) if c in sizes and size == sizes[c])
    return _diagonals(reshaped(x, tuple(sizes[c] for c in letters)), letters)


def _diagonals(x: Tensor, letters: str) -> _Term:
    for letter in letters:
        if letters.count(letter) > 1:
            first = letters.index(letter)
            x = diagonal(x, 0, first, letters.index(letter, first + 1))
            letters = letters.replace(letter, "", 2) + letter
    return _Term(x, letters)


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in needed]
    return _Term(term.value.sum(axes, term.value.dtype), "".join(c for c in term.letters if c in needed))


def _contracted(a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _summed(a, needed + b.letters), _summed(b, needed + a.letters)
    batch = "".join(c for c in a.letters if c in b.letters and c in needed)
    inner = "".join(c for c in a.letters if c not in needed)
    rows = "".join(c for c in a.letters if c not in b.letters)
    columns = "".join(c for c in b.letters if c not in a.letters)
    letters = batch + rows + columns
    if not inner:
        return _Term(a.arranged(letters) * b.arranged(letters), letters)
    if not rows and not columns:  # vecdot conjugates, which is undone here
        return _Term(vecdot(a.grouped(batch, inner).conj(), b.grouped(batch, inner)), letters)
    product = matmul(a.grouped(batch, rows, inner), b.grouped(batch, inner, columns))
    return _Term(reshaped(product, a.sizes(batch + rows) + b.sizes(columns)), letters)
