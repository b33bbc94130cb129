import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.testing import assert_close, check_gradients

RNG = np.random.default_rng(0)


def trained(wrap, jit):
    tr.random.seed(0)
    blocks = [nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Tanh()) for _ in range(2)]
    model, x = nn.Sequential(*blocks), tr.random.normal(shape=(6, 8))

    def step(x):
        for block in blocks:
            x = wrap(block)(x) + x
        (x * x).sum().backward()

    step = tr.jit(step) if jit else step
    for _ in range(3):
        step(x)
    return [p.grad for p in model.parameters()], dict(model.state_dict())


@pytest.mark.parametrize("jit", [False, True])
def test_gradients_random_numbers_and_statistics_are_those_without_it(jit):
    assert_close(trained(tr.checkpoint, jit), trained(lambda block: block, jit), atol=1e-4)


def test_the_backward_pass_computes_the_function_again():
    def block(x, weight):
        return tr.tanh(tr.tanh(x @ weight) @ weight)

    def products(block):
        gradient = tr.grad(lambda x, w: block(block(x, w), w).sum() ** 2, 1)
        return sum(
            step.kind == "gemm" for step in tr.explain(gradient, tr.ones((80, 80)), tr.ones((80, 80))).steps
        )

    assert products(tr.checkpoint(block)) == products(block) + 4


def test_what_the_function_keeps_has_its_value_and_gradient():
    weight, kept = nn.Parameter(tr.asarray([1.0, 2.0])), []

    def function(x):
        kept.extend([x * weight, (weight**2).sum()])
        return x if x.sum() > 0 else None

    x = tr.asarray([3.0, 4.0])
    assert tr.checkpoint(function)(x) is x
    (kept[0].sum() + kept[1]).backward()
    assert (kept[0].tolist(), weight.grad.tolist()) == ([3, 8], [5, 8])


def test_it_nests_and_has_second_derivatives_under_vmap():
    inner = tr.checkpoint(lambda x, w: tr.sin(x @ w))
    outer = tr.checkpoint(lambda x, w: inner(inner(x, w), w))
    with tr.settings(device="reference"):
        check_gradients(
            tr.vmap(outer, (0, None)), RNG.standard_normal((3, 2)), RNG.standard_normal((2, 2)), order=2
        )
