"""Telling whether a function that the code mentions, such as `print` under `if verbose`, is really called."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any


def mark_of(function: object) -> object | None:
    """What the interpreter shows when it calls the function, if it shows anything."""
    if isinstance(function, FunctionType):
        return function.__code__
    return function if isinstance(function, BuiltinFunctionType) else None


@contextmanager
def listening(suspects: Mapping[object, str], heard: list[str]) -> Iterator[None]:
    """Add to `heard` the names of the suspects that this thread calls. They are given by their marks."""

    def listen(frame: FrameType, event: str, argument: Any) -> None:
        mark = frame.f_code if event == "call" else argument if event == "c_call" else None
        if mark in suspects:
            heard.append(suspects[mark])
            sys.setprofile(None)

    if not suspects or sys.getprofile() is not None:  # a profiler keeps its place, and we assume the worst
        heard += suspects.values()
        yield
        return
    try:
        sys.setprofile(listen)
        yield
    finally:
        sys.setprofile(None)
