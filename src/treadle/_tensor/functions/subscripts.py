"""`x[key]` and `x[key] = values`, by NumPy's rules."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from treadle._errors import ArgumentError, BoundsError, ShapeError, out_of_bounds
from treadle._graph import dtypes
from treadle._graph.elementwise import Where
from treadle._graph.indexing import Scatter
from treadle._graph.movement import Region, Reshape, Slice, Transpose, whole
from treadle._graph.node import Shape
from treadle._graph.shapes import broadcast_shapes, inverse, with_axis, with_rank
from treadle._graph.sizes import Size, as_size, counted, length, sliced
from treadle._tensor import routes, views
from treadle._tensor.conversion import asarray
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import filled, gathered, moved, reshaped, stretched, transposed
from treadle._tensor.functions.searching import true_positions
from treadle._tensor.tensor import Tensor

_ALLOWED = "use integers, slices, None, ..., or tensors of integers or bools"


class _Selection(NamedTuple):
    """A key, as a region of the tensor, a view of that region, and arrays that pick from the view."""

    region: Region
    view: Shape
    """Integers drop an axis, None adds one, and the axes under a mask merge."""
    picks: dict[int, Tensor]
    """A mask or checked positions, by axis of the view."""
    destination: int
    """Where the axes of the picks go in the result."""

    @property
    def route(self) -> routes.Route:
        return Slice(self.region), Reshape(self.view)

    def indices(self) -> list[Tensor]:
        indices = [true_positions(x) if x.dtype == dtypes.bool_ else x for x in self.picks.values()]
        try:
            broadcast_shapes("indexing", [index.shape for index in indices])
        except ShapeError as error:
            raise BoundsError(str(error)) from None
        return indices


def _entry(item: Any) -> Any:
    """One part of a key: None, ..., a slice, an int, a mask as a tensor, or an array of integers."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple | range):
        array = asarray(item)
        if array.dtype in dtypes.INTEGERS or not array.size:
            return item
        item = array
    if isinstance(item, Tensor | np.ndarray | np.bool_ | bool):
        dtype = getattr(item, "dtype", dtypes.bool_)
        if dtype.kind not in "biu":
            raise BoundsError(f"indexing: an array of {dtype} is not an index; {_ALLOWED}")
        return asarray(item) if dtype == dtypes.bool_ else item
    try:
        return as_size(item)
    except TypeError:
        raise BoundsError(f"indexing: {item!r} is not an index; {_ALLOWED}") from None


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == dtypes.bool_


def _span(entry: slice, size: int) -> range:
    try:
        return sliced(counted(0, size), entry)
    except TypeError:
        raise BoundsError(f"indexing: the bounds and step of {entry} must be integers or None") from None
    except ValueError:
        raise ArgumentError("indexing: the step of a slice cannot be zero") from None


def _select(shape: Shape, key: Any) -> _Selection:
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum([x.ndim if _is_mask(x) else x is not None and x is not ... for x in entries])
    if used > len(shape):
        raise BoundsError(f"indexing: {used} indices are too many for shape {shape}")
    if sum([x is ... for x in entries]) > 1:
        raise BoundsError("indexing: a key may have only one ...")
    region: list[range] = []
    view: list[int] = []
    picks: dict[int, Tensor] = {}
    advanced: dict[int, int] = {}  # from place in the key to place in the view
    for place, entry in enumerate(entries):
        axis = len(region)
        if entry is None:
            view.append(1)
        elif entry is ...:
            view += shape[axis : axis + len(shape) - used]
            region += whole(shape[axis : axis + len(shape) - used])
        elif type(entry) is slice:
            region.append(_span(entry, shape[axis]))
            view.append(length(region[-1]))
        elif type(entry) is int or type(entry) is Size:
            if not -shape[axis] <= entry < shape[axis]:
                raise out_of_bounds(entry, shape[axis])
            advanced[place] = len(view)
            region.append(counted(entry + shape[axis] if entry < 0 else entry, 1))
        else:
            covered = shape[axis : axis + (entry.ndim if _is_mask(entry) else 1)]
            # As in NumPy, an axis of size 0 in a mask matches any.
            if _is_mask(entry) and any(n not in (0, m) for n, m in zip(entry.shape, covered, strict=True)):
                raise BoundsError(f"indexing: a mask of shape {entry.shape} does not match axes of {covered}")
            if _is_mask(entry) and not entry.size:
                entry = filled(covered, False, dtypes.bool_)
            advanced[place] = len(view)
            picks[len(view)] = entry if _is_mask(entry) else as_index("indexing", entry, shape[axis])
            view.append(math.prod(covered))
            region += whole(covered)
    rest = shape[len(region) :]
    adjacent = picks and max(advanced) - min(advanced) < len(advanced)
    destination = advanced[min(advanced)] if adjacent else 0
    return _Selection((*region, *whole(rest)), (*view, *rest), picks, destination)


