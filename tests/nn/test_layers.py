"""What layers promise beyond their values, which tests/peers compares with PyTorch's."""

import numpy as np
import pytest

import treadle as tr
from treadle import nn


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2.5), r"Linear: weight cannot have shape \(2.5, 3\)"),
        (lambda: nn.Linear(3, 2)(np.zeros((1, 3))), "float64"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2 must divide"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size must be"),
        (lambda: nn.Conv1d(3, 4, 3, 2, "same"), "stride of 1"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(tr.zeros((1, 1, 4)), [11]), r"between \(9,\) and \(10,\)"),
        (lambda: nn.BatchNorm2d(3)(tr.zeros((2, 3))), "needs 4 axes"),
        (lambda: nn.GroupNorm(2, 3), "must divide"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Embedding(3, 2, 3), "padding_idx 3"),
        (lambda: nn.Softmax(axis=1), "Softmax: axis= is not an argument; use dim="),
        (lambda: nn.Conv2d(3, 4), r"the call is Conv2d\(in_channels, out_channels, kernel_size,"),
        (lambda: nn.RNN(2, 3, proj_size=1), "RNN: proj_size= is not an argument"),
        (lambda: nn.Tanh(inplace=True), "inplace= is not an argument"),
        (lambda: nn.AvgPool1d(2, divisor_override=1), "divisor_override= is not an argument"),
        (lambda: nn.ReLU().to("cpu", non_blocking=True), "non_blocking= is not an argument"),
        (lambda: nn.Sequential({"first": nn.ReLU()})["first"], "position of one item"),
        (lambda: nn.utils.clip_grad_norm_(nn.Sequential(nn.ReLU()), 1), r"pass its \.parameters"),
        (lambda: nn.Flatten()(tr.zeros(3)), "no dim 1"),
        (lambda: nn.MultiheadAttention(6, 4), "must divide"),
        (lambda: nn.MultiheadAttention(4, 2)(*[tr.zeros((3, 1, 5))] * 3), "with 4, 4 and 4 features"),
        (
            lambda: nn.TransformerEncoderLayer(4, 2, 4)(tr.zeros((3, 4)), tr.zeros((2, 2))),
            "attn_mask has shape",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()


def test_a_bad_index_leaves_running_statistics_as_they_were():
    model = nn.Sequential(nn.Embedding(3, 2), nn.BatchNorm1d(2))
    with pytest.raises(IndexError):
        model(np.array([0, 3])).numpy()
    assert (model[1].running_mean.tolist(), model[1].num_batches_tracked.item()) == ([0, 0], 0)


def test_a_pretrained_embedding_is_frozen():
    layer = nn.Embedding.from_pretrained([[1.0, 2.0], [3.0, 4.0]])
    assert (layer(np.array([1])).tolist(), layer.weight.requires_grad) == ([[3, 4]], False)


def test_the_padding_row_starts_as_zeros():
    assert nn.Embedding(3, 2, padding_idx=1).weight.numpy().any(axis=1).tolist() == [True, False, True]


def test_is_causal_needs_no_mask():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 2).eval()
    x = tr.random.normal(shape=(3, 4))
    masked = encoder(x, np.triu(np.ones((3, 3), bool), 1))
    np.testing.assert_allclose(encoder(x, is_causal=True), masked, atol=1e-5)
    np.testing.assert_allclose(encoder(x, None, np.zeros(3, bool), is_causal=True), masked, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    "name",
    [
        "ReLU",
        "ReLU6",
        "SELU",
        "SiLU",
        "Mish",
        "Hardsigmoid",
        "Hardswish",
        "LeakyReLU",
        "ELU",
        "CELU",
        "Hardtanh",
        "Dropout",
        "Dropout1d",
    ],
)
def test_an_inplace_layer_writes_into_its_argument(name, wrap):
    x = tr.linspace(-8, 8, 24).reshape(2, 4, 3).copy()
    before = x.tolist()
    tr.random.seed(0)
    wanted = getattr(nn, name)()(x).tolist()
    assert x.tolist() == before != wanted
    tr.random.seed(0)
    wrap(getattr(nn, name)(inplace=True))(x)
    assert x.tolist() == wanted


def test_a_gradient_follows_an_inplace_layer():
    x = nn.Parameter([-1.0, 2.0])
    y = nn.Dropout(inplace=True).eval()(x) * 3
    nn.ReLU(inplace=True)(y)
    y.sum().backward()
    assert x.grad.tolist() == [0, 3]
