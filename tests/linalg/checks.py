"""What every solver, factorization and transform must pass."""

import functools

import numpy as np

import treadle as tr
from tests.linalg.cases import draw
from tests.tensor.retraces import traces
from treadle._tensor import trees
from treadle.testing import assert_close, check_gradients


def with_gradient(function):
    def loss(*arrays):
        return sum(tr.sin(y.real + y.imag).sum() for y in trees.flatten(function(tr, *arrays))[0])

    return lambda *arrays: (function(tr, *arrays), tr.grad(loss)(*arrays))


def check_second_order(function, shapes, dtype):
    with tr.settings(device="reference"):
        arrays = draw(shapes(3), dtype)
        check_gradients(functools.partial(function, tr), *arrays, order=2, probes=1, rtol=1e-4, atol=1e-5)


def check_batching(function, shapes, dtype):
    """Only the first argument is mapped, so that the rules meet a shared operand."""
    both, (first, *shared), (second, *_) = (
        with_gradient(function),
        *[draw(shapes(3), dtype, n) for n in (0, 1)],
    )
    with tr.settings(device="reference"):
        shared = list(map(tr.asarray, shared))
        batch = tr.vmap(lambda x: both(x, *shared))(tr.asarray(np.stack([first, second])))
        assert_close(trees.map_leaves(lambda y: y[1], batch), both(tr.asarray(second), *shared), atol=1e-7)


def check_changing_sizes(function, shapes, dtype):
    both = with_gradient(function)
    jitted = tr.jit(both)
    for size in (3, 4, 5, 8):
        arrays = draw(shapes(size), dtype)
        actual = jitted(*map(tr.asarray, arrays))
        with tr.settings(device="reference"):
            assert_close(actual, both(*map(tr.asarray, arrays)), rtol=1e-5, atol=1e-6)
    assert traces(jitted) == 2  # one at the first sizes, and one for all others
