"""Pressing Ctrl-C at chosen places, rather than at chosen times."""

import gc
import random
import signal
import sys
from contextvars import copy_context

from treadle import _interrupts
from treadle._system import engine_lock


class Striker:
    """Presses once at a `share` of the places that it has not seen before.

    A place is one where CPython looks for signals: the start of a function, or the return from one in C.
    """

    def __init__(self, share, seed=0):
        self.share, self.files = share, set()
        self._random, self._seen, self._place = random.Random(seed), set(), None
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
        self._report, sys.unraisablehook = sys.unraisablehook, self._dropped

    def _dropped(self, failure):
        """Python drops what a finalizer raises, and stops the watch that raised it."""
        if failure.exc_type is KeyboardInterrupt:
            sys.setprofile(self._watch)
        else:
            self._report(failure)

    def _watch(self, frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            place = frame.f_code, frame.f_lasti, frame.f_back.f_code, frame.f_back.f_lasti
            if place not in self._seen:
                self._seen.add(place)
                if self._random.random() < self.share:
                    self._place = place
                    self.files.add(frame.f_code.co_filename)
                    signal.raise_signal(signal.SIGINT)

    def finish(self, action, after_each=lambda: None):
        """Call `action` until it gets to its end, and return its result."""
        modes = dict(copy_context())
        while True:
            try:
                sys.setprofile(self._watch)
                return action()
            except KeyboardInterrupt as error:
                sys.setprofile(None)
                error.cycle = error  # as a debugger keeps it, so that the collector is what frees it
                assert dict(copy_context()) == modes, self._place
                assert not engine_lock._is_owned() and not _interrupts._blocks, self._place
                assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, self._place
            finally:
                sys.setprofile(None)
            gc.collect(1)
            after_each()
