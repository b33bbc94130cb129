"""Tensors from outside a trace that share elements. Each has its own stand-in, so writes are passed on.

A view that comes in alone is an input like any other, so `step(data[i : i + 64])` is traced once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from treadle._errors import TraceError
from treadle._graph.dtypes import bool_
from treadle._graph.elementwise import Where
from treadle._graph.movement import full
from treadle._graph.node import Shape
from treadle._tensor import routes, views
from treadle._tensor.devices import ANY
from treadle._tensor.dispatch import apply
from treadle._tensor.modes import RECORDING, changed
from treadle._tensor.tensor import Tensor


class Aliases:
    def __init__(self) -> None:
        self.written: dict[Tensor, bool] = {}
        """The stand-ins that the function wrote to, and whether it did so on the tape."""
        self._originals: dict[Tensor, Tensor] = {}
        self._families: dict[views.Family, list[Tensor]] = defaultdict(list)

    def add(self, original: Tensor, stand_in: Tensor, strides: Shape | None = None) -> Tensor:
        self._originals[stand_in] = original
        place = original._place
        views.imitate(stand_in, original, strides)
        if place is not None and place.family is not None:
            for other in self._families[place.family]:
                if other in self.written:
                    self._pass_on(other, stand_in, place.family.shape)
            self._families[place.family].append(stand_in)
        return stand_in

    def wrote(self, stand_in: Tensor) -> None:
        if (original := self._originals.get(stand_in)) is None:
            return
        self.written[stand_in] = self.written.get(stand_in) or RECORDING.get()
        if original._place is not None and (family := original._place.family) is not None:
            for other in self._families[family]:
                if other is not stand_in:
                    self._pass_on(stand_in, other, family.shape)

    def _pass_on(self, writer: Tensor, reader: Tensor, shape: Shape) -> None:
        originals = self._originals[writer], self._originals[reader]
        there, here = map(views.route_from_base, originals)
        if not routes.may_overlap(shape, there, here):
            return

        def spread(values: Tensor) -> Tensor:
            return routes.read(routes.written(Tensor(full(shape, 0, values.dtype), ANY), there, values), here)

        taped = self.written[writer] and not any(map(views.is_apart, originals)) and not reader._requires_grad
        with changed(RECORDING, taped):
            if not there:
                value = routes.read(writer, here)
            elif not here:
                value = routes.written(reader, there, writer)
            elif routes.takes_a_part(there + here):
                raise TraceError(
                    "cannot write to one of two views of a complex tensor; pass the tensor itself"
                )
            else:
                value = apply(
                    Where(), spread(Tensor(full(writer.shape, 1, bool_), ANY)), spread(writer), reader
                )
            views.take(reader, value)

    def clear(self) -> None:
        for collection in (self.written, self._originals, self._families):
            collection.clear()


def sharing(owners: Sequence[Tensor], written: Collection[int]) -> object:
    """All that `Aliases` assumed: which owners share a base with one that is written, and where they lie."""
    families = {x._place.family for n in written if (x := owners[n])._place and views.is_shared(x)}
    groups: dict[object, list[int]] = defaultdict(list)
    for number, x in enumerate(owners if families else ()):
        if x._place is not None and x._place.family in families:
            groups[x._place.family].append(number)
    return tuple(
        [(n, views.route_from_base(owners[n]), views.is_apart(owners[n])) for n in numbers]
        for numbers in groups.values()
        if len(numbers) > 1
    )
