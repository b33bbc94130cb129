"""The text of strings, which stays on the host. A graph holds only codes, and equal strings have equal codes.

The model's own strings count from 0, which is the empty one, and are constants of its plans. Those that a
run brings or makes have negative codes, and go when the run ends.
"""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from treadle._context_variables import Change
from treadle._errors import TraceError
from treadle._graph.dtypes import DType, int64
from treadle._storage import Array

STRING: DType = np.dtype(object)
UNUSED, ZERO = "_Unused", "0.f"
"""What operators use without the model spelling it: the default label, and CastMap's padding."""


class Lexicon:
    """All the strings of a model. They are gathered on first use, and never change."""

    def __init__(self, gather: Callable[[], Iterable[str]]) -> None:
        self._gather = gather

    @functools.cached_property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(["", UNUSED, ZERO, *self._gather()]))

    @functools.cached_property
    def codes(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.texts)}

    def run(self) -> "Change[Table | None]":
        """A block with a table of its own."""
        return Change(_TABLE, Table(self))


class Table(dict[str, int]):
    """The codes of one run. Looking a string up gives it one."""

    __slots__ = ("_added", "kept", "lexicon")

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._added: list[str] = []
        self.kept: list[Array] = []
        """Results of host steps, which wait here while the plan learns their shapes."""

    def __missing__(self, text: str) -> int:
        if (code := self.lexicon.codes.get(text)) is None:
            code = ~len(self._added)
            self._added.append(text)
        self[text] = code
        return code

    def encode(self, texts: Iterable[str]) -> Array:
        return np.fromiter(map(self.__getitem__, texts), int64)

    def decode(self, codes: Array) -> list[str]:
        """In row-major order."""
        own, added = self.lexicon.texts, self._added
        return [own[code] if code >= 0 else added[~code] for code in codes.ravel().tolist()]


_TABLE: ContextVar[Table | None] = ContextVar("treadle.strings", default=None)


def table() -> Table:
    if (found := _TABLE.get()) is None:
        raise TraceError(
            "the text of a model's strings lasts for one call, so call it outside jit and export"
        )
    return found


def as_strings(texts: Any) -> Array:
    """Unlike NumPy's own string types, this keeps trailing NULs, and is what onnxruntime gives."""
    return np.array(texts, STRING)


def as_text(item: object) -> str:
    """Bytes that are not UTF-8 stay distinct."""
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)
