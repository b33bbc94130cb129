"""Under `jit`, a function is traced for its first shapes, and once more for all others."""

import numpy as np
import pytest

import treadle as tr
from tests.tensor.functions.table import ROWS, reals, wholes
from tests.tensor.resizing import traces_for, with_gradients
from treadle._tensor import trees

pytestmark = pytest.mark.usefixtures("reference_device")

READ_VALUES = {"allclose", "array_equal", "from_dlpack", "nonzero"}
"""With the `unique` functions, `where` of one argument, and `repeat` by several counts."""
PIN = {"unstack": "the number of results is a size"}
BISECT = {"isin", "searchsorted"}


@pytest.fixture
def reference_device():
    with tr.settings(device="reference"):
        yield


def grown(x, more):
    """Longer along each axis that is not of size 0 or 1. Equal sizes stay equal, and indices in range."""
    return np.resize(x, [n + more * (n + 1) if n > 1 else n for n in x.shape]) if type(x) is np.ndarray else x


def takes_any_sizes(row):
    arrays = [x for x in trees.flatten(row.args)[0] if isinstance(x, np.ndarray)]
    reads = row.name in READ_VALUES or row.name.startswith("unique")
    reads |= (row.name, len(arrays)) in [("where", 1), ("repeat", 2)]
    return arrays and not reads and row.name not in (*BISECT, "broadcast_to", "full", "reshape")


@pytest.mark.parametrize("row", list(filter(takes_any_sizes, ROWS)), ids=lambda row: row.name)
def test_each_function_of_the_table(row):
    calls = [trees.map_leaves(lambda x, more=more: grown(x, more), row.args) for more in (0, 4, 10)]
    assert traces_for(with_gradients(row.ours), calls) == (3 if row.name in PIN else 2)


@pytest.mark.parametrize("name", sorted(BISECT))
def test_a_bisection_is_traced_for_each_power_of_two(name):
    calls = [(np.sort(wholes(n, high=30)), wholes(n + 1, high=30)) for n in (3, 16, 19, 30, 32, 45, 62)]
    assert traces_for(getattr(tr, name), calls) == 3


def rows(x):
    return x.shape[0]


