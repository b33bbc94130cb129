import numpy as np
import pytest

import treadle as tr
from tests.linalg.cases import draw, power
from treadle import linalg
from treadle._tensor import trees
from treadle.testing import assert_close, check_gradients

RECTANGULAR = ["qr", "svd", "svdvals", "pinv", "matrix_norm"]
SQUARE = ["eig", "eigvals", "eigh", "eigvalsh", "det", "slogdet", "inv", "cholesky"]


def results(function, a):
    found = function(a)
    return list(found) if isinstance(found, tuple) else [found]


@pytest.mark.parametrize("name", RECTANGULAR + SQUARE)
def test_empty_matrices_and_batches_are_as_in_numpy(name):
    for shape in [(0, 0), (2, 0, 0), (0, 2, 2), *[(0, 2), (2, 3, 0)] * (name in RECTANGULAR)]:
        a = np.zeros(shape, np.complex64)
        expected = [np.asarray(x) for x in results(getattr(np.linalg, name), a)]
        assert_close(results(getattr(linalg, name), a), expected, check_dtype=False)


@pytest.mark.parametrize("name", [*RECTANGULAR, *SQUARE[2:], "matrix_exp"])
def test_half_types_are_widened_and_rounded_once(name):
    a, function = tr.asarray([[3, 1], [1, 2]], tr.bfloat16), getattr(linalg, name)
    expected = [x.astype(tr.bfloat16) for x in results(function, a.astype(tr.float32))]
    assert_close(results(function, a), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["qr", "svd", "svdvals", "pinv", "eig", "eigh", "eigvalsh", "matrix_exp"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_batch(name, bad):
    [a] = draw([(2, 4, 4)], tr.float32)
    a[1, 2, 1] = bad
    function = getattr(linalg, name)
    for both, alone in zip(results(function, a), results(function, a[0]), strict=True):
        assert_close(both[0], alone)
        assert tr.isnan(both[1]).any()


def test_a_rank_is_never_guessed():
    a = np.diag([1, 1e-3, 1e-9]).astype(np.float32)
    assert linalg.matrix_rank(a) == 2 and linalg.matrix_rank(a, atol=1e-10) == 3
    assert linalg.matrix_rank(a, rtol=tr.asarray([0.1, 1e-4])).tolist() == [1, 2]
    with pytest.raises(linalg.LinAlgError, match="matrix_rank: the matrix holds NaN"):
        linalg.matrix_rank(a * np.nan)


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "cholesky"])
def test_only_one_triangle_is_read(name):
    clean, function = tr.asarray([[2.0, 1], [1, 2]]), getattr(linalg, name)
    assert_close(results(function, tr.asarray([[2.0, np.nan], [1, 2]])), results(function, clean))


@pytest.mark.parametrize(
    "values",
    [linalg.svdvals, linalg.eigvalsh, lambda a: linalg.svd(a).S, lambda a: linalg.eigh(a)[0], linalg.eigvals],
)
def test_equal_values_have_a_gradient(values):
    assert_close(tr.grad(lambda a: values(a).real.sum())(tr.eye(3)), tr.eye(3))
    assert_close(tr.jvp(lambda a: values(a).real, (tr.eye(3),), (tr.eye(3),))[1], tr.ones(3))


def test_the_pseudo_inverse_has_a_gradient_where_values_are_equal():
    check_gradients(linalg.pinv, np.eye(3, 2))


def test_the_columns_that_complete_a_basis_have_a_gradient():
    def null_spaces(a):
        return power(linalg.svd(a).U[:, 2:]).sum(1), power(linalg.qr(a, "complete").Q[:, 2:]).sum(1)

    with tr.settings(device="reference"):
        check_gradients(null_spaces, *draw([(4, 2)], tr.complex128), order=2, probes=2)


def test_a_factorization_runs_once_for_results_that_are_read_apart(monkeypatch):
    calls, svd = [], np.linalg.svd
    monkeypatch.setattr(np.linalg, "svd", lambda *args: calls.append(1) or svd(*args))
    [a] = draw([(4, 3)], tr.float64)
    u, s, vh = trees.map_leaves(tr.Tensor.numpy, tuple(linalg.svd(a, full_matrices=False)))
    assert_close(u * s @ vh, a)
    assert len(calls) == 1


@pytest.mark.parametrize("shapes", [[(6, 3), (6,)], [(6, 3), (6, 2)]])
def test_least_squares_are_as_in_numpy(shapes):
    a, b = draw(shapes, tr.complex128)
    expected = [np.asarray(x) for x in np.linalg.lstsq(a, b)]
    assert_close(list(linalg.lstsq(a, b)), expected, check_dtype="kind")


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
def test_more_rows_neither_lower_a_rank_nor_raise_it(dtype):
    t = np.linspace(100, 101, 200_000).astype(dtype)
    a = np.stack([t, np.ones_like(t)], 1)
    fit = linalg.lstsq(a, 2 * t - 200)
    np.testing.assert_allclose(fit.solution, [2, -200], rtol=1e-3)
    np.testing.assert_allclose(linalg.pinv(a) @ (2 * t - 200), [2, -200], rtol=1e-3)
    assert fit.rank == linalg.matrix_rank(a) == linalg.matrix_rank(a.T) == 2
    assert linalg.matrix_rank(np.stack([t, t * 0.3], 1)) == 1
