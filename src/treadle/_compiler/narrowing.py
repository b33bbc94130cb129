"""Computing only the part of each value that is read.

Going from the outputs down, each node learns the smallest evenly spaced region that covers what its readers
want. Going up again, it is rebuilt over just that region. So slices reach the sources through diamonds,
writes, products and reductions alike.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from treadle._compiler import selection
from treadle._graph.elementwise import Pointwise
from treadle._graph.host import HostCall
from treadle._graph.indexing import Gather
from treadle._graph.matmul import Matmul
from treadle._graph.movement import (
    Broadcast,
    Concat,
    Region,
    Reshape,
    Slice,
    Transpose,
    Update,
    broadcast,
    crop,
    flip,
    reshape,
    whole,
)
from treadle._graph.node import LABEL, SMALL, Node, Shape, labelled
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.shapes import inverse
from treadle._graph.sizes import between, ceiling, counted, length, round_up, same, taken
from treadle._graph.walk import topological

WORTHWHILE = 2
"""A value is narrowed if that makes it this many times smaller. Views take care of smaller savings."""


class Recipe(NamedTuple):
    """How to make a `region` of a node from regions of its inputs. None marks an input that has no part."""

    region: Region
    needs: Sequence[Region | None]
    build: Callable[..., Node]


def narrow_to_use(outputs: Sequence[Node]) -> list[Node]:
    order = topological(outputs)
    if not any(isinstance(x.operation, Slice) and x.size * WORTHWHILE <= x.inputs[0].size for x in order):
        return list(outputs)
    wanted = {node: whole(node.shape) for node in outputs}
    recipes: dict[Node, Recipe] = {}
    for node in reversed(order):
        if node in wanted:
            recipes[node] = _recipe(node, wanted[node])
            for source, need in zip(node.inputs, recipes[node].needs, strict=True):
                if need is not None:
                    wanted[source] = tuple(map(_hull, need, wanted.get(source, need)))
    parts: dict[Node, Node] = {}
    with labelled(""):
        for node in filter(recipes.__contains__, order):
            LABEL.set(node.label)
            pairs = zip(node.inputs, recipes[node].needs, strict=True)
            inputs = [
                crop(parts[x], _relative(need, recipes[x].region)) for x, need in pairs if need is not None
            ]
            parts[node] = recipes[node].build(*inputs)
    return [parts[node] for node in outputs]


def _recipe(node: Node, region: Region) -> Recipe:
    operation, inputs = node.operation, node.inputs
    everything = Recipe(whole(node.shape), [whole(x.shape) for x in inputs], lambda *x: node.with_inputs(x))
    if node.size == 0:
        return everything
    if isinstance(operation, Slice):
        spans = list(map(taken, operation.region, region))
        backwards = [axis for axis, span in enumerate(spans) if span.step < 0]
        return Recipe(
            region, [tuple(x[::-1] if x.step < 0 else x for x in spans)], lambda x: flip(x, backwards)
        )
    if math.prod(_shape(region)) * WORTHWHILE > node.size:
        return everything
    aligned = [_aligned(region, x.shape) for x in inputs]
    match operation:
        case Pointwise():
            return Recipe(region, aligned, operation)
        case HostCall(pointwise=True):
            return Recipe(region, aligned, replace(operation, shape=_shape(region)))
        case Broadcast():
            return Recipe(region, aligned, lambda x: broadcast(x, _shape(region)))
        case Transpose(axes):
            return Recipe(region, [tuple(region[axis] for axis in inverse(axes))], operation)
        case Reshape():
            return _reshape(inputs[0].shape, node.shape, region)
        case Concat():
            return _concat(operation, inputs, region)
        case Update():
            return _update(operation, region)
        case Gather():
            source, *indices = inputs
            lead = node.ndim - source.ndim + len(indices)
            needs = [whole(source.shape[: len(indices)]) + region[lead:]]
            return Recipe(region, needs + [_aligned(region[:lead], x.shape) for x in indices], operation)
        case Matmul():
            a, b = inputs
            depth = counted(0, a.shape[-1])
            needs = [(*_aligned(region[:-2], a.shape[:-2]), region[-2], depth)]
            return Recipe(
                region, [*needs, (*_aligned(region[:-2], b.shape[:-2]), depth, region[-1])], operation
            )
        case Reduce(axes=axes) if inputs[0].size > SMALL:  # a small one keeps the order of its sums
            return Recipe(region, [_whole_along(region, axes, inputs[0].shape)], operation)
        case Sort(axis=axis) | ArgSort(axis=axis) if selection.pays(
            size := node.shape[axis], count := min(region[axis][-1] + 1, size - region[axis][0])
        ):
            last = count < region[axis][-1] + 1
            have = (*region[:axis], counted(size - count if last else 0, count), *region[axis + 1 :])
            build = functools.partial(selection.select, operation, count=count, last=last)
            return Recipe(have, [_whole_along(region, [axis], node.shape)], build)
        case Scan(axis=axis) | Sort(axis=axis) | ArgSort(axis=axis):
            region = _whole_along(region, [axis], node.shape)
            return Recipe(region, [region], operation)
    return everything


def _shape(region: Region) -> Shape:
    return tuple(map(length, region))


def _hull(a: range, b: range) -> range:
    if not a or not b or same(a, b):
        return a or b
    steps = [abs(n) for n in (*(x.step for x in (a, b) if length(x) > 1), a[0] - b[0]) if not same(n, 0)]
    step = 1 if any(same(n, 1) for n in steps) else steps[0] if len(steps) == 1 else math.gcd(*steps)
    return between(min(a[0], b[0]), max(a[-1], b[-1]) + 1, step or 1)


def _relative(part: Region, region: Region) -> Region:
    """The positions of `part` within a `region` that covers it."""
    return tuple(
        counted((x.start - span.start) // span.step, length(x), x.step // span.step if length(x) > 1 else 1)
        if x
        else range(0)
        for x, span in zip(part, region, strict=True)
    )


def _aligned(region: Region, shape: Shape) -> Region:
    """The part of an operand that broadcasts to `region`."""
    pairs = zip(reversed(region), reversed(shape), strict=False)
    return tuple(range(1) if size == 1 else span for span, size in pairs)[::-1]


def _whole_along(region: Region, axes: Sequence[int], shape: Shape) -> Region:
    return tuple(counted(0, shape[axis]) if axis in axes else span for axis, span in enumerate(region))


def _between(span: range, start: int, stop: int) -> range:
    """Which items of an ascending `span` lie from `start` up to `stop`."""
    return between(*[min(max(ceiling(x - span.start, span.step), 0), length(span)) for x in (start, stop)])


def _shifted(span: range, origin: int) -> range:
    return counted(span.start - origin, length(span), span.step)


def _concat(concat: Concat, parts: Sequence[Node], region: Region) -> Recipe:
    needs: list[Region | None] = []
    axis, span = concat.axis, region[concat.axis]
    for place in concat.spans(parts):
        items = _between(span, place.start, place.stop)
        shifted = _shifted(taken(span, items), place.start)
        needs.append((*region[:axis], shifted, *region[axis + 1 :]) if items else None)
    return Recipe(region, needs, lambda *x: x[0] if len(x) == 1 else concat(*x))


def _update(update: Update, region: Region) -> Recipe:
    region = tuple(between(span[0], span[-1] + 1) for span in region)
    items, places = [], []
    for span, written in zip(region, update.region, strict=True):
        count = length(written)
        found = _between(written if written.step > 0 else written[::-1], span.start, span.stop)
        items.append(found if written.step > 0 else counted(count - found.stop, length(found)))
        places.append(_shifted(taken(written, items[-1]), span.start))
    if not all(items):
        return Recipe(region, [region, None], lambda x: x)
    if _shape(tuple(places)) == _shape(region):
        backwards = [axis for axis, span in enumerate(places) if span.step < 0]
        return Recipe(region, [None, tuple(items)], lambda values: flip(values, backwards))
    return Recipe(region, [region, tuple(items)], Update(tuple(places)))


def _reshape(old: Shape, new: Shape, region: Region) -> Recipe:
    """Axes that regroup narrow only in their outermost, to whole rows of both shapes."""
    covered = [list(itertools.accumulate(shape, operator.mul)) for shape in (old, new)]
    have, need = list(whole(new)), list(whole(old))
    edges = [size for size, own in zip(covered[0], old, strict=True) if own > 1 and size in covered[1]]
    for low, high in itertools.pairwise([1, *edges]):
        before, after = (
            [axis for axis, size in enumerate(shape) if size > 1 and low < sizes[axis] <= high]
            for shape, sizes in zip((old, new), covered, strict=True)
        )
        span = region[after[0]]
        if len(before) == len(after) == 1:
            have[after[0]] = need[before[0]] = span
            continue
        if same(span, have[after[0]]):
            continue
        old_row, new_row = high // covered[0][before[0]], high // covered[1][after[0]]
        nested = same(old_row % new_row, 0) or same(new_row % old_row, 0)
        unit = max(old_row, new_row) if nested else math.lcm(old_row, new_row)
        start, stop = span[0] * new_row // unit * unit, round_up((span[-1] + 1) * new_row, unit)
        have[after[0]], need[before[0]] = (between(start // row, stop // row) for row in (new_row, old_row))
    return Recipe(tuple(have), [tuple(need)], lambda x: reshape(x, _shape(tuple(have))))
