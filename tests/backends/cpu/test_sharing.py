import ctypes
import itertools

import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import targets
from treadle._backends.codegen.builder import Variable
from treadle._backends.cpu import launch, sharing, teamwork


def emit_one_stretch(builder):
    pool, notes, way = (builder.pointer_parameter(tr.int64) for _ in range(3))
    turn = Variable(builder.constant(0))
    with sharing.chosen(pool, notes, builder.constant(1000), turn) as shared:
        way[0], turn.value = shared.to(tr.int64), builder.constant(10)


@pytest.mark.parametrize("quicker", [1, 0], ids=["shared", "alone"])
def test_the_quicker_way_is_kept_and_the_other_is_tried_now_and_then(quicker):
    pool, notes, way = np.zeros(teamwork.MEMBERS, np.int64), sharing.notes().make(), np.zeros(1, np.int64)
    stopping = itertools.cycle([False, True])

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    def clock(_, time):
        time[0] = 0
        time[1] = next(stopping) * (100_000 if way[0] == quicker else 200_000)
        return 0

    pool[teamwork.CLOCK] = ctypes.cast(clock, ctypes.c_void_p).value
    stretch = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(launch.code(emit_one_stretch, targets.host()))
    ways = []
    for _ in range(2 * sharing.RETRY_EVERY):
        stretch(pool.ctypes.data, notes.ctypes.data, way.ctypes.data)
        ways.append(int(way[0]))
    assert ways.count(1 - quicker) == 3


def test_both_ways_give_the_same_bits(monkeypatch):
    notes = np.zeros(3, np.int64)
    monkeypatch.setattr(sharing, "notes", lambda: launch.Table(lambda: notes, ()))
    weight, turns = tr.random.normal(shape=(256, 256)) / 16, 2 * sharing.STRETCH

    def run(threads):
        with tr.settings(threads=threads):
            return tr.scan(lambda x, _: (tr.tanh(x @ weight),) * 2, tr.ones((1, 256)), length=turns)[
                1
            ].numpy()

    both = run(2)
    assert notes[sharing.ALONE] and notes[sharing.SHARED]
    np.testing.assert_array_equal(both, run(1))
