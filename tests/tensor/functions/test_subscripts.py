import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treadle as tr
from treadle._graph.node import SMALL
from treadle._tensor import trees
from treadle.testing import assert_close, check_devices, check_gradients

CUBE = np.arange(24.0).reshape(2, 3, 4)
ROWS, MASK = np.array([[2], [0]]), CUBE % 5 < 2

KEYS = [
    (),
    -1,
    np.s_[None, ..., 3:0:-2],
    np.s_[:, 7:, None],
    np.s_[[1, 0, 1]],
    np.s_[:, ROWS, [3, -4]],
    np.s_[[0, 1], :, [2, 2]],
    np.s_[1, :, [2, 0]],
    np.s_[:, [1, 2], ..., [0, 3]],
    np.s_[np.array(1), ::-1],
    MASK,
    np.s_[:, MASK[0]],
    np.s_[0, :, MASK[0, 0]],
    np.s_[[True, False], 1:, [0, 3]],
    np.s_[:, True],
    False,
    [],
]


def as_tensors(key):
    return trees.map_leaves(lambda x: tr.asarray(x) if isinstance(x, np.ndarray) else x, key)


def assigned(x, key, values):
    result = x.copy()
    result[key] = values
    return result


def compare_with_numpy(array, key):
    x, expected = tr.asarray(array), array[key]
    for ours in (key, as_tensors(key)):
        assert_close(x[ours], np.asarray(expected))
        values = -np.arange(np.size(expected), dtype=array.dtype).reshape(np.shape(expected))
        for part in (values, -7, *([values[(0,) * (values.ndim - 1)]] if values.size else [])):
            assert_close(assigned(x, ours, part), assigned(array, key, part))


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_keys(key):
    def both(x, values):
        return x[key], assigned(x, key, values)

    check_devices(both, CUBE, -CUBE[key], gradients=True)
    with tr.settings(device="reference"):
        compare_with_numpy(CUBE, key)
        check_gradients(both, CUBE, -CUBE[key], order=2, probes=4)


bounds = st.none() | st.integers(-4, 4)
entries = st.one_of(
    st.sampled_from([None, ..., True, False, np.int8(1), (0, 1), [], np.array([[1], [-1]]), np.array(0)]),
    st.integers(-3, 2),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 2, -1, -2])),
    st.lists(st.integers(-2, 1), min_size=1, max_size=2).map(np.array),
    st.sampled_from([(2,), (3,), (2, 3), (3, 2)]).map(lambda shape: np.resize([True, False, True], shape)),
)


@settings(max_examples=600, deadline=None, derandomize=True)
@given(st.lists(entries, max_size=4).map(tuple))
def test_any_key_does_what_numpy_does(key):
    array = np.arange(36).reshape(2, 3, 2, 3)
    with tr.settings(device="reference"):
        try:
            array[key]
        except IndexError:
            with pytest.raises(IndexError):
                tr.asarray(array)[key].numpy()
        else:
            compare_with_numpy(array, key)


def test_a_masked_write_needs_no_count_and_so_works_under_jit():
    @tr.jit
    def censor(x, row, level):
        x[x < 0] = level
        x[x[:, 0] > 2] = row

    x = tr.asarray([[1.0, -1.0], [3.0, 4.0]])
    censor(x, tr.asarray([7.0, 8.0]), 0.5)
    assert_close(x, [[1, 0.5], [7, 8]])


def test_an_index_from_data_is_checked_when_evaluated_and_any_other_at_once():
    x = tr.arange(3)
    late = x[tr.asarray([1] * SMALL + [3])]  # too many to be computed at once
    with pytest.raises(IndexError, match="index 3 is out of range"):
        late.numpy()
    for key in (3, [0, -4], np.array([3], np.uint8)):
        with pytest.raises(IndexError, match="out of range for an axis of size 3"):
            x[key] = 0
    assert_close(x, [0, 1, 2])


def test_an_axis_of_size_0_in_a_mask_matches_any():
    array = np.ones((2, 3), np.float32)
    x = tr.asarray(array)
    for mask in (np.zeros(0, bool), np.zeros((2, 0), bool), np.zeros((0, 3), bool)):
        assert x[mask].shape == array[mask].shape
        x[mask] = 5
    assert_close(x, array)


def test_a_write_keeps_the_dtype():
    x = tr.zeros(3, tr.int8)
    x[:2] = tr.asarray([[1.9, -1.9]])
    x[2] = True
    assert_close(x, np.array([1, -1, 1], np.int8))
