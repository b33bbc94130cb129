"""Tensors that share their elements, as NumPy's views do.

Nodes never alias, so sharing is a matter between handles. A view has a value of its own, and a *place*: the
route by which it came from its base. A write follows the route backward and rebinds the base. That makes
the other views stale, and each follows its route again when it is next read.

Until the first write nothing holds the base, so a view keeps no memory and no tape alive, and evaluation
still computes only the part that is read. If the base is gone by then, the views make it up between them.
"""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass

from treadle._compiler.views import View, dense
from treadle._errors import GradientError, ReadOnlyError
from treadle._graph.movement import Reshape, full
from treadle._graph.node import Shape, placeholder
from treadle._tensor import pending, routes
from treadle._tensor.devices import meet
from treadle._tensor.entries import Entry, relayed
from treadle._tensor.handles import alias, uploaded
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Number, Tensor

LONGEST_ROUTE = 12
"""A longer one is shortened, or `x = x[1:]` in a loop would grow without end."""


class Family:
    """A base, and its views. It keeps none of them alive."""

    __slots__ = ("base", "fresh", "outdated", "shape", "strides")

    def __init__(self, base: Tensor, strides: Shape | None = None) -> None:
        self.base, self.shape = weakref.ref(base), base._node.shape
        self.strides = strides
        """Those of the view that a base stands in for, in a trace. Any other base counts as row-major."""
        self.fresh: set[weakref.ref[Tensor]] = set()
        self.outdated: dict[int, weakref.ref[Tensor]] = {}
        """The views that have ever been stale. Only `replace` has to find them."""

    def outdate(self, x: Tensor, place: Place) -> None:
        """In this order, so that after Ctrl-C no view is without a value that it could find again."""
        self.outdated[id(x)] = weakref.ref(x, functools.partial(self.outdated.pop, id(x)))
        place.stale = True
        x._node = placeholder(x._node.shape, x._node.dtype)
        if not is_apart(x):
            _continue(x, None)
        self.fresh.discard(place.reference)

    def members(self, stale_too: bool = False) -> list[tuple[Tensor, Place]]:
        found = [reference() for reference in [*self.fresh, *(self.outdated.values() if stale_too else ())]]
        return [(x, x._place) for x in found if x is not None and x._place and x._place.family is self]


@dataclass(slots=True, eq=False)
class Place:
    family: Family | None
    """None for a tensor that shares nothing, and only refuses writes."""
    route: routes.Route = ()
    source: Tensor | None = None
    """Where the route starts, if the view has to keep that alive. Otherwise it starts at the base."""
    detached: bool = False
    refusal: str | None = None
    stale: bool = False
    reference: weakref.ref[Tensor] | None = None
    """The view's entry in `Family.fresh`. A base has none."""

    def refresh(self, x: Tensor) -> None:
        """Give a stale view the present value of its source, and the history that goes with it."""
        assert self.source is not None and self.family is not None and self.reference is not None
        with changed(TRACE, x._trace), changed(RECORDING, not is_apart(x)):
            value = routes.read(self.source._local(), self.route)
            x._node, x._device = value._node, value._device
            if not is_apart(x):
                _continue(x, value._source())
        self.family.fresh.add(self.reference)
        self.stale = False


ELEMENT = Place(
    None,
    refusal="one element of a tensor, which is a copy as in NumPy; write x[i] = value, "
    "or take the view x[i, ...]",
)
"""Like a NumPy scalar, it answers `+=` with a new tensor."""


def element(x: Tensor) -> Tensor:
    """A copy of one element, with its history."""
    result = alias(x)
    result._place = ELEMENT
    return result


def read_only(x: Tensor, refusal: str) -> Tensor:
    """The present value of `x`, off the tape. `refusal` says what it is, and what to write to instead."""
    snapshot = Tensor(x._local()._node, x._device)
    snapshot._place = Place(None, refusal=refusal)
    return snapshot


def is_apart(x: Tensor) -> bool:
    """Whether this is a view that shares its base's elements, but not its gradient."""
    place = x._place
    return place is not None and place.reference is not None and (place.detached or x._requires_grad)


def is_shared(x: Tensor) -> bool:
    """Whether a write to `x` concerns other tensors. Stale views look after themselves."""
    place = x._place
    return place is not None and place.family is not None and bool(place.reference or place.family.fresh)


