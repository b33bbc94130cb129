"""Holding Ctrl-C, other signals and forks back while live state is half written."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` spends 15 us a block on enums
import functools
import importlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from treadle._system import after_fork, engine_lock, hold_across_fork

SIGNALS = [number for number in signal.valid_signals() if number <= signal.SIGTERM]
"""Among them are those of a timeout and of a job's end, whose handlers also raise, or save a model."""

_held: dict[int, Callable[[], object]] = {}
_blocks: dict[int, list["Deferred"]] = {}  # by thread, the outermost first
_gate = threading.RLock()


class Deferred:
    """A signal within this block takes effect at `allow`, or at the end. Another thread's fork waits."""

    __slots__ = ("_handlers", "_over", "admits_forks")

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._over = self.admits_forks = False
        thread = threading.get_ident()
        if thread == threading.main_thread().ident and thread not in _blocks:
            try:
                for number in SIGNALS:
                    if callable(handler := signal.getsignal(number)):
                        self._handlers[number] = handler
                        signal.signal(number, self._hold)
            except BaseException:  # from a handler whose turn had not come
                self._restore()
                raise
        with _gate:
            _blocks.setdefault(thread, []).append(self)

    def __exit__(self, *_: object) -> None:
        thread = threading.get_ident()
        _blocks[thread].pop()
        if not _blocks[thread]:
            del _blocks[thread]
        if self._handlers:
            self._restore()

    def _hold(self, number: int, frame: FrameType | None) -> None:
        _held[number] = functools.partial(self._handlers[number], number, frame)
        if self._over:  # another signal cut `_restore` short
            _deliver()

    def _restore(self) -> None:
        try:
            for number, handler in reversed(self._handlers.items()):
                if signal.getsignal(number) == self._hold:  # a handler may have named its successor
                    signal.signal(number, handler)
        finally:
            self._over = True
            _deliver()


def allow() -> None:
    """Say that stopping here would spoil nothing in the innermost block."""
    if _held and threading.current_thread() is threading.main_thread():
        blocks = _blocks.get(threading.get_ident(), ())
        if len(blocks) == 1:
            _deliver()


def _deliver() -> None:
    if _held:
        try:
            _held.popitem()[1]()
        finally:
            _deliver()


@contextmanager
def admitting_forks() -> Iterator[None]:
    """Say that a fork would spoil nothing in the innermost block, for now."""
    innermost = _blocks.get(threading.get_ident(), [])[-1:]
    for block in innermost:
        block.admits_forks = True
    try:
        yield
    finally:
        for block in innermost:
            with _gate:
                block.admits_forks = False


@functools.cache
def import_whole(name: str) -> ModuleType:
    """Import a module on its first use. One cut short may never load, and a forked child would hang on it."""
    with Deferred():
        return importlib.import_module(name)


def _others_are_busy() -> bool:
    others = [blocks for thread, blocks in _blocks.copy().items() if thread != threading.get_ident()]
    return not all(block.admits_forks for blocks in others for block in blocks)


def _close_gate() -> None:
    """Wait until no other thread is in a block, and let none enter one.

    A block may need the engine's lock or the gate to finish, so both are let go between attempts.
    """
    for attempt in itertools.count(1):
        engine_lock.acquire()
        _gate.acquire()
        for _ in range(10 * attempt):
            if not _others_are_busy():
                return
            time.sleep(0.001)
        _open_gate()
        time.sleep(0.001)


def _open_gate() -> None:
    _gate.release()
    engine_lock.release()


def _start_child() -> None:
    _held.clear()  # they were sent to the parent
    for thread in _blocks.keys() - {threading.get_ident()}:
        _blocks.pop(thread)[0]._restore()


hold_across_fork(_close_gate, _open_gate)
after_fork(_start_child)
