"""Kernels stay inside their buffers. One that does not kills its process, whose last line names the case."""

import functools
import itertools
import os
import resource
import signal
from dataclasses import replace

import numpy as np
import pytest

import treadle as tr
from tests.backends import families, programs
from tests.backends.cpu import test_products, test_random_graphs
from tests.faults import children
from tests.faults.guard_pages import ENDS, guarded
from treadle._backends.codegen import targets
from treadle._backends.codegen.frame import ABSOLUTE, ARENA, FIRST_BUFFER
from treadle._backends.cpu import compiled
from treadle._backends.cpu.launch import Table
from treadle._tensor.staging import Staged
from treadle.nn import functional

GRAPHS = int(os.environ.get("GRAPHS", 400)) // 10


def attention(rows, width):
    shapes = [(2, 3, rows, width)] * 3
    arrays = [np.zeros(shape, np.float32) for shape in shapes]
    assert "chain" in [x.kind for x in tr.explain(functional.scaled_dot_product_attention, *arrays).steps]
    test_products.check(functional.scaled_dot_product_attention, *shapes)


def transposition(rows, columns):
    test_products.check(lambda a, b: a.T + b.T, (rows, columns), (rows, columns))


def repaired_convolution():
    arrays = [np.full(shape, np.nan, np.float32) for shape in ((3, 19, 29, 30), (70, 19, 3, 3))]
    gradients = tr.grad(lambda *both: (functional.conv2d(*both, padding=1) ** 2).sum(), (0, 1))
    assert {"winograd", "taps"} <= {x.kind for x in tr.explain(gradients, *arrays).steps}
    assert all(np.isnan(x).all() for x in Staged(gradients, "cpu")(*arrays))


def bad_index(index):
    x, indices = tr.asarray(np.ones((50, 19), np.float32)), tr.asarray(np.full(37, index))
    for action in lambda: x[indices], lambda: x.T[indices], lambda: tr.scatter_add(x, indices, x[:37]):
        with pytest.raises(IndexError):
            tr.eval(action())


def recurrence(layer):
    def gradient(device):
        with tr.settings(device=device):
            tr.random.seed(0)
            model, x = layer(5, 19, bidirectional=True), tr.random.normal(shape=(4, 3, 5))
            return tr.grad(lambda x: model(x, lengths=[4, 1, 2])[0].sum())(x).numpy()

    np.testing.assert_allclose(gradient("cpu"), gradient("reference"), atol=1e-4)


def cases():
    yield from ((test_random_graphs.check, 10**6 + seed) for seed in range(GRAPHS))
    for test in test_products.test_matmul, test_products.test_convolution_and_its_gradients:
        yield from ((test, None, *row) for row in test.pytestmark[0].args[1])
    yield from [(attention, 197, 20), (transposition, 131, 77), (bad_index, 50), (bad_index, -51)]
    yield from [(repaired_convolution,), (recurrence, tr.nn.LSTM), (recurrence, tr.nn.GRU)]


def run_guarded(name):
    targets.FORCED.set(targets.TARGETS[name])
    for function, *arguments in cases():
        for end in ENDS:
            print(function.__name__, arguments, end, flush=True)
            with guarded(end):
                function(*arguments)


@pytest.mark.parametrize("name", targets.TARGETS)
def test_kernels_stay_inside_their_buffers(name):
    children.call(run_guarded, name)


def run_guarded_at_many_sizes(name):
    """By default, each program has one of the targets and one of the ends."""
    targets.FORCED.set(targets.TARGETS[name])
    turns = list(itertools.product(targets.TARGETS, ENDS))
    makers = [make for make, _ in programs.FAMILIES.values()]
    makers += [functools.partial(families.RandomFamily, 10**6 + seed) for seed in range(GRAPHS // 5)]
    for (number, make), end in itertools.product(enumerate(makers), ENDS):
        if GRAPHS > 40 or turns[number % len(turns)] == (name, end):
            print(number, end, flush=True)
            with guarded(end):
                families.check(make())


@pytest.mark.parametrize("name", targets.TARGETS)
def test_kernels_stay_inside_their_buffers_at_every_size_of_a_plan(name):
    children.call(run_guarded_at_many_sizes, name)


def kind_of(slot):
    return {ABSOLUTE: "constant", ARENA: "temporary", FIRST_BUFFER: "input"}.get(slot, "output")


def overrun(victim, end):
    """Move one kind of buffer by an element, or claim too little of it."""
    prepare, shift = compiled.prepare, {"start": -1, "end": 1}[end]

    def spoiled(step, locate, target):
        def misplace(view):
            slot, offset = locate(view)
            return slot, offset + 4 * shift * (kind_of(slot) == victim)

        launch = prepare(step, misplace, target)
        if victim == "scratch":
            return replace(launch, scratch_bytes=launch.scratch_bytes // 2)
        if victim == "table":
            words = [
                Table(shortened, (x.make, *x.recipe)) if type(x) is Table else x for x in launch.arguments
            ]
            return replace(launch, arguments=words)
        return launch

    def shortened(make, *recipe):
        return make(*recipe)[:-1]

    compiled.prepare = spoiled
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with guarded(end):
        bias = tr.asarray(np.ones(70, np.float32))
        Staged(lambda x: tr.tanh(tr.exp(x) @ x.T + bias), "cpu")(np.ones((70, 33), np.float32))


@pytest.mark.parametrize(
    ("victim", "end"),
    [(victim, end) for victim in ("input", "output", "constant", "temporary") for end in ENDS]
    + [("scratch", "end"), ("table", "end"), (None, "start"), (None, "end")],
)
def test_the_guards_catch_a_deliberate_overrun(victim, end):
    code, _, errors = children.finish(children.start(overrun, victim, end))
    assert code in ((-signal.SIGSEGV, -signal.SIGBUS) if victim else (0,)), errors
