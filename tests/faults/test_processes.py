"""Forking, spawning, idling and exiting."""

import atexit
import faulthandler
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from tests.faults import children, work

_inherited = {}


def uses_what_it_inherited(name):
    with ThreadPoolExecutor(1) as another_thread:
        return (
            work.is_right(_inherited[name], 500)
            and another_thread.submit(work.is_right, _inherited[name], 77).result()
        )


def uses_what_it_was_sent(runner, rows):
    return work.is_right(lambda x: runner.run({"x": x})["y"], rows) and work.is_right(work.road("jit"), rows)


def use_a_pool(method):
    _inherited.update({name: work.road(name) for name in work.ROADS})
    answers = [work.is_right(function, 500) for function in _inherited.values()]
    with multiprocessing.get_context(method).Pool(2) as pool:
        answers += pool.starmap(uses_what_it_was_sent, [(work.runner(), 300), (work.runner(), 400)])
        answers += pool.map(uses_what_it_inherited, work.ROADS if method == "fork" else [])
    return all(answers) and all(work.is_right(function, 500) for function in _inherited.values())


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_works_after_kernels_have_run(method):
    assert children.call(use_a_pool, method, threads=3)


def in_a_fork(check):
    """Whether `check()` holds there. A child that hangs says where."""
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        faulthandler.dump_traceback_later(children.PATIENCE / 4, exit=True)
        os._exit(not check())
    finally:
        os._exit(2)


def forever(action):
    """Call `action(1)`, `action(2)` and so on in a daemon thread."""
    threading.Thread(target=deque, args=[map(action, itertools.count(1)), 0], daemon=True).start()


def fork_while_a_thread_is_in(name, file, function):
    """The thread lingers there, on its first visit, to give the fork every chance."""
    road, arrived = work.road(name), threading.Event()

    def linger(frame, event, _):
        if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(file):
            sys.setprofile(None)
            arrived.set()
            time.sleep(0.3)

    threading.setprofile(linger)
    thread = threading.Thread(target=road, args=[work.batch(500)])
    thread.start()
    assert arrived.wait(30)
    right = in_a_fork(lambda: work.is_right(road, 500) and work.is_right(road, 77))
    thread.join()
    return right


@pytest.mark.parametrize(
    ("name", "file", "function"),
    [
        ("jit", "executable.py", "<module>"),  # the back end is imported on first use
        ("jit", "steps.py", "terms"),  # Python 3.11 has a lock in `cached_property`
        ("plain", "ffi.py", "_load_lib"),  # and llvmlite has one around each call
        ("jit", "cache.py", "read"),
        ("plain", "pool.py", "_start_worker"),
        ("runner", "executable.py", "_call"),
    ],
)
def test_a_fork_may_come_at_any_stage_of_another_threads_first_run(name, file, function):
    assert children.call(fork_while_a_thread_is_in, name, file, function, threads=3)


def fork_amid_work():
    roads = [work.road(name) for name in work.ROADS]
    for road in roads:
        road(work.batch(500))
        forever(lambda n, road=road: road(work.batch(500 + n % 100)))
    return all(in_a_fork(lambda: all(work.is_right(road, 499) for road in roads)) for _ in range(10))


def test_forks_work_while_other_threads_plan_and_run():
    assert children.call(fork_amid_work, threads=3)


def fork_amid_a_write():
    x, written = tr.asarray(np.zeros(1 << 16, np.float32)) + 1, threading.Event()
    tr.eval(x)
    x += 1

    def linger(frame, event, _):
        if frame.f_code.co_name == "settle":
            sys.setprofile(None)
            written.set()
            time.sleep(0.3)

    threading.setprofile(linger)
    threading.Thread(target=tr.eval, args=[x]).start()
    assert written.wait(30)
    return in_a_fork(lambda: x.numpy().max() == 2)


def test_a_child_does_not_repeat_a_write_that_another_thread_was_making_in_place():
    assert children.call(fork_amid_a_write)


def fork_amid_a_jitted_update():
    weights, halfway = [tr.zeros(100), tr.zeros(100)], threading.Event()

    @tr.jit
    def step():
        for weight in weights:
            weight += 1

    def linger(frame, event, _):
        if frame.f_code.co_name == "_commit":
            sys.setprofile(None)
            halfway.set()
            time.sleep(0.3)

    tr.eval(weights)
    kept = weights[1].numpy()  # so that only the first is written in place
    threading.setprofile(linger)
    threading.Thread(target=step).start()
    assert halfway.wait(30)
    return in_a_fork(lambda: [x.numpy().max() for x in weights] == [1, 1] and not kept.any())


