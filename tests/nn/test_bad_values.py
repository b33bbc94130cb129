"""A NaN, an infinity or a huge fill value reaches only the outputs that read it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

each_value = pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e20])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


GRID = np.float32([[[[-1, -1], [1, 1], [-0.8, -1], [-0.2, 0.2], [0.1, 0.3], [-3, -3], [3, 0], [-1.1, -1]]]])
RESAMPLERS = {
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (4, 3)),
    "long bins": lambda x: F.adaptive_avg_pool2d(x, (2, 1)),
    "area": lambda x: F.interpolate(x, (7, 15), mode="area"),
    "bilinear": lambda x: F.interpolate(x, (21, 16), mode="bilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, (33, 21), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
    "sampled": lambda x: F.grid_sample(x, GRID, align_corners=True),
    "sampled at the border": lambda x: F.grid_sample(x, GRID, padding_mode="border", align_corners=True),
}


@each_value
@pytest.mark.parametrize("name", RESAMPLERS)
def test_resampling_reads_only_pixels_that_have_a_weight(name, value):
    resample = RESAMPLERS[name]
    for pixel in (0, 0), (1, 2), (6, 4), (10, 10):
        x, impulse = normal(1, 1, 11, 11), np.zeros((1, 1, 11, 11), np.float32)
        clean = resample(x).numpy()
        x[..., *pixel], impulse[..., *pixel] = value, 1
        weights, y = resample(impulse).numpy(), resample(x).numpy()
        reads = weights != 0
        assert_array_equal(y[~reads], clean[~reads])
        assert_allclose(y[reads], weights[reads] * value, rtol=1e-4)


@each_value
@pytest.mark.parametrize("name", RESAMPLERS)
def test_a_bad_cotangent_reaches_only_the_pixels_that_were_read(name, value):
    def gradient(first):
        x = nn.Parameter(tr.asarray(normal(1, 1, 11, 11)))
        y = RESAMPLERS[name](x)
        cotangent = np.zeros(y.shape, np.float32)
        cotangent.flat[0] = first
        y.backward(tr.asarray(cotangent))
        return x.grad.numpy()

    assert_array_equal(gradient(value) != 0, gradient(1) != 0)


@each_value
@pytest.mark.parametrize("need_weights", [False, True])
def test_padded_memory_reaches_no_result_or_gradient_of_multihead_attention(need_weights, value):
    layer, padding = nn.MultiheadAttention(16, 2, batch_first=True), np.arange(9) >= np.array([[4], [7]])

    def results(fill):
        memory = nn.Parameter(tr.asarray(np.where(padding[..., None], np.float32(fill), normal(2, 9, 16))))
        layer.zero_grad()
        y, _ = layer(normal(2, 5, 16), memory, memory, key_padding_mask=padding, need_weights=need_weights)
        y.sum().backward()
        return [y.numpy(), *(x.grad.numpy() for x in (memory, *layer.parameters()))]

    for got, wanted in zip(results(value), results(0), strict=True):
        assert_array_equal(got, wanted)


def attention_results(q, k, v, cotangent, **options):
    leaves = [nn.Parameter(tr.asarray(x)) for x in (q, k, v)]
    tr.random.seed(0)
    y = F.scaled_dot_product_attention(*leaves, **options)
    y.backward(tr.asarray(cotangent))
    return [y.numpy(), *(x.grad.numpy() for x in leaves)]


@each_value
@pytest.mark.parametrize("device", ["cpu", "reference", "cuda"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 40), (13, 40), (7, 2500)])
def test_keys_that_no_query_sees_reach_no_result_or_gradient(queries, keys, device, value, card):
    mask = normal(2, 1, queries, keys) > -1
    mask[..., 5::7] = False
    q, cotangent = normal(2, 2, queries, 8), normal(2, 2, queries, 20)
    k, v = normal(2, 2, keys, 8), normal(2, 2, keys, 20)
    with tr.settings(device=device):
        clean = attention_results(q, k, v, cotangent, attn_mask=mask)
        k[:, :, 5::7] = v[:, :, 5::7] = value
        for got, wanted in zip(attention_results(q, k, v, cotangent, attn_mask=mask), clean, strict=True):
            assert_allclose(got, wanted, rtol=1e-6, atol=1e-7, equal_nan=False)


@each_value
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("spoilt", range(4), ids=["query", "key", "value", "cotangent"])
def test_packed_sequences_do_not_spoil_each_other(spoilt, dropout, value):
    second = np.arange(30) >= 11
    inputs = [normal(8, 30, 16, seed=seed) for seed in range(4)]
    options = {"attn_mask": second == second[:, None], "dropout_p": dropout}
    clean = attention_results(*inputs, **options)
    inputs[spoilt][:, 4, 3] = value
    for got, wanted in zip(attention_results(*inputs, **options), clean, strict=True):
        assert_array_equal(got[:, second], wanted[:, second])


@each_value
@pytest.mark.parametrize("device", ["cpu", "reference", "cuda"])
def test_a_later_token_reaches_no_earlier_result_or_its_gradients(device, value, card):
    q, k, v, cotangent = (normal(8, 30, 16, seed=seed) for seed in range(4))
    cotangent[:, 20:] = 0
    with tr.settings(device=device):
        clean = attention_results(q, k, v, cotangent, is_causal=True)
        q[:, 20:] = k[:, 20:] = v[:, 20:] = value
        y, *gradients = attention_results(q, k, v, cotangent, is_causal=True)
    assert_allclose(y[:, :20], clean[0][:, :20], rtol=1e-6, atol=1e-7)
    for got, wanted in zip(gradients, clean[1:], strict=True):
        assert_allclose(got, wanted, rtol=1e-6, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("device", ["cpu", "reference", "cuda"])
def test_a_bad_value_reaches_the_queries_that_see_it(device, value, card):
    q, k, v = (normal(8, 30, 16, seed=seed) for seed in range(3))
    with tr.settings(device=device):
        wanted = F.scaled_dot_product_attention(q, k, v, is_causal=True).numpy().copy()
        v[:, 20, 3] = wanted[:, 20:, 3] = value
        assert_allclose(F.scaled_dot_product_attention(q, k, v, is_causal=True).numpy(), wanted, atol=1e-6)
        k[:, 25, 0] = wanted[:, 25:] = np.nan
        assert_allclose(F.scaled_dot_product_attention(q, k, v, is_causal=True).numpy(), wanted, atol=1e-6)


def test_masked_attention_is_one_kernel():
    x, mask = normal(64, 96, 16), normal(96, 96) > 0
    with tr.settings(device="cpu", threads=2):
        assert "chain" in str(
            tr.explain(lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask), x, mask)
        )
