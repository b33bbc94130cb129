"""The life of a worker process."""

from __future__ import annotations

import dis
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from treadle import _settings
from treadle._errors import WorkerError
from treadle._system.orphans import die_with_parent_thread
from treadle._tensor.tracing import untraced
from treadle.data import _worker_info
from treadle.data._chance import derived, seed_all
from treadle.data._channel import Channel, Message, packed, unpacked
from treadle.data._datasets import IterableDataset
from treadle.data._own_generators import OwnGenerators
from treadle.data._reading import Order, Outcome, Reader, StreamReader

GRACE = 1.0
"""The seconds that a dismissed worker has to finish its batch, and to run its `finally` blocks."""


@dataclass(frozen=True)
class Brief:
    """What all the workers of a loader are given."""

    reader: Reader
    workers: int
    prepare: Callable[[int], object] | None
    settings: _settings.Settings


def work(brief: Brief, number: int, end: socket.socket, from_main_thread: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent's handler may save its model
    signal.set_wakeup_fd(-1)
    if from_main_thread:  # `_Post` cannot end a process that is stuck in C, holding the GIL
        die_with_parent_thread()
    device = "cpu" if brief.settings.device == "cuda" else brief.settings.device
    _settings._override.set(replace(brief.settings, threads=1, device=device))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # a data set that uses it would wait for threads that a fork does not copy
    with untraced():
        _serve(brief, number, _Post(Channel(end)))


def _serve(brief: Brief, number: int, post: _Post) -> None:
    info = _worker_info.current = _worker_info.WorkerInfo(number, brief.workers, brief.reader.dataset)
    # It may divide a stream without asking anything, since it is given the worker's number.
    info._consulted = isinstance(brief.reader.dataset, IterableDataset) and _uses_number(brief.prepare)
    prepare, failure, streams = brief.prepare, None, isinstance(brief.reader, StreamReader)
    own = OwnGenerators(brief.reader.dataset, brief.reader.collate)
    while order := post.take():
        info.seed = derived(order.seed, "worker", number, brief.reader.share.rank) >> 32
        if prepare is not None:
            seed_all(info.seed)
            failure, prepare = _failure_of(prepare, number), None
            own.spare_changed()
        if not streams:
            own.seed(order.seed, order.number, brief.reader.share.rank)
        elif order.number == 0 and order.loop:
            own.seed(order.loop)  # alike in all workers and ranks, which may divide one shuffle among them
        outcome = failure or brief.reader.attempt(order, info)
        post.give(_reply(outcome._replace(shares=info._workers if streams else 1), number))


def _uses_number(prepare: Callable[[int], object] | None) -> bool:
    """False only if it is sure to ignore its argument."""
    if not isinstance(prepare, FunctionType) or not prepare.__code__.co_argcount:
        return prepare is not None
    named = [x.argval if type(x.argval) is tuple else (x.argval,) for x in dis.get_instructions(prepare)]
    return any(prepare.__code__.co_varnames[0] in names for names in named)


def _failure_of(prepare: Callable[[int], object], number: int) -> Outcome | None:
    try:
        prepare(number)
    except Exception as error:
        return Outcome(error=error, ended=True)
    return None


def _reply(outcome: Outcome, number: int) -> Message:
    if (error := outcome.error) is None:
        try:
            return packed(outcome)
        except Exception as unsent:  # a tensor's value is computed here, so that may be what failed
            error = unsent
    story = f"In DataLoader worker {number}:\n{''.join(traceback.format_exception(error)).rstrip()}"
    return packed(outcome._replace(batch=None, error=_Parcel(error, story)))


class _Parcel(Exception):
    """Unpickles as the error that it holds, or as the nearest thing that pickle can carry."""

    def __reduce__(self) -> Any:
        error, story = self.args
        forms = [(_noted, (error, story)), (_rebuilt, (type(error), error.args, vars(error), story))]
        text = f"{type(error).__name__}: {error}"
        forms += [(_rebuilt, (base, (text,), {}, story)) for base in type(error).__mro__]
        for make, arguments in forms:
            with suppress(Exception):
                if str(error) in str(make(*pickle.loads(pickle.dumps(arguments)))):  # type: ignore[operator]
                    return make, arguments
        return _noted, (WorkerError(text), story)


def _noted(error: BaseException, story: str) -> BaseException:
    error.add_note(story)
    return error


def _rebuilt(kind: type[BaseException], args: Any, attributes: dict[str, Any], story: str) -> BaseException:
    """Without calling `__init__`, whose arguments need not be the `args`."""
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return _noted(error, story)


class _Post:
    """Threads that carry orders in and batches out, so that neither process waits for the other's work."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._dismissed = channel, False
        self._inward: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._outward: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.give = self._outward.put
        for carry in self._carry_in, self._carry_out:
            threading.Thread(target=carry, daemon=True).start()

    def take(self) -> Order | None:
        message = self._inward.get()
        return None if self._dismissed else unpacked(message)

    def _carry_in(self) -> None:
        try:
            with suppress(OSError):  # the parent has closed its end, or died
                while True:
                    self._inward.put(self._channel.receive())
        finally:
            self._dismissed = True
            self._inward.put([])
            time.sleep(GRACE)
            os._exit(0)

    def _carry_out(self) -> None:
        with suppress(OSError):
            while True:
                self._channel.send(self._outward.get())