def test_a_child_never_sees_half_of_another_threads_jitted_update():
    assert children.call(fork_amid_a_jitted_update)


def fork_amid_a_host_call():
    weight, arrived, forked = tr.zeros(100), threading.Event(), threading.Event()

    def wait_for_the_fork(x):
        arrived.set()
        forked.wait()
        return x + 1

    @tr.jit
    def step(x):
        x += tr.host_call(wait_for_the_fork, x, shape=x.shape, dtype=x.dtype)

    (thread := threading.Thread(target=step, args=[weight])).start()
    assert arrived.wait(30)
    untouched = in_a_fork(lambda: weight.numpy().max() == 0)
    forked.set()
    thread.join()
    return untouched and weight.numpy().tolist() == [1] * 100


def test_a_function_called_from_a_jitted_update_may_wait_for_a_fork():
    assert children.call(fork_amid_a_host_call)


def just_finish():
    return all(work.is_right(work.road(name), 2000) for name in work.ROADS)


def test_the_process_exits_cleanly_with_work_just_finished():
    assert children.call(just_finish, threads=4)


def compile_something_new(n):
    x = tr.ones((50, 50), tr.float64)
    for digit in f"{n + 64:b}":
        x = tr.sin(x) if digit == "1" else tr.erf(x)
    tr.eval(x)


def sort(_=None):
    x = np.random.default_rng(0).random((8, 1 << 18), np.float32)
    assert np.array_equal(tr.sort(tr.asarray(x)).numpy(), np.sort(x))


def leave_daemons_at_work(kind):
    road, busy = work.road("jit"), threading.Semaphore(0)
    actions = {"run": lambda _: road(work.batch(20_000)), "compile": compile_something_new, "sort": sort}
    for _ in range(2):
        forever(lambda n: (actions[kind](n), busy.release()))
    for _ in range(4):
        busy.acquire()


@pytest.mark.parametrize("kind", ["run", "compile", "sort"])
def test_the_process_exits_cleanly_with_daemon_threads_at_work(kind, tmp_path):
    children.call(leave_daemons_at_work, kind, threads=3, cache_dir=tmp_path)


def exit_amid_compiling():
    """LLVM would crash only now and then, so this shows instead that the exit waits."""
    import llvmlite.binding as llvm  # not above, where it would spare the forks its import

    arrived, emit = threading.Event(), llvm.TargetMachine.emit_object

    def slowly(*arguments):
        arrived.set()
        threading.main_thread().join()
        time.sleep(0.5)
        code = emit(*arguments)
        print(repr("compiled"))
        return code

    llvm.TargetMachine.emit_object = slowly
    forever(compile_something_new)
    arrived.wait()


def test_the_exit_waits_for_a_daemon_thread_to_leave_llvm(tmp_path):
    assert children.call(exit_amid_compiling, cache_dir=tmp_path) == "compiled"


def test_a_handler_from_before_the_import_may_wait_for_a_daemon_thread_at_exit():
    program = """if True:
        import atexit, queue, threading
        asked, answers = threading.Event(), queue.Queue()
        atexit.register(lambda: asked.set() or print(answers.get(timeout=60)))
        import treadle as tr
        serve = lambda: asked.wait() and answers.put(tr.ones(9000).sum().item())
        threading.Thread(target=serve, daemon=True).start()
    """
    assert float(subprocess.check_output([sys.executable, "-c", program])) == 9000


def work_late(when):
    def late():
        sort()
        compile_something_new(1)
        print(work.is_right(work.road("jit"), 500))

    if when == "at exit":
        atexit.register(late)
        compile_something_new(2)
    else:
        threading.Thread(target=lambda: (threading.main_thread().join(), late())).start()


@pytest.mark.parametrize("when", ["at exit", "after the main thread"])
def test_work_can_still_be_done_while_the_process_ends(when):
    assert children.call(work_late, when, threads=3)


def activity():
    """Each other thread's state, and its counts of context switches."""
    tasks = [x for x in Path("/proc/self/task").iterdir() if int(x.name) != threading.get_native_id()]
    lines = [line for task in tasks for line in (task / "status").read_text().splitlines()]
    return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]


def idle():
    before = len(activity())
    work.road("jit")(work.batch(2000))
    assert len(activity()) == before + 3 * 3
    while True:  # until a whole half second passes in which no thread runs or wakes
        seen = activity()
        time.sleep(0.5)
        if activity() == seen and all("sleeping" in line for line in seen[::3]):
            return True


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_idle_process_uses_no_processor():
    assert children.call(idle, threads=4)
