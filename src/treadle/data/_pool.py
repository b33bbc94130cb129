"""A loader's worker processes, as their parent sees them."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any

from treadle._errors import ArgumentError, WorkerError
from treadle.data._channel import Channel, Message, packed, unpacked
from treadle.data._reading import Order, Outcome
from treadle.data._worker import GRACE, Brief, work

PATIENCE = 0.2
"""The seconds between looks at a silent worker."""
KILLED = 9


def start_method(context: Any) -> Any:
    if not isinstance(context, str | None):
        return context
    if context not in (None, *(methods := multiprocessing.get_all_start_methods())):
        raise ArgumentError(f"DataLoader: multiprocessing_context must be one of {methods}, not {context!r}")
    return multiprocessing.get_context(context)


class Pool:
    """Each worker answers its orders in sequence. The processes end when this is closed or dropped."""

    def __init__(self, brief: Brief, context: Any, depth: int, timeout: float) -> None:
        self.size, self.depth, self._timeout = brief.workers, depth, timeout
        self._owner = os.getpid()
        self._channels: list[Channel] = []
        self._processes: list[BaseProcess] = []
        self._owed = [0] * self.size
        self.close = weakref.finalize(self, _dismiss, self._owner, self._channels, self._processes)
        try:
            for number in range(self.size):
                self._start(brief, number, start_method(context))
        except BaseException:
            self.close()
            raise

    def _start(self, brief: Brief, number: int, context: Any) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._channels.append(Channel(ours, min(self._timeout or PATIENCE, PATIENCE)))
            arguments = brief, number, theirs, threading.current_thread() is threading.main_thread()
            process = context.Process(target=work, args=arguments, name=f"treadle-data-{number}", daemon=True)
            process.start()
            self._processes.append(process)

    @property
    def usable(self) -> bool:
        return self.close.alive and os.getpid() == self._owner

    def send(self, worker: int, order: Order) -> None:
        message = packed(order)

        def tell(check: Callable[[], None]) -> None:
            with suppress(ConnectionError):  # a death is reported in its turn, after the earlier batches
                self._channels[worker].send(message, check)
            self._owed[worker] += 1

        self._exchange(worker, tell)

    def receive(self, worker: int) -> Outcome:
        outcome: Outcome = unpacked(self._exchange(worker, lambda check: self._hear(worker, check)))
        return outcome

    def drain(self) -> None:
        """Drop what was made for a loop that stopped early."""
        for worker in range(self.size):
            while self._owed[worker]:
                self.receive(worker)

    def _hear(self, worker: int, check: Callable[[], None]) -> Message:
        message = self._channels[worker].receive(check)
        self._owed[worker] -= 1
        return message

    def _exchange(self, worker: int, transfer: Callable[[Callable[[], None]], Any]) -> Any:
        """After any failure, Ctrl-C included, a message may be half read. So that is the end of the pool."""
        if os.getpid() != self._owner:
            raise WorkerError(
                "DataLoader: this loop's workers belong to the parent process; start another loop"
            )
        process, start = self._processes[worker], time.monotonic()

        def check() -> None:
            if not process.is_alive():  # something that it started is holding its end open
                raise ConnectionResetError
            if self._timeout and time.monotonic() - start >= self._timeout:
                raise WorkerError(
                    f"DataLoader: timed out after {self._timeout} seconds, waiting for worker {worker}"
                )

        try:
            return transfer(check)
        except BaseException as error:
            self.close()
            if isinstance(error, ConnectionError):
                raise WorkerError(f"DataLoader: worker {worker} {_fate(process.exitcode)}") from None
            raise


def _fate(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited unexpectedly, with code {code}; anything that it printed is above"
    hint = ", as happens when memory runs out" if -code == KILLED else ""
    return f"exited unexpectedly: it was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def _dismiss(owner: int, channels: list[Channel], processes: list[BaseProcess]) -> None:
    if os.getpid() != owner:  # a forked child's copy
        return
    for channel in channels:
        channel.close()
    deadline = time.monotonic() + GRACE + PATIENCE
    try:
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()
