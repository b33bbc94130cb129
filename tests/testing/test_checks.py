"""Each check must pass what is right, and above all fail what is wrong."""

import numpy as np
import pytest

import treadle as tr
from treadle import testing
from treadle.testing import Paired, check_devices, check_gradients, check_reference

X = np.linspace(0.5, 2, 6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def without_kernels():
    with tr.settings(device="reference"):
        yield


def square_with(pullback):
    return tr.custom_gradient(lambda x: (x * x, lambda g: pullback(g, x)))


def test_right_gradients_pass_through_nested_arguments_and_results():
    def function(parts, rows, power):
        return {"y": (parts["a"] ** power * parts["b"][0])[rows], "rows": rows}, tr.sin(parts["a"])

    assert (
        check_gradients(function, {"a": X, "b": [tr.asarray(X[0])]}, np.array([1, 1, 0]), 3, order=2) is None
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * tr.random.bernoulli(0.5, x.shape),
        lambda x: tr.where(x > 1, x, -np.inf),
        lambda x: x.__imul__(x),
        lambda x: x[:0],
    ],
    ids=["random", "infinite", "writing", "empty"],
)
def test_awkward_functions_can_be_checked(function):
    assert check_gradients(function, X) is None


def test_large_inputs_get_larger_steps():
    assert check_gradients(lambda x: x * x, X * 1e9) is None


@pytest.mark.parametrize(
    "pullback",
    [lambda g, x: g * x * 2.001, lambda g, x: tr.flip(g) * x * 2, lambda g, x: g * np.nan, lambda g, x: None],
    ids=["scaled", "misplaced", "nan", "absent"],
)
def test_wrong_gradients_fail(pullback):
    with pytest.raises(testing.ValueMismatch, match="gradient of input 1") as caught:
        check_gradients(lambda a, x: a + square_with(pullback)(x), X, X)
    assert any("input 1 = array" in note for note in caught.value.__notes__)


def test_one_wrong_element_among_thousands_is_noticed_and_can_be_found():
    x = np.ones(2000)
    wrong = square_with(lambda g, x: g * x * np.where(np.arange(2000) == 1234, 2.1, 2))
    with pytest.raises(testing.ValueMismatch, match="probes=2000 finds"):
        check_gradients(wrong, x)
    with pytest.raises(testing.ValueMismatch, match=r"at \(1234,\)"):
        check_gradients(wrong, x, probes=2000)


@pytest.mark.parametrize(
    ("pullback", "words"),
    [(lambda g, x: g * x.detach() * 2, "input 0"), (lambda g, x: g.detach() * x * 2, "cotangent 0")],
)
def test_a_wrong_second_derivative_fails_only_when_asked_for(pullback, words):
    check_gradients(square_with(pullback), X)
    with pytest.raises(testing.ValueMismatch, match=rf"{words} \(order 2\)"):
        check_gradients(square_with(pullback), X, order=2)


def test_checking_gradients_builds_two_plans():
    before = tr.stats().plans_built
    with tr.settings(device="cpu"):
        check_gradients(lambda x: x * x, np.linspace(1, 2, 77))
    assert tr.stats().plans_built - before == 2


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: check_gradients(tr.exp, np.arange(3)), "needs a float array"),
        (lambda: check_gradients(tr.argmax, X), "needs a float array"),
        (lambda: check_gradients(lambda x: x.astype("float32"), X), "too coarse"),
        (lambda: check_reference(tr.exp, lambda x: np.exp(x, dtype="f4"), X), "too coarse"),
        (lambda: check_gradients(tr.exp, X, order=0), "order=0"),
        (lambda: check_devices(tr.exp, X, devices=["cpu", "cpu"]), "needs two devices"),
        (lambda: check_devices(tr.exp, X, devices=["cpu", "tpu"]), "tpu"),
        (lambda: check_devices(lambda x: None, X), "nothing to compare"),
        (lambda: check_reference(lambda x: None, lambda x: None, X), "nothing to compare"),
        (lambda: check_reference(tr.exp, np.exp, X, framework="jax"), "'numpy' or 'torch'"),
    ],
)
def test_a_check_that_would_prove_nothing_is_refused(misuse, words):
    with pytest.raises(tr.TreadleError, match=words) as caught:
        misuse()
    assert not isinstance(caught.value, AssertionError)


def test_every_device_runs_the_function():
    seen = []
    check_devices(lambda x: seen.append(x.device) or x * x, tr.asarray(X))
    assert sorted(seen) == sorted(testing.available_devices())


def test_devices_that_disagree_fail():
    with pytest.raises(testing.ValueMismatch) as caught:
        check_devices(lambda x: x * (x + (x.device == "cpu")), X)
    assert "on cpu against reference" in caught.value.__notes__[0]
    wrong = square_with(lambda g, x: g * (2 + (x.device == "cpu")))
    check_devices(wrong, X)
    with pytest.raises(testing.ValueMismatch, match="gradient of input 0"):
        check_devices(wrong, X, gradients=True)


def test_a_numpy_reference_checks_values_dtypes_and_gradients():
    check_reference(square_with(lambda g, x: 2 * g * x), np.square, X)
    with pytest.raises(testing.ValueMismatch, match="result"):
        check_reference(tr.exp, np.square, X)
    with pytest.raises(testing.DTypeMismatch):
        check_reference(tr.square, lambda x: np.square(x, dtype=float), X)
    wrong = square_with(lambda g, x: g * x)
    check_reference(wrong, np.square, X, gradients=False)
    with pytest.raises(testing.ValueMismatch, match="gradient"):
        check_reference(wrong, np.square, X)


def test_paired_arguments_reach_their_own_side():
    def ours(x, exponent, *, shift):
        return x**exponent + shift

    def reference(x, root, *, less):
        return x ** (1 / root) - less

    assert (
        check_reference(ours, reference, X, Paired(2, 0.5), kwargs=Paired({"shift": 1}, {"less": -1})) is None
    )


def test_a_function_that_writes_leaves_the_callers_array_alone():
    x = X.copy()
    check_reference(lambda a: a.__imul__(2), lambda a: a.__imul__(2), x)
    assert np.array_equal(x, X)


def test_a_complex_gradient_must_be_conjugated():
    z = X + 1j * X[::-1]
    check_gradients(square_with(lambda g, x: g * 2 * x.conj()), z, order=2)
    check_reference(tr.exp, np.exp, z)
    with pytest.raises(testing.ValueMismatch, match="the gradient of input 0"):
        check_gradients(square_with(lambda g, x: g * 2 * x), z)
