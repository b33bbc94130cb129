"""Products with constant weights that multiply in pairs. `test_products` has their shapes and layouts."""

import re

import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import compiling, targets
from treadle._backends.cpu import launch
from treadle._backends.cpu.kernels import multiply, pairing
from treadle._tensor.modes import changed
from treadle._tensor.staging import Staged

ROWS, DEPTH, COLUMNS = 40, 500, 150


@pytest.fixture(autouse=True)
def spare_adders():
    with changed(targets.FORCED, targets.TARGETS["zen4"]):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def a(rng):
    return rng.standard_normal((ROWS, DEPTH), np.float32)


@pytest.fixture
def b(rng):
    return rng.standard_normal((DEPTH, COLUMNS), np.float32)


def product(a, b, **settings):
    weights = tr.asarray(b)
    with tr.settings(**settings):
        return Staged(lambda x: x @ weights, "cpu")(a)


def error(a, b, axis):
    """The worst relative error of any row, or of any column."""
    want = a.astype(np.float64) @ b
    return (np.linalg.norm(product(a, b) - want, axis=axis) / np.linalg.norm(want, axis=axis)).max()


def test_dense_weights_are_paired_unless_fast_algorithms_are_off(a, b):
    with changed(targets.FORCED, targets.TARGETS["avx512"]):
        plain = product(a, b)
    assert np.array_equal(product(a, b, fast_algorithms=False), plain)
    assert (product(a, b) != plain).mean() > 0.5
    assert error(a, b, 1) < 1e-6


def test_each_row_and_column_is_accurate_at_its_own_scale(a, b):
    assert error(a * np.logspace(-30, 36, ROWS, dtype=np.float32)[:, None], b, 1) < 1e-6
    assert error(a, b * np.logspace(-30, 0, COLUMNS, dtype=np.float32), 0) < 1e-6


@pytest.mark.parametrize("kind", ["rectified", "constant", "one outlier", "paired outliers", "one-hot"])
def test_uneven_rows_stay_accurate(a, b, kind):
    k = np.arange(DEPTH)
    rows = {
        "rectified": np.maximum(a, 0),
        "constant": a * 0 + 3.3,
        "one outlier": a * np.where(k == 3, 1e4, 1),
        "paired outliers": a * np.where(k < 2, 1e4, 1),
        "one-hot": np.eye(ROWS, DEPTH),
    }[kind]
    assert error(rows.astype(np.float32), b, 1) < 5e-6


@pytest.mark.parametrize("factor", [10, 50, 200, 1e6])
def test_a_large_feature_with_small_weights_drowns_no_other(a, b, factor):
    a[:, 7] *= factor
    b[7] /= factor
    assert error(a, b, 1) < 1e-5


def test_weights_that_select_or_filter_leak_nothing(rng, a):
    picks = rng.integers(DEPTH, size=COLUMNS)
    assert np.array_equal(product(a, np.eye(DEPTH, dtype=np.float32)[:, picks]), a[:, picks])
    spectrum = np.abs(a) * np.logspace(0, -12, DEPTH, dtype=np.float32)
    centres = np.linspace(0, DEPTH, COLUMNS)
    bands = np.maximum(1 - np.abs(np.arange(DEPTH)[:, None] - centres) / 20, 0).astype(np.float32)
    np.testing.assert_allclose(product(spectrum, bands), spectrum.astype(np.float64) @ bands, rtol=1e-5)


@pytest.mark.parametrize("kind", ["probabilities", "integers", "signs", "masked", "offset", "fourier"])
def test_weights_that_do_not_look_trained_stay_plain(rng, a, b, kind):
    weights = {
        "probabilities": rng.dirichlet(np.full(COLUMNS, 3), DEPTH),
        "integers": np.ceil(np.abs(b) * 1000) * np.sign(b),
        "signs": np.sign(b),
        "masked": b * (rng.random(b.shape) < 0.99),
        "offset": b + 100,
        "fourier": np.sin(np.outer(np.arange(DEPTH), np.arange(COLUMNS)) * 2 * np.pi / DEPTH),
    }[kind].astype(np.float32)[:150]
    rows = a[:, :150].copy()  # one slab, so that the order of the sum is the same
    assert np.array_equal(product(rows, weights), product(rows, weights, fast_algorithms=False))


def test_an_offset_that_the_weights_cancel_costs_little_more_than_in_a_plain_sum(a, b):
    a, b = a + 100, b - b.mean(0)
    errors = [product(a, b, fast_algorithms=fast) - a.astype(np.float64) @ b for fast in (True, False)]
    assert np.linalg.norm(errors[0]) < 3 * np.linalg.norm(errors[1])


def test_a_row_or_column_of_zeros_gives_positive_zeros(a, b):
    a[3], b[:, 5] = 0, 0
    result = product(a, b)
    assert not np.array_equal(result[:, :5], product(a, b, fast_algorithms=False)[:, :5])
    assert not result[3].view(np.int32).any()
    assert not result[:, 5].view(np.int32).any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_row_or_column(a, b, bad):
    a[3, 2] = b[301, 70] = bad
    rows, columns = np.indices((ROWS, COLUMNS))
    assert np.array_equal(~np.isfinite(product(a, b)), (rows == 3) | (columns == 70))


def test_a_row_has_the_same_bits_in_any_batch(a, b):
    assert np.array_equal(product(a[9:10], b), product(a, b)[9:10])


def test_a_second_run_scales_its_own_rows(a, b):
    weights = tr.asarray(b)
    with tr.settings(threads=3):
        staged = Staged(lambda x: x @ weights, "cpu")
        first = staged(a)
        assert np.array_equal(staged(a[::-1].copy()), first[::-1])


def test_the_inner_loop_has_no_spill_and_no_broadcast():
    compiler = compiling.target_machine("x86_64-unknown-linux-gnu", "znver4", "")
    source = launch.source(multiply.emit, targets.TARGETS["zen4"], tr.float32, (16,) * 4, pairing.sums)
    assembly = compiler.emit_assembly(compiling.optimised(source, compiler))
    tallest = max(re.split(r"^\.LBB.*:|^\tj\w+\t", assembly, flags=re.M), key=lambda x: x.count("fmadd"))
    assert tallest.count("fmadd") == tallest.count("vaddps") == 2 * 6 * 4
    assert not re.search("%rsp|broadcast", tallest), tallest
