import numpy as np
from onnx import TensorProto

from tests.onnx.operators.nodes import Fixed, between, each, each_refusal, ints, microsoft, normal


def int32(*values):
    return np.array(values, np.int32)


X, WEIGHTS, BIAS = normal(2, 3, 8), normal(8, 24) / 3, normal(24)
K, V = normal(2, 2, 5, 8)
PAST = normal(2, 2, 2, 4, 4)
COS, SIN = np.cos(normal(12, 8)), np.sin(normal(12, 8))


@each(
    microsoft("Attention", X, WEIGHTS, BIAS, num_heads=2),
    microsoft("Attention", X, WEIGHTS, BIAS, num_heads=2, unidirectional=1, scale=0.2),
    microsoft("Attention", X, WEIGHTS, BIAS, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    microsoft("Attention", X, WEIGHTS, BIAS, int32(3, 1), num_heads=2),
    microsoft("Attention", X, WEIGHTS, BIAS, int32(3, 2, 1, 0), num_heads=2),
    microsoft(
        "Attention", X, WEIGHTS, BIAS, int32([1, 0, 1], [0, 0, 0]), num_heads=2, mask_filter_value=-2.0
    ),
    microsoft(
        "Attention",
        X,
        WEIGHTS,
        BIAS,
        between(0, 2, 2, 3, 3, dtype=np.int32) | np.eye(3, dtype=np.int32),
        num_heads=2,
    ),
    microsoft("Attention", X, WEIGHTS, BIAS, int32(3, 2), None, normal(1, 2, 3, 3), num_heads=2),
    microsoft("Attention", X, WEIGHTS, BIAS, int32(7, 6), PAST, num_heads=2, unidirectional=1, outputs=2),
    microsoft("MultiHeadAttention", X, K, V, num_heads=2),
    microsoft("MultiHeadAttention", X, K, normal(2, 5, 4), normal(20), num_heads=2, scale=0.3),
    microsoft("MultiHeadAttention", X, K, V, BIAS, int32(5, 2), normal(2, 1, 3, 5), num_heads=2),
    microsoft("MultiHeadAttention", X, K, V, None, int32([1, 0, 1, 1, 0], [0, 1, 1, 1, 1]), num_heads=2),
    microsoft("MultiHeadAttention", X, *PAST, BIAS, num_heads=2),
    microsoft("MultiHeadAttention", X, K, V, num_heads=2, unidirectional=1),
    microsoft("MultiHeadAttention", X[:, :1], K, V, num_heads=2, unidirectional=1),
    microsoft("MultiHeadAttention", X, K[:, :3], V[:, :3], num_heads=2, unidirectional=1),
    microsoft(
        "MultiHeadAttention",
        X,
        K[:, :3],
        V[:, :3],
        BIAS,
        None,
        None,
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
)
def test_attention_agrees(node):
    node.check_against_onnxruntime(1e-4)


def test_scores_agree():
    node = microsoft("MultiHeadAttention", X, K, V, None, None, normal(2, 2, 3, 5), num_heads=2, outputs=4)
    node.model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # onnxruntime cannot infer it
    node.check_against_onnxruntime(1e-4)


def test_packed_inputs_give_what_separate_ones_do():
    """onnxruntime takes them only on a GPU."""
    packed = normal(2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, n].reshape(2, 3, 8) for n in range(3))
    expected = microsoft("MultiHeadAttention", q, k, v, BIAS, num_heads=2).run()
    microsoft("MultiHeadAttention", packed, None, None, BIAS, num_heads=2).check(*expected)
    microsoft("MultiHeadAttention", q, packed[:, :, :, 1:], None, BIAS, num_heads=2).check(*expected)


@each(
    microsoft("RotaryEmbedding", normal(2, 3, 32), between(0, 12, 2, 3), COS, SIN),
    microsoft("RotaryEmbedding", normal(2, 3, 32), ints([4]), COS, SIN, interleaved=1, scale=2.0),
    microsoft("RotaryEmbedding", normal(2, 2, 3, 16), between(0, 12, 2, 3), COS, SIN),
    microsoft("RotaryEmbedding", normal(2, 3, 48), ints([1]), COS, SIN, num_heads=2, rotary_embedding_dim=16),
)
def test_rotary_embeddings_agree(node):
    node.check_against_onnxruntime()


def grouped(length, past, ends, *more, packed=False, features=16, outputs=3, **attributes):
    """Four heads that share two, for sequences of which `ends` tokens count after the step."""
    batch = len(ends)
    projected = normal(batch, length, 8 * features)
    three = [projected, None, None] if packed else np.split(projected, [4 * features, 6 * features], axis=2)
    pasts = [None, None] if past is None else normal(2, batch, 2, past, features)
    lengths = int32(*ends) - 1, np.array(max(ends), np.int32)
    return microsoft(
        "GroupQueryAttention",
        *three,
        *pasts,
        *lengths,
        *more,
        num_heads=4,
        kv_num_heads=2,
        outputs=outputs,
        **attributes,
    )


@each(
    grouped(3, None, [3, 3]),
    grouped(3, 0, [3], scale=0.1),
    grouped(3, 6, [3, 3], packed=True),
    grouped(1, 4, [5], COS, SIN, do_rotary=1),
    grouped(1, 4, [5, 3], COS, SIN, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(1, 8, [4], COS, SIN, do_rotary=1, features=32),
    grouped(1, 8, [8]),
    grouped(3, 4, [7], COS, SIN, do_rotary=1, local_window_size=2),
    grouped(5, 0, [5, 5], COS, SIN, do_rotary=1, local_window_size=3),
    grouped(1, 4, [5, 4], COS, SIN, ints([[7], [2]]), do_rotary=1),
    grouped(3, 0, [3, 3], COS, SIN, ints([[2, 3, 4], [1, 5, 7]]), do_rotary=1),
    grouped(3, 4, [7], None, None, None, normal(1, 4, 3, 7), softcap=1.5),
    grouped(1, 8, [5, 3], None, None, None, normal(2, 1, 1, 5)),
    grouped(3, 4, [7], None, None, None, None, normal(4)),
    grouped(3, 4, [7], smooth_softmax=1),
    grouped(3, 4, [7], causal=0),
    grouped(3, 4, [7], qk_output=1, outputs=4),
    grouped(3, 4, [7], qk_output=2, outputs=4),
)
def test_grouped_queries_agree(node):
    node.check_against_onnxruntime(1e-4)


def test_queries_and_keys_are_normalized_by_head():
    """onnxruntime does so only on a GPU."""
    gains, plain = normal(2, 16), grouped(3, 4, [7], COS, SIN, do_rotary=1)
    for name, gain in zip(("x0", "x1"), gains, strict=True):
        heads = plain.feeds[name].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt(np.mean(heads**2, axis=-1, keepdims=True) + 0.1) * gain
        plain.feeds[name] = heads.reshape(1, 3, -1)
    normalizing = grouped(3, 4, [7], COS, SIN, *[None] * 5, *gains, do_rotary=1, qk_norm_epsilon=0.1)
    normalizing.check(*plain.run(), tolerance=1e-4)


def test_a_padded_prompt_gives_what_a_short_one_does():
    padded = grouped(3, 0, [3, 2], packed=True)
    short = grouped(2, 0, [2], packed=True)
    short.feeds["x0"] = padded.feeds["x0"][1:, :2]
    np.testing.assert_allclose(padded.run()[0][1:, :2], short.run()[0], atol=1e-6)


@each_refusal(
    (
        microsoft("Attention", X, WEIGHTS, BIAS, num_heads=2, do_rotary=1),
        "do_rotary=1 of com.microsoft.Attention",
    ),
    (microsoft("Attention", X, WEIGHTS, BIAS, num_heads=3), "does not split into 3 heads"),
    (microsoft("Attention", X, WEIGHTS, BIAS, int32(1, 2, 3), num_heads=2), "ends and starts"),
    (microsoft("MultiHeadAttention", X, num_heads=2), "a packed query must be"),
    (microsoft("RotaryEmbedding", normal(2, 3, 32), ints([10]), COS, SIN), "out of"),
    (grouped(1, 4, [5], *[None] * 5, Fixed([1], np.float32)), "input 'k_scale' of com.microsoft.GroupQuery"),
    (grouped(1, 4, [5], do_rotary=1), "needs cos_cache"),
    (grouped(1, 4, [5, 0]), "out of"),
)
def test_misfits_are_refused(node, message):
    node.check_refused(message)
