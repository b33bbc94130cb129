"""What functions become, as `explain` tells it."""

import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim
from treadle._tensor.staging import Staged
from treadle.nn import functional


def ones(*shape):
    return np.ones(shape, np.float32)


def steps(function, *arguments):
    with tr.no_grad():
        return tr.explain(function, *arguments).steps


def kinds(function, *arguments):
    return [step.kind for step in steps(function, *arguments)]


def test_an_elementwise_chain_is_one_pass_over_memory():
    (step,) = steps(lambda a, b, c: tr.exp(a * b) + c, ones(1000), ones(1000), ones(1000))
    assert (step.operations, step.bytes_read, step.bytes_written) == (("multiply", "exp", "add"), 12000, 4000)


def test_a_repeated_expression_is_computed_once():
    (step,) = steps(lambda x: tr.exp(x) * tr.exp(x), ones(9))
    assert step.operations == ("exp", "multiply")


def test_constants_fold_away():
    (step,) = steps(lambda x: x * tr.exp(tr.arange(9.0)).sum(), ones(9))
    assert step.operations == ("multiply",)


def test_movement_costs_no_step():
    assert kinds(lambda x: x.reshape(4, 6).T[::2, ::-1] * 2, ones(24)) == ["map"]


def test_a_slice_moves_into_the_sources():
    def corner(x):
        y = tr.exp(x[:, None] * x)
        return (y * y + y)[-1, :2]

    (step,) = steps(corner, ones(1000))
    assert (step.shape, step.bytes_read) == ((2,), 12)


def test_what_is_broadcast_is_computed_once():
    first, second = steps(lambda x, row: x * tr.exp(row), ones(50, 9), ones(9))
    assert (first.shape, first.operations, second.operations) == ((9,), ("exp",), ("multiply",))


@pytest.mark.parametrize(("axis", "kind"), [(1, "row"), (0, "reduce")])
def test_a_softmax_that_is_spelled_out_is_one_kernel(axis, kind):
    def softmax(x):
        powers = tr.exp(x - x.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)

    (step,) = steps(softmax, ones(30, 40))
    assert (step.kind, step.bytes_read, step.bytes_written) == (kind, 4800, 4800)


def test_bias_residual_and_activation_join_the_product():
    (step,) = steps(lambda x, w, b: functional.relu(x @ w + b + x), ones(2, 9, 32), ones(32, 32), ones(32))
    assert (step.kind, step.operations) == ("gemm", ("contract", "add", "add", "relu"))


def test_convolutions_stay_channels_last_and_pack_constant_weights_once():
    weight = tr.asarray(ones(32, 32, 1, 1))

    def network(x):
        for _ in range(3):
            x = functional.relu(functional.conv2d(x, weight))
        return functional.max_pool2d(x, 2).sum(axis=(2, 3))

    profile = Staged(network, "cpu").profile(ones(1, 32, 32, 32))
    assert [step.kind for step in profile] == ["map", "gemm", "gemm", "gemm", "window", "reduce"]


def test_attention_runs_in_blocks_with_the_bits_of_its_separate_steps(monkeypatch):
    def attend(q, k, v, bias):
        return functional.softmax(q @ k.mT / 4 + bias, dim=-1) @ v

    rng = np.random.default_rng(0)
    shapes = (2, 3, 301, 16), (2, 3, 700, 16), (2, 1, 700, 24), (2, 1, 1, 700)
    arguments = [rng.standard_normal(shape, np.float32) for shape in shapes]
    with tr.settings(threads=2):
        large = [step for step in steps(attend, *arguments) if step.bytes_written > 64]
        assert {"chain"} == {step.kind for step in large} - {"map"}  # a small step finds what the bias hides
        chained = tr.jit(attend)(*arguments).numpy()
        monkeypatch.setattr("treadle._compiler.chaining.MOST_OPERAND_BYTES", 0)
        assert "chain" not in kinds(attend, *arguments)
        assert chained.tobytes() == tr.jit(attend)(*arguments).numpy().tobytes()


def test_fast_algorithms_can_be_turned_off():
    def convolve(x, weight):
        return functional.conv2d(x, weight, padding=1)

    arguments = ones(4, 32, 16, 16), ones(32, 32, 3, 3)
    assert "winograd" in kinds(convolve, *arguments)
    with tr.settings(fast_algorithms=False):
        assert "winograd" not in kinds(convolve, *arguments)


def test_adam_updates_a_parameter_and_its_moments_in_one_step():
    layer = nn.Linear(40, 30, bias=False)
    optimizer = optim.Adam(layer.parameters())

    def train(x):
        optimizer.zero_grad()
        (layer(x) ** 2).sum().backward()
        optimizer.step()

    before = layer.weight.tolist()
    explanation = tr.explain(train, ones(8, 40))
    (update,) = [step for step in explanation.steps if "sqrt" in step.operations and step.shape == (30, 40)]
    assert update.bytes_written == 3 * 30 * 40 * 4
    assert "bytes written" in str(explanation)
    assert layer.weight.tolist() == before