SIZES_AS_ARGUMENTS = {
    "arange": lambda x: [tr.arange(rows(x)), tr.arange(1, rows(x), 3, tr.float32), tr.arange(rows(x), 0, -1)],
    "linspace": lambda x: [tr.linspace(0, 1, rows(x)), tr.linspace(0, rows(x), 4)],
    "uniform": lambda x: [tr.zeros(x.shape), tr.ones((rows(x) + 1, 2)), tr.full(rows(x), rows(x))],
    "eye": lambda x: [tr.eye(rows(x)), tr.eye(*x.shape, k=rows(x) // 2)],
    "tril": lambda x: tr.tril(x, x.shape[1] - rows(x)),
    "asarray": lambda x: [tr.asarray(x.shape), tr.asarray([[rows(x), 1], [2, 3]], tr.float32)],
    "reshape": lambda x: [x.reshape(-1, rows(x)), x.reshape(x.size), x.T.reshape(-1)],
    "broadcast_to": lambda x: tr.broadcast_to(x[:1], (2, *x.shape)),
    "slices": lambda x: [x[1:], x[:-1], x[::2], x[::-3], x[: rows(x) // 2], x[-8:], x[:8], x[rows(x) - 1]],
    "split": lambda x: [tr.split(x, [1, rows(x) // 2 + 1]), tr.split(tr.concat([x, x]), 2)],
    "unstack": lambda x: tr.unstack(tr.stack([x, -x])),
    "roll": lambda x: [tr.roll(x, rows(x) // 2, 0), tr.roll(x, 1), tr.roll(x, -1, 1)],
    "pad": lambda x: [tr.pad(x, ((0, rows(x)), (1, 0))), tr.pad(x, {0: (0, rows(x) - 1)}, "reflect")],
    "pad to a multiple": lambda x: tr.pad(x, ((0, -rows(x) % 4), (0, 0))),
    "tile": lambda x: [tr.tile(x, (rows(x), 2)), tr.repeat(x, rows(x), 1)],
    "one_hot": lambda x: tr.one_hot(tr.argmax(x, 0), rows(x)),
    "top_k": lambda x: tr.top_k(x, rows(x) // 2, 0),
    "unravel_index": lambda x: tr.ravel_multi_index(tr.unravel_index(tr.argmax(x), x.shape), x.shape),
    "operands": lambda x: [x / rows(x), rows(x) - x, x.astype(tr.float16) * rows(x), (x / 9) ** x.size],
    "clip": lambda x: tr.clip((x * 50).astype(tr.int8), -rows(x) * 1000, rows(x)),
    "comparisons": lambda x: [x * 9 < rows(x), x.astype(tr.int8) < rows(x) * 1000],
    "result_type": lambda x: x.astype(tr.result_type(tr.int8, rows(x))),
    "einsum": lambda x: [tr.einsum("ij,kj->ik", x, x), tr.einsum("ij,kj,k->i", x, x, x[:, 0])],
    "var": lambda x: [tr.var(x, 0, ddof=1), tr.std(x, correction=1.5), tr.var(x.astype(tr.float16), 0)],
    "draws": lambda x: [
        tr.random.normal(shape=x.shape),
        tr.random.uniform(x, 3),
        tr.random.integers(rows(x), shape=x.shape),
        tr.random.bernoulli(0.3, x.shape),
        tr.random.exponential(shape=rows(x)),
        tr.random.poisson(3, x.shape),
        tr.random.gamma(2, shape=x.shape),
    ],
    "orders": lambda x: [
        tr.random.permutation(x),
        tr.random.permutation(rows(x) + 70_000)[:9],
        tr.random.categorical(x[:, :3]),
    ],
}


@pytest.mark.parametrize("name", SIZES_AS_ARGUMENTS)
def test_sizes_as_arguments(name):
    calls = [
        (reals(*shape).astype(np.float32),) for shape in [(3, 4), (5, 6), (7, 7), (12, 5), (6, 30), (21, 8)]
    ]
    assert traces_for(with_gradients(SIZES_AS_ARGUMENTS[name]), calls) == 2


PINNING_ARGUMENTS = {
    "arange in floats": lambda x: tr.arange(0, rows(x), 0.5),
    "a number of parts": lambda x: tr.split(x, rows(x)),
    "the order of diff": lambda x: tr.diff(x, rows(x) - 1, 0),
    "a real parameter of a draw": lambda x: tr.random.uniform(0, rows(x), 3),
}


@pytest.mark.parametrize("name", PINNING_ARGUMENTS)
def test_arguments_that_pin_a_size(name):
    assert traces_for(with_gradients(PINNING_ARGUMENTS[name]), [(reals(n, 2),) for n in (3, 4, 5, 4)]) == 3


@pytest.mark.parametrize("shift", [-7, -1, 3, 6])
def test_a_roll_may_be_longer_than_its_axis(shift):
    calls = [(reals(size),) for size in (20, 19, 2, 3, 5, 6, 7, 1, 0, 8)]
    assert traces_for(with_gradients(lambda x: tr.roll(x, shift)), calls) <= 5


def test_einsum_is_traced_again_when_another_order_is_cheaper():
    shapes = [(2, 9, 9), (3, 10, 10), (4, 20, 20), (20, 20, 3), (30, 30, 4)]
    calls = [(reals(a, b), reals(b, b), reals(b, c)) for a, b, c in shapes]
    assert traces_for(lambda *factors: tr.einsum("ij,jk,kl->il", *factors), calls) == 3


def test_assignments():
    def assigned(x, positions):
        y = x.copy()
        y[1:, ::2] = x[:-1, ::2] * 2
        y[x > 1] = 0
        y[positions] += 1
        y[-1] = rows(x)
        return y

    calls = [(reals(n, n + 2), wholes(n - 1, high=n)) for n in (4, 5, 8, 11)]
    assert traces_for(with_gradients(assigned), calls) == 2
