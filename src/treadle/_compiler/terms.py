"""Terms: what a step computes at each point of its shape. All views in a term have that shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from treadle._compiler.views import View, dense, memory_order
from treadle._graph.dtypes import DType, bool_, int64
from treadle._graph.elementwise import ADD, FLOOR_DIVIDE, LESS, MULTIPLY, REMAINDER, Where
from treadle._graph.node import Operation, Shape
from treadle._graph.sizes import same
from treadle._graph.walk import topological

Kind = Literal["load", "position", "fetch", "check", "apply", "fold", "core"]


@dataclass(eq=False, slots=True)
class Term:
    """One of:

    load      the element of `view`
    position  the number that `view` would use as an address
    fetch     the element of `view`, moved by the offset in `inputs[0]`
    check     the index `inputs[0]`, checked against `range(inputs[1], inputs[2])` and wrapped
    apply     `operation` of the inputs
    fold      `operation` folded over the step's last axis
    core      the result of the step's matrix product, convolution or the like
    """

    kind: Kind
    dtype: DType
    inputs: tuple[Term, ...] = ()
    view: View | None = None
    operation: Operation | None = None
    label: str = ""


def load(view: View) -> Term:
    if view.storage is None:
        return Term("position", int64, view=view)
    return Term("load", view.storage.dtype, view=view)


def number(value: int, shape: Shape) -> Term:
    """An int64 that reaches the kernel as an argument."""
    return load(View(None, value, shape, (0,) * len(shape)))


def views_of(terms: Iterable[Term]) -> list[View]:
    return [term.view for term in topological(terms) if term.view is not None]


def rewrite(
    terms: Sequence[Term],
    move: Callable[[View], View] | None = None,
    known: Mapping[View, Term] | None = None,
) -> list[Term]:
    """Copy terms, with `move` applied to each view, and with loads of `known` views replaced."""
    new: dict[Term, Term] = {}
    for term in topological(terms):
        inputs = tuple([new[x] for x in term.inputs])
        view = move(term.view) if move and term.view is not None else term.view
        kept = inputs == term.inputs and same(view, term.view)
        copy = term if kept else Term(term.kind, term.dtype, inputs, view, term.operation, term.label)
        new[term] = known.get(view, copy) if known and view else copy
    return [new[term] for term in terms]


def moved(term: Term, move: Callable[[View], View]) -> Term:
    return rewrite([term], move)[0]


def address(indices: Sequence[Term], strides: Sequence[int], start: Term | None = None) -> Term | None:
    """`start + indices . strides`, or None if nothing adds to it."""
    for index, stride in zip(indices, strides, strict=False):
        if stride:
            part = Term(
                "apply", int64, (index, number(stride, views_of([index])[0].shape)), operation=MULTIPLY
            )
            start = Term("apply", int64, (start, part), operation=ADD) if start else part
    return start


def coordinates(old: Shape, new: Shape) -> list[Term]:
    """At each point of `new`, where that element was before a reshape from `old`."""
    rest, found = load(dense(None, new)), []
    for size in reversed(old[1:]):
        found.append(Term("apply", int64, (rest, number(size, new)), operation=REMAINDER))
        rest = Term("apply", int64, (rest, number(size, new)), operation=FLOOR_DIVIDE)
    return [rest, *reversed(found)]


def gathered(source: Term, indices: Sequence[Term], shape: Shape, label: str) -> Term:
    """`source[indices]`, by moving the gather onto each of its leaves."""
    new: dict[Term, Term] = {}
    for term in topological([source]):
        inputs, count = tuple([new[x] for x in term.inputs]), len(indices)
        if term.view is None:
            new[term] = Term(term.kind, term.dtype, inputs, None, term.operation, term.label)
            continue
        x = term.view
        rest = View(x.storage, x.offset, x.shape[count:], x.strides[count:]).broadcast(shape)
        if x.storage is None:
            new[term] = address(indices, x.strides, load(rest)) or load(rest)
        else:
            offset = address(indices, x.strides, inputs[0] if inputs else None)
            new[term] = Term("fetch", term.dtype, (offset,), rest, label=label) if offset else load(rest)
    # An index that selects nothing must still be checked, so it is kept as a condition that always holds.
    result, used = new[source], set(topological([new[source]]))
    for index in indices:
        if index not in used and any(term.kind == "check" for term in topological([index])):
            valid = Term("apply", bool_, (number(-1, shape), index), operation=LESS)
            result = Term("apply", result.dtype, (valid, result, result), operation=Where())
    return result


def leading_view(term: Term) -> View:
    """The view whose layout a result should follow: the largest.

    Among equals, one that is not row-major wins, since a convolution chose that layout for a reason.
    """

    def weight(x: View) -> tuple[bool, int, bool]:
        return x.storage is not None, x.footprint, memory_order(x) != list(range(len(x.shape)))

    return max(views_of([term]), key=weight)


def layout_of(term: Term) -> tuple[Shape, list[int]]:
    """The shape and the order of the leading view. If all views agree on that, no sizes are compared."""
    first, *others = views_of([term])
    order = memory_order(first)
    return first.shape, order if all(memory_order(x) == order for x in others) else memory_order(
        leading_view(term)
    )
