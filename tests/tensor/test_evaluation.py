import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr

LARGE = 100_000


def address(x):
    return x.numpy().ctypes.data


def counting(calls, x):
    return tr.host_call(lambda array: calls.append(1) or array * 2, x, shape=x.shape, dtype=x.dtype)


def test_nothing_is_computed_until_it_is_read():
    calls = []
    y = counting(calls, tr.ones(3)) + 1
    assert calls == []
    assert (y.tolist(), y.tolist(), calls) == ([3, 3, 3], [3, 3, 3], [1])


def test_a_costly_value_that_is_still_wanted_is_computed_once():
    calls = []
    costly = counting(calls, tr.ones(3))
    first, second = costly + 1, costly + 2
    del costly
    assert (first.tolist(), second.tolist(), calls) == ([3, 3, 3], [4, 4, 4], [1])


def test_numpy_operands_are_copied_at_the_call():
    array = np.ones(3, np.float32)
    y = tr.ones(3) + array
    array[:] = 9
    assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize("key", [5, slice(None, None, 2), np.array([1, 7]), ...], ids=str)
def test_a_write_reuses_the_buffer_that_nothing_else_sees(key):
    want = np.arange(LARGE, dtype=np.float32)
    x = tr.asarray(want)
    before = address(x)
    x[key] += 1
    want[key] += 1
    np.testing.assert_array_equal(x.numpy(), want)
    assert address(x) == before


@pytest.mark.parametrize(
    "look",
    [
        tr.Tensor.numpy,
        np.asarray,
        np.from_dlpack,
        tr.Tensor.copy,
        lambda x: x[:3].copy(),
        lambda x: x.numpy()[1:],
        abs,
    ],
)
@pytest.mark.parametrize("size", [10, LARGE])
def test_a_write_never_reaches_an_earlier_value(look, size):
    x = tr.asarray(np.ones(size, np.float32))
    earlier = look(x)
    x += 1
    x[1] = 7
    assert x[:3].tolist() == x.numpy()[:3].tolist() == [2, 7, 2]
    assert (np.asarray(earlier) == 1).all()


def test_a_write_never_reaches_borrowed_memory():
    array = np.ones(LARGE, np.float32)
    x = tr.asarray(array, copy=False)
    x += 1
    assert (x.numpy() == 2).all()
    assert (array == 1).all()


def test_an_overlapping_write_reads_first():
    want = np.arange(LARGE, dtype=np.int32)
    x = tr.asarray(want)
    x[1:] = x[:-1]
    x += x[::-1]
    want[1:] = want[:-1].copy()
    np.testing.assert_array_equal(x.numpy(), want + want[::-1])


def test_an_export_outlives_its_tensor():
    view = (tr.ones(LARGE) * 3).numpy()
    gc.collect()
    tr.eval([tr.zeros(LARGE) + n for n in range(4)])
    assert (view == 3).all()
    assert not view.flags.writeable


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
def test_an_index_out_of_range_raises_and_spoils_nothing(index):
    x, indices = tr.asarray([1.0, 2.0, 3.0]), tr.asarray([0] * 40 + [index])
    with pytest.raises(IndexError, match=f"index {index} is out of range for an axis of size 3"):
        x[indices].numpy()
    with pytest.raises(IndexError):
        x[indices] = 0
    with pytest.raises(IndexError):
        x += x[indices].sum()
    with pytest.raises(IndexError):
        x[1:] = x[indices][-2:]
    assert x.tolist() == [1, 2, 3]


def test_a_shape_mistake_raises_at_its_call():
    with pytest.raises(ValueError, match=r"matmul: shapes \(2, 3\) and \(4, 5\)"):
        tr.ones((2, 3)) @ tr.ones((4, 5))
    with pytest.raises(tr.TreadleError, match=r"add: shapes \(2,\) and \(3,\)"):
        tr.ones(2) + tr.ones(3)


def test_the_same_structure_reuses_its_plan():
    def compute(scale):
        return (tr.exp(tr.ones(7)) * scale).sum().item()

    compute(1.5)
    before = tr.stats()
    assert compute(2.5) == pytest.approx(17.5 * np.e)
    assert tr.stats() == before


@pytest.mark.one_mode
def test_minibatches_share_a_plan():
    data = tr.asarray(np.arange(60.0).reshape(20, 3))
    (data[:4] * 2).sum().item()
    before = tr.stats()
    assert [(data[n : n + 4] * 2).sum().item() for n in (4, 8)] == [420, 708]
    assert tr.stats() == before


def test_a_host_call_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"returned shape \(3,\), not the declared \(2,\)"):
        tr.host_call(np.sort, tr.ones(3), shape=(2,), dtype=tr.float32).numpy()


def test_threads_evaluate_graphs_that_share_pending_work():
    shared = tr.ones((200, 200)) @ tr.ones((200, 200))
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda n: (shared + n).max().item(), range(64)))
    assert sums == [200 + n for n in range(64)]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
@pytest.mark.one_mode
def test_small_work_in_numpy_has_the_bits_of_the_kernels(dtype):
    values = np.random.default_rng(0).uniform(-100, 100, (2, 50)).astype(dtype)

    def compute():
        a, b = tr.asarray(values)
        return tr.stack([a * b + a, a // b, a % b, tr.maximum(a, b), tr.cumsum(a, dtype=dtype)]).numpy()

    compiled = compute()
    with tr.settings(compile="auto"):
        before = tr.stats()
        assert compute().tobytes() == compiled.tobytes()
        assert tr.stats() == before


def test_an_index_is_checked_even_if_every_choice_is_the_same():
    with pytest.raises(IndexError, match="index 50"):
        tr.eval(tr.ones((50, 19))[tr.asarray(np.full(37, 50))])
