import numpy as np

import treadle as tr
from treadle import linalg
from treadle.testing import assert_close


def test_a_power_of_integers_is_exact():
    fibonacci = tr.asarray([[1, 1], [1, 0]])
    assert linalg.matrix_power(fibonacci, 90)[0, 1].item() == 2880067194370816120
    assert_close(linalg.matrix_power(fibonacci, 0), tr.eye(2, dtype=tr.int64))


def test_each_exponential_is_squared_as_often_as_it_needs():
    angles = np.array([1e-9, 1, 100])
    generators = angles[:, None, None] * np.array([[0, -1], [1, 0]])
    rotations = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    assert_close(linalg.matrix_exp(generators), np.moveaxis(rotations, -1, 0), rtol=1e-12, atol=0)


def test_a_stiff_exponential_keeps_the_digits_of_its_slow_part():
    assert_close(linalg.matrix_exp(tr.diag([-1e4, 1.0])), tr.diag([0, np.e]))


def test_a_chain_never_makes_its_large_product():
    column, row = tr.ones((500, 2)), tr.ones((2, 500))
    for chain in ([column, row, column], [row, column, row]):
        assert max(x.bytes_written for x in tr.explain(linalg.multi_dot, chain).steps) < 500 * 500


def test_the_diagonal_is_that_of_the_last_two_axes():
    x = np.arange(24).reshape(2, 3, 4)
    assert_close(linalg.diagonal(x, offset=1), np.linalg.diagonal(x, offset=1))
    assert_close(linalg.trace(x, offset=-1), np.linalg.trace(x, offset=-1))
