import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from tests.tensor.functions.test_table import REAL, is_real
from tests.tensor.resizing import traces_for
from treadle import nn
from treadle._tensor import trees
from treadle.testing import assert_close, check_gradients

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def one_by_one(function, *batches):
    results = [trees.flatten(function(*map(tr.asarray, rows))) for rows in zip(*batches, strict=True)]
    return trees.unflatten(results[0][1], map(tr.stack, zip(*[leaves for leaves, _ in results], strict=True)))


def test_axes_are_chosen_for_each_argument_and_result():
    a, b, c = normal(2, 5), normal(5, 3), normal(2)

    def function(pair, shared, *, scale):
        return {"outer": tr.outer(pair["a"], pair["b"]) * scale, "same": shared * 2, "none": None}

    mapped = tr.vmap(function, ({"b": 0, "a": -1}, None), {"outer": 2, "same": None, "none": 0})
    result = mapped({"a": a, "b": b}, tr.asarray(c), scale=3)
    assert_close(result, {"outer": np.einsum("in,nj->ijn", a, b) * 3, "same": c * 2, "none": None})


# Their results are Python values, or have shapes that depend on the data.
READING = ("allclose", "array_equal", "from_dlpack", "nonzero", "unique", "flatnonzero", "argwhere")


@pytest.mark.parametrize("row", [x for x in REAL if not x.name.startswith(READING)], ids=lambda row: row.name)
def test_every_array_function_is_mapped(row):
    leaves, outline = trees.flatten(row.args)

    def function(*rows):
        given = iter(rows)
        return row.ours(*trees.unflatten(outline, [next(given) if is_real(x) else x for x in leaves]))

    batches = [np.stack([x, x * 0.75]) for x in leaves if is_real(x)]
    with tr.settings(device="reference"):
        assert_close(tr.vmap(function)(*batches), one_by_one(function, *batches), equal_nan=True)


def test_maps_nest():
    points = normal(4, 3)
    distances = tr.vmap(tr.vmap(lambda p, q: ((p - q) ** 2).sum(), (None, 0)), (0, None))
    assert_close(distances(points, points), ((points[:, None] - points) ** 2).sum(-1))


@pytest.mark.parametrize("count", [0, 1])
def test_a_batch_may_be_empty_or_single(count):
    x = normal(count, 3)
    assert_close(
        tr.vmap(lambda row: (tr.cumsum(row), tr.ones(2)))(x), (x.cumsum(1), np.ones((count, 2), "f"))
    )


def test_the_function_runs_once():
    calls = []
    tr.vmap(lambda row: calls.append(row.shape) or row)(normal(50, 3))
    assert calls == [(3,)]


def test_each_example_draws_its_own_numbers_within_loops_too():
    def draws(_):
        return tr.scan(lambda carry, _: (carry, tr.random.uniform(shape=(2,))), 0, length=3)[1]

    values = tr.vmap(tr.vmap(draws))(np.zeros((4, 5))).numpy()
    assert len(np.unique(values)) == 120


def test_a_shared_weight_gets_one_product_and_no_gradient_for_each_example():
    def gradient(weight, batch):
        return tr.grad(lambda w: tr.vmap(lambda row: tr.tanh(w @ row).sum())(batch).sum())(weight)

    weight, batch = normal(30, 40), normal(50, 40)
    assert_close(gradient(weight, batch), (1 - np.tanh(weight @ batch.T) ** 2) @ batch)
    assert max(step.bytes_written for step in tr.explain(gradient, weight, batch).steps) < 50 * 30 * 40


def test_backward_reaches_a_modules_parameters():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 2))
    images, found = tr.asarray(normal(4, 2, 6, 6), tr.float32), []
    for forward in (model, tr.vmap(lambda image: model(image[None])[0])):
        model.zero_grad()
        (forward(images) ** 2).sum().backward()
        found.append([x.grad for x in model.parameters()])
    assert_close(*found)


def test_gradients_for_each_example():
    def loss(weights, row, label):
        return -nn.functional.log_softmax(tr.tanh(row @ weights[0]) @ weights[1], -1)[label]

    weights, rows, labels = [normal(3, 4), normal(4, 2)], normal(5, 3), np.array([0, 1, 1, 0, 1])
    expected = one_by_one(lambda *example: tr.grad(loss)(weights, *example), rows, labels)
    assert_close(tr.vmap(tr.grad(loss), (None, 0, 0))(weights, rows, labels), expected)


def test_second_derivatives_go_through_a_map():
    def function(weight, batch):
        return tr.vmap(lambda row: tr.sin(weight @ row) * row[0])(batch)

    with tr.settings(device="reference"):
        check_gradients(function, normal(2, 3), normal(4, 3), order=2)


