import numpy as np
import pytest

import treadle as tr
from tests.tensor.resizing import traces_for, with_gradients
from tests.tensor.retraces import traces
from treadle import nn
from treadle.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    MultivariateNormal,
    Normal,
    Uniform,
    kl_divergence,
    register_kl,
)
from treadle.testing import assert_close

MAKERS = {
    "Normal": lambda x: Normal(x, tr.exp(x)),
    "MultivariateNormal": lambda x: MultivariateNormal(
        x, x[..., None] * x[..., None, :] + tr.eye(x.shape[-1])
    ),
    "Uniform": lambda x: Uniform(x, x * x + 1),
    "Bernoulli": lambda x: Bernoulli(logits=x),
    "Categorical": lambda x: Categorical(logits=x),
    "Independent": lambda x: Independent(Bernoulli(tr.sigmoid(x)), 1),
}


def reals(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("name", MAKERS)
def test_draws_have_the_entropy_and_the_moments_that_are_claimed(name):
    tr.random.seed(0)
    p = MAKERS[name](tr.asarray(reals(2, 3)))
    draws = p.sample((40_000,))
    np.testing.assert_allclose(-p.log_prob(draws).mean(axis=0), p.entropy(), atol=0.03)
    if name != "Categorical":
        np.testing.assert_allclose(draws.mean(axis=0), p.mean, atol=0.03)
        np.testing.assert_allclose(draws.std(axis=0), p.stddev, rtol=0.03)


@pytest.mark.parametrize("name", ["Normal", "Uniform", "MultivariateNormal"])
def test_gradients_of_draws_estimate_those_of_the_moments(name):
    def estimate(x):
        return (MAKERS[name](x).rsample((40_000,)) ** 2).mean(axis=0).sum()

    def exact(x):
        return (MAKERS[name](x).variance + MAKERS[name](x).mean ** 2).sum()

    tr.random.seed(0)
    np.testing.assert_allclose(tr.grad(estimate)(reals(3)), tr.grad(exact)(reals(3)), rtol=0.04, atol=0.04)


@pytest.mark.parametrize("name", MAKERS)
def test_one_trace_serves_all_sizes(name):
    def use(x):
        p, q = MAKERS[name](x), MAKERS[name](x[0] / 2)
        draw = p.rsample(2) if p.has_rsample else p.sample(2)
        return p.log_prob(draw), p.entropy(), tr.minimum(kl_divergence(p, q), 9)

    with tr.settings(device="reference"):
        assert traces_for(with_gradients(use), [(reals(*x),) for x in [(2, 3), (9, 6), (4, 7), (8, 5)]]) == 2


@pytest.mark.parametrize("name", MAKERS)
def test_a_distribution_passes_through_jit_and_vmap(name):
    make, entropy, x = tr.jit(MAKERS[name]), tr.jit(lambda p: p.entropy()), tr.asarray(reals(2, 3))
    plain = tr.value_and_grad(lambda x: MAKERS[name](x).entropy().sum())
    for shift in range(3):
        assert_close(tr.value_and_grad(lambda x: entropy(make(x)).sum())(x + shift), plain(x + shift))
    assert (traces(make), traces(entropy)) == (1, 1)
    assert_close(tr.vmap(lambda row: MAKERS[name](row).entropy())(x), MAKERS[name](x).entropy())


def test_a_distribution_follows_the_parameters_that_it_was_given():
    loc = nn.Parameter([0.0])
    p = Normal(loc, [1.0, 2.0])
    with tr.no_grad():
        loc += 3
    p.log_prob(4.0).sum().backward()
    assert (p.mean.tolist(), loc.grad.item()) == ([3, 3], 1.25)


def test_what_is_impossible_is_never_drawn_and_spoils_no_gradient():
    def measures(logits):
        p, coins = Categorical(logits=logits), Bernoulli(logits=logits)
        return (
            p.entropy()
            + kl_divergence(p, Categorical([1, 0, 3]))
            + (coins.entropy() + coins.log_prob(0)).sum()
        )

    value, gradient = tr.value_and_grad(measures)(tr.asarray([0.0, -np.inf, 1.0]))
    assert np.isfinite([value.item(), *gradient.tolist()]).all()
    assert set(Categorical([1, 0, 1e-2]).sample(2000).tolist()) == {0, 2}
    assert Normal(0, 1).icdf([0.0, 0.5, 1.0]).tolist() == [-np.inf, 0, np.inf]


def test_a_subclass_gets_sample_and_a_divergence_of_its_own():
    class Point(Distribution):
        def __init__(self, place):
            super().__init__(place.shape)
            self.place = place

        def rsample(self, sample_shape=()):
            return tr.broadcast_to(self.place * 1, self._extended_shape(sample_shape))

    register_kl(Point, Distribution)(lambda p, q: -q.log_prob(p.place))
    p = Point(nn.Parameter([1.0]))
    assert (p.sample(2).tolist(), p.sample().requires_grad) == ([[1], [1]], False)
    assert kl_divergence(p, Uniform(0, np.e)).item() == pytest.approx(1)


def test_checks_can_be_turned_off():
    assert Uniform(0, 1, validate_args=False).log_prob(2).item() == -np.inf
    Distribution.set_default_validate_args(False)
    try:
        assert np.isnan(Normal(0, -1).entropy().item())
    finally:
        Distribution.set_default_validate_args(True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(0, [1, 0]), "scale > 0"),
        (lambda: Normal(np.nan, 1), "NaN in loc"),
        (lambda: Normal(tr.zeros(2), tr.ones(3)), r"\(2,\)"),
        (lambda: Normal(mean=0, std=1), "use loc="),
        (lambda: Uniform(1, 1), "low < high"),
        (lambda: Uniform(0, 1).log_prob(2), "low <= value"),
        (lambda: Bernoulli(1.5), "0 <= probs <= 1"),
        (lambda: Bernoulli(0.5, 0.0), "either probs or logits"),
        (lambda: Bernoulli(0.5).log_prob(0.3), "0 or 1"),
        (lambda: Bernoulli(0.5).rsample(), "no rsample"),
        (lambda: Categorical([0.5, -0.1]), "probs >= 0"),
        (lambda: Categorical([0, 0]), "not all zero"),
        (lambda: Categorical(logits=[np.nan, 0]), "finite maximum"),
        (lambda: Categorical(0.5), "no last axis"),
        (lambda: Categorical([1, 1]).log_prob(2), "number a category"),
        (lambda: Categorical([1, 1]).log_prob(0.5), "number a category"),
        (lambda: tr.jit(Categorical([1, 1]).log_prob)(tr.asarray(-1)), "out of range"),
        (lambda: MultivariateNormal([0, 0]), "give one of"),
        (lambda: MultivariateNormal([0, 0], tr.eye(3)), r"\[..., n, n\]"),
        (lambda: MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: MultivariateNormal([0, 0], [[1, 2], [0, 1]]), "symmetric"),
        (lambda: MultivariateNormal([0, 0], scale_tril=tr.ones((2, 2))), "lower triangular"),
        (lambda: MultivariateNormal([0, 0], tr.eye(2)).log_prob([1]), r"must end in \(2,\)"),
        (lambda: Independent(Normal(0, 1), 1), "cannot take 1 axes"),
        (lambda: kl_divergence(Normal(0, 1), Bernoulli(0.5)), "no formula for a Normal and a Bernoulli"),
        (lambda: kl_divergence(Categorical([1]), Categorical([1, 1])), "1 categories and 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda p: Bernoulli(p).log_prob(1.0), 0.5, 1.5),
        (lambda p: Bernoulli(p).entropy(), 0.5, -0.5),
        (lambda x: Bernoulli(0.5).log_prob(x), 1.0, 2.0),
        (lambda p: Categorical(p).log_prob(0), [1.0, 3.0], [-1.0, -3.0]),
        (lambda x: Categorical([0.5, 0.5]).log_prob(x), 1.0, 0.5),
        (lambda s: Normal(0, s).cdf(1.0), 1.0, -1.0),
        (lambda s: kl_divergence(Normal(0, s), Normal(1, s)), 1.0, -1.0),
        (lambda b: Uniform(0, b).log_prob(0.5), 1.0, -1.0),
        (lambda b: Uniform(0, b).cdf(0.5), 1.0, -1.0),
        (lambda m: MultivariateNormal(tr.zeros(2), m).entropy(), np.eye(2), np.tri(2).T),
        (lambda m: MultivariateNormal(tr.zeros(2), scale_tril=m).entropy(), np.eye(2), np.tri(2).T),
    ],
)
def test_what_a_trace_cannot_refuse_gives_nan(function, good, bad):
    jitted = tr.jit(function)
    assert jitted(tr.asarray(good)).item() == pytest.approx(function(tr.asarray(good)).item())
    assert tr.isnan(jitted(tr.asarray(bad)))