def read(x: Tensor, key: Any) -> Tensor:
    selection = _select(x.shape, key)
    entries, picks, route = key if isinstance(key, tuple) else (key,), selection.picks, selection.route
    if picks and not any(isinstance(item, np.ndarray) for item in entries) and _are_integers(picks.values()):
        order = *picks, *(axis for axis in range(len(selection.view)) if axis not in picks)
        route += Transpose(order), routes.Pick(tuple(picks.values()))
    elif picks:
        view = routes.read(x, route)
        picked = gathered(moved(view, list(picks), 0), *selection.indices())
        return moved(picked, range(picked.ndim - view.ndim + len(picks)), selection.destination)
    if len(selection.view) > len(picks) or any(item is ... for item in entries):
        return views.view(x, *route)
    return views.element(routes.read(x, route))


def _are_integers(picks: Iterable[Tensor]) -> bool:
    return not any(x.ndim or _is_mask(x) for x in picks)


def write(x: Tensor, key: Any, values: Any) -> None:
    """Where an index repeats, the last value wins."""
    selection, values = _select(x.shape, key), asarray(values, x.dtype)
    if selection.picks:
        values = _placed(routes.read(x, selection.route), selection, values)
    elif views.holds(x._local(), selection.route, values._local()):
        return views.check_writable(x._local())
    values = reshaped(_fitted(values, selection.view), tuple(map(length, selection.region)))
    return x._rebind(values, (Slice(selection.region),))


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    extra = max(values.ndim - len(shape), 0)
    pairs = zip(with_rank(values.shape, len(shape)), with_rank(shape, values.ndim), strict=True)
    if any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(f"assignment: values of shape {values.shape} do not broadcast to {shape}")
    return stretched(reshaped(values, values.shape[extra:]), shape)


def _placed(view: Tensor, selection: _Selection, values: Tensor) -> Tensor:
    axes, place = list(selection.picks), selection.destination
    others = [axis for axis in range(view.ndim) if axis not in axes]
    sizes = [view.shape[axis] for axis in others]
    first = selection.picks[axes[0]]
    if len(axes) == 1 and _is_mask(first) and with_rank(values.shape, view.ndim)[place - view.ndim] == 1:
        # Every chosen place gets the same values, so there is no need to know how many are chosen.
        values = moved(_fitted(values, (*sizes[:place], 1, *sizes[place:])), [place], axes[0])
        return apply(Where(), reshaped(first, with_axis((1,) * view.ndim, axes[0], first.size)), values, view)
    indices = selection.indices()
    picked = broadcast_shapes("indexing", [index.shape for index in indices])
    values = _fitted(values, (*sizes[:place], *picked, *sizes[place:]))
    values = moved(values, range(place, place + len(picked)), 0)
    result = apply(Scatter("set"), transposed(view, axes + others), values, *indices)
    return transposed(result, inverse(axes + others))
