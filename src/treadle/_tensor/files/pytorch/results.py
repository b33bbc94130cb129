"""From what a pickle described to what `load` returns: tensors, in containers that are safe to walk."""

from __future__ import annotations

from collections import Counter
from typing import Any

from treadle import _limits
from treadle._errors import FormatError
from treadle._graph.complex_numbers import conjugate
from treadle._graph.dtypes import DType, bool_, is_complex, is_inexact
from treadle._graph.elementwise import NEGATIVE
from treadle._graph.host import HostCall
from treadle._graph.movement import Broadcast, Reshape, full, reshape
from treadle._graph.node import Node, Shape
from treadle._tensor import views
from treadle._tensor.files.contents import node_at
from treadle._tensor.files.pytorch.allowed import Builder, Name
from treadle._tensor.files.pytorch.layouts import Layout, Storage, Window
from treadle._tensor.tensor import Tensor

_HOLDERS = (dict, list, tuple, set, frozenset)
_EXPANDED = "a tensor that was saved expanded, so that its elements repeat; write to its copy()"
_OVERLAPPING = "a tensor that was saved as overlapping rows of another's storage; write to its copy()"


def finished(value: Any, builder: Builder, device: str) -> Any:
    survey = _Survey(builder)
    survey.measure(value, 0)
    _limits.check_count(f"load: {builder.where}", len(survey.layouts), "tensors", _limits.MOST_TENSORS)
    tensors = _Tensors(builder.where, device, Counter(x.storage for x in survey.layouts.values()))
    made = {key: tensors.make(layout) for key, layout in survey.layouts.items()}
    for holder in survey.holders:  # the inner ones come first
        if isinstance(holder, dict):
            for key, item in holder.items():
                holder[key] = made.get(id(item), item)
        elif isinstance(holder, list):
            holder[:] = [made.get(id(item), item) for item in holder]
        elif isinstance(holder, tuple):
            made[id(holder)] = tuple([made.get(id(item), item) for item in holder])  # type: ignore[assignment]
    return made.get(id(value), value)


class _Survey:
    """Finds each container and tensor once. A few shared lists can stand for a tree too large to print."""

    def __init__(self, builder: Builder) -> None:
        self.layouts: dict[int, Layout] = {}
        self.holders: list[Any] = []
        self._builder, self._subject = builder, f"load: {builder.where}"
        self._measures: dict[int, tuple[int, int]] = {}

    def measure(self, value: Any, depth: int) -> tuple[int, int]:
        """The levels under a value, and its items, counting each as often as it is reached."""
        if isinstance(value, Name):
            raise FormatError(f"{self._subject} holds {value.text} itself, which is not data")
        if isinstance(value, Window):
            self.layouts[id(value)] = Layout(value.storage, value.dtype, value.start, (value.size,), (1,))
        elif isinstance(value, Layout):
            self.layouts[id(value)] = value
        if not isinstance(value, _HOLDERS):
            return 0, 1
        known = self._measures.get(id(value))
        deepest = depth + (known[0] if known else 1)  # one that holds itself has no end
        _limits.check_count(self._subject, deepest, "containers inside each other", _limits.MOST_DEPTH)
        if known:
            return known
        levels, items = 0, 1
        for item in [*(value.values() if isinstance(value, dict) else value), *self._versions(value)]:
            below, count = self.measure(item, depth + 1)
            levels, items = max(levels, below), items + count
        most = self._builder.pickle_bytes + _limits.MOST_REPEATS
        _limits.check_count(self._subject, items, "items, with those that it repeats", most)
        self.holders.append(value)
        self._measures[id(value)] = levels + 1, items
        return levels + 1, items

    def _versions(self, holder: Any) -> list[Any]:
        if not isinstance(versions := getattr(holder, "_metadata", {}), dict):
            raise self._builder.damaged("the _metadata of a state dict is not a dict")
        return [versions] if versions else []


class _Tensors:
    """Nothing is computed here: a small file can describe many tensors in one storage, and vast ones."""

    def __init__(self, where: str, device: str, users: Counter[Storage]) -> None:
        self._where, self._device, self._users = where, device, users
        self._bases: dict[tuple[Storage, DType], Tensor] = {}

    def make(self, layout: Layout) -> Tensor:
        x = (
            self._placed(layout)
            if 0 not in layout.shape
            else Tensor(full(layout.shape, 0, layout.dtype), self._device)
        )
        if layout.negated and layout.dtype != bool_:
            x = Tensor(NEGATIVE(x._node), self._device)
        if layout.conjugated and is_complex(layout.dtype):
            x = Tensor(conjugate(x._node), self._device)
        x.requires_grad = layout.requires_grad and is_inexact(layout.dtype)
        return x

    def _placed(self, layout: Layout) -> Tensor:
        if (route := layout.route()) is None:
            source = self._base(layout, (layout.count,))._node
            x = Tensor(HostCall(layout, layout.shape, layout.dtype)(source), self._device)
            return x if self._users[layout.storage] == 1 else views.read_only(x, _OVERLAPPING)
        assert isinstance(route[0], Reshape)
        base = self._base(
            layout, route[0].shape
        )  # so that a tensor which fills its storage is that very array
        node: Node = base._node
        for step in route:
            node = reshape(node, step.shape) if isinstance(step, Reshape) else step(node)
        x = Tensor(node, self._device)
        if self._users[layout.storage] == 1:
            return x
        refusal = _EXPANDED if isinstance(route[-1], Broadcast) else None
        return views.share(x, base, tuple(route), detach=True, refusal=refusal)

    def _base(self, layout: Layout, shape: Shape) -> Tensor:
        storage, dtype = key = layout.storage, layout.dtype
        if key not in self._bases:
            assert storage.data is not None
            stored = dtype.newbyteorder(">") if storage.big_endian else dtype
            self._bases[key] = Tensor(node_at(self._where, storage.data, 0, shape, stored), self._device)
        return self._bases[key]
