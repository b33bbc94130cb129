import signal

import pytest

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
