"""Seeds are fixed, so a test that passes once always does. Each would fail by chance once in 10,000 seeds."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import special, stats

import treadle as tr
from treadle.random import _bits, _order

COUNT = 100_000
LEVEL = 1e-4


@pytest.fixture
def source():
    return tr.random.Generator(7)


def assert_follows(draws, law):
    assert stats.kstest(np.asarray(draws, np.float64).ravel(), law.cdf).pvalue > LEVEL


def assert_counts_follow(draws, law):
    edges = np.unique(law.ppf([0.001, *np.linspace(0.02, 0.98, 25), 0.999]))
    counts = np.bincount(np.searchsorted(edges, np.asarray(draws)), minlength=edges.size + 1)
    expected = np.diff([0, *law.cdf(edges), 1]) * draws.size
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > LEVEL


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (-2, 3), stats.uniform(-2, 5)),
        ("normal", (1, 2), stats.norm(1, 2)),
        ("exponential", (3,), stats.expon(scale=3)),
        *[("gamma", (a, 2), stats.gamma(a, scale=2)) for a in (0.2, 1, 2.5, 1e6)],
    ],
)
def test_floats_follow_their_law(source, name, parameters, law, dtype):
    draws = getattr(source, name)(*parameters, shape=COUNT, dtype=dtype)
    assert (draws.shape, draws.dtype) == ((COUNT,), dtype)
    assert_follows(draws, law)


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("integers", (-3, 8), stats.randint(-3, 8)),
        ("bernoulli", (0.3,), stats.bernoulli(0.3)),
        *[("poisson", (rate,), stats.poisson(rate)) for rate in (0.1, 3, 9.99, 10, 60, 1e4, 1e9)],
        *[("negative_binomial", pair, stats.nbinom(*pair)) for pair in [(1, 0.5), (0.5, 0.1), (40, 0.3)]],
    ],
)
def test_counts_follow_their_law(source, name, parameters, law):
    assert_counts_follow(getattr(source, name)(*parameters, shape=COUNT, dtype="int64"), law)


def test_poisson_keeps_its_spread_at_a_huge_rate(source):
    assert_follows(source.poisson(1e17, COUNT) - 10**17, stats.norm(0, 1e17**0.5))


def test_degenerate_parameters_give_constants(source):
    assert not source.gamma(0, shape=99).numpy().any()
    assert not source.poisson(0, 99).numpy().any()
    assert not source.negative_binomial(3, 1, 99).numpy().any()
    assert (source.uniform(2, 2, COUNT).numpy() == 2).all()
    assert not source.bernoulli(0, COUNT).numpy().any()
    assert source.bernoulli(1, COUNT).numpy().all()


def test_poisson_saturates_in_a_narrow_dtype(source):
    assert source.poisson(1e4, 3, "uint8").tolist() == [255] * 3
    assert source.poisson(1e6, 3, "float16").tolist() == [np.inf] * 3


def test_normal_has_its_tails_and_no_correlation(source):
    draws = source.normal(shape=20 * COUNT).numpy()
    assert stats.binomtest(int((abs(draws) > 4).sum()), draws.size, 2 * stats.norm.sf(4)).pvalue > LEVEL
    assert stats.pearsonr(draws[1:], draws[:-1]).pvalue > LEVEL
    assert stats.pearsonr(draws, tr.random.Generator(8).normal(shape=draws.size).numpy()).pvalue > LEVEL


@pytest.mark.parametrize("name", ["uniform", "normal", "exponential"])
def test_float64_draws_use_every_digit(source, name):
    draws = getattr(source, name)(shape=COUNT, dtype="float64").numpy()
    assert np.unique(draws).size == COUNT
    assert (draws != draws.astype(np.float32)).all()


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
def test_extreme_words_stay_in_range(dtype):
    words = tr.asarray([0, 2**64 - 1], "uint64")
    assert _bits.unit(words, dtype).tolist() == [0, 1 - np.finfo(dtype).epsneg]
    lowest, highest = _bits.positive_unit(words, dtype).tolist()
    assert 0 < lowest < 1e-9
    assert highest == 1
    assert np.isfinite(_bits.normal(words, words if dtype == tr.float64 else None).numpy()).all()


@pytest.mark.parametrize(("dtype", "low"), [("float16", 0), ("bfloat16", 0), ("float32", 2**22)])
def test_uniform_never_rounds_up_to_high(source, dtype, low):
    draws = source.uniform(low, low + 1, COUNT, dtype).numpy().astype(np.float64)
    assert low <= draws.min() < draws.max() < low + 1


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-(2**63), 2**63, "int64"),
        (-(2**63), 2**62, "int64"),  # a remainder would favour the first third
        (2**63 - 5, 2**63, "int64"),
        (0, 2**64, "uint64"),
        (-128, 128, "int8"),
    ],
)
def test_integers_cover_any_range_evenly(source, low, high, dtype):
    draws = source.integers(low, high, COUNT, dtype)
    assert draws.dtype == dtype
    offsets = draws.numpy().astype(object) - low
    assert 0 <= offsets.min() < offsets.max() < high - low
    bins = min(high - low, 16)
    for part in (offsets * bins // (high - low), offsets % bins):
        assert stats.chisquare(np.bincount(part.astype(int), minlength=bins)).pvalue > LEVEL


def test_scaling_to_a_range_is_exact_in_128_bits():
    edges = [0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 2, 2**64 - 1]
    cases = [*itertools.product(edges, repeat=3)]
    cases += np.random.default_rng(0).integers(2**64, size=(500, 3), dtype=np.uint64).tolist()
    found = _bits.up_to(*[tr.asarray(column, "uint64") for column in zip(*cases, strict=True)])
    assert found.tolist() == [(first << 64 | second) * (last + 1) >> 128 for last, first, second in cases]


def test_integers_take_one_bound_or_tensors(source):
    assert set(source.integers(3, shape=COUNT).tolist()) == {0, 1, 2}
    draws = source.integers(tr.asarray([-2, 5, 9]), np.array([0, 6, 10]), (500, 3)).numpy()
    assert [set(column) for column in draws.T] == [{-2, -1}, {5}, {9}]


def test_categorical_follows_each_row(source):
    logits = np.array([[-np.inf, 0, 1, -np.inf, 2], [1000, 1001, 999, 1000, -np.inf]])
    draws = source.categorical(logits, (COUNT, 2)).numpy()
    for column, chances in zip(draws.T, special.softmax(logits, axis=1), strict=True):
        counts = np.bincount(column, minlength=5)
        assert not counts[chances == 0].any()
        assert stats.chisquare(counts[chances > 0], chances[chances > 0] * COUNT).pvalue > LEVEL


@pytest.mark.parametrize("count", [1, 2, 7])
def test_categorical_reaches_every_position(source, count):
    assert source.categorical(np.where(np.eye(count), 0, -np.inf)).tolist() == list(range(count))


def test_every_order_of_a_few_is_equally_likely(source):
    counts = Counter(tuple(source.permutation(4).tolist()) for _ in range(1000))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert stats.chisquare(list(counts.values())).pvalue > LEVEL


@pytest.mark.parametrize("size", [0, 1, 1000, 2**16 + 1, 2**17 - 1, 2**17, 300_007])
def test_a_permutation_holds_each_position_once(source, size):
    order = source.permutation(size)
    assert order.dtype == tr.int64
    assert np.array_equal(np.sort(order.numpy()), np.arange(size))


@pytest.mark.parametrize("size", [_order.SORT_UP_TO + 1, 300_007])
def test_a_long_permutation_keeps_no_trace_of_its_grid(source, size):
    order = source.permutation(size).numpy()
    pairs = [(np.arange(size), order), *[(order[:-lag], order[lag:]) for lag in (1, 512, 1024)]]
    for a, b in pairs:
        for x, y in [(a * 16 // size, b * 16 // size), (a % 16, b % 16)]:
            assert stats.chi2_contingency(np.bincount(x * 16 + y).reshape(16, 16)).pvalue > LEVEL
        for shift in (9, 10):  # neighbours share a row no more often than by chance
            assert np.mean(a >> shift == b >> shift) < 1.3 * 2**shift / size


def test_permutation_copies_and_shuffle_writes():
    table = np.arange(60).reshape(3, 20)
    x = tr.asarray(table)
    order = tr.random.Generator(1).permutation(20).numpy()
    assert np.array_equal(tr.random.Generator(1).permutation(x, axis=-1), table[:, order])
    assert np.array_equal(x, table)
    assert tr.random.Generator(1).shuffle(x, axis=1) is None
    assert np.array_equal(x, table[:, order])


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit])
@pytest.mark.parametrize(
    "draw",
    [
        lambda x: tr.random.normal(0, x),
        lambda x: tr.random.uniform(0, x),
        lambda x: tr.random.gamma(2, x),
        tr.random.exponential,
    ],
)
def test_a_bad_tensor_gives_nan_in_the_floats_that_use_it(draw, wrap):
    assert tr.isnan(wrap(draw)(tr.asarray([1.0, -1.0, 0.0]))).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("draw", "good", "only", "bad"),
    [
        (lambda x: tr.random.integers(tr.asarray([5]), x), [6], [5], [2]),
        (lambda x: tr.random.integers(255, x, dtype=tr.uint8), [256], [255], [512]),
        (lambda x: tr.random.integers(x, dtype=tr.uint8), [1], [0], [0]),
        (tr.random.bernoulli, [0.0, 1.0], [False, True], [0.0, 1.5]),
        (tr.random.categorical, [[-np.inf, 0.0]], [1], [[np.nan, 0.0]]),
    ],
)
def test_a_bad_tensor_is_refused_by_a_draw_that_has_no_nan(draw, good, only, bad):
    for function, error in (draw, ValueError), (tr.jit(draw), IndexError):
        assert function(tr.asarray(good)).tolist() == only
        with pytest.raises(error):
            function(tr.asarray(bad)).tolist()
