import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim
from treadle._backends import Plans
from treadle._tensor import evaluation, stepping
from treadle.nn import functional

pytestmark = pytest.mark.one_mode


@pytest.fixture(autouse=True)
def fresh(monkeypatch, compiled):
    monkeypatch.setattr(evaluation, "_plans", plans := Plans(64))
    monkeypatch.setattr(evaluation, "_stepper", stepping.Stepper(plans))
    with tr.settings(compile="auto", device="cpu"):
        yield


def plans():
    return tr.stats().plans_built


def random_program(seed):
    """Sums and products of values in every layout, whose order a careless plan would change."""
    rng = np.random.default_rng(seed)
    side = int(rng.integers(2, 60))
    x = tr.sin(tr.asarray(rng.standard_normal((side, side), np.float32)))
    other = tr.asarray(rng.standard_normal((side, side), np.float32))
    moves = [
        lambda x: x.T,
        lambda x: x[::-1],
        lambda x: tr.tanh(x) * other[0],
        lambda x: x @ other.T / side,
        lambda x: (other @ x).T / side,
        lambda x: x - x.mean(0),
        lambda x: x * tr.cos(x.sum(1, keepdims=True)),
        lambda x: x + tr.sin((x * other[:, :1]).sum()),
        lambda x: functional.softmax(x, 0) + other[:, :1] * other[:1],
        lambda x: functional.layer_norm(x, side),
    ]
    for move in rng.choice(moves, 6):
        x = move(x)
    endings = [
        lambda x: x.sum(),
        lambda x: x.sum(0)[1],
        lambda x: (x @ other)[0],
        lambda x: (other @ x)[:, 0],
    ]
    return rng.choice(endings)(x)


@pytest.mark.parametrize("seed", range(60))
def test_single_steps_give_the_bits_of_a_plan(seed, monkeypatch):
    stepped, run = [], stepping.Stepper.run
    monkeypatch.setattr(stepping.Stepper, "run", lambda *arguments: stepped.append(1) or run(*arguments))
    first = random_program(seed).numpy()
    assert stepped
    with tr.settings(compile="always"):
        assert random_program(seed).numpy().tobytes() == first.tobytes()


def chain(length):
    x = tr.asarray(np.ones(5, np.float32))
    for _ in range(length):
        x = tr.tanh(x) + 1
    return x.numpy()


def test_graphs_that_do_not_come_back_are_not_planned():
    chain(1)
    before = plans()
    for length in range(2, 40):
        chain(length)
    assert plans() == before


def test_a_graph_in_steady_use_is_planned_once():
    chain(1)
    before = plans()
    for _ in range(20):
        chain(10)
    assert plans() == before + 1


def test_a_bad_index_among_single_steps_raises():
    x = tr.exp(tr.ones(3))
    with pytest.raises(IndexError):
        x[x.astype(tr.int64) + 5].numpy()


def test_plain_code_serves_every_length_from_a_few_plans():
    layer, before = nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True), plans()
    for length in range(70, 130):
        x = np.random.default_rng(length).standard_normal((2, length, 32), np.float32)
        with tr.no_grad():
            got = layer(x).numpy()
    assert plans() - before <= 8
    with tr.settings(device="reference"):
        np.testing.assert_allclose(got, layer(tr.asarray(x)).numpy(), atol=1e-4)


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_training_loop_settles_on_its_plans(by_hand):
    model, x, counts = nn.LSTM(40, 40, 2), tr.random.normal(shape=(12, 30, 40)), []
    optimizer = optim.Adam(model.parameters())
    for _ in range(9):
        model.zero_grad()
        model(x)[0].sum().backward()
        if by_hand:
            with tr.no_grad():
                for p in model.parameters():
                    p -= 0.01 * p.grad
        else:
            optimizer.step()
        counts.append(plans())
    assert counts[3] == counts[-1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("compile", ["auto", "always"])
def test_a_sort_keeps_zeros_of_either_sign_in_their_order(dtype, compile):
    zeros = np.random.default_rng(0).choice(np.array([0.0, -0.0], dtype), 100)
    with tr.settings(compile=compile):
        assert tr.sort(tr.asarray(zeros)).numpy().tobytes() == zeros.tobytes()
