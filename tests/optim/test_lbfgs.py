import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim


def problem(loss, start, **options):
    x = nn.Parameter(start)
    optimizer = optim.LBFGS([x], **options)

    def closure():
        optimizer.zero_grad()
        (value := loss(x)).backward()
        return value

    return x, optimizer, closure


def valley(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_it_finds_the_minimum_and_plans_nothing_for_a_longer_history():
    x, optimizer, closure = problem(valley, np.full(9, -0.5), line_search_fn="strong_wolfe", max_iter=10)
    closure = tr.jit(closure)
    optimizer.step(closure)
    built = tr.stats().plans_built
    optimizer.step(closure)
    assert tr.stats().plans_built <= built + 2
    for _ in range(10):
        optimizer.step(closure)
    np.testing.assert_allclose(x.numpy(), 1, atol=1e-4)


def test_the_search_draws_back_from_where_the_loss_is_undefined():
    x, optimizer, closure = problem(lambda x: (x - tr.log(x)).sum(), [9.0], line_search_fn="strong_wolfe")
    optimizer.step(closure), optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-2)


def test_a_closure_that_fails_in_a_search_leaves_no_trial_behind():
    def loss(x):
        if x.item() != 3:
            raise KeyboardInterrupt
        return (x * x).sum()

    x, optimizer, closure = problem(loss, [3.0], line_search_fn="strong_wolfe")
    with pytest.raises(KeyboardInterrupt):
        optimizer.step(closure)
    assert (x.item(), optimizer.state_dict()["state"]) == (3, {})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: optim.LBFGS([{"params": x}, {"params": x.detach()}]), "only one group"),
        (lambda x: optim.LBFGS([x], line_search_fn="armijo"), "None or 'strong_wolfe'"),
        (lambda x: optim.LBFGS([x], history_size=0), "history_size must be a positive integer"),
        (lambda x: optim.LBFGS([x]).step(), "closure"),
        (lambda x: optim.LBFGS([x]).step(lambda: None), "returns the loss"),
        (lambda x: tr.jit(lambda: optim.LBFGS([x]).step(x.sum))(), "jit the closure"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call(nn.Parameter([1.0]))


@pytest.mark.parametrize("name", ["old_dirs", "d", "t", "ro"])
@pytest.mark.parametrize("value", [None, np.zeros((7, 7))])
def test_a_damaged_history_is_refused(name, value):
    x, optimizer, closure = problem(valley, np.zeros(3), max_iter=3)
    optimizer.step(closure)
    saved, before = optimizer.state_dict(), optimizer.state[x]["d"].tolist()
    saved["state"][0][name] = value
    with pytest.raises(tr.TreadleError, match=r"state\.0\."):
        optimizer.load_state_dict(saved)
    assert optimizer.state[x]["d"].tolist() == before
