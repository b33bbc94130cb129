from types import SimpleNamespace

import numpy as np
import pytest

import treadle as tr
from treadle._storage import references


def test_every_further_reference_is_seen():
    holder = SimpleNamespace(value=object())
    assert references.holds_alone(holder, "value")
    items = [holder.value, object()]
    assert not references.holds_alone(holder, "value")
    assert references.other_holders(items) == [1, 0]


@pytest.mark.parametrize("trusted", [True, False])
def test_memory_is_reused_only_where_the_counts_pass_their_test(monkeypatch, trusted):
    if not trusted:
        monkeypatch.setattr(references, "_count", lambda _: 2)
    monkeypatch.setattr(references, "_ALONE", references._calibrated())
    x = tr.asarray(np.zeros(1 << 16, np.float32))
    address = x._node.buffer.address
    x[0] = 1
    assert (x.numpy()[:2].tolist(), x._node.buffer.address == address) == ([1, 0], trusted)
