"""Norms, activations, losses, attention and recurrent layers, beyond ONNX's node cases."""

import numpy as np
import pytest

import treadle as tr
from tests.onnx.operators.nodes import Node, between, each, each_refusal, floats, ints, normal

X = normal(2, 4, 3, 5)
STATISTICS = normal(4), normal(4) + 1, normal(4) * 2, normal(4) ** 2
PER_ELEMENT = [np.abs(normal(4, 3, 5)) + shift for shift in range(4)]
QUERY, KEY, VALUE = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)


@each(
    *(Node(name, X, opset=11) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    Node("Softmax", X, axis=-2, opset=11),
    Node("Hardmax", np.round(X), axis=1),
    Node("PRelu", X, normal(4, 1, 1), opset=7),
    Node("Shrink", between(-9, 9, 20, dtype=np.int32), lambd=1.5, bias=0.5),
    Node("Selu", X * 50, alpha=2.0, gamma=0.5),
    Node("Softplus", X * 100),
    Node("Dropout", X, ratio=0.9, opset=7),
    Node("Dropout", X, floats(0.9), np.False_, outputs=2),
    Node("BatchNormalization", X, *STATISTICS, epsilon=0.1, opset=7),
    Node("BatchNormalization", X, *PER_ELEMENT, spatial=0, opset=7),
    Node("BatchNormalization", normal(6, 4), *STATISTICS, momentum=0.7, training_mode=1, outputs=3),
    Node("InstanceNormalization", normal(2, 4, 9), *STATISTICS[:2], opset=7),
    Node("GroupNormalization", X, *STATISTICS[:2], num_groups=2),
    Node("LayerNormalization", X, normal(3, 5), axis=2, outputs=3),
    Node("LpNormalization", X * (np.arange(5) > 0).astype(np.float32), axis=1, p=1),
    Node("LRN", X, size=3, alpha=0.5, beta=0.6, bias=2.0, opset=7),
    Node("MeanVarianceNormalization", X, axes=[1, 3], opset=9),
    Node("SoftmaxCrossEntropyLoss", X, between(0, 4, 2, 3, 5, dtype=np.int32), STATISTICS[3], ignore_index=2),
    Node("Attention", QUERY, KEY, VALUE, normal(3, 5), is_causal=1, scale=0.3, opset=23),
)
def test_matches_onnxruntime(node):
    node.check_against_onnxruntime(1e-4)


def test_group_norm_had_parameters_for_each_group_before_opset_21():
    scale, bias = floats([2, 3]), floats([1, -1])
    (expected,) = Node("GroupNormalization", X, scale.repeat(2), bias.repeat(2), num_groups=2).run()
    Node("GroupNormalization", X, scale, bias, num_groups=2, opset=18).check(expected)


def test_batch_norm_trained_when_it_had_more_outputs_before_opset_14():
    expected = Node("BatchNormalization", X, *STATISTICS, training_mode=1, outputs=3).run()
    Node("BatchNormalization", X, *STATISTICS, outputs=3, opset=9).check(*expected)


def test_a_rotary_cache_could_be_as_wide_as_half_the_head_in_onnx_1_19():
    cosines, sines = normal(2, 3, 4), normal(2, 3, 4) + 1
    options = {"rotary_embedding_dim": 4, "opset": 23}
    (expected,) = Node("RotaryEmbedding", QUERY, cosines[..., :2], sines[..., :2], **options).run()
    Node("RotaryEmbedding", QUERY, cosines, sines, **options).check(expected)


def test_lrn_of_even_size_reaches_further_up():
    squares = np.pad(X**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    Node("LRN", X, size=2, alpha=2.0, beta=1.0).check(X / (1 + squares[:, :-1] + squares[:, 1:]))


def test_training_dropout_scales_what_its_mask_keeps():
    y, mask = Node("Dropout", np.ones(4000, np.float32), floats(0.75), np.True_, seed=1, outputs=2).run()
    np.testing.assert_array_equal(y, mask * 4)
    assert 0.22 < mask.mean() < 0.28


def recurrent(name, direction="bidirectional", lengths=(3, 1, 2), **options):
    gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[name]
    count = 1 + (direction == "bidirectional")
    weights = normal(count, gates * 5, 4) / 2, normal(count, gates * 5, 5) / 2, normal(count, gates * 10) / 2
    extras = [normal(count, 3, 5), normal(count, 3, 5) * 3, normal(count, 15)][: 2 * states - 1]
    inputs = normal(3, 3, 4), *weights, lengths and np.int32(lengths), *extras
    return Node(name, *inputs, direction=direction, hidden_size=5, outputs=1 + states, **options)


@each(recurrent("RNN", opset=7), recurrent("GRU", "reverse"), recurrent("LSTM", "forward"))
def test_recurrent_layers_match_onnxruntime(node):
    node.check_against_onnxruntime(1e-4)


@each(
    recurrent("RNN", activations=["Relu", "Softsign"], clip=0.8),
    recurrent(
        "RNN", activations=["Affine", "ScaledTanh"], activation_alpha=[0.5, 2.0], activation_beta=[0.1, 0.3]
    ),
    recurrent("GRU", linear_before_reset=1, clip=0.5),
    recurrent("GRU", "forward", None, activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1]),
    recurrent("GRU", "forward", activations=["Sigmoid", "Elu"], activation_alpha=[0.7]),
    recurrent("LSTM", clip=0.5),
    recurrent("LSTM", "reverse", None, input_forget=1),
    recurrent(
        "LSTM",
        "forward",
        activations=["HardSigmoid", "Softplus", "ThresholdedRelu"],
        activation_alpha=[0.2, 0.4],
    ),
    *(recurrent(name, lengths=(0, 3, 0)) for name in ("RNN", "GRU", "LSTM")),
)
def test_recurrent_options_match_onnxruntime(node):
    with tr.settings(device="reference"):
        node.check_against_onnxruntime(1e-4)


@each_refusal(
    (Node("BatchNormalization", X, *[normal(3)] * 4), "one value for each channel"),
    (Node("GroupNormalization", X, *STATISTICS[:2], num_groups=3), "do not make 3 groups"),
    (Node("LayerNormalization", normal(2, 1), normal(3)), "does not broadcast"),
    (Node("NegativeLogLikelihoodLoss", normal(2, 3), ints([1, 3])), "index 3 "),
    (Node("Attention", QUERY, normal(2, 3, 5, 8), normal(2, 3, 5, 8), opset=23), "4 query heads"),
    (Node("Attention", *[normal(1, 2, 8)] * 3, opset=23), "does not split"),
    (Node("RotaryEmbedding", QUERY, normal(9, 4), normal(9, 4), ints([[0, 1, 9]] * 2), opset=23), "index 9 "),
    (recurrent("GRU", lengths=(1, 2, 4)), "index 4 "),
    (recurrent("RNN", activations=["Tanh", "Gelu"]), "an activation"),
    (Node("LSTM", normal(2, 1, 3), normal(1, 8, 4), normal(1, 8, 2)), r"W must have shape \(1, 8, 3\)"),
)
def test_refusals(node, message):
    node.check_refused(message)


@pytest.mark.parametrize("fill", [np.nan, np.inf, 1e20])
@pytest.mark.parametrize("options", [{}, {"is_causal": 1}, {"softcap": 2.0}], ids=str)
def test_attention_reads_nothing_past_the_valid_length_of_a_cache(options, fill):
    def results(cache):
        node = Node("Attention", q, cache, cache, None, None, None, lengths, opset=24, **options)
        module = tr.onnx.load(node.model)
        gradient = tr.grad(lambda cache: module(q, cache, cache, lengths).sum())(tr.asarray(cache))
        return *node.run(), gradient.numpy()

    q, cache, lengths = normal(2, 4, 5, 8), normal(2, 2, 16, 8), np.int64([6, 11])
    filled = np.where(np.arange(16)[:, None] < lengths[:, None, None, None], cache, np.float32(fill))
    for got, wanted in zip(results(filled), results(cache), strict=True):
        np.testing.assert_allclose(got, wanted, equal_nan=False)
