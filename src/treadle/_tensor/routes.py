"""The steps that lead from a tensor to one of its views, followed forward to read and backward to write."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from treadle._compiler.views import NeedsCopy, View, dense
from treadle._graph.complex_numbers import Complex, Part
from treadle._graph.dtypes import COMPLEX_OF, DType
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.movement import Broadcast, Reshape, Slice, Transpose, Update, whole
from treadle._graph.node import Shape
from treadle._graph.shapes import inverse
from treadle._graph.sizes import same, sizes_in
from treadle._tensor import dispatch
from treadle._tensor.tensor import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Pick:
    """One position on each leading axis, from checked tensors of shape (). NumPy takes those for integers."""

    indices: tuple[Tensor, ...]


Step = Slice | Reshape | Transpose | Broadcast | Pick | Part
Route = tuple[Step, ...]


def _is_idle(step: Step, shape: Shape) -> bool:
    if type(step) is Slice:
        return same(step.region, whole(shape))
    if type(step) is Transpose:
        return step.axes == tuple(range(len(shape)))
    return not isinstance(step, Pick | Part) and same(step.shape, shape)  # type: ignore[union-attr]


def read(x: Tensor, route: Route) -> Tensor:
    """The value at the end of the route. It is `x` itself if the route goes nowhere."""
    for step in route:
        if isinstance(step, Pick):
            x = dispatch.apply(Gather(), x, *step.indices)
        elif not _is_idle(step, x.shape):
            x = dispatch.apply(step, x)
    return x


def written(x: Tensor, route: Route, values: Tensor) -> Tensor:
    """What `x` becomes when `values` replace the end of the route."""
    route = shortest(x.shape, route)
    partial = [number for number, step in enumerate(route) if isinstance(step, Slice | Pick | Part)]
    stages = [x]  # what a step leaves untouched is read from the stage before it
    for step in route[: max(partial, default=0)]:
        stages.append(read(stages[-1], (step,)))
    for number, (step, shape) in reversed(list(enumerate(zip(route, _shapes(x.shape, route), strict=False)))):
        if isinstance(step, Pick):
            values = dispatch.apply(Scatter("set"), stages[number], values, *step.indices)
        elif isinstance(step, Slice):
            values = dispatch.apply(Update(step.region), stages[number], values)
        elif isinstance(step, Part):
            other = dispatch.apply(Part(not step.imaginary), stages[number])
            values = dispatch.apply(Complex(), *((other, values) if step.imaginary else (values, other)))
        else:
            back = Transpose(tuple(inverse(step.axes))) if isinstance(step, Transpose) else Reshape(shape)
            values = dispatch.apply(back, values)
    return values


def takes_a_part(route: Route) -> bool:
    return any(isinstance(step, Part) for step in route)


def dtype_before(route: Route, dtype: DType) -> DType:
    return COMPLEX_OF[dtype] if takes_a_part(route) else dtype


def _shapes(shape: Shape, route: Route) -> Iterator[Shape]:
    """The shape before each step, and then the last."""
    yield shape
    for step in route:
        yield (shape := _moved(dense(None, shape), step).shape)


def _moved(layout: View, step: Step) -> View:
    match step:
        case Slice(region):
            return layout.crop(region)
        case Transpose(axes):
            return layout.transpose(axes)
        case Reshape(shape):
            return layout.reshape(shape)
        case Broadcast(shape):
            return layout.broadcast(shape)
        case Part():
            return layout
    count = len(step.indices)  # the offset is that of the first position
    return View(None, layout.offset, layout.shape[count:], layout.strides[count:])


def layout_of(shape: Shape, route: Route, strides: Shape | None = None) -> View | None:
    """The strides that NumPy would give the end of the route, or None where it would have to copy."""
    layout = dense(None, shape) if strides is None else View(None, 0, shape, strides)
    try:
        for step in route:
            layout = _moved(layout, step)
    except NeedsCopy:
        return None
    return layout


def _fixed_layout(shape: Shape, route: Route) -> View | None:
    unfixed = any(isinstance(step, Pick | Broadcast | Part) for step in route)
    return None if unfixed else layout_of(shape, route)


def may_overlap(shape: Shape, first: Route, second: Route) -> bool:
    a, b = _fixed_layout(shape, first), _fixed_layout(shape, second)
    return a is None or b is None or (_ends(a)[0] <= _ends(b)[1] and _ends(b)[0] <= _ends(a)[1])


def _ends(layout: View) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)]
    return layout.offset + sum(min(x, 0) for x in reaches), layout.offset + sum(max(x, 0) for x in reaches)


def shortest(shape: Shape, route: Route) -> Route:
    """The same elements, by one slice if they are a box. So `x[i][j] = v` costs what `x[i, j] = v` does."""
    boxable = len(route) > 1 and not sizes_in((shape, route))
    if boxable and (layout := _fixed_layout(shape, route)) and 0 not in layout.shape:
        route = _boxed(shape, layout) or _boxed((math.prod(shape),), layout) or route
    pairs = zip(route, _shapes(shape, route), strict=False)
    return tuple([step for step, before in pairs if not _is_idle(step, before)])


def _boxed(shape: Shape, layout: View) -> Route | None:
    """Guess the box from the layout's first and last element, and check the guess."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis]))
    turned, base = layout.transpose(order), dense(None, shape)
    flips = tuple(
        span[::-1] if stride < 0 else span
        for span, stride in zip(whole(turned.shape), turned.strides, strict=True)
    )
    ascending, region = turned.crop(flips), []
    for size, stride in zip(shape, base.strides, strict=True):
        first, last = (end // stride % size if stride else 0 for end in _ends(layout))
        steps = [x // stride for x in ascending.strides if 0 < stride <= x < stride * size]
        region.append(range(first, last + 1, min(steps, default=1)))
    box = base.crop(tuple(region))
    with contextlib.suppress(NeedsCopy):
        if math.prod(box.shape) == math.prod(layout.shape) and box.reshape(ascending.shape) == ascending:
            back = Transpose(tuple(inverse(order)))
            return Reshape(shape), Slice(tuple(region)), Reshape(ascending.shape), Slice(flips), back
    return None
