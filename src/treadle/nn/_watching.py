"""How the attributes of modules take part in a trace.

A trace depends on exactly the attributes that it read before writing them. One guard covers them all, and
looks at them again only after some module has changed. Plain values that the trace wrote are written again
on each run, so `model.eval()` means the same inside a jitted function as outside. Any other write
that changes a module keeps the trace from being replayed.
"""

from __future__ import annotations

import weakref
from typing import Any

from treadle._errors import TraceError
from treadle._tensor import tracing, trees
from treadle._tensor.modes import TRACE
from treadle._tensor.tensor import Tensor

_PLAIN = (bool, int, float, str, bytes, type(None))
_ABSENT = object()

_moment = object()
_watches: weakref.WeakKeyDictionary[tracing.Trace, Watch] = weakref.WeakKeyDictionary()


def touch() -> None:
    """Say that some module has changed. Call it after the change."""
    global _moment
    _moment = object()


def attributes(module: object) -> dict[str, Any]:
    """`vars(module)`, unwatched."""
    found: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return found


def watch_of(trace: tracing.Trace) -> Watch:
    if trace not in _watches:
        _watches[trace] = Watch()
        tracing.guard(_watches[trace].holds)
    return _watches[trace]


def _fingerprint(module: object, name: str) -> tuple[Any, ...]:
    """Equal for equal plain values, and for the very same other objects, which it keeps alive."""
    leaves, outline = trees.flatten(attributes(module).get(name, _ABSENT))
    return outline, [(type(x), x) if isinstance(x, _PLAIN) else (id(x), x) for x in leaves]


def _is_news(module: object, name: str, value: object) -> bool:
    """Whether a write changes anything. Finding out reads the attribute, and so guards the answer."""
    is_property = isinstance(getattr(type(module), name, None), property)  # its setter makes the real writes
    return not is_property and getattr(module, name, _ABSENT) is not value


def _refuse_state(module: object, name: str, value: object) -> None:
    """A body is traced once, so each turn would read the tensor that was there before the loop."""
    old = getattr(module, name, None)
    tensors = [x for x in trees.flatten(old)[0] if isinstance(x, Tensor)]
    if old is not value and any(x._trace is not TRACE.get() for x in tensors):
        raise TraceError(
            f"the body of a loop reads and then assigns `{type(module).__name__}.{name}`, which the next "
            "turn would not see; put it in the carry"
        )


class Watch:
    def __init__(self) -> None:
        self._met: set[tuple[int, str]] = set()
        self._reads: list[tuple[weakref.ref[object], str, tuple[Any, ...]]] = []
        self._writes: dict[tuple[int, str], tuple[weakref.ref[object], str, object]] = {}
        self._made: set[int] = set()
        self._verdict = object(), True
        self.culprit: str | None = None
        """The attribute for which the guard last failed."""

    def read(self, module: object, name: str) -> None:
        if name == "__dict__" and id(module) not in self._made:
            tracing.obstruct(f"it uses `vars({type(module).__name__})`, which no guard covers")
        if (id(module), name) not in self._met:
            self._met.add((id(module), name))
            self._reads.append((weakref.ref(module), name, _fingerprint(module, name)))
            self._verdict = object(), True

    def write(self, module: object, name: str, value: object) -> None:
        if name == "_parameters" and name not in attributes(module):
            self._made.add(id(module))
        if (id(module), name) in self._met and tracing.is_repeating():
            _refuse_state(module, name, value)
        if isinstance(value, _PLAIN) and name in attributes(module):
            first = not self._writes
            self._writes[id(module), name] = weakref.ref(module), name, value
            if first:
                tracing.repeat(self._write_again)
        elif id(module) not in self._made and _is_news(module, name, value):
            tracing.obstruct(f"it assigns `{type(module).__name__}.{name}`")
        self._met.add((id(module), name))

    def _write_again(self) -> None:
        for reference, name, value in self._writes.values():
            module = reference()
            if module is not None and attributes(module).get(name, _ABSENT) is not value:
                attributes(module)[name] = value
                touch()

    def holds(self) -> bool:
        moment = _moment
        if self._verdict[0] is not moment:
            reads = ((reference(), name, seen) for reference, name, seen in self._reads)
            stale = (
                f"`{type(x).__name__}.{name}`"
                for x, name, seen in reads
                if x is not None and _fingerprint(x, name) != seen
            )
            self.culprit = culprit = next(stale, None)
            self._verdict = moment, culprit is None
        return self._verdict[1]