def refuses_writes(x: Tensor) -> bool:
    place = x._local()._place
    return place is not None and place.refusal is not None


def base_of(x: Tensor) -> Tensor | None:
    """`x` itself if it is no view, and None if its base is gone."""
    return x if x._place is None or x._place.family is None else x._place.family.base()


# Making views.


def view(x: Tensor, *route: routes.Step, detach: bool = False, refusal: str | None = None) -> Tensor:
    """The tensor at the end of a route from `x`. One that is given a `refusal` can only be read."""
    x = x._local()
    result = routes.read(x, route)
    if result is x or detach:
        taped = RECORDING.get() and not detach
        result = Tensor(result._node, x._device, relayed(result._source()) if taped else None)
    return share(result, x, route, detach, refusal)


def share(
    result: Tensor, x: Tensor, route: routes.Route, detach: bool = False, refusal: str | None = None
) -> Tensor:
    """Make `result` a view of `x`. It must already have the value at the end of the route."""
    x = x._local()
    if type(x) is Number or x._place is ELEMENT or 0 in result._node.shape:
        result._place = Place(None, refusal=refusal) if refusal else None
        return result
    if x._place is None:
        x._place = Place(Family(x))
    parent = x._place
    if parent.family is None:
        result._place = parent
        return result
    detach = detach or (not RECORDING.get() and (x._requires_grad or x._entry is not None))
    source, route = _locate(x, route, detach, refusal or parent.refusal)
    if len(route) > LONGEST_ROUTE:
        route = routes.shortest(parent.family.shape if source is None else source._node.shape, route)
    reference = weakref.ref(result, parent.family.fresh.discard)
    result._place = Place(parent.family, route, source, detach, refusal or parent.refusal, False, reference)
    parent.family.fresh.add(reference)
    return result


def _locate(
    x: Tensor, route: routes.Route, detach: bool, refusal: str | None
) -> tuple[Tensor | None, routes.Route]:
    """The source and the whole route of a view of `x`: from as far back as its gradient may flow."""
    source: Tensor | None = x
    while source is not None and (place := source._place) is not None and place.reference is not None:
        # A broadcast cannot be followed backward, so it could not help to make up a base that is gone.
        if (is_apart(source) and not detach) or (refusal and place.source is None):
            return source, route
        source, route = place.source, place.route + route
    return source if refusal or source is not x else None, route


def route_from_base(x: Tensor) -> routes.Route:
    return _locate(x, (), detach=True, refusal=None)[1]


def _layout(x: Tensor, *route: routes.Step) -> View | None:
    """The strides that NumPy would give a view of `x`."""
    assert x._place is not None and x._place.family is not None
    family = x._place.family
    return routes.layout_of(family.shape, route_from_base(x) + route, family.strides)


def strides_of(x: Tensor) -> Shape | None:
    """None if the elements lie side by side, in row-major order."""
    place = x._place
    if place is None or place.family is None or (place.reference is None and place.family.strides is None):
        return None
    layout = _layout(x)
    return None if layout is None or layout.strides == dense(None, layout.shape).strides else layout.strides


def is_contiguous(x: Tensor) -> bool:
    return strides_of(x._local()) is None


def can_reshape(x: Tensor, shape: Shape) -> bool:
    """Whether NumPy would give a view."""
    return is_contiguous(x) or _layout(x._local(), Reshape(shape)) is not None


def imitate(stand_in: Tensor, original: Tensor, strides: Shape | None = None) -> None:
    """Have a stand-in refuse the writes that its original would, and give views where that would."""
    place = original._place
    if place is not None and place.family is None:
        stand_in._place = place
    elif place is not None and ((strides := strides or strides_of(original)) or place.refusal):
        stand_in._place = Place(Family(stand_in, strides), refusal=place.refusal)


# Writing.


def check_writable(x: Tensor) -> None:
    place = x._place
    if place is not None and place.refusal:
        raise ReadOnlyError(f"cannot write to {place.refusal}")
    if RECORDING.get():
        owner = _origin(place) if place is not None and not is_apart(x) else None
        if x._requires_grad or (owner is not None and owner._requires_grad):
            raise GradientError(
                "cannot write to a tensor that requires a gradient, or to a view of one; "
                "write inside `with tr.no_grad():`"
            )


def _origin(place: Place) -> Tensor | None:
    return place.family.base() if place.source is None and place.family else place.source


