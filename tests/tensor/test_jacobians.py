import numpy as np
import pytest

import treadle as tr
from tests.tensor.resizing import traces_for
from treadle import nn
from treadle._errors import GradientError
from treadle.testing import assert_close, check_gradients

RNG = np.random.default_rng(0)
X, MATRIX = RNG.standard_normal(3), RNG.standard_normal((20, 3))


@tr.custom_gradient
def opaque_double(x):
    return x * 2, lambda g: tr.host_call(lambda a: a * 2, g, shape=g.shape, dtype=g.dtype)


def test_jvp_gives_the_value_and_the_directional_derivative():
    def function(pair, scale):
        return {"y": tr.sin(pair["a"]) * pair["b"] * scale, "best": pair["a"].argmax()}

    value, change = tr.jvp(function, ({"a": X, "b": X}, 2.0), ({"b": -X, "a": X + 1}, 0.0))
    assert_close(value, {"y": np.sin(X) * X * 2, "best": X.argmax()})
    assert_close(change, {"y": (np.cos(X) * (X + 1) - np.sin(X)) * X * 2, "best": 0})
    assert not value["y"].requires_grad
    assert not change["y"].requires_grad


def test_jvp_of_a_complex_function_multiplies_by_its_derivative():
    z, direction = X + 1j * X[::-1], X * (2 - 1j)
    assert_close(tr.jvp(tr.exp, (z,), (direction,))[1], np.exp(z) * direction)


@pytest.mark.parametrize("rows", [2, 20], ids=["by rows", "by columns"])
def test_a_jacobian_has_the_results_axes_and_then_the_arguments(rows):
    matrix = MATRIX[:rows]
    found = tr.jacobian(lambda x, y: [tr.tanh(matrix @ x).reshape(2, -1) * y, y], (0, 1))(X, np.array(2.0))
    values = np.tanh(matrix @ X)
    in_x = (2 * (1 - values**2)[:, None] * matrix).reshape(2, -1, 3)
    assert_close(found, [(in_x, values.reshape(2, -1)), (np.zeros(3), np.array(1.0))])
    assert not found[0][0].requires_grad


def test_a_tall_jacobian_needs_no_square_matrix():
    times = tr.linspace(0, 1, 3000)
    steps = tr.explain(tr.jacobian(lambda p: p[0] * tr.exp(p[1] * times)), tr.ones(2)).steps
    assert max(np.prod(step.shape) for step in steps) <= 3000 * 2


def test_hessian():
    found = tr.hessian(lambda x: tr.exp(MATRIX @ x).sum())(X)
    assert_close(found, MATRIX.T @ (np.exp(MATRIX @ X)[:, None] * MATRIX))


def test_they_go_through_loops():
    def power(x):
        return tr.scan(lambda carry, _: (carry * x, None), x, length=2)[0]

    assert_close(tr.jvp(power, (X,), (X,))[1], 3 * X**3)
    assert_close(tr.jacobian(power)(X), np.diag(3 * X**2))
    assert_close(tr.hessian(lambda x: power(x).sum())(X), np.diag(6 * X))


def test_they_compose_with_grad_and_vmap():
    def function(x):
        return tr.sin(x * x.sum())

    with tr.settings(device="reference"):
        check_gradients(tr.vmap(tr.jacobian(function)), MATRIX[:2])
        check_gradients(lambda x, t: tr.jvp(function, (x,), (t,)), X, X + 1)
    products = tr.vmap(lambda t: tr.jvp(function, (X,), (t,))[1], out_axes=1)(np.eye(3))
    assert_close(products, tr.jacobian(function)(X))


def test_a_penalty_on_a_jacobian_trains_the_model():
    model = nn.Linear(3, 2)
    (tr.jacobian(model)(tr.ones(3)) ** 2).sum().backward()
    assert_close(model.weight.grad, model.weight * 2)


def test_all_rows_see_the_same_random_numbers_and_the_function_may_branch():
    def function(x):
        return tr.stack([(x * tr.random.uniform(shape=(3,))).sum()] * 2) if x[0] > -9 else None

    first, second = tr.jacobian(function)(X)
    assert_close(first, second, rtol=0, atol=0)


def test_a_jitted_jacobian_serves_every_size():
    function = tr.jacobian(lambda x: tr.cumsum(tr.sin(x)))
    assert traces_for(function, [(RNG.standard_normal(size),) for size in (4, 6, 9, 5)]) == 2


def test_a_pullback_that_leaves_the_tape_is_not_taken_for_zero():
    with pytest.raises(GradientError, match="opaque_double: the pullback leaves the tape"):
        tr.jvp(opaque_double, (X,), (X,))
    assert_close(tr.jacobian(lambda x: MATRIX @ opaque_double(x))(X), MATRIX * 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.jvp(tr.sin, X, X), "are tuples"),
        (lambda: tr.jvp(tr.sin, (X,), (X, X)), "nested like primals"),
        (lambda: tr.jvp(tr.sin, (X,), (X[:2],)), r"shape \(2,\), but its primal has \(3,\)"),
        (lambda: tr.jacobian(tr.argmax)(X), "must return floats, not int64"),
        (lambda: tr.jacobian(tr.sin)(np.arange(2)), "jacobian: only floats have gradients"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()


def test_a_result_that_is_none_stays_none():
    def function(x):
        return x * 2, None

    assert_close(tr.jvp(function, (X,), (X,)), ((X * 2, None), (X * 2, None)))
    assert_close(tr.jacobian(function)(X), (np.eye(3) * 2, None))


def test_derivatives_are_on_the_device_of_what_they_belong_to(card):
    x = tr.ones(3, device="cuda")
    found = [
        tr.jacobian(tr.negative)(x),
        tr.jacobian(lambda x: tr.tile(x, (5,)))(x),
        tr.hessian(tr.prod)(x),
        *tr.jvp(lambda x: (-x, tr.argmax(x)), (x,), (X,))[1],
    ]
    assert {x.device for x in found} == {"cuda"}
