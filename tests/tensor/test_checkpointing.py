import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle._errors import GradientError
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
    assert_close(trained(tr.checkpoint, jit), trained(unwrapped, jit), atol=1e-4)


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


def unwrapped(function):
    return function


@pytest.mark.parametrize("depth", [1, 2])
def test_hooks_see_whole_gradients_wherever_they_are_registered(depth):
    def watched(wrap):
        weight, kept, seen = nn.Parameter(tr.asarray([1.0, 2.0])), [], []

        def function(x):
            x.register_hook(lambda g: g * 2)
            kept.extend([square := x * x, wave := tr.sin(square)])
            square.register_hook(seen.append)
            square.retain_grad()
            return tr.exp(wave)

        for _ in range(depth):
            function = wrap(function)
        y = function(x := weight * 0.5)
        kept[1].register_hook(lambda g: g * 3)
        kept[1].retain_grad()
        (y + x + kept[1]).sum().backward()
        return weight.grad, seen, [x.grad for x in kept]

    assert_close(watched(tr.checkpoint), watched(unwrapped))


def test_under_jit_a_hook_needs_backward_inside():
    def function(x):
        (y := x * 2).register_hook([].append)
        return tr.sin(y)

    loss = tr.jit(tr.checkpoint(function))(nn.Parameter(tr.ones(2))).sum()
    with pytest.raises(GradientError, match=r"needs backward\(\) inside"):
        loss.backward()


def test_a_view_of_an_argument_still_writes_through():
    def written(wrap):
        weight = nn.Parameter(tr.reshape(tr.arange(6.0), (2, 3)))
        x = weight * 2
        column, row = wrap(lambda x, i: (x.T[1], x[i]))(x, tr.asarray(1))
        column *= column
        (x.sum() + row.sum()).backward()
        return x, row, weight.grad

    assert_close(written(tr.checkpoint), written(unwrapped))


def test_what_was_done_before_an_exception_stands():
    x, cache = tr.ones(2), []

    def function(x):
        cache.append(x * 3)
        x += 1
        raise KeyError

    with pytest.raises(KeyError):
        tr.checkpoint(function)(x)
    assert (cache[0].tolist(), x.tolist()) == ([3, 3], [2, 2])


def test_an_argument_cannot_become_a_leaf_inside():
    with pytest.raises(GradientError, match="outside the function"):
        tr.checkpoint(lambda x: setattr(x, "requires_grad", True))(tr.ones(2))


@pytest.mark.parametrize("transform", [tr.checkpoint, tr.vmap])
def test_backward_leaves_the_tape_of_what_was_only_detached(transform):
    maker, judge = nn.Parameter(tr.ones(2)), nn.Parameter(tr.ones(()))
    fake = maker * 3
    judged = transform(lambda x: x.detach() * judge)
    judged(fake).sum().backward()
    fake.sum().backward()
    judged(fake).sum().backward()
    assert (maker.grad.tolist(), judge.grad.item()) == ([3, 3], 12)
    with pytest.raises(GradientError, match="freed"):
        (transform(tr.sin)(fake) * judge).sum().backward()


def test_a_freed_tape_may_lie_under_a_result_that_is_not_used():
    weight = nn.Parameter(tr.ones(2))
    (old := weight * 3).sum().backward()
    tr.checkpoint(lambda: (weight * 2, weight * old))()[0].sum().backward()
    assert weight.grad.tolist() == [5, 5]


def test_reading_values_on_the_way_computes_nothing_twice():
    calls = []

    def counted(x):
        calls.append(None)
        return x + 1

    def function(x):
        for _ in range(5):
            x = tr.host_call(counted, x, shape=x.shape, dtype=x.dtype)
            assert x.sum() > 0
        return x

    assert (tr.checkpoint(function)(tr.zeros(2)).tolist(), len(calls)) == ([5, 5], 5)
