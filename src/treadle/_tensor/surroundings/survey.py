"""The walk from a function to all the Python state that it can reach.

A path such as `self.options.rate` is followed step by step, and only those steps are guarded. What lies at
its end is *loose*: it may go anywhere. So a loose container is guarded whole, a loose function is read in its
turn, and a loose object is asked for every attribute that any code names on an unknown owner.
"""

from __future__ import annotations

import array
import builtins
import contextvars
import gc
import inspect
import os
import pickle
import random
import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from operator import getitem
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from treadle._tensor.surroundings import calls, kinds
from treadle._tensor.surroundings.authors import (
    INERT,
    Author,
    author_of,
    is_reflective,
    package_of,
    reaches_outward,
)
from treadle._tensor.surroundings.guards import ABSENT, Guards, or_absent
from treadle._tensor.surroundings.mentions import ANY_USE, Item, Steps, Use, mentions_of, names_in
from treadle._tensor.tensor import Tensor

MOST_OBJECTS = 20_000
MOST_ITEMS = 100_000
MOST_BYTES = 1 << 25
"""Beyond these, checking would cost more than tracing."""

_CALLBACKS = {"forward", "hybrid_forward", "train", "zero_grad", "parameters", "named_parameters"}
"""The methods of a user's subclass that Treadle calls while it is traced."""
_NOT_IMPLICIT = {"__init__", "__new__", "__post_init__", "__del__", "__init_subclass__", "__repr__"}
_CONTAINERS = (dict, MappingProxyType, list, tuple, set, frozenset, deque)
_FAMILIAR = {"treadle", "numpy", *sys.stdlib_module_names}
"""Code from any other package may draw from the global generators."""
_UNCHECKABLE = "it uses `{}` ({}), whose state cannot be checked"


