import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr
from treadle import _system
from treadle._backends.codegen.frame import CALL, FIRST_BUFFER
from treadle._backends.cpu import pool, teamwork


def product(n=0):
    with tr.settings(threads=3):
        return ((tr.ones((300, 300)) * n) @ tr.ones((300, 300))).max().item()


def test_callers_share_a_pool():
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(product, range(200))) == [300 * n for n in range(200)]


def test_sleeping_workers_wake_for_the_next_run():
    for n in range(30):
        time.sleep(n * 1e-4)  # around the moment at which they stop spinning
        assert product(n) == 300 * n


@pytest.fixture
def late_workers(monkeypatch):
    """New pools, whose workers start only when the test calls them."""
    waiting, start = [], pool._start_worker
    monkeypatch.setattr(pool, "_pools", {})
    monkeypatch.setattr(pool, "_start_worker", lambda *given: waiting.append(lambda: start(*given)))
    return waiting


def test_nobody_waits_for_a_worker_that_has_not_started(late_workers):
    assert product(1) == 300
    assert len(late_workers) == 2
    for n, start in enumerate(late_workers, 2):
        start()
        assert product(n) == 300 * n


def run(threads, items, kernel):
    """One step, whose kernel is a Python function of `first` and `last`."""
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(lambda *given: kernel(*given[2:4]))
    step = np.array([ctypes.cast(native, ctypes.c_void_p).value, 0, 0, items, 1])
    bases = np.zeros(FIRST_BUFFER, np.int64)
    bases[CALL:] = pool.pool_of(threads), 0, 0, step.ctypes.data, 1
    pool.runner()(bases.ctypes.data)


def test_the_others_take_the_share_of_a_worker_that_is_held_up(monkeypatch):
    monkeypatch.setattr(pool, "_pools", {})
    monkeypatch.setattr(pool, "clock_function", lambda: (0, 0))  # or on a busy machine, all might rest
    caller, done = threading.get_ident(), []
    first_worker, held, rest_done = threading.Lock(), threading.Event(), threading.Event()

    def kernel(first, last):
        if threading.get_ident() != caller and first_worker.acquire(blocking=False):
            held.set()
            done.append(("held", rest_done.wait(60)))
        else:
            held.wait(60)
            done.append((first, last))
            if len(done) == 3 * teamwork.CHUNKS_EACH - 1:
                rest_done.set()

    run(3, 3 * teamwork.CHUNKS_EACH, kernel)
    assert done[-1] == ("held", True)
    assert len(set(done)) == len(done) == 3 * teamwork.CHUNKS_EACH


def test_a_caller_that_finds_the_pool_busy_works_alone():
    inner = []
    run(3, 100, lambda first, _: first or run(3, 100, lambda *span: inner.append(span)))
    assert inner == [(0, 100)]


@pytest.mark.parametrize("items", [1, 2, 3, 23, 24, 25, 1000, 2**40 + 1])
def test_each_item_is_done_once(items):
    spans = []
    run(3, items, lambda *span: spans.append(span))
    firsts, lasts = zip(*sorted(spans), strict=True)
    assert (*firsts, items) == (0, *lasts)


@pytest.mark.skipif(not _system.clock_function()[0], reason="needs clock_gettime")
def test_a_worker_that_holds_up_the_caller_is_charged_and_returns_after_its_rest(monkeypatch):
    monkeypatch.setattr(pool, "_pools", {})
    words = ctypes.cast(pool.pool_of(2), ctypes.POINTER(ctypes.c_int64))
    forgiven_at = teamwork.MEMBERS + teamwork.LINE + teamwork.FORGIVEN_AT
    caller = threading.get_ident()

    def run_with_worker(stall):
        joined, began = threading.Event(), time.monotonic()

        def kernel(first, last):
            if threading.get_ident() == caller:
                joined.wait(60)
            else:
                joined.set()
                time.sleep(stall * (time.monotonic() - began + 0.001))  # in units of the caller's work

        run(2, 2, kernel)
        return joined.is_set()

    assert run_with_worker(stall=20)
    assert words[forgiven_at] > 0
    words[teamwork.CLOCK], words[forgiven_at] = 0, 2**62  # with time stopped, the core seems free
    assert run_with_worker(stall=0)
    assert words[forgiven_at] < 2**62  # a rest leaves only the debt that is allowed
