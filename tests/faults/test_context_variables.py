from contextvars import ContextVar

import pytest

from tests.faults import children
from tests.faults.striking import Striker
from treadle._context_variables import Change

MODE = ContextVar("mode", default="off")


def test_a_change_may_be_entered_within_itself_and_lets_errors_through():
    change = Change(MODE, "on")
    with pytest.raises(KeyError), change:
        with change:
            assert MODE.get() == "on"
        assert MODE.get() == "on"
        raise KeyError
    assert MODE.get() == "off"


def strike_a_change():
    left = []
    inside = Striker(1).finish(Change(MODE, "on")(MODE.get), after_each=lambda: left.append(MODE.get()))
    return inside, set(left)


def test_ctrl_c_never_leaves_a_change_behind():
    assert children.call(strike_a_change) == ("on", {"off"})
