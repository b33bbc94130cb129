import gc
import random
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle import nn
from treadle._backends.cpu.executable import NativePlan
from treadle._tensor import trees
from treadle.nn import functional


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def unrolled(f, init, xs, reverse=False):
    leaves, outline = trees.flatten(xs)
    carry, rows = init, {}
    for turn in range(len(leaves[0]))[:: -1 if reverse else 1]:
        carry, rows[turn] = f(carry, trees.unflatten(outline, [x[turn] for x in leaves]))
    return carry, tr.stack([rows[turn] for turn in sorted(rows)])


@tr.custom_gradient
def reversed_gradient(x):
    return x * 1, lambda g: -3 * g


def nested(scan, w):
    def f(h, x):
        h, seen = scan(lambda h, row: (tr.tanh(h @ w + row), h.sum(0)), h, x)
        return h, seen

    return f


CELLS = {
    "elman": lambda scan, w: lambda h, x: (tr.tanh(x @ w + h @ w.T), h),
    "linear": lambda scan, w: lambda h, x: (tr.sin(functional.linear(h, w, w[0]) + x), h * x),
    "swapping": lambda scan, w: lambda h, x: (h[::-1] * 0.9 + x * tr.exp(w[0]), x),
    "custom": lambda scan, w: lambda h, x: (tr.tanh(reversed_gradient(h) @ w) + x, h),
    "softmax": lambda scan, w: lambda h, x: (functional.softmax(h @ w + x, -1), h @ w),
    "vector": lambda scan, w: lambda h, x: (h * 0.5 + tr.tanh(h[0] @ w) + x, h[1]),
    "gathering": lambda scan, w: (
        lambda h, x: (
            tr.tanh(h + w[x.argmax(1)] * w[:, x[0].argmin()] + w[x[2].argmin(), 1:2]),
            h[x[1, :3].argmax()],
        )
    ),
    "first used off the tape": lambda scan, w: lambda h, x: (tr.no_grad()(tr.sin)(w[0]) * h + w[1] * x, h),
    "nested": nested,
}


def objective(scan, name, reverse=False):
    def function(w, h, xs):
        last, rows = scan(CELLS[name](scan, w), h, xs, reverse=reverse)
        return (last * last).sum() + tr.sin(rows).sum()

    return function


def operands(turns=7):
    return [tr.asarray(x) for x in (normal(5, 5) / 3, normal(3, 5, seed=1), normal(turns, 3, 5, seed=2))]


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_scan_and_its_gradients_are_those_of_the_unrolled_loop(name, reverse, wrap):
    got = wrap(tr.value_and_grad(objective(tr.scan, name, reverse), (0, 1, 2)))(*operands())
    with tr.settings(device="reference"):
        wanted = tr.value_and_grad(objective(unrolled, name, reverse), (0, 1, 2))(*operands())
    for ours, theirs in zip(trees.flatten(got)[0], trees.flatten(wanted)[0], strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["elman", "swapping", "gathering", "nested"])
def test_scan_has_a_second_derivative(name):
    def curvature(scan):
        return tr.grad(lambda *x: (tr.grad(objective(scan, name))(*x) ** 2).sum(), (0, 2))(*operands(3))

    with tr.settings(device="reference"):
        wanted = curvature(unrolled)
    for ours, theirs in zip(curvature(tr.scan), wanted, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", ["reference", "cuda"])
def test_other_devices_run_loops(device, card):
    function = tr.grad(objective(tr.scan, "elman"))
    wanted = function(*operands()).numpy()
    with tr.settings(device=device):
        assert_allclose(function(*operands()).numpy(), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit], ids=["plain", "jit"])
def test_every_number_of_turns_shares_a_few_plans(wrap):
    function, before = wrap(tr.grad(objective(tr.scan, "elman"))), tr.stats().plans_built
    for turns in *range(40, 80), 1000, 10_000:
        assert np.isfinite(function(*operands(turns)).numpy()).all()
    assert tr.stats().plans_built - before <= 10


