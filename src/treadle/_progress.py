"""A progress bar that appears only if the work turns out to be long, and only on a terminal."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, Self

from treadle import _interrupts

PATIENCE = 2.0
STOP: ContextVar[Callable[[], None] | None] = ContextVar("treadle.stop", default=None)
"""It is called wherever Ctrl-C may stop long work, and raises if the work is no longer wanted."""


class Progress(ExitStack):
    def __init__(self, description: str) -> None:
        super().__init__()
        self._description, self._start = description, time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def show(self, fraction: float) -> None:
        """Call this at least a few times a second, wherever Ctrl-C may stop the work."""
        _interrupts.allow()
        if stop := STOP.get():
            stop()
        if (
            self._bar is None
            and time.monotonic() - self._start > PATIENCE
            and sys.stderr
            and sys.stderr.isatty()
        ):
            from rich import console, progress

            self._bar = self.enter_context(
                progress.Progress(console=console.Console(stderr=True), transient=True)
            )
            self._bar.add_task(self._description, total=1)
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=fraction)
