import signal
import warnings
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from tests.faults import children, work
from tests.faults.striking import Striker
from treadle import _interrupts


@pytest.fixture(autouse=True)
def interruptible():
    """A job that a script starts in the background ignores Ctrl-C."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("presses", [1, 3])
def test_ctrl_c_strikes_once_at_the_end_of_the_outermost_block(presses):
    reached = []
    with pytest.raises(KeyboardInterrupt), _interrupts.Deferred():
        for _ in range(presses):
            with _interrupts.Deferred():
                signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    assert reached == ["the end"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not _interrupts._held


def test_another_signal_waits_too_and_its_handler_may_name_a_successor():
    events = []

    def stop(*_):
        events.append("handled")
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        with _interrupts.Deferred():
            signal.raise_signal(signal.SIGTERM)
            events.append("whole")
            _interrupts.allow()
        assert events == ["whole", "handled"]
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGTERM, before)


def test_an_inner_block_cannot_allow_what_the_outer_one_holds_back():
    reached = []
    with pytest.raises(KeyboardInterrupt), _interrupts.Deferred():
        with _interrupts.Deferred():
            signal.raise_signal(signal.SIGINT)
            _interrupts.allow()
        reached.append("the end")
    assert reached == ["the end"]


def strike_a_first_run(name):
    warnings.filterwarnings("ignore", "tr.settings")  # a press may come between making one and entering it
    function, striker = work.road(name), Striker(0.02)
    x = work.batch(500)
    result = striker.finish(lambda: function(x))
    packages = {part for file in striker.files for part in Path(file).parts}
    return np.array_equal(result, work.expected(x)) and work.is_right(function, 77), sorted(packages)


@pytest.mark.parametrize("name", work.ROADS)
def test_the_process_goes_on_after_ctrl_c_at_any_stage_of_a_first_run(name, tmp_path):
    right, packages = children.call(strike_a_first_run, name, cache_dir=tmp_path)
    assert right
    assert {"_tensor", "_compiler", "codegen", "cpu"} <= set(packages)


def strike_writes(jitted):
    """Whether a tensor and its views agreed after every press."""
    x = tr.asarray(np.zeros((200, 200), np.float32))
    row, flat, verdicts = x[3], x.reshape(-1), []

    def write():
        flat[...] += 1

    def check():
        verdicts.append(len({float(y) for part in (x, row, flat) for y in np.unique(part.numpy())}) == 1)

    step, striker = tr.jit(write) if jitted else write, Striker(0.2 if jitted else 1)
    for _ in range(3):
        striker.finish(lambda: (step(), tr.eval(x)), check)
    return all(verdicts), len(verdicts), x.numpy().min().item()


@pytest.mark.parametrize("jitted", [False, True])
def test_ctrl_c_leaves_a_write_done_or_undone_in_every_view(jitted):
    agreed, presses, writes = children.call(strike_writes, jitted)
    assert agreed
    assert presses > 50
    assert 3 <= writes <= presses + 3
