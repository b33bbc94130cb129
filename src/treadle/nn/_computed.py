"""Attributes of a module that are computed from its other tensors each time they are read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._tensor import views
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Tensor

if TYPE_CHECKING:
    from treadle.nn._module import Module

_CACHE: ContextVar[dict[object, Tensor] | None] = ContextVar("treadle.computed", default=None)


class Computed:
    """The rule for one attribute. It holds no tensor, and finds those that it needs in the module."""

    def __init__(self, name: str) -> None:
        self.name = name

    def compute(self, module: Module) -> Tensor:
        raise NotImplementedError

    def assign(self, module: Module, value: Tensor) -> None:
        """Change what it is computed from, so that it comes close to `value`."""
        raise NotImplementedError

    def read(self, module: Module) -> Tensor:
        cache, key = _CACHE.get(), (self, TRACE.get(), RECORDING.get())
        if cache is not None and key in cache:
            return cache[key]
        path = f"{type(module).__name__}.{self.name}"
        refusal = f"{path}, which is computed anew each time; assign it, or write to what it is computed from"
        value = views.view(self.compute(module), refusal=refusal)
        return value if cache is None else cache.setdefault(key, value)

    def install(self, module: Module) -> None:
        """Take the place of the parameter or buffer."""
        delattr(module, self.name)
        module._computed = {**module._computed, self.name: self}

    def uninstall(self, module: Module) -> None:
        module._computed = {name: x for name, x in module._computed.items() if x is not self}


@contextmanager
def cached() -> Iterator[None]:
    """Within this block each parametrized tensor is computed once, however often it is read."""
    with changed(_CACHE, {} if _CACHE.get() is None else _CACHE.get()):
        yield


def stored_tensor(caller: str, module: Any, name: str) -> Tensor:
    """The parameter or buffer whose place a rule is to take."""
    if not hasattr(module, "_computed") or isinstance(module, type):
        raise ArgumentTypeError(f"{caller}: got {type(module).__name__}, not an nn.Module")
    if name in module._computed:
        raise ArgumentError(
            f"{caller}: {type(module).__name__}.{name} is computed from other tensors already"
        )
    found: Tensor | None = (module._parameters | module._buffers).get(name)
    if found is None:
        raise ArgumentError(f"{caller}: {type(module).__name__} has no parameter or buffer {name!r}")
    return found
