"""Distributions against PyTorch: shapes, values and gradients."""

import inspect

import numpy as np
import pytest
import torch

import treadle as tr
from treadle import distributions

rng = np.random.default_rng(0)


def reals(*shape):
    return rng.standard_normal(shape)


def unit(*shape):
    return rng.uniform(0.1, 0.9, shape)


def tensor(xp, array):
    x = xp.asarray(np.array(array))
    x.requires_grad = array.dtype.kind == "f"
    return x


def compare(function, arrays, wrap=lambda function: function):
    """`function(distributions, *tensors)` gives a list. Those that are finite go into a loss."""
    ours, theirs = ([tensor(xp, x) for x in arrays] for xp in (tr, torch))
    found = wrap(lambda *inputs: function(distributions, *inputs))(*ours)
    wanted = function(torch.distributions, *theirs)
    for xp, results in ((tr, found), (torch, wanted)):
        sum(xp.sin(y[xp.isfinite(y)]).sum() for y in results if y.requires_grad).backward()
    for got, want in zip(
        [*found, *(x.grad for x in ours)], [*wanted, *(x.grad for x in theirs)], strict=True
    ):
        assert (got is None) == (want is None)
        if want is not None:
            np.testing.assert_allclose(got.numpy(), want.detach().numpy(), rtol=1e-8, atol=1e-10, strict=True)


def multivariate(keyword):
    def make(d, loc, root):
        xp = tr if d is distributions else torch
        matrix = xp.tril(root) if keyword == "scale_tril" else root @ root.mT + xp.eye(3)
        return d.MultivariateNormal(loc, **{keyword: matrix})

    return make


CASES = {
    "covariance": (multivariate("covariance_matrix"), lambda: [reals(2, 3), unit(3, 3)], reals(4, 1, 3)),
    "precision": (multivariate("precision_matrix"), lambda: [reals(3), unit(2, 3, 3)], reals(3)),
    "factor": (multivariate("scale_tril"), lambda: [reals(4, 1, 2, 3), unit(1, 2, 3, 3)], reals(3, 1, 3)),
    "Normal": (lambda d, *x: d.Normal(*x), lambda: [reals(2, 1), unit(3)], reals(4, 1, 3)),
    "Uniform": (lambda d, *x: d.Uniform(*x), lambda: [-unit(2, 3), unit(3) + 1], unit(4, 1, 1)),
    "Bernoulli": (lambda d, p: d.Bernoulli(p), lambda: [unit(2, 3)], np.array([1.0, 0, 1])),
    "Bernoulli of logits": (
        lambda d, x: d.Bernoulli(logits=x),
        lambda: [reals(3) * 9],
        np.array([[1.0], [0]]),
    ),
    "Categorical": (lambda d, p: d.Categorical(p), lambda: [unit(2, 1, 4)], np.array([3, 0, 0])),
    "Categorical of logits": (lambda d, x: d.Categorical(logits=x), lambda: [reals(4)], np.array([[3], [1]])),
    "Independent": (
        lambda d, *x: d.Independent(d.Normal(*x), 2),
        lambda: [reals(4, 2, 3), unit(3)],
        reals(2, 3),
    ),
    "Independent of nothing": (
        lambda d, p: d.Independent(d.Categorical(p), 0),
        lambda: [unit(2, 3)],
        np.array(1),
    ),
}
EXTRAS = ["probs", "logits", "loc", "scale", "scale_tril", "covariance_matrix", "precision_matrix"]


@pytest.mark.parametrize("wrap", [lambda function: function, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("name", CASES)
def test_densities_moments_and_divergences(name, wrap):
    make, parameters, value = CASES[name]
    first, second = parameters(), parameters()

    def results(d, value, *inputs):
        p, q = make(d, *inputs[: len(first)]), make(d, *inputs[len(first) :])
        extras = [getattr(p, key) for key in EXTRAS if hasattr(p, key)]
        divergence = d.kl_divergence(*(x.expand((5, *p.batch_shape)) for x in (p, q)))
        return [p.log_prob(value), p.entropy(), divergence, p.mean, p.stddev, p.mode.detach(), *extras]

    compare(results, [value, *first, *second], wrap)


@pytest.mark.parametrize("name", CASES)
def test_shapes_and_dtypes_of_draws(name):
    make, parameters, _ = CASES[name]
    arrays = parameters()
    ours, theirs = (make(xp.distributions, *[tensor(xp, x) for x in arrays]) for xp in (tr, torch))
    for key in ("batch_shape", "event_shape", "has_rsample"):
        assert getattr(ours, key) == getattr(theirs, key)
    for method in ["sample", *["rsample"] * ours.has_rsample]:
        for shape in [(), (2, 5)]:
            got, want = (getattr(x, method)(shape) for x in (ours, theirs))
            assert (got.shape, got.dtype, got.requires_grad) == (
                want.shape,
                want.detach().numpy().dtype,
                want.requires_grad,
            )


def test_cumulative_probabilities_and_mixed_pairs():
    def results(d, low, scale, chance):
        normal, uniform = d.Normal(low, scale), d.Uniform(low - 9, scale + 9)
        mixed = [d.kl_divergence(uniform, normal), d.kl_divergence(normal, uniform)]
        return [*mixed, *(method(chance) for x in (normal, uniform) for method in (x.cdf, x.icdf))]

    compare(results, [reals(2, 1), unit(2, 1), np.array([1e-6, 0.01, 0.3, 0.5, 0.5000001, 0.9, 0.99999])])


def test_outcomes_that_cannot_occur():
    def results(d, probs, logits):
        some, others = d.Categorical(probs), d.Categorical(logits=logits)
        coins = d.Bernoulli(probs)
        values = [x.log_prob(x.enumerate_support()) for x in (some, others, coins)]
        pairs = [(some, others), (others, some), (coins, d.Bernoulli(probs[[0, 0]]))]
        return [
            *values,
            some.entropy(),
            others.entropy(),
            coins.entropy(),
            *(d.kl_divergence(*x).detach() for x in pairs),
        ]

    compare(results, [np.array([[0.25, 0, 0.75], [0, 1.0, 0]]), np.array([0.5, -np.inf, 1])])


@pytest.mark.parametrize("name", distributions.__all__)
def test_arguments_have_the_same_order_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(xp.distributions, name)).parameters for xp in (tr, torch))
    assert [(key, x.default) for key, x in ours.items()] == [(key, x.default) for key, x in theirs.items()]
