"""What a program is told when it uses a part of another library that Treadle lacks."""

import inspect
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from treadle import TreadleError
from treadle.compat._engine import SpellingError, explain_functions, explained

_OURS = "treadle.compat."


class MissingModuleError(TreadleError, ModuleNotFoundError):
    """A library has a module that Treadle's version of it lacks."""


def lacking(name: str) -> str:
    return f"{name.removeprefix(_OURS)} is not implemented by Treadle"


def missing(module: str, *inner: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each of `inner`, a file of the original package, gives the whole."""

    def find(name: str) -> Any:
        if name in inner:
            return sys.modules[module]
        raise SpellingError(lacking(f"{module}.{name}"))

    return find


def explain_module(module: str, *inner: str) -> None:
    """A public module's last line. It then names what it lacks, and what its own functions do not take."""
    namespace = vars(sys.modules[module])
    own = [name for name in namespace["__all__"] if getattr(namespace[name], "__module__", None) == module]
    explain_functions(namespace, own)
    namespace["__getattr__"] = missing(module, *inner)


def module_of(name: str, members: Mapping[str, Any]) -> ModuleType:
    """A module that needs no file."""
    module = ModuleType(name)
    vars(module).update(members, __getattr__=missing(name))
    return module


class Partial:
    """A class with fewer members or arguments than the original. Users' subclasses are not wrapped."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, member in list(vars(cls).items()) if cls.__module__.startswith(_OURS) else ():
            if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
                setattr(cls, name, explained(member))

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property failed, and its own error is the one to see
                return object.__getattribute__(self, name)
            raise SpellingError(
                f"{type(self).__name__!r} object has no attribute {name!r}; "
                "if the original has it, it is not implemented by Treadle"
            )
