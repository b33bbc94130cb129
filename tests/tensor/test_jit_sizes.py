"""`jit` with shapes that change, in the ways that users treat sizes."""

import gc
import math
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr
from tests.tensor.resizing import bits, traces_for
from tests.tensor.retraces import traces
from treadle import nn

SHAPES = [(3, 4), (5, 6), (7, 7), (9, 4), (6, 11), (8, 5), (12, 9)]
DEGENERATE = [(1, 4), (0, 5), (4, 1), (2, 2)]


def matrix(*shape):
    return tr.asarray(np.random.default_rng(shape).normal(size=shape).astype(np.float32))


def calls(shapes=SHAPES):
    return [(matrix(*shape),) for shape in shapes]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x * (2 if isinstance(n, int) else 3),
        lambda x, n: x[: n // 2] if n > 1 else x,
        lambda x, n: (n, x.shape, {"half": n // 2}, x.size),
        lambda x, n: x.reshape(math.prod(x.shape)) / n,
        lambda x, n: x[tr.arange(n) % 2] + tr.asarray(x.shape).sum(),
        lambda x, n: tr.where(x > 0, x, n) + np.maximum(x, n),
        lambda x, n: x[max(n - 20, 0) : min(n, 20)],
    ],
)
def test_arithmetic_on_a_size_needs_no_new_trace(use):
    assert traces_for(lambda x: use(x, x.shape[0]), calls()) == 2
    traces_for(lambda x: use(x, x.shape[0]), calls(SHAPES[:2] + DEGENERATE + SHAPES[2:]))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x * {3: 1.0, 5: 2.0, 9: 3.0}.get(n, 4.0),
        lambda x, n: x * len(x),
        lambda x, n: x / math.sqrt(n) + n**-0.5 + 1 / n,
        lambda x, n: x[:, 0] + np.arange(n, dtype=np.float32) * np.log(n),
        lambda x, n: sum(x[i] for i in range(n)),
        lambda x, n: [row * 2 for row in x],
        lambda x, n: (f"{n} rows", str(x.shape), np.prod(x.shape).item()),
        lambda x, n: x * [1, 2, 3][n % 3],
        lambda x, n: tr.ones(2, tr.int8) + n * np.int64(2),
        lambda x, n: x + 1 if n % 2 else x.T,
        lambda x, n: x * (x.shape[0] == x.shape[1]),
        lambda x, n: tr.host_call(lambda a: a * n, x, shape=x.shape, dtype=x.dtype),
    ],
)
def test_any_other_use_of_a_size_is_still_right(use):
    traces_for(lambda x: use(x, x.shape[0]), calls(SHAPES * 2))


def table(rows, columns):
    return tr.sin(tr.arange(rows)[:, None] * tr.arange(columns))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tr.tril(x).sum(),
        lambda x: (x * table(*x.shape)).sum(),
        lambda x: (table(*x.shape[::-1]).T * x).sum(1),
        lambda x: (x @ x.T)[:500].T.sum(1),
    ],
)
def test_what_only_fixed_sizes_simplify_changes_no_bit(function):
    assert traces_for(function, calls([(3, 4), (70, 92), (91, 130), (300, 64)])) == 2


