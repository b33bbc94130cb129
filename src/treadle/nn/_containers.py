"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, ClassVar, Self

from treadle._errors import ArgumentTypeError, BoundsError
from treadle._tensor.tensor import Tensor
from treadle.nn._module import Module
from treadle.nn._parameter import Parameter


class _List(Module, MutableSequence[Any]):
    """A list whose items are the entries of one registry, named by position."""

    _registry: ClassVar[str] = "_modules"

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if items is None else items)

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = getattr(self, self._registry)
        return items

    def _admit(self, item: Any) -> Any:
        if not isinstance(item, Module):
            raise ArgumentTypeError(f"{type(self).__name__}: got {type(item).__name__}, not an nn.Module")
        return item

    def _key(self, index: int) -> str:
        if not hasattr(index, "__index__"):
            raise ArgumentTypeError(f"{type(self).__name__}: needs the position of one item, not {index!r}")
        if not -len(self) <= index < len(self):
            raise BoundsError(f"{type(self).__name__}: index {index} is out of range for {len(self)} items")
        return list(self._items)[index]

    def _renumber(self, items: list[Any]) -> None:
        setattr(self, self._registry, {str(number): item for number, item in enumerate(items)})

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __contains__(self, item: object) -> bool:
        return any(item is x for x in self)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else self._items[self._key(index)]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._register(self._registry, self._key(index), self._admit(item))

    def __delitem__(self, index: Any) -> None:
        gone = list(self._items)[index] if isinstance(index, slice) else [self._key(index)]
        self._renumber([item for key, item in self._items.items() if key not in gone])

    def __add__(self, other: Iterable[Any]) -> Self:
        return type(self)().extend([*self, *other])

    def insert(self, index: int, item: Any) -> None:
        items = list(self)
        items.insert(index, self._admit(item))
        self._renumber(items)

    def append(self, item: Any) -> Self:  # type: ignore[override]
        number = len(self)
        while str(number) in self._items:  # a slice of a Sequential keeps its names
            number += 1
        self._register(self._registry, str(number), self._admit(item))
        return self

    def extend(self, items: Iterable[Any]) -> Self:  # type: ignore[override]
        for item in list(items):
            self.append(item)
        return self


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__(modules)


class ParameterList(_List):
    _registry = "_parameters"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__(values)

    def _admit(self, item: Any) -> Parameter:
        return item if isinstance(item, Parameter) else Parameter(item)

    def extra_repr(self) -> str:
        return ", ".join(f"{x.dtype}{list(x.shape)}" for x in self)


class Sequential(_List):
    """Each module applied to the result of the one before. Give modules, or one dict of them by name."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], dict)
        super().__init__(() if named else modules)
        for name, module in modules[0].items() if named else ():
            self.add_module(name, self._admit(module))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._items.items())[index]))
        return super().__getitem__(index)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class _Dict(Module, MutableMapping[str, Any]):
    """A dict whose items are the entries of one registry."""

    _registry: ClassVar[str] = "_modules"

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = getattr(self, self._registry)
        return items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __delitem__(self, key: str) -> None:
        items = dict(self._items)
        del items[key]
        setattr(self, self._registry, items)

    # Like any module, and unlike a mapping, it is equal only to itself.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class ModuleDict(_Dict):
    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)


class ParameterDict(_Dict):
    """Parameters by name. As in PyTorch, a plain dict's are added in the order of their sorted keys."""

    _registry = "_parameters"

    def __init__(self, parameters: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def __setitem__(self, key: str, item: Any) -> None:
        self.register_parameter(key, item if isinstance(item, Parameter | None) else Parameter(item))

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict | ParameterDict):
            parameters = sorted(parameters.items(), key=lambda pair: str(pair[0]))
        super().update(parameters)

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(self)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={x.dtype}{list(x.shape)}" for key, x in self.items() if x is not None)


class Identity(Module):
    """A stand-in for any layer: it takes any arguments, and returns its input."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
