"""The arguments of a call of a jitted function, and what the function writes into them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import is_
from typing import Any

import numpy as np

from treadle import _settings
from treadle._graph.dtypes import float64
from treadle._graph.node import constant
from treadle._graph.sizes.varying import Pattern, Varying, symbolic
from treadle._recent import Recent
from treadle._tensor import trees
from treadle._tensor.conversion import asarray
from treadle._tensor.devices import ANY
from treadle._tensor.modes import RECORDING
from treadle._tensor.recording import Recording, layout_of, outside_of
from treadle._tensor.surroundings import Survey
from treadle._tensor.tensor import Number, Tensor

Slot = int | str
"""An argument's position or keyword."""
Key = tuple[Any, ...]

_MODES = "grad mode", "the setting `device`", "the setting `fast_algorithms`"


class _Itself:
    """An argument that is handed over as it is, and known by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Itself and other.value is self.value


class Call:
    """The distinct tensors among the arguments, and a key for everything else.

    Containers are taken apart, and the function gets copies, except in the slots that are to stay `whole`.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], whole: Collection[Slot] = ()) -> None:
        self._count = len(args)
        self._outline: trees.Outline = None
        self._given: Any = args
        self._leaves: Any = args
        if kwargs or not all(type(x) is Tensor for x in args):  # the usual call needs no walk
            self._slots: dict[Slot, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
            for slot in whole:
                if isinstance(x := self._slots.get(slot), dict | list | tuple) or dataclasses.is_dataclass(x):
                    self._slots[slot] = _Itself(x)
            self._given, self._outline = trees.flatten(self._slots)
            self._leaves = list(map(_as_argument, self._given))
        self._numbers: dict[Tensor, int] = {}
        parts = [
            (self._numbers.setdefault(x, len(self._numbers)), type(x) is Number, outside_of(x))
            if isinstance(x, Tensor)
            else (type(x), x)
            for x in self._leaves
        ]
        settings = _settings.current()
        self.tensors = list(self._numbers)
        self.key: Key = (self._outline, RECORDING.get(), settings.device, settings.fast_algorithms, *parts)
        self.written: dict[Slot, list[Any]] = {}
        """The containers that the function changed."""
        self.sizes: tuple[int, ...] = ()
        """The values of the symbols, once `generalise` has made some."""
        self._pattern: Pattern | None = None

    def generalise(self, histories: Recent[Key, Varying]) -> Key:
        """A key in which the axes that have been seen to change are symbols."""
        start, layouts = 1 + len(_MODES), [layout_of(outside_of(x)) for x in self.tensors]
        parts = [x if isinstance(x[0], type) else (*x[:2], layouts[x[0]][1]) for x in self.key[start:]]
        kind, shapes = (*self.key[:start], *parts), [layout for layout, _ in layouts]
        if (varying := histories.get(kind)) is None:
            histories.put(kind, varying := Varying(shapes, {}))
        self._pattern, self.sizes = varying.abstract(shapes)
        return (kind, self._pattern) if self.sizes else self.key

    def survey(self, function: Callable[..., Any]) -> Survey:
        """The Python state around the call. What the key covers is left out."""
        if self._outline is None:
            return Survey(function, (), ())
        leaves, positional = iter(self._leaves), []
        others: list[Any] = list(_kinds(self._outline))
        for slot, outline in zip(*self._outline[1:], strict=True):
            values = [_unwrapped(next(leaves)) for _ in _paths(outline)]
            values = [None if isinstance(x, Tensor) else x for x in values]
            if isinstance(slot, int):
                positional.append(None if outline else values.pop())
            others += values
        return Survey(function, positional, others)

    def record(
        self, function: Callable[..., Any], thorough: bool = True, write_back: bool = True
    ) -> Recording:
        def call(stand_ins: list[Tensor]) -> Any:
            leaves = [stand_ins[self._numbers[x]] if isinstance(x, Tensor) else x for x in self._leaves]
            if self._outline is None:
                return function(*leaves)
            copies, rest = _Copies(), map(_unwrapped, leaves)
            slots: dict[Any, Any] = {
                slot: copies.of(slot, x, outline, rest)
                for (slot, x), outline in zip(self._slots.items(), self._outline[2], strict=True)
            }
            result = function(*[slots.pop(n) for n in range(self._count)], **slots)
            self.written = copies.write_back() if write_back else {}
            if copies.irregular:
                recording.obstacle = f"its {copies.irregular} argument has attributes besides its items"
            return result

        recording = Recording(self.tensors)
        pattern = self._pattern if self.sizes else None
        with recording.symbols.used():
            fixed = [x._node.shape for x in self.tensors]
            recording.record(
                call, symbolic(pattern, self.sizes, recording.symbols) if pattern else fixed, thorough
            )
        if self.written:
            recording.obstacle = "it writes into a container among its arguments"
        return recording

    def deliver(self, written: Collection[int]) -> None:
        """After the run, bring NumPy arguments up to date with the `written` tensors, and floats too."""
        if self._outline is None:
            return
        for given, x in zip(self._given, self._leaves, strict=True):
            if written and isinstance(given, np.ndarray) and self._numbers[x] in written:
                given[...] = x.numpy()
        for containers in self.written.values():
            for container in containers:
                entries = _entries(container).items()
                _refill(container, {key: x.item() if type(x) is Number else x for key, x in entries})


def difference(old: Key, new: Key, parameters: Mapping[Slot, str]) -> str:
    """How two calls differ, in words."""
    for mode, a, b in zip(_MODES, old[1:], new[1:], strict=False):
        if a != b:
            return f"{mode} changed"
    start = 1 + len(_MODES)
    if old[0] != new[0] or len(old) != len(new):
        return "the arguments are arranged differently"
    paths = _paths(new[0]) if new[0] else [(n,) for n in range(len(new) - start)]
    for (slot, *keys), a, b in zip(paths, old[start:], new[start:], strict=True):
        if a != b:
            name = parameters.get(slot, str(slot)) + "".join(f"[{key!r}]" for key in keys)
            before, now = _described(a), _described(b)
            return f"argument `{name}` " + ("changed" if before == now else f"went from {before} to {now}")
    return "its trace had been dropped, to make room"


def _described(part: tuple[Any, ...]) -> str:
    if isinstance(part[0], type):
        plain = isinstance(part[1], int | str | None)
        return repr(part[1])[:40] if plain else f"a {type(_unwrapped(part[1])).__name__}"
    shape, dtype, _, requires_grad, taped, *_ = part[2]
    return f"{dtype}{list(shape)}" + (" with a gradient" if requires_grad or taped else "")


def _as_argument(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.floating):
        return asarray(leaf)
    if isinstance(leaf, float):
        return Number(constant(leaf, float64), ANY)
    try:
        hash(leaf)
    except TypeError:
        return _Itself(leaf)
    return leaf


def _unwrapped(leaf: Any) -> Any:
    return leaf.value if type(leaf) is _Itself else leaf


def _paths(outline: trees.Outline) -> list[tuple[Any, ...]]:
    if outline is None:
        return [()]
    _, keys, children = outline
    pairs = zip(keys or range(len(children)), children, strict=True)
    return [(key, *rest) for key, child in pairs for rest in _paths(child)]


def _kinds(outline: trees.Outline) -> Iterator[Any]:
    """The classes of the containers, and the keys of dicts: either may bring code and state along."""
    if outline is not None:
        yield from (outline[0], *(outline[1] or ()))
        for child in outline[2]:
            yield from _kinds(child)


class _Copies:
    """Containers with stand-ins in the place of their tensors."""

    def __init__(self) -> None:
        self.irregular: str | None = None
        """A kind of container that holds more than the key tells."""
        self._originals: dict[int, Any] = {}
        self._made: dict[int, tuple[Slot, Any, Any, dict[Any, Any]]] = {}

    def of(self, slot: Slot, tree: Any, outline: trees.Outline, leaves: Iterator[Any]) -> Any:
        if outline is None:
            twin = next(leaves)
        else:
            kind, keys, children = outline
            entries = _entries(tree)
            pairs = zip(keys or range(len(children)), children, strict=True)
            items = {key: self.of(slot, entries[key], child, leaves) for key, child in pairs}
            if len(entries) > len(items) or (
                isinstance(tree, dict | list) and getattr(tree, "__dict__", None)
            ):
                self.irregular = kind.__name__
            if id(tree) in self._made:
                return self._made[id(tree)][2]
            twin = tree
            if not all(x is entries[key] for key, x in items.items()):
                if isinstance(tree, tuple):
                    twin = trees.unflatten((kind, None, [None] * len(items)), items.values())
                else:
                    _refill(twin := copy.copy(tree), entries | items)
            self._made[id(tree)] = slot, tree, twin, entries | items
        self._originals[id(twin)] = _unwrapped(tree)
        return twin

    def write_back(self) -> dict[Slot, list[Any]]:
        """Change each original as its copy was changed."""
        written: dict[Slot, list[Any]] = {}
        for slot, tree, twin, before in self._made.values():
            now = _entries(twin)
            if list(now) != list(before) or not all(map(is_, now.values(), before.values())):
                _refill(tree, {key: self._originals.get(id(x), x) for key, x in now.items()})
                written.setdefault(slot, []).append(tree)
        return written


def _entries(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict | list | tuple):
        return dict(container.items() if isinstance(container, dict) else enumerate(container))
    fields = {x.name: getattr(container, x.name) for x in dataclasses.fields(container)}
    return fields | getattr(container, "__dict__", {})


def _refill(container: Any, entries: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = entries.values()
    elif isinstance(container, dict):
        container.clear()
        for key, x in entries.items():
            container[key] = x
    else:
        for name, x in entries.items():
            object.__setattr__(container, name, x)
