"""Whose code something is, and what is known of the code that is not the user's."""

from __future__ import annotations

import enum
import functools
import os
import re
import sys
from types import EllipsisType, FunctionType, ModuleType, NoneType, NotImplementedType
from typing import Any

import numpy as np

from treadle._tensor.tensor import Number, Tensor


class Author(enum.Enum):
    USER = enum.auto()
    """Its code is read."""
    TREADLE = enum.auto()
    """It guards its own state, through `tracing`, but may hold the user's objects and call them."""
    LIBRARY = enum.auto()
    """Its functions are trusted to depend on their arguments alone, unless they are listed here."""


VALUES = (NoneType, bool, int, float, complex, str, bytes, range, EllipsisType, np.number, np.bool_, np.dtype)
"""What cannot change, and can be told from another by comparing."""
INERT = frozenset([*VALUES, Tensor, Number, object, NotImplementedType, slice, np.ufunc, re.Pattern])
"""Types that lead to no Python state."""

_NAMESPACES = {("types", "SimpleNamespace"), ("argparse", "Namespace")}
"""They hold nothing but what the user put there."""
_STANDARD = os.path.dirname(os.__file__) + os.sep
_OUTWARD = {
    *("time", "datetime", "secrets", "uuid", "logging", "warnings", "_warnings", "pprint", "tqdm", "sys"),
    *("os", "posix", "nt", "genericpath", "io", "_io", "pathlib", "glob", "shutil", "tempfile"),
    *("socket", "subprocess"),
}
_OUTWARD_FUNCTIONS = {
    "builtins": {"print", "input", "open", "breakpoint", "eval", "exec", "globals", "__import__"},
    "random": {"seed", "getstate", "setstate", "Random", "SystemRandom"},
    "numpy": {
        *("seed", "get_state", "set_state", "default_rng", "RandomState", "SeedSequence", "PCG64", "MT19937"),
        *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savetxt"),
    },
    "treadle": {"load", "save", "stats", "get_lr", "get_last_lr", "DataLoader", "ShardedLoader"},
}
_REFLECTIVE = {
    "builtins": {"getattr", "setattr", "vars", "dir"},
    "dataclasses": {"asdict", "astuple", "replace"},
    "copy": {"copy", "deepcopy"},
    "operator": {"attrgetter", "methodcaller"},
}


def author_of(thing: FunctionType | ModuleType | type) -> Author:
    if isinstance(thing, type):
        name = thing.__module__
        if (name, thing.__name__) in _NAMESPACES:
            return Author.USER
    else:
        name = (thing.__globals__ if isinstance(thing, FunctionType) else vars(thing)).get("__name__", "")
    return _author(name) if name in sys.modules else Author.USER


@functools.cache
def _author(module: str) -> Author:
    if module.partition(".")[0] == "treadle":
        return Author.TREADLE
    contents = getattr(sys.modules[module], "__dict__", {})
    file = contents.get("__file__") or ""
    installed = file.startswith(_STANDARD) or "site-packages" in file or "dist-packages" in file
    built_in = not file and module.partition(".")[0] in {*sys.stdlib_module_names, "numpy"}
    if module == "__main__" or not (installed or built_in):
        return Author.USER
    # An installed package of models is as much the user's as a script.
    imported = [x for x in list(contents.values()) if isinstance(x, ModuleType | FunctionType | type)]
    return Author.USER if any(package_of(x) == "treadle" for x in imported) else Author.LIBRARY


def package_of(thing: Any) -> str:
    """Of a module, a class or a function."""
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0]
    owner = getattr(thing, "__objclass__", None) or getattr(thing, "__self__", None)
    module = getattr(thing, "__module__", None)
    if not isinstance(module, str) and owner is not None:
        return package_of(owner if isinstance(owner, type | ModuleType) else type(owner))
    return str(module).partition(".")[0]


def reaches_outward(thing: Any) -> bool:
    """Whether a function or class that is not the user's deals with a clock, a file, chance or the like."""
    package = package_of(thing)
    return package in _OUTWARD or getattr(thing, "__name__", "") in _OUTWARD_FUNCTIONS.get(package, ())


def is_reflective(thing: Any) -> bool:
    """Whether it gets at attributes that no code names."""
    return getattr(thing, "__name__", "") in _REFLECTIVE.get(package_of(thing), ())
