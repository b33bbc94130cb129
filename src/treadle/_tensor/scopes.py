"""Decorating a function with a scope, such that the scope covers its body and nothing else."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Scope = Callable[[], AbstractContextManager[Any]]


def within(scope: Scope, function: Function) -> Function:
    """The body of a generator or a coroutine runs after the call, a piece at a time. Each gets a scope."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope():
            result = function(*args, **kwargs)
        return _in_pieces(scope, result) if inspect.isgenerator(result) else result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _in_pieces(scope, function(*args, **kwargs)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _in_pieces(scope, function(*args, **kwargs))

    async def stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body = function(*args, **kwargs)
        resume, sent = body.asend, None
        while True:
            try:
                item = await _in_pieces(scope, resume(sent))
            except StopAsyncIteration:
                return
            try:
                resume, sent = body.asend, (yield item)
            except BaseException as error:
                resume, sent = body.athrow, error

    kinds = {
        inspect.isgeneratorfunction: generator,
        inspect.iscoroutinefunction: coroutine,
        inspect.isasyncgenfunction: stream,
    }
    wrapper = next((x for is_kind, x in kinds.items() if is_kind(function)), plain)
    return cast(Function, functools.wraps(function)(wrapper))


@types.coroutine
def _in_pieces(scope: Scope, body: Any) -> Generator[Any, Any, Any]:
    resume, sent = body.send, None
    while True:
        try:
            with scope():
                item = resume(sent)
        except StopIteration as end:
            return end.value
        try:
            resume, sent = body.send, (yield item)
        except BaseException as error:
            resume, sent = body.throw, error
