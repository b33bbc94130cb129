"""Changing a context variable for the length of a block, wherever Ctrl-C may strike."""

import functools
import io
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Change(ContextDecorator, io.IOBase, Generic[T]):
    """Sets `variable` within a `with` block, or during each call of a decorated function.

    An `__exit__` written in Python can be interrupted before its first line, and so leave the value set for
    good. That of `IOBase` is in C and only calls `close`, which here is in C too.
    """

    closed = True  # or the finalizer would call `close` again

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> Any:
        before = self._variable.get()
        try:
            self.close = functools.partial(self._variable.reset, self._variable.set(self._value))  # type: ignore[method-assign]
        except BaseException:
            self._variable.set(before)
            raise

    def _recreate_cm(self) -> "Change[T]":
        return Change(self._variable, self._value)
