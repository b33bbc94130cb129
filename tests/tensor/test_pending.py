import weakref

import numpy as np
import pytest

import treadle as tr


@pytest.mark.parametrize("summary", [lambda x: (x * 2).argmax(1), lambda x: x[0], lambda x: x.sum() + 1])
def test_small_results_do_not_keep_their_large_inputs(summary):
    results, inputs = [], []
    with tr.settings(memory_limit="64MB"):
        for number in range(60):
            batch = tr.asarray(np.full((64, 4096), number, np.float32))  # 1 MB
            inputs.append(weakref.ref(batch._node))
            results.append(summary(batch))
    assert sum(node() is not None for node in inputs) < 10
    for number, result in enumerate(results):
        np.testing.assert_array_equal(result, summary(np.full((64, 4096), number, np.float32)))


def test_work_on_inputs_that_are_still_in_use_stays_pending():
    with tr.settings(memory_limit="64MB"):
        batches = [tr.asarray(np.ones((64, 4096), np.float32)) for _ in range(20)]
        sums = [batch.sum() for batch in batches]
    assert all(x._node.buffer is None for x in sums)


@pytest.mark.one_mode
def test_an_error_in_waiting_work_is_left_for_its_reader():
    with tr.settings(memory_limit="64MB"):
        wrong = tr.asarray(np.ones((64, 4096), np.float32))[tr.asarray([64])]
        sums = [tr.asarray(np.ones((64, 4096), np.float32)).sum() for _ in range(20)]
    assert sums[0].item() == 64 * 4096
    with pytest.raises(IndexError):
        wrong.numpy()


def test_a_write_from_a_failing_host_call_leaves_its_target():
    def fail(array):
        raise KeyError("mine")

    x = tr.ones(3)
    with pytest.raises(KeyError):
        x += tr.host_call(fail, x, shape=(3,), dtype=tr.float32)
    assert x.tolist() == [1, 1, 1]
