"""Changing a context variable for the length of a block, wherever Ctrl-C may strike."""

import functools
import io
from contextlib import ContextDecorator
from contextvars import ContextVar, Token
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
        self._tokens: list[Token[T]] = []
        resets = map(variable.reset, iter(self._tokens.pop, None))
        self.close = functools.partial(next, resets)  # type: ignore[method-assign]

    def _next_value(self) -> T:
        return self._value

    def __enter__(self) -> Any:
        value, depth = self._next_value(), len(self._tokens)
        try:
            self._tokens.extend(map(self._variable.set, [value]))  # one call, so that no token is lost
        except BaseException:
            if self._tokens[depth:]:
                self.close()
            raise
        return value

    def _recreate_cm(self) -> "Change[T]":
        return Change(self._variable, self._value)