def write(x: Tensor, route: routes.Route, values: Tensor) -> None:
    """Replace the end of a route from `x`, in every tensor that shares those elements."""
    place = x._place
    if place is None or place.reference is None or (source := _source_for_writing(x, place)) is None:
        take(x, routes.written(x, route, values) if route else values)
        if x._trace is not None:
            x._trace.aliases.wrote(x)
    elif is_apart(x) and RECORDING.get():
        values = routes.written(x, route, values)
        entry = values._source()
        with changed(RECORDING, False):
            write(source._local(), place.route, values)
        _continue(x, entry)
    else:
        write(source._local(), place.route + route, values)


def holds(x: Tensor, route: routes.Route, values: Tensor) -> bool:
    """Whether `values` is the view at the end of the route, as in the second half of `x[i] += v`."""
    ours, theirs = x._place, values._place
    if ours is None or theirs is None or ours.family is None or ours.family is not theirs.family:
        return False
    if RECORDING.get() and (is_apart(values) or (is_apart(x) and theirs.source is not x)):
        return False
    return route_from_base(x) + route == route_from_base(values)


def take(x: Tensor, value: Tensor) -> None:
    """Rebind `x` and nothing that it came from. Its views let go of their nodes, so memory can be reused."""
    node, entry, device = value._node, value._source() if RECORDING.get() else x._entry, x._device
    if (device == "cuda") != (value._device == "cuda"):
        device = meet(device, value._device)
    if node.doubtful and not node.traced:
        pending.check(node, device)
    if device == "cuda":
        node = uploaded(node)
    if x._place is not None and (family := x._place.family) is not None:
        for member, place in family.members():
            if member is not x:
                place.source = x if place.source is None else place.source
                family.outdate(member, place)
    node.written |= x._node.written or x._node.buffer is not None
    x._node, x._device = node, device
    _continue(x, entry)


def _continue(x: Tensor, entry: Entry | None) -> None:
    """Give `x` the history of its new value."""
    x._entry = entry
    if x._keeper is not None:
        x._keeper.follow(x)


def _source_for_writing(x: Tensor, place: Place) -> Tensor | None:
    """None if the base is gone, and no other view of it is left to see the write."""
    if (source := _origin(place)) is not None:
        return source
    assert place.family is not None
    heirs = [(member, theirs) for member, theirs in place.family.members() if theirs.source is None]
    if len(heirs) == 1:
        if not place.route:  # all of the base is here, so later writes need not look for it
            place.family.fresh.discard(place.reference)
            x._place, place.family.base = Place(place.family), weakref.ref(x)
        return None
    base = Tensor(full(place.family.shape, 0, routes.dtype_before(place.route, x._node.dtype)), x._device)
    with changed(RECORDING, True):
        # Where views overlap their values agree, and the last one's history stands.
        for member, theirs in sorted(heirs, key=lambda pair: (not is_apart(pair[0]), pair[0].size)):
            value = Tensor(member._node, member._device, None if is_apart(member) else member._entry)
            base = routes.written(base, theirs.route, value)
    base._place, place.family.base = Place(place.family), weakref.ref(base)
    return base


def replace(x: Tensor, value: Tensor) -> None:
    """Give `x` elements of its own, of any dtype and device. Those that shared its old ones keep them."""
    x = x._local()
    if x._place is not None and x._place.family is not None:
        _hand_over(x, x._place, x._place.family)
    x._place, x._device = None, value._device
    x._rebind(value)


def _hand_over(x: Tensor, place: Place, family: Family) -> None:
    """Put another tensor in the place of `x`. It lasts for as long as a view needs it."""
    successor = Tensor(x._node, x._device, x._source())
    successor._place = place
    if place.reference is None:
        family.base = weakref.ref(successor)
    else:
        family.fresh.discard(place.reference)
        place.detached, place.reference = is_apart(x), weakref.ref(successor, family.fresh.discard)
        family.fresh.add(place.reference)
    for _, theirs in family.members(stale_too=True):
        if theirs.source is x:
            theirs.source = successor


def restore(x: Tensor, value: Tensor) -> None:
    """Put saved state into `x`. One that refuses writes, such as a broadcast, becomes a tensor of its own."""
    if refuses_writes(x):
        replace(x, value)
    else:
        x._rebind(value)