def test_a_custom_gradient_counts_at_every_order():
    @tr.custom_gradient
    def passed_through(x):
        return tr.round(x), lambda g: g

    def first(x):
        return tr.grad(lambda x: tr.vmap(lambda v: passed_through(v) ** 2)(x).sum())(x)

    x = np.array([0.8, 2.2])
    assert_array_equal(first(x), [2, 4])
    assert_array_equal(tr.grad(lambda x: first(x).sum())(x), [2, 2])


def test_a_scan_is_mapped_with_its_gradient():
    weight = normal(3, 3)

    def run(weight, rows):
        def step(carry, row):
            hidden = tr.tanh(carry[0] @ weight + row)
            return (hidden, carry[1] + 1), (hidden.sum(), carry[1])

        return tr.scan(step, (tr.zeros(3, tr.float64), 0), rows, reverse=True)

    batch = normal(4, 5, 3)
    assert_close(tr.vmap(run, (None, 0))(weight, batch), one_by_one(lambda rows: run(weight, rows), batch))
    with tr.settings(device="reference"):
        check_gradients(lambda *args: tr.vmap(run, (None, 0))(*args)[1][0], weight, batch)


def test_a_map_inside_a_scan_has_its_gradient():
    def run(weight, rows):
        return tr.scan(lambda c, x: (tr.vmap(lambda v: tr.sin(weight @ v))(c + x), None), rows[0], rows)[0]

    with tr.settings(device="reference"):
        check_gradients(run, normal(2, 2), normal(3, 4, 2))


def test_each_example_leaves_a_while_loop_in_its_own_time():
    def collatz(n):
        def step(carry):
            return tr.where(carry[0] % 2 == 0, carry[0] // 2, 3 * carry[0] + 1), carry[1] + 1

        return tr.while_loop(lambda carry: carry[0] != 1, step, (n, 0))[1]

    assert tr.vmap(collatz)(np.array([1, 6, 27])).tolist() == [0, 8, 111]


def test_an_example_that_has_stopped_indexes_nothing():
    def total(values, count):
        return tr.while_loop(
            lambda c: c[0] < count, lambda c: (c[0] + 1, c[1] + values[c[0] + 3 - count]), (0, 0)
        )

    assert tr.vmap(total)(np.arange(6).reshape(2, 3), np.array([1, 3]))[1].tolist() == [2, 12]


def test_a_host_function_gets_one_example_at_a_time():
    x = normal(3, 4)
    medians = tr.vmap(lambda row: tr.host_call(np.median, row, shape=(), dtype=row.dtype))(x)
    assert_allclose(medians, np.median(x, axis=1))


def test_a_jitted_map_serves_every_size():
    weight = tr.asarray(normal(3, 3))

    def function(batch):
        return tr.vmap(tr.grad(lambda rows: tr.sort(tr.tanh(rows @ weight), axis=0)[0].sum()))(batch)

    assert (
        traces_for(
            function, [(normal(count, length, 3),) for count, length in [(4, 5), (6, 7), (9, 6), (5, 8)]]
        )
        == 2
    )


def test_a_write_into_an_example_reaches_the_batch():
    def clear_first(row):
        row[0] = 0
        return row.sum()

    batch = tr.ones((2, 3))
    assert tr.vmap(clear_first, 1)(batch).tolist() == [1, 1, 1]
    assert batch.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_a_shared_value_can_be_read():
    limit = tr.asarray(2.0)
    assert tr.vmap(lambda x: x if limit * 2 > 3 else -x)(np.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tr.vmap(tr.add)(np.ones(2), np.ones(3)), ValueError, r"one size, but have \[2, 3\]"),
        (lambda: tr.vmap(tr.add)(np.ones(2), 1.0), TypeError, "give it None in in_axes"),
        (lambda: tr.vmap(tr.add, (0,))(np.ones(2), np.ones(2)), ValueError, "nested like the positional"),
        (lambda: tr.vmap(tr.exp, None)(np.ones(2)), ValueError, "no positional argument is mapped"),
        (lambda: tr.vmap(tr.exp, 1)(np.ones(2)), ValueError, "axis 1"),
        (lambda: tr.vmap(tr.exp, 0, None)(np.ones(2)), tr.TraceError, "None in out_axes"),
        (lambda: tr.vmap(lambda x: x if x > 0 else -x)(np.ones(2)), tr.TraceError, "cannot read a value"),
        (lambda: tr.vmap(nn.BatchNorm1d(2))(tr.ones((4, 3, 2))), tr.TraceError, "as BatchNorm does"),
        (lambda: tr.vmap(3), TypeError, "must be a function"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_write_is_refused_if_another_argument_would_miss_it():
    def bump(a, b):
        a += 1
        b += 2

    x = tr.zeros((2, 2))
    with pytest.raises(tr.TraceError, match="shares elements with another"):
        tr.vmap(bump)(x, x)
    tr.vmap(bump)(x[:, :1], x[:, 1:])
    assert x.tolist() == [[1, 2], [1, 2]]
