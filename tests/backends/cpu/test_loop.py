import numpy as np
import pytest

import treadle as tr
from treadle._backends.cpu.executable import NativePlan
from treadle._backends.cpu.kernels import loop


@pytest.fixture
def calls(monkeypatch):
    """One for each time that Python enters native code."""
    found, call = [], NativePlan._call
    monkeypatch.setattr(NativePlan, "_call", lambda *given: found.append(1) or call(*given))
    with tr.settings(device="cpu"):
        yield found


def nested(x):
    def line(carry, row):
        carry, _ = tr.scan(lambda total, item: (total * 0.5 + item, None), carry, row, reverse=True)
        return carry, carry

    return tr.scan(line, tr.zeros(x.shape[2:]), x)[1]


def expected(x):
    carry, rows = 0, []
    for row in x:
        for item in row[::-1]:
            carry = carry * np.float32(0.5) + item
        rows.append(carry)
    return rows


X = np.random.default_rng(0).standard_normal((70, 5, 3), np.float32)


def test_loops_nest_within_one_native_call(calls):
    np.testing.assert_array_equal(tr.jit(nested)(tr.asarray(X)), expected(X))
    assert len(calls) == 1


def test_python_takes_turns_that_are_too_long_to_wait_for(calls, monkeypatch):
    monkeypatch.setattr(loop, "LONGEST_CALL", 0)
    np.testing.assert_array_equal(tr.jit(nested)(tr.asarray(X)), expected(X))
    assert len(calls) >= 70 * 5


def test_a_bad_index_in_an_inner_loop_stops_the_run(calls):
    def total(table, indices):
        def line(carry, row):
            return tr.scan(lambda carry, index: (carry + table[index], None), carry, row)[0], None

        return tr.scan(line, 0.0, indices)[0]

    with pytest.raises(IndexError, match="9"):
        tr.jit(total)(tr.ones(4), tr.asarray([[0, 1], [9, 2], [7, 3]]))
