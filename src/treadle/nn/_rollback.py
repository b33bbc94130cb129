"""Taking back a change that turns out to be wrong."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle._tensor import views
from treadle._tensor.autograd import no_grad
from treadle._tensor.tensor import Tensor
from treadle.nn._watching import touch


class Rollback:
    """Some dicts as they are now, with the values of the tensors in them."""

    def __init__(self, holders: Iterable[dict[Any, Any]]) -> None:
        self._holders = [(holder, dict(holder)) for holder in holders]
        tensors = (x for _, entries in self._holders for x in entries.values() if isinstance(x, Tensor))
        with no_grad():
            self.values = {x: x.copy() for x in tensors}

    def restore(self) -> None:
        for holder, entries in self._holders:
            holder.clear()
            holder.update(entries)
        with no_grad():
            for x, value in self.values.items():
                views.restore(x, value)
        touch()