def test_only_the_product_with_the_carry_is_left_in_the_loops():
    with tr.settings(device="cpu"):
        steps = tr.explain(tr.grad(objective(tr.scan, "elman")), *operands()).steps
    assert [step.operations.count("contract") for step in steps if step.kind == "loop"] == [1, 1]


def test_asking_for_one_result_computes_the_others_too():
    calls = []

    def f(carry, x):
        return tr.host_call(lambda x: calls.append(1) or x + 1, carry, shape=(), dtype=tr.float32), carry

    last, rows = tr.scan(f, 0.0, length=4)
    assert (last.item(), rows.tolist(), len(calls)) == (4, [0, 1, 2, 3], 4)


def test_carries_and_rows_may_be_nested_and_absent():
    def f(carry, x):
        return {"total": carry["total"] + x[0] * x[1], "count": carry["count"] + 1}, (None, [x[0] > 1])

    last, (nothing, [large]) = tr.scan(f, {"count": 0, "total": 0.0}, [np.float32([1, 2, 3]), tr.ones(3) * 2])
    assert (last["count"].item(), last["total"].item(), nothing) == (3, 12, None)
    assert large.tolist() == [False, True, True]


def test_no_turns_give_the_first_carry_and_empty_stacks():
    x = nn.Parameter(tr.ones(3))
    last, rows = tr.scan(lambda carry, row: (carry * row, carry > 0), x * 2, tr.zeros((0, 3)))
    assert (last.tolist(), rows.shape, rows.dtype) == ([2, 2, 2], (0, 3), tr.bool)
    last.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_an_unused_stack_does_not_spoil_the_gradient():
    assert tr.grad(lambda x: tr.scan(lambda c, _: (c * 2, tr.log(c)), x, length=3)[0])(0.0).item() == 8


def test_a_write_into_the_carry_is_made_in_place():
    def f(table, turn):
        table[turn] = turn * 2.0
        return table, None

    first = tr.zeros(5000)
    assert_array_equal(tr.scan(f, first, tr.arange(5000))[0].numpy(), np.arange(5000) * 2)
    assert not first.any()


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit], ids=["plain", "jit"])
def test_each_turn_draws_as_it_would_in_python(wrap):
    def f(carry, x):
        return carry, tr.random.uniform(shape=3) + x

    results = []
    for function in wrap(lambda xs: tr.scan(f, 0.0, xs)[1]), lambda xs: unrolled(f, 0.0, xs)[1]:
        tr.random.seed(1)
        results.append([function(tr.zeros((turns, 3))).tolist() for turns in (4, 4, 4, 5, 6, 7)])
    assert results[0] == results[1]


def test_the_gradient_sees_the_draws_of_the_forward_pass():
    x = nn.Parameter(tr.ones((6, 50)))
    _, rows = tr.scan(lambda carry, row: (carry, functional.dropout(row, 0.5)), 0.0, x)
    rows.sum().backward()
    assert_array_equal(x.grad.numpy(), rows.numpy())


def collatz(n):
    def body(state):
        return tr.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return tr.while_loop(lambda state: state[0] != 1, body, (n, 0))[1]


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit], ids=["plain", "jit"])
def test_while_loop_stops_when_its_condition_fails(wrap):
    function = wrap(collatz)
    assert [function(tr.asarray(n)).item() for n in (1, 6, 27, 97)] == [0, 8, 111, 118]


def test_while_loop_has_a_gradient():
    power = tr.grad(lambda a: tr.while_loop(lambda x: x < 100, lambda x: x * a, 1.0))
    assert (power(2.0).item(), power(11.0).item()) == (7 * 2**6, 22)


def test_a_bad_index_in_a_turn_raises():
    table = tr.arange(5)
    with pytest.raises(IndexError, match="5"):
        tr.scan(lambda i, _: (i + 1, table[i]), 0, length=9)[1].numpy()


def test_an_endless_loop_takes_ctrl_c():
    def count(limit):
        return tr.while_loop(lambda x: x != limit, lambda x: x + 2, 0).item()

    assert count(10) == 10
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        count(11)
    assert count(12) == 12


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = tr.zeros(3)

    def forward(self, x):
        self.state = self.state + x
        return self.state