class Survey:
    """The state around a call. `arguments` are the positional ones, `others` whatever else it gets."""

    def __init__(self, function: object, arguments: Sequence[object], others: Iterable[object]) -> None:
        self.guards = Guards()
        self._draws = Guards()
        """Generators need no guard: what drew nothing in one state of the rest never will."""
        self._modules = Guards()
        """Modules guard themselves, but do not report a deletion."""
        self._obstacle: str | None = None
        self._suspects: dict[object, str] = {}
        self._heard: list[str] = []
        self._met: dict[tuple[object, ...], object] = {}
        self._names: set[str] = set()
        self._reflective = False
        self._objects: list[tuple[str, object, set[str]]] = []
        """The loose ones, each with the attributes that it has been asked for."""
        self._items = self._bytes = 0
        self._work: deque[Callable[[], None]] = deque()

        try:
            self._call(kinds.title_of(function), function, *[(kinds.title_of(x), x) for x in arguments])
            for x in others:
                self._release(kinds.title_of(x), x)
            self._explore()
        except Exception as error:  # objects can be odd in any way, and tracing every call is always right
            self._obstacle = f"its state could not be examined ({error!r})"

    def _explore(self) -> None:
        while not self._obstacle and (self._work or self._ask_objects()):
            self._work.popleft()()
            if len(self._met) > MOST_OBJECTS or self._items > MOST_ITEMS:
                self._obstacle = "it reaches more Python state than is worth checking"
        for name, value, _ in self._objects:  # an attribute may yet appear
            own, kind = kinds.attributes_of(value), value if isinstance(value, ModuleType) else type(value)
            if own is not None and author_of(kind) is Author.USER and not kinds.watches_itself(type(value)):
                absent = partial(own.keys().isdisjoint, self._names - own.keys())
                self.guards.value(f"vars({name})", own.__len__ if self._reflective else absent)

    def watching(self) -> AbstractContextManager[None]:
        """Run the function inside this."""
        return calls.listening({} if self._obstacle else self._suspects, self._heard)

    def obstacle(self, results: Iterable[object]) -> str | None:
        """After the run: why a plan cannot stand for the function, which returned these Python values."""
        if self._obstacle:
            return self._obstacle
        if self._heard:
            return f"it calls `{self._heard[0]}`"
        if name := self._draws.changed():
            return f"it draws from `{name}`"
        if name := self.guards.changed() or self._modules.changed():
            return f"it changes `{name}`"
        for x in results:
            if not kinds.is_inert(x) and not isinstance(x, type) and ("loose", id(x)) not in self._met:
                return f"it returns a new {type(x).__name__}"
        return None

    def _is_new(self, role: str, thing: object, *details: object) -> bool:
        key = role, id(thing), *details
        new = key not in self._met
        self._met[key] = thing  # which keeps its id from being used again
        return new

    def _look(self, name: str, owner: object, key: object, read: Callable[[], object], use: Use) -> Any:
        """Guard one step of a path, once, and give its value."""
        if self._is_new("step", owner, key, use.arithmetic):
            self.guards.value(name, partial(use.outcome, read) if use.arithmetic else read)
        return or_absent(read)

    def _entry(self, name: str, owner: object, key: object, use: Use) -> Any:
        """Of a dict, or of the namespace of a class or a module."""
        table = owner if isinstance(owner, dict) else vars(owner)
        return self._look(name, owner, key, partial(table.get, key, ABSENT), use)

    # Code.

    def _call(self, name: str, function: Any, *arguments: tuple[str, object], called: bool = False) -> None:
        """A call whose first arguments are known, each with its name."""
        if type(function) is MethodType:
            this = name.rpartition(".")[0] or name, function.__self__
            self._call(name, function.__func__, this, *arguments, called=called)
        elif type(function) is FunctionType and author_of(function) is Author.USER:
            if self._is_new("call", function, *[id(x) for _, x in arguments]):
                self._work.append(partial(self._read, function, arguments))
        else:
            self._release(name, function, called)
            for label, x in arguments:
                self._release(label, x)

    def _read(self, function: FunctionType, arguments: Sequence[tuple[str, object]]) -> None:
        code, title = function.__code__, function.__name__
        mentions = mentions_of(code)
        known = {
            name: x for name, (_, x) in zip(code.co_varnames[: code.co_argcount], arguments, strict=False)
        }
        for name, x in arguments[len(known) :]:
            self._release(name, x)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for part in "__defaults__", "__kwdefaults__":
            if getattr(function, part) and self._is_new(part, function):
                name = f"{title}.{part}"
                self._release(name, self.guards.value(name, partial(getattr, function, part)))
        self._names |= mentions.names
        for name in mentions.imports:
            self._release(name, sys.modules.get(name))
        for root, is_global, steps, use in mentions.paths:
            first = ANY_USE if steps else use
            if is_global:
                value = self._entry(root, function.__globals__, root, first)
                value = getattr(builtins, root, ABSENT) if value is ABSENT else value
            elif root in cells:
                value = self._look(
                    root, cells[root], root, partial(getattr, cells[root], "cell_contents"), first
                )
            else:
                value = known.get(root, ABSENT)
            self._follow(root, value, steps, use)

    # Paths.

    def _follow(self, name: str, value: Any, steps: Steps, use: Use = ANY_USE) -> None:
        if not steps:
            return self._release(name, value, use.called)
        step, rest = steps[0], steps[1:]
        first = ANY_USE if rest else use
        if kinds.is_inert(value):
            self._names.update(names_in(steps))
        elif isinstance(step, Item):
            self._follow(f"{name}[{step.key!r}]", self._item(name, value, step.key, first), rest, use)
        elif first.called and kinds.is_outward(value):  # a logger, say, which matters only if it is used
            method = getattr(value, step, None)
            self._suspect(f"{name}.{step}", getattr(method, "__func__", method))
        else:
            for found in self._attribute(name, value, step, first):
                self._follow(f"{name}.{step}", found, rest, use)
        return None

    def _item(self, name: str, owner: Any, key: Any, use: Use) -> object:
        """Like `_attribute`, it gives ABSENT for a value that only a run would tell."""
        if type(owner) in (dict, OrderedDict, defaultdict) and key in owner:
            return self._entry(f"{name}[{key!r}]", owner, key, use)
        if type(owner) in (list, tuple) and isinstance(key, int):
            return self._look(f"{name}[{key}]", owner, key, partial(getitem, owner, key), use)
        self._release(name, owner)
        return ABSENT

    def _attribute(self, name: str, owner: Any, attribute: str, use: Use) -> list[object]:
        """The values that an attribute may have. Methods and properties on the way are read."""
        path, kind = f"{name}.{attribute}", type(owner)
        self._reflective |= attribute == "__dict__"
        if kind is np.ndarray and attribute in ("shape", "ndim", "size", "dtype"):
            return [self._look(path, owner, attribute, partial(getattr, owner, attribute), use)]
        if issubclass(kind, ModuleType | type) and author_of(owner) is not Author.USER:
            value = getattr(owner, attribute, ABSENT)
            if not callable(value) and not isinstance(value, ModuleType):
                self._entry(path, owner, attribute, use)
            return [value]
        found = []
        if (own := self._own(name, owner)) is not None:
            value = (
                own.get(attribute, ABSENT)
                if kinds.watches_itself(kind)
                else self._entry(path, own, attribute, use)
            )
            found += [] if value is ABSENT else [value]
        for base in (owner if issubclass(kind, type) else kind).__mro__:  # all of them, for `super()`
            definition = vars(base).get(attribute, ABSENT)
            if found and not hasattr(type(definition), "__get__"):
                continue
            if author_of(base) is Author.USER:
                self._entry(path, base, attribute, use)
            if definition is not ABSENT:
                found.append(self._bind(name, owner, path, definition))
        if kinds.intercepts(kind, missing=not found):
            self._release(name, owner)
        return found or [ABSENT]

    def _own(self, name: str, owner: object) -> dict[str, Any] | None:
        own = kinds.attributes_of(owner)
        if own is None or not self._is_new("own", owner):
            return own
        if kinds.watches_itself(type(owner)):
            self._modules.items(f"vars({name})", own)
        else:
            look = getattr if isinstance(owner, threading.local) else object.__getattribute__
            self.guards.value(name, partial(look, owner, "__dict__"))
        return own

    def _bind(self, name: str, owner: object, path: str, definition: Any) -> object:
        """What comes of a class's attribute."""
        on_class = isinstance(owner, type)
        this = [] if on_class else [(name, owner)]
        if isinstance(definition, staticmethod):
            return definition.__func__
        if not hasattr(type(definition), "__get__"):
            return definition
        if isinstance(definition, MemberDescriptorType) and not on_class:
            return self.guards.value(path, partial(definition.__get__, owner))
        if inspect.isdatadescriptor(definition) and kinds.is_built_in(definition):  # such as `__class__`
            self._release(name, owner)
        elif isinstance(definition, classmethod):
            self._call(path, definition.__func__, (name, owner if on_class else type(owner)))
        elif isinstance(definition, property):
            for function in filter(None, [definition.fget, definition.fset]):
                self._call(path, function, *this)
        else:
            self._call(
                path, definition.func if isinstance(definition, cached_property) else definition, *this
            )
        return ABSENT

    # Loose values.

    def _release(self, name: str, value: Any, called: bool = False) -> None:
        if not kinds.is_inert(value) and self._is_new("called" if called else "loose", value):
            self._work.append(partial(self._examine, name, value, called))

    def _examine(self, name: str, value: Any, called: bool) -> None:
        kind = type(value)
        if issubclass(kind, _CONTAINERS):
            self._container(name, value)
        if kind is MethodType:
            self._call(name, value, called=called)
        elif issubclass(kind, partial):
            self._call(name, value.func, *[(name, x) for x in value.args])
            self._release(f"{name}.keywords", value.keywords)
        elif issubclass(kind, np.ndarray):
            self._array(name, value)
        elif issubclass(kind, ModuleType):
            self._objects.append((name, value, set()))
        elif kind is FunctionType or issubclass(kind, type):
            if author_of(value) is not Author.USER:
                return self._foreign_code(name, value, called)
            self._objects.append((name, value, set()))
            if kind is FunctionType:
                self._call(name, value)
        elif kinds.is_generator(value):
            self._draws.value(name, partial(pickle.dumps, value))
        elif author_of(kind) is Author.LIBRARY and inspect.isroutine(value):
            self._foreign_code(name, value, called)
        elif kind not in _CONTAINERS:
            self._instance(name, value)
        return None

    def _container(self, name: str, container: Collection[Any]) -> None:
        self._items += len(container)
        if self._items > MOST_ITEMS:
            return
        items = container if isinstance(container, tuple | frozenset) else self.guards.items(name, container)
        if isinstance(container, dict | MappingProxyType):
            items = (*items, *self.guards.items(name, container.values()))
            self._release(name, container.default_factory if isinstance(container, defaultdict) else None)
        if not INERT.issuperset(map(type, items)):
            for x in items:
                self._release(f"{name}[...]", x)

    def _array(self, name: str, value: Any) -> None:
        if kinds.is_frozen(value):
            return
        self._bytes += value.nbytes
        if value.dtype.hasobject or isinstance(value, np.ma.MaskedArray):
            self._obstacle = _UNCHECKABLE.format(name, type(value).__name__)
        elif self._bytes > MOST_BYTES:
            self._obstacle = f"`{name}` is too large to check; make it a tensor, or read-only"
        else:
            self.guards.elements(name, value)

    def _foreign_code(self, name: str, code: Any, called: bool) -> None:
        if code is os.getenv:
            return self._release("os.environ", os.environ)
        if reaches_outward(code):
            return self._suspect(name, code if called else None)
        self._reflective |= is_reflective(code)
        if package_of(code) not in _FAMILIAR:
            self._release("random", random.random.__self__)  # type: ignore[attr-defined]
            self._release("np.random", np.random.random.__self__)  # type: ignore[attr-defined]
        if not isinstance(code, type) and not isinstance(
            owner := getattr(code, "__self__", None), ModuleType
        ):
            self._release(name.rpartition(".")[0] or name, owner)
        self._release(name, getattr(code, "__wrapped__", None), called)
        if type(code) is FunctionType and code.__closure__:
            self._search(gc.get_referents(*code.__closure__))
        return None

    def _suspect(self, name: str, function: object) -> None:
        """A function that no plan can stand for, if it turns out to be called."""
        if (mark := calls.mark_of(function)) is None:
            self._obstacle = f"it uses `{name}`"
        else:
            self._suspects[mark] = name

    def _instance(self, name: str, value: Any) -> None:
        kind = type(value)
        if value is os.environ:
            self._container("os.environ", vars(value)["_data"])
        elif kinds.is_outward(value):
            self._obstacle = _UNCHECKABLE.format(name, kind.__name__)
        elif kinds.is_ours(kind):
            self._objects.append((name, value, set()))
            self._search_within(value)
        elif author_of(kind) is Author.USER:
            self._objects.append((name, value, set()))
            if any(author_of(x) is Author.LIBRARY and "__init__" in vars(x) for x in kind.__mro__[:-1]):
                # Such a base has state of its own, as a UserDict has.
                self._release(f"vars({name})", kinds.attributes_of(value))
        else:
            self._library_object(name, value)

    def _library_object(self, name: str, value: Any) -> None:
        """Its methods are not read, so all that it holds is guarded."""
        kind, own = type(value), kinds.attributes_of(value)
        slots = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
        if kind is weakref.ref or kind is contextvars.ContextVar:
            self._release(name, self.guards.value(name, value if kind is weakref.ref else value.get))
        elif kind in (bytearray, memoryview, array.array):
            self.guards.value(name, partial(bytes, value))
        elif isinstance(value, Iterator) or (
            own is None and not slots and not isinstance(value, _CONTAINERS)
        ):
            self._obstacle = _UNCHECKABLE.format(name, kind.__name__)
        else:
            self._release(f"vars({name})", self._own(name, value))
            for slot in slots:
                if isinstance(slot, MemberDescriptorType):
                    self._release(name, self.guards.value(name, partial(slot.__get__, value)))

    def _ask_objects(self) -> bool:
        """Give each loose object the names that have come up since it was last asked."""
        for name, value, asked in self._objects:
            if wanted := self._attributes_of_interest(value) - asked:
                asked |= wanted
                self._work += [partial(self._follow, name, value, (x,)) for x in sorted(wanted)]
        return bool(self._work)

    def _attributes_of_interest(self, value: Any) -> set[str]:
        own = kinds.attributes_of(value) or {}
        if isinstance(value, ModuleType):
            everything = self._reflective and author_of(value) is Author.USER
            return {x for x in own if x in self._names or (everything and not x.startswith("__"))}
        bases = (value if isinstance(value, type) else type(value)).__mro__
        users = [base for base in bases if author_of(base) is Author.USER]
        defined = {name: x for base in users for name, x in vars(base).items()}
        wanted = {name for name in self._names if name in own or any(name in vars(base) for base in bases)}
        special = {name for name, x in defined.items() if name.startswith("__") and type(x) is FunctionType}
        wanted |= special if isinstance(value, type) else special - _NOT_IMPLICIT
        ours = kinds.is_ours(bases[0])
        if users and (self._reflective or "__dict__" in self._names):
            wanted |= {name for name in [*own, *defined] if not name.startswith("_" if ours else "__")}
        return wanted | (_CALLBACKS & {*defined, *own} if ours else set())

    # Treadle's own objects.

    def _search_within(self, owner: object) -> None:
        own = kinds.attributes_of(owner)
        if isinstance(owner, Tensor) and own is not None:  # a parameter's attributes, which are the user's
            name = f"vars({type(owner).__name__})"
            self.guards.value(name, own.__len__)
            self._release(name, own or None)
        held = list((own or {}).values())
        holds_graphs = type(owner).__module__.startswith(("treadle._", "treadle.onnx"))
        self._search(filter(callable, held) if holds_graphs else held)

    def _search(self, values: Iterable[Any]) -> None:
        """Find what Treadle may call among the things it holds, but guard nothing on the way."""
        for x in values:
            if kinds.is_inert(x) or not self._is_new("search", x):
                continue
            if callable(x):
                self._release(kinds.title_of(x), x)
            elif isinstance(x, _CONTAINERS):
                self._work.append(partial(self._search, list(x.values() if isinstance(x, dict) else x)))
            elif kinds.is_ours(type(x)):
                self._work.append(partial(self._search_within, x))
