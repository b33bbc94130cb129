"""Gradients where a formula would give 0 / 0 or 0 * inf. tests/peers/test_edges.py has the whole sweep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle as tr
from treadle.nn import functional as F

INF, NAN = np.inf, np.nan

CASES = {
    "std of a constant": (tr.std, [2, 2, 2], [0, 0, 0]),
    "atan2 at the origin": (lambda x: tr.atan2(x[0], x[1]), [0, 0], [0, 0]),
    "hypot at the origin": (lambda x: tr.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "clip at its bounds": (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "clip's bound when met": (lambda low: tr.clip(tr.ones(3), low), [0, 1, 2], [0, 0, 1]),
    "a power of zero": (lambda x: x**0, [0, INF], [0, 0]),
    "a norm below 1": (lambda x: F.normalize(x, 0.5, 0)[0], [0, 4], [0.25, 0]),
    "the norm that counts": (lambda x: F.normalize(x, 0, 0), [0, 4, 3], [0.5, 0.5, 0.5]),
    "huber far away": (lambda x: F.huber_loss(x, tr.zeros(2)), [INF, -INF], [0.5, -0.5]),
    "prelu's unused slope": (lambda slope: F.prelu(tr.asarray([INF, -2]), slope), [0.25], [-2]),
    "a missing target": (lambda x: tr.nan_to_num(abs(x - tr.asarray([NAN, 0]))), [1, 1], [0, 1]),
    "a saturated wrong answer": (
        lambda p: F.binary_cross_entropy(p, tr.asarray([1, 0, 0, 1]), reduction="sum"),
        [0, 1, 0, 1],
        [-1e12, 1e12, 0, 0],
    ),
    "the weight of an absent class": (
        lambda x: F.cross_entropy(x, tr.asarray([-100, 1]), tr.asarray([INF, 3])),
        [[0, 0], [0, 0]],
        [[0, 0], [0.5, -0.5]],
    ),
    "ignored logits": (
        lambda x: F.cross_entropy(x, tr.asarray([-100, -100, 0])),
        [[NAN, 0], [-INF, -INF], [0, 0]],
        [[0, 0], [0, 0], [-0.5, 0.5]],
    ),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("function", "point", "gradient"), CASES.values(), ids=CASES)
def test_gradient_at_an_edge(function, point, gradient, device):
    with tr.settings(device=device):
        assert_allclose(tr.grad(lambda x: function(x).sum())(np.float32(point)).numpy(), gradient, rtol=1e-6)


@pytest.mark.parametrize("function", [tr.std, lambda x: tr.atan2(x[0], x[1]), lambda x: tr.hypot(x[0], x[1])])
def test_second_derivatives_at_the_origin_are_finite(function):
    assert np.isfinite(tr.grad(lambda x: tr.grad(function)(x)[0])(tr.zeros(2)).numpy()).all()


@pytest.mark.parametrize("bad", [NAN, INF])
@pytest.mark.parametrize(
    "function",
    [
        tr.tril,
        tr.trace,
        tr.diagonal,
        lambda x: tr.triu(x.T),
        lambda x: tr.cumsum(x, 1)[:, 0],
        lambda x: tr.take_along_axis(x, tr.asarray([[0], [1]])),
        lambda x: F.nll_loss(x, tr.asarray([0, 1]), tr.ones(2)),
        lambda x: F.cross_entropy(x, tr.asarray([-100, 1]), label_smoothing=0.1),
        lambda x: F.dropout(x, 1.0),
        lambda x: F.sequence_mask(x, [2, 0]),
    ],
)
def test_an_element_that_is_not_read_changes_no_value_and_no_gradient(function, bad):
    both = tr.value_and_grad(lambda x: function(x).sum())
    tr.testing.assert_close(both(tr.asarray([[1, bad], [2, 3]])), both(tr.asarray([[1.0, 0], [2, 3]])))


@pytest.mark.parametrize("bad", [NAN, INF, 1e20])
@pytest.mark.parametrize(
    ("function", "others"),
    [
        (lambda x: tr.cumsum(x, 1), np.s_[:, :2500]),
        (lambda x: tr.cumprod(x, 1), np.s_[:, :2500]),
        (lambda x: tr.cumsum(x, 0), np.s_[:20]),
        (lambda x: tr.std(x, 0), np.s_[:2500]),
        (lambda x: tr.logsumexp(x, 1), np.s_[:20]),
        (lambda x: tr.top_k(x, 3).values, np.s_[:20]),
        (lambda x: tr.scatter_add(tr.zeros((3, 5000)), tr.arange(40) % 3, x), np.s_[:2]),
        (lambda x: F.softmax(x, 0), np.s_[:, :2500]),
        (lambda x: F.layer_norm(x, 5000), np.s_[:20]),
        (lambda x: F.batch_norm(x, None, None, training=True), np.s_[:, :2500]),
        (lambda x: F.group_norm(x, 2), np.s_[:, :2500]),
        (lambda x: F.local_response_norm(x, 3), np.s_[:, 2502:]),
    ],
)
def test_a_bad_element_stays_out_of_the_other_lanes_of_a_kernel(function, others, bad):
    clean = np.random.default_rng(0).uniform(0.99, 1.01, (40, 5000)).astype(np.float32)
    spoiled = clean.copy()
    spoiled[20, 2500] = bad
    got, wanted = (function(tr.asarray(x)).numpy() for x in (spoiled, clean))
    assert_allclose(got[others], wanted[others])
