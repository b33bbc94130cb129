"""What kind of thing an object is, as far as that can be told without running its code."""

from __future__ import annotations

import enum
import os
import random
import threading
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from treadle._tensor.surroundings.authors import INERT, VALUES, Author, author_of, reaches_outward


def title_of(value: Any) -> str:
    """For an object that no path led to."""
    if isinstance(value, MethodType):
        return f"{title_of(value.__self__)}.{value.__name__}"
    return value.__name__ if isinstance(value, FunctionType | type) else type(value).__name__


def is_ours(kind: type) -> bool:
    return any(author_of(base) is Author.TREADLE for base in kind.__mro__)


def is_outward(value: object) -> bool:
    """Whether it is a file, a logger, a loader or the like. The environment is only a dict."""
    foreign = [base for base in type(value).__mro__ if author_of(base) is not Author.USER]
    return value is not os.environ and not is_generator(value) and any(map(reaches_outward, foreign))


def is_inert(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, enum.Enum):
        return not any(type(x) is FunctionType and name[0] != "_" for name, x in vars(kind).items())
    if kind.__module__ == "decimal":
        return kind.__name__ == "Decimal"
    return kind in INERT or issubclass(kind, VALUES) or kind.__module__ in ("typing", "fractions")


def attributes_of(owner: object) -> dict[str, Any] | None:
    """`vars(owner)`, without running any of its code."""
    try:
        own = (
            vars(owner) if isinstance(owner, threading.local) else object.__getattribute__(owner, "__dict__")
        )
    except AttributeError:
        return None
    return own if isinstance(own, dict) and not isinstance(owner, type) else None


def watches_itself(kind: type) -> bool:
    """Whether it tells the trace of each attribute that is read or written, as a Module does."""
    look: object = kind.__getattribute__
    return isinstance(look, FunctionType) and author_of(look) is Author.TREADLE


def intercepts(kind: type, missing: bool) -> bool:
    """Whether other code has a say in an attribute, which may be `missing` from object and class."""
    if missing and (author_of(kind) is not Author.USER or hasattr(kind, "__getattr__")):
        return True
    hooks: list[object] = [kind.__getattribute__, kind.__setattr__]
    return any(isinstance(hook, FunctionType) and author_of(hook) is Author.USER for hook in hooks)


def is_built_in(descriptor: object) -> bool:
    return not isinstance(descriptor, property) and author_of(type(descriptor)) is Author.LIBRARY


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return type(value).__module__.startswith("numpy.random") and not callable(value)


def is_frozen(value: Any) -> bool:
    while isinstance(value, np.ndarray) and not value.flags.writeable:
        value = value.base
    return not isinstance(value, np.ndarray | bytearray | memoryview)
