import numpy as np
import pytest

import treadle as tr
from tests.linalg.cases import draw
from treadle import linalg
from treadle.testing import assert_close


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, -1, np.inf, -np.inf])
def test_the_gradient_at_the_origin_is_zero(order):
    assert_close(tr.value_and_grad(lambda x: linalg.vector_norm(x, order))(tr.zeros(3)), (0.0, [0.0] * 3))


@pytest.mark.parametrize("order", [0, 3, -2, np.inf, -np.inf])
def test_zeros_infinities_and_nan_are_as_in_numpy(order):
    x = np.array([[0, 2], [np.inf, 2], [np.nan, 2], [np.inf, np.inf], [0, np.inf]])
    with np.errstate(all="ignore"):
        assert_close(linalg.vector_norm(x, order, 1), np.linalg.norm(x, order, 1))


def test_a_high_order_does_not_overflow():
    assert_close(linalg.vector_norm([1e5, 1e5], 100), 1e5 * 2**0.01)


@pytest.mark.parametrize("order", [None, -2, 1, -np.inf, "fro", "nuc"])
def test_condition_numbers_are_as_in_numpy(order):
    a = np.stack([*draw([(3, 3)], tr.float64), np.zeros((3, 3))])
    assert_close(linalg.cond(a[:1], order), np.linalg.cond(a[:1], order))
    assert linalg.cond(a, order)[1] == np.inf


def test_an_order_must_suit_the_axes():
    with pytest.raises(ValueError, match="norm: ord=1 needs one axis or two, not 3"):
        linalg.norm(tr.ones((2, 2, 2)), 1)
    with pytest.raises(ValueError, match="matrix_norm: a matrix has norms of the orders"):
        linalg.matrix_norm(tr.eye(2), 3)
    with pytest.raises(ValueError, match="the order of a vector's norm is a number, not 'nuc'"):
        linalg.norm(tr.ones(2), "nuc")
    with pytest.raises(TypeError, match="dim= is not an argument; use axis="):
        linalg.norm(tr.ones(2), dim=0)
