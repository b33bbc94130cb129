import numpy as np
import pytest

import treadle as tr
from treadle._backends.cpu import sharing


@pytest.mark.parametrize("quicker", [True, False])
def test_the_quicker_way_is_kept_and_the_other_is_tried_now_and_then(quicker):
    choice, ways = sharing.Sharing(), []
    for _ in range(2 * sharing.RETRY_EVERY):
        ways.append(shared := choice.choose())
        choice.note(shared, 1 if shared == quicker else 2)
    assert ways.count(not quicker) == 3


def test_both_ways_give_the_same_bits(monkeypatch):
    weight, noted = tr.random.normal(shape=(256, 256)) / 16, []
    note = sharing.Sharing.note
    monkeypatch.setattr(sharing.Sharing, "note", lambda *args: noted.append(args[1]) or note(*args))
    run = tr.jit(lambda x: tr.scan(lambda carry, _: (tr.tanh(carry @ weight), None), x, length=50)[0])
    with tr.settings(threads=2):
        np.testing.assert_array_equal(*[run(tr.ones((1, 256))) for _ in range(2)])
    assert noted == [True, False]