def test_causal_attention_is_chained_at_symbolic_sizes():
    jitted = tr.jit(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    with tr.settings(device="cpu", threads=2):
        for length in (30, 40):
            jitted(x := matrix(2, 8, length, 16))
        assert "chain" in [step.kind for step in tr.explain(jitted, x).steps]


def test_a_size_that_is_kept_is_that_of_its_own_call():
    kept, counts = [], {}

    @tr.jit
    def note(x):
        kept.append(x.shape[0])
        counts[x.shape] = counts.get(x.shape, 0) + 1
        return x * kept[0]

    with pytest.warns(UserWarning, match="traced on every call"):
        for (x,) in calls(SHAPES * 2):
            assert bits(note(x)) == bits(x * 3)
    assert kept == [rows for rows, _ in SHAPES * 2] and counts == dict.fromkeys(SHAPES, 2)
    assert {type(n) for n in kept} == {int}


def test_a_size_that_is_kept_only_by_a_later_call():
    longest = {}

    @tr.jit
    def note(x):
        if x.shape[0] > 6:
            longest["rows"] = x.shape[0]
        return x + longest.get("rows", 0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for rows, wanted in [(3, 0), (4, 0), (7, 7), (5, 7), (9, 9), (8, 8), (4, 8)]:
            assert note(tr.zeros(rows)).tolist() == [wanted] * rows and longest.get("rows", 0) == wanted


def test_writes_through_views_reach_the_argument():
    def write(x):
        inner = x[1:, ::-1].T
        inner[::2] *= 2
        x[-1, : x.shape[1] // 2] = x.shape[0]
        return x.sum()

    jitted = tr.jit(write)
    for shape in SHAPES:
        ours, theirs = matrix(*shape), matrix(*shape)
        np.testing.assert_allclose(jitted(ours), write(theirs), atol=1e-4)
        assert bits(ours) == bits(theirs)
    assert traces(jitted) == 2


def test_a_returned_view_stays_a_view():
    jitted = tr.jit(lambda x: (x[x.shape[0] // 2 :, -2:].T, x.reshape(-1)[::-2]))
    for shape in SHAPES:
        x = matrix(*shape)
        wanted = x.numpy().copy()
        corner, line = jitted(x)
        corner[...], wanted[shape[0] // 2 :, -2:] = 7, 7
        assert x.tolist() == wanted.tolist() and line.tolist() == wanted.reshape(-1)[::-2].tolist()
    assert traces(jitted) == 2


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[::-1]])
def test_arguments_that_are_views(view):
    def write(x):
        x.reshape(-1)[0] = 5  # a view or a copy, by the layout
        x[-1] += 1
        return x @ x.T

    jitted = tr.jit(write)
    for shape in SHAPES:
        ours, theirs = matrix(*shape), matrix(*shape)
        np.testing.assert_allclose(jitted(view(ours)), write(view(theirs)), atol=1e-4)
        assert bits(ours) == bits(theirs)
    assert traces(jitted) <= 4


def test_arguments_that_overlap():
    def shift(early, late):
        late += early
        return early * 1

    jitted = tr.jit(shift)
    for shape in SHAPES:
        ours, theirs = matrix(*shape), matrix(*shape)
        assert bits([jitted(ours[:-1], ours[1:]), ours]) == bits([shift(theirs[:-1], theirs[1:]), theirs])


def test_backward_from_outside_uses_the_sizes_of_its_own_call():
    layer = nn.Linear(3, 2)

    def loss(x):
        return layer(tr.roll(x, 1, 0)[1:, -3:]).var(0, ddof=1).sum() / x.shape[1]

    gradients = []
    for function in (jitted := tr.jit(loss), loss):
        leaves = [nn.Parameter(x) for (x,) in calls()]
        layer.zero_grad()
        sum(map(function, leaves)).backward()
        gradients.append([x.grad.copy() for x in (*leaves, layer.weight)])
    tr.testing.assert_close(*gradients)
    assert traces(jitted) == 2


def test_lengths_that_were_equal_may_part():
    pairs = [(3, 3), (5, 5), (6, 6), (6, 4), (2, 9), (7, 7), (1, 5), (8, 3)]
    function = lambda a, b: tr.concat([a, b]) @ b.T  # noqa: E731
    assert traces_for(function, [(matrix(m, 4), matrix(n, 4) + 1) for m, n in pairs]) == 4


def test_shapes_that_do_not_fit_raise_as_without_jit():
    jitted = tr.jit(lambda a, b: a + b.T)
    for rows, columns in SHAPES:
        jitted(matrix(rows, columns), matrix(columns, rows))
    with pytest.raises(ValueError, match=r"\(5, 6\) and \(5, 7\)"):
        jitted(matrix(5, 6), matrix(7, 5))
    assert jitted(matrix(5, 6), matrix(6, 5)).shape == (5, 6)


def test_threads_with_sizes_of_their_own():
    def function(x):
        return tr.tanh(x @ x.T).mean(0)[1:] * x.shape[1]

    inputs = [matrix(rows, 2 + rows % 7) for rows in range(2, 42)]
    wanted, jitted = [bits(tr.jit(function)(x)) for x in inputs], tr.jit(function)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: bits(jitted(x)), inputs * 5)) == wanted * 5


@pytest.mark.parametrize("wrap", [tr.jit, lambda function: function], ids=["jit", "plain"])
def test_memory_stays_flat_over_many_shapes(wrap):
    function = wrap(lambda x: (x @ x.T).mean(0)[1:])

    def held_after(heights):
        for rows in heights:
            for columns in range(2, 32):
                function(tr.asarray(np.ones((rows, columns), np.float32))).numpy()
        gc.collect()
        return sys.getallocatedblocks()

    before = held_after(range(2, 32))
    assert held_after(range(32, 100)) - before < 500


def test_explain_gives_limits_that_the_sizes_keep_to():
    weight = tr.ones((16, 32))
    jitted = tr.jit(lambda x: tr.tanh(x @ weight) if x.shape[0] <= 100 else x)
    for rows in 10, 13:
        jitted(tr.ones((rows, 16)))
    [limit] = tr.explain(jitted, tr.ones((21, 16))).guards
    assert limit.endswith("n0 <= 100")
    jitted(tr.ones((101, 16)))
    assert tr.explain(jitted, tr.ones((21, 16))).retraces[-1] == "it had assumed n0 <= 100, and now n0 = 101"


def test_explain_says_when_an_einsum_takes_another_order():
    jitted = tr.jit(lambda x: tr.einsum("ij,kj,kl->il", x, x, x))
    for rows in 3, 4, 50:
        jitted(tr.ones((rows, 12)))
    assert "the order of an einsum" in tr.explain(jitted, tr.ones((50, 12))).retraces[-1]
