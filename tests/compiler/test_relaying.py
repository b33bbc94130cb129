import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle._backends.cpu.kernels import loop

WIDTH = 24


def normal(*shape, seed=0):
    return tr.asarray(np.random.default_rng(seed).standard_normal(shape).astype(np.float32) / 4)


WEIGHT = normal(WIDTH, WIDTH, seed=1)


def layer(xs, first=None, reverse=False):
    """The last state, and all of them."""
    first = tr.zeros(xs.shape[1:]) if first is None else first
    return tr.scan(lambda state, x: (tr.tanh(state @ WEIGHT + x),) * 2, first, xs, reverse=reverse)


def outputs(xs, **options):
    return layer(xs, **options)[1]


def with_residuals(x):
    first = outputs(x)
    second = outputs(first @ WEIGHT) + first
    return outputs(nn.functional.layer_norm(second, [WIDTH])) + second


def counting_turns(x):
    return outputs(outputs(x) + tr.arange(x.shape[0])[:, None, None] / 100)


ABREAST = {
    "stacked": lambda x: outputs(outputs(x) @ WEIGHT),
    "both backward": lambda x: outputs(outputs(x, reverse=True) @ WEIGHT, reverse=True),
    "independent": lambda x: tr.concat([outputs(x), outputs(x * 2, reverse=True)], axis=-1),
    "with residuals": with_residuals,
    "counting turns": counting_turns,
}
ONE_BY_ONE = {
    "opposed": lambda x: outputs(outputs(x) @ WEIGHT, reverse=True),
    "flipped": lambda x: outputs(outputs(x)[::-1] * 2),
    "shifted": lambda x: outputs(tr.roll(outputs(x), -1, 0)),
    "from the last state": lambda x: outputs(x * 2, first=layer(x)[0]),
    "from the last row": lambda x: outputs(x * 2 + outputs(x)[-1]),
    "centred over time": lambda x: outputs((y := outputs(x)) - y.mean(0)),
    "gathered": lambda x: outputs(outputs(x)[tr.arange(x.shape[0]) * 7 % x.shape[0]]),
}


def kinds(function, x, threads):
    with tr.settings(threads=threads, device="cpu"):
        return [step.kind for step in tr.explain(function, x).steps]


@pytest.mark.parametrize("name", ABREAST | ONE_BY_ONE)
def test_loops_run_abreast_only_if_each_turn_needs_only_the_same_turn(name):
    found = kinds((ABREAST | ONE_BY_ONE)[name], normal(100, 1, WIDTH), threads=3)
    assert ("relay" in found, "loop" in found) == (name in ABREAST, name in ONE_BY_ONE)


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("name", ABREAST | ONE_BY_ONE)
def test_no_bit_changes_at_any_number_of_turns(name, threads):
    function = (ABREAST | ONE_BY_ONE)[name]
    together, alone = tr.jit(function), tr.jit(function)
    for turns in 100, 150, 2, 3, 7, 144, 145, 500:
        x = normal(turns, 1, WIDTH)
        with tr.settings(threads=threads):
            got = together(x).numpy()
        with tr.settings(threads=1):
            np.testing.assert_array_equal(got, alone(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_layer_and_its_gradient_run_abreast(kind, bidirectional):
    model, x = kind(WIDTH, WIDTH, 2, bidirectional=bidirectional), normal(50, 1, WIDTH)
    model.requires_grad_(False)
    gradient = tr.grad(lambda x: (model(x)[0] ** 2).sum())
    assert kinds(gradient, x, threads=2).count("relay") == 2 + 2 * bidirectional
    with tr.settings(threads=2):
        got = tr.jit(gradient)(x).numpy()
    with tr.settings(threads=1):
        np.testing.assert_array_equal(got, tr.jit(gradient)(x))


def test_long_turns_are_shared_instead():
    assert "relay" not in kinds(nn.LSTM(8, 1024, 2), normal(50, 1, 8), threads=2)


def test_long_products_between_loops_are_shared_instead():
    def function(x):
        return outputs(tr.tanh(outputs(x) @ tr.ones((WIDTH, 4096))) @ tr.ones((4096, WIDTH)))

    assert "relay" not in kinds(function, normal(100, 15, WIDTH), threads=2)


def test_a_relay_never_waits_for_python(monkeypatch):
    monkeypatch.setattr(loop, "LONGEST_CALL", 10_000)  # more than a turn, and less than a block
    function, x = ABREAST["stacked"], normal(200, 1, WIDTH)
    with tr.settings(threads=2):
        got = tr.jit(function)(x)
    tr.testing.assert_close(got, tr.settings(device="reference")(function)(x))
