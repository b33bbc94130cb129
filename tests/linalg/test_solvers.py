import math

import numpy as np
import pytest

import treadle as tr
from tests.linalg.cases import draw
from treadle import linalg
from treadle.testing import assert_close, check_gradients

SOLVERS = {
    "inv": linalg.inv,
    "cholesky": linalg.cholesky,
    "solve": lambda a: linalg.solve(a, tr.ones(2)),
    "solve_triangular": lambda a: linalg.solve_triangular(a, tr.ones(2), upper=True),
    "cholesky_solve": lambda a: linalg.cholesky_solve(tr.ones(2), a),
    "matrix_power": lambda a: linalg.matrix_power(a, -1),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_singular_matrix_is_named_by_the_call_that_meets_it(name):
    batch = tr.stack([tr.eye(2), tr.zeros((2, 2))])
    for function in (SOLVERS[name], tr.jit(SOLVERS[name])):
        with pytest.raises(
            np.linalg.LinAlgError, match=rf"{name}: the matrix at \[1\] of the batch is"
        ) as caught:
            function(batch)
        assert isinstance(caught.value, tr.TreadleError) and isinstance(caught.value, linalg.LinAlgError)


@pytest.mark.parametrize("name", SOLVERS)
def test_nan_stays_with_its_own_matrix(name):
    result = SOLVERS[name](tr.asarray([[[2.0, 1], [1, 2]], [[np.nan, 0], [0, 1]]])).numpy()
    assert np.isfinite(result[0]).all() and np.isnan(result[1]).any()


@pytest.mark.parametrize("upper", [False, True])
def test_a_large_triangle_is_solved_in_small_blocks_without_reading_the_other(upper, monkeypatch):
    a, b = draw([(2, 101, 101), (3, 1, 101, 2)], tr.float64)
    triangle = (np.triu if upper else np.tril)(a + 30 * np.eye(101))
    sizes, solve = [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda a, b: sizes.append(a.shape[-1]) or solve(a, b))
    x = linalg.solve_triangular(np.where(triangle == 0, np.nan, triangle), b, upper=upper)
    assert_close(x, solve(triangle, b))
    assert sum(sizes) == 101 and max(sizes) <= 32


def test_a_matrix_is_factored_once_for_all_the_right_sides_that_share_it(monkeypatch):
    a, b = draw([(2, 1, 3, 3), (5, 1, 4, 3, 2)], tr.float64)
    shapes, solve = [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda a, b: shapes.append(b.shape) or solve(a, b))
    assert_close(linalg.solve(a, b), solve(a, b))
    assert shapes == [(2, 1, 3, 40)]


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_singular_determinant_has_two_derivatives(rank):
    with tr.settings(device="reference"):
        check_gradients(linalg.det, np.diag([2.0, 3.0, 0.0]) * (np.arange(3) < rank), order=2)


def test_the_logarithm_of_a_determinant_neither_overflows_nor_raises():
    assert_close(tuple(linalg.slogdet(tr.eye(101) * -1e30)), (-1.0, 101 * math.log(1e30)))
    assert_close(tuple(linalg.slogdet(tr.zeros((2, 2)))), (0.0, -np.inf))


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"inv: the matrices must be square, but the shape is \(2, 3\)"):
        linalg.inv(tr.ones((2, 3)))
    with pytest.raises(ValueError, match=r"solve: .* for a batch of vectors, pass b\[..., None\]"):
        linalg.solve(tr.ones((5, 3, 3)), tr.ones((5, 3)))
    with pytest.raises(ValueError, match=r"solve: shapes .* do not broadcast"):
        linalg.solve(tr.ones((5, 3, 3)), tr.ones((4, 3, 1)))
