import numpy as np
import pytest
from scipy import special

import treadle as tr
from treadle.testing import assert_close


def leaf():
    x = tr.asarray([[0.5, 0.25], [0.125, 0.75]])
    x.requires_grad = True
    return x


def test_at_is_refused_rather_than_writing_to_every_copy():
    x = tr.asarray([1.0, 2.0])
    kept = x.copy()
    with pytest.raises(ValueError, match="scatter_add"):
        np.add.at(x, [0, 0], 1)
    assert x.tolist() == kept.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (np.exp, tr.exp),
        (np.arcsin, tr.asin),
        (special.expit, tr.sigmoid),
        (lambda x: np.maximum(x, 0.3), lambda x: tr.maximum(x, 0.3)),
        (lambda x: np.eye(2, dtype=np.float32) @ x, lambda x: x),
    ],
)
def test_a_ufunc_stays_on_the_tape(theirs, ours):
    assert_close(*[tr.grad(lambda x, f=f: (f(x) * x).sum())(leaf()) for f in (theirs, ours)])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.linalg.solve(x, np.ones(2)),
        lambda x: np.concatenate([np.ones((1, 2)), x]),
        lambda x: np.average([[1, 2], [3, 4]], weights=x),
        lambda x: np.ones((2, 2)).__iadd__(x),
        np.add.reduce,
        np.sum,
        special.gamma,
    ],
)
def test_any_other_function_refuses_to_cut_the_gradient(call):
    x = leaf()
    with pytest.raises(RuntimeError, match=r"cut the gradient.*x\.numpy\(\)"):
        call(x)
    want = call(x.numpy())
    assert_close(call(x.detach()), want)
    with tr.no_grad():
        assert_close(call(x), want)


def test_what_has_no_gradient_is_given():
    x = leaf()
    assert (np.argmax(x), np.shape(x), np.allclose(x, x)) == (3, (2, 2), True)
    assert np.zeros_like(x).tolist() == [[0, 0], [0, 0]]
    assert np.asarray(x).tolist() == x.tolist()


def test_an_array_takes_a_write_from_a_tensor():
    array = np.zeros((2, 2), np.float32)
    for row in array:
        row += tr.ones(2)
    assert array.tolist() == [[1, 1], [1, 1]]