STATISTICS, REMEMBERING = nn.BatchNorm1d(3), Remembering()


def writes_outside(carry, x, outside=tr.zeros(3)):  # noqa: B008
    outside[0] = 1
    return carry, None


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda carry, x: (tr.concat([carry, x]), None), r"float32\[3\] became float32\[6\]"),
        (lambda carry, x: ((carry, carry), None), "nested like the first"),
        (lambda carry, x: carry, "must return a pair"),
        (lambda carry, x: (carry if x[0] > 0 else x, None), "tr.where"),
        (writes_outside, "may write only"),
        (lambda carry, x: (carry, STATISTICS(tr.stack([x, carry]))), r"eval\(\)"),
        (lambda carry, x: (carry, REMEMBERING(x)), "assigns `Remembering.state`"),
        (3, "must be a function"),
        (lambda carry, x: (carry, x.fill(0)), "may write only"),
    ],
)
def test_a_body_that_cannot_be_repeated_is_refused(f, message):
    with tr.settings(device="cpu"), pytest.raises(tr.TreadleError, match=message):
        tr.scan(f, tr.zeros(3), tr.ones((4, 3)))
    assert not STATISTICS.running_mean.any() and not REMEMBERING.state.any()


def test_a_tensor_that_escapes_the_body_has_no_value():
    seen = []
    tr.scan(lambda carry, x: (carry, seen.append(x)), 0.0, tr.ones(4))
    with pytest.raises(tr.TraceError, match="body of a loop"):
        seen[0].item()


@pytest.mark.parametrize("dtype", [tr.int8, tr.uint32, tr.bfloat16, tr.float64], ids=str)
def test_a_number_takes_the_dtype_that_is_carried(dtype):
    last, _ = tr.scan(lambda carry, _: (1, None), tr.zeros((), dtype=dtype), length=2)
    assert (last.dtype, last.item()) == (dtype, 1)


def test_while_loop_has_a_gradient_under_jit_if_no_input_decides_its_turns():
    def power(a):
        return tr.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * a), (0, 1.0))[1]

    assert tr.jit(tr.grad(power))(tr.asarray(2.0)).item() == 12


def test_a_custom_gradient_may_be_alone_in_reading_a_parameter():
    scale = nn.Parameter(tr.asarray(2.0))
    scaled = tr.custom_gradient(lambda x: (x * 1, lambda g: g * scale))
    assert tr.grad(lambda x: tr.scan(lambda c, _: (scaled(c), None), x, length=3)[0])(1.0).item() == 8


@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16], ids=str)
def test_a_half_gradient_adds_up_in_float32(dtype):
    def total(w):
        return tr.scan(lambda c, i: (c, w[i] + w * 2), 0, tr.zeros(4096, dtype=tr.int64))[1].sum()

    assert tr.grad(total)(tr.ones(2, dtype=dtype)).tolist() == [4 * 4096, 2 * 4096]


@pytest.mark.parametrize(
    "read", [lambda x, i: x[i], lambda x, i: x[i, 1:], lambda x, i: x.T[:, i] * x[i - 1]]
)
def test_the_gradient_of_reading_a_row_touches_only_that_row(read, monkeypatch):
    def total(x):
        return tr.scan(lambda c, i: (tr.sin(c + read(x, i).sum()), None), 0.0, tr.arange(x.shape[0]))[0]

    sizes, run = [], NativePlan.run

    def watched(plan, *arguments):
        for body in [step.operation.body for step in plan._steps if step.kind == "loop"]:
            sizes.extend(plan._concrete(step.size) for step in body.placement.steps if step.kind != "scatter")
        return run(plan, *arguments)

    monkeypatch.setattr(NativePlan, "run", watched)
    with tr.settings(device="cpu"):
        assert tr.grad(total)(tr.ones((1000, 8))).any()
    assert max(sizes) <= 8


def test_a_scan_over_modules_trains_under_fit():
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.dropout, self.head = nn.GRUCell(3, 8), nn.Dropout(0.05), nn.Linear(8, 1)

        def forward(self, x):
            first, rows = tr.zeros((x.shape[0], 8)), x.swapaxes(0, 1)
            return self.head(tr.scan(lambda h, row: (self.cell(self.dropout(row), h), None), first, rows)[0])

    tr.random.seed(0)
    model, x = Summing(), normal(100, 6, 3)
    y = x.sum((1, 2))[:, None] / 4
    optimizer, batches = tr.optim.Adam(model.parameters(), 0.03), tr.data.DataLoader((x, y), 32)
    tr.training.fit(model, optimizer, nn.MSELoss(), batches, epochs=15)
    assert functional.mse_loss(model.eval()(x), y).item() < y.var() / 10


def test_a_memory_limit_changes_no_bit():
    function = tr.grad(objective(tr.scan, "elman"))
    wanted = function(*operands(20_000)).numpy()
    with tr.settings(memory_limit=1 << 20):
        assert_array_equal(function(*operands(20_000)).numpy(), wanted)


def test_threads_may_run_loops_at_once():
    def run(turns):
        return tr.grad(objective(tr.scan, "elman"))(*operands(turns)).numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, range(20, 60))), list(map(run, range(20, 60))))


def test_a_single_turn_needs_no_loop():
    def run(xs):
        return tr.scan(lambda h, x: (h * 2 + x, h - x), xs[0] + 1, xs)

    xs = np.float32([[1, 2, 3]])
    assert "loop" not in str(tr.explain(run, xs))
    assert "loop" in str(tr.explain(run, xs.repeat(2, 0)))
    assert [x.tolist() for x in tr.jit(run)(xs)] == [[5, 8, 11], [[1, 1, 1]]]


class Noise(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)

    def forward(self, x):
        return x + self.generator.random() if self.training else x + 1


@pytest.mark.parametrize(
    "repeat",
    [
        lambda f: tr.scan(lambda c, _: (f(c), None), 0.0, length=3)[0],
        lambda f: tr.while_loop(lambda c: c < 3, f, 0.0),
        lambda f: tr.vmap(f)(tr.zeros(3)).sum(),
    ],
)
def test_a_draw_that_would_be_repeated_is_refused(repeat):
    for noisy in lambda x: x + np.random.rand(), lambda x: x + random.random(), nn.Sequential(Noise()):
        with pytest.raises(tr.TraceError, match="would get the same draw"):
            repeat(noisy)
    assert repeat(Noise().eval()) == 3


@pytest.mark.parametrize("taped", [False, True])
def test_a_finished_loop_holds_nothing_that_its_body_read(taped):
    weight = tr.asarray(normal(9, 9))
    weight.requires_grad, memory = taped, weakref.ref(weight._node.buffer)
    gc.disable()
    try:
        total = tr.scan(lambda carry, _, weight=weight: (carry @ weight, None), tr.ones(9), length=3)[0].sum()
        total.backward() if taped else tr.eval(total)
        del weight
        assert memory() is None
    finally:
        gc.enable()


@tr.custom_gradient
def doubling(x):
    return x, lambda g: g * 2


CUTS = {
    "detach": lambda h, w: h * h.detach() * w,
    "custom": lambda h, w: doubling(h * w) * h,
    "straight through": lambda h, w: (h + (tr.round(h) - h).detach()) * h * w,
}


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("cut", CUTS)
def test_higher_derivatives_keep_the_cuts_and_rules_of_the_body(cut, order):
    def derivative(scan):
        def function(x):
            last, rows = scan(lambda h, w: (CUTS[cut](h, w * x),) * 2, x, tr.stack([x, x / 2]))
            return last + rows[0]

        for _ in range(order):
            function = tr.grad(function)
        return function(tr.asarray(1.25))

    def nested(f, first, xs):
        return tr.scan(lambda h, x: (tr.scan(f, h, x[None])[0],) * 2, first, xs)

    for scan in tr.scan, nested:
        tr.testing.assert_close(derivative(scan), derivative(unrolled))
