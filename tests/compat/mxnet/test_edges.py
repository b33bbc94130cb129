"""Values that an operator must not read, ties, and float16 that must not overflow on the way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treadle.compat import mxnet as mx

nd = mx.nd


def half(value, *shape):
    return nd.full(shape, value, dtype="float16")


def value_and_gradient(function, data):
    x = nd.array(data)
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    y.backward(nd.arange(1, y.size + 1).reshape(y.shape))
    return y.asnumpy(), x.grad.asnumpy()


HALVES = {
    "add_n": (lambda: nd.add_n(half(6e4, 2), half(6e4, 2), half(-6e4, 2)), 6e4),
    "gemm2": (lambda: nd.linalg.gemm2(half(200, 2, 4), half(200, 4, 2), alpha=0.125), 2e4),
    "dense": (lambda: nd.FullyConnected(half(200, 2, 2), half(200, 2, 2), half(-6e4, 2), num_hidden=2), 2e4),
    "softmax": (lambda: nd.softmax(half(100, 2), temperature=0.001), 0.5),
    "lp": (lambda: nd.Pooling(half(300, 1, 1, 2, 2), kernel=(2, 2), pool_type="lp", p_value=2), 600),
    "scores": (lambda: nd.contrib.interleaved_matmul_selfatt_qk(half(100, 2, 1, 48), heads=1), 4e4),
}


@pytest.mark.parametrize("name", HALVES)
def test_float16_is_rounded_once(name):
    function, wanted = HALVES[name]
    y = function().asnumpy()
    assert y.dtype == np.float16
    assert_allclose(y, wanted, rtol=1e-3)


@pytest.mark.parametrize("fill", [np.nan, np.inf])
def test_softmax_reads_nothing_past_the_lengths(fill):
    def softmax(x):
        return nd.softmax(x, nd.array([2, 0], dtype="int32"), use_length=True)

    y, gradient = value_and_gradient(softmax, [[1, 1, fill], [fill] * 3])
    assert_array_equal(y, [[0.5, 0.5, 0], [0, 0, 0]])
    assert_array_equal(gradient, [[-0.25, 0.25, 0], [0, 0, 0]])


def test_ctc_reads_nothing_past_the_lengths():
    def loss(x):
        return nd.CTCLoss(x, nd.array([[1, 2]]), nd.array([3]), use_data_lengths=True)

    data = np.random.default_rng(0).standard_normal((5, 1, 4))
    padded = np.concatenate([data[:3], np.full((2, 1, 4), np.nan)])
    for got, wanted in zip(value_and_gradient(loss, padded), value_and_gradient(loss, data), strict=True):
        assert_allclose(got, wanted, equal_nan=False)


def test_a_power_pool_of_zeros_has_a_zero_gradient():
    _, gradient = value_and_gradient(
        lambda x: nd.Pooling(x, kernel=(2,), stride=(2,), pool_type="lp", p_value=2), [[[0, 0, 3, 4]]]
    )
    assert_allclose(gradient, [[[0, 0, 1.2, 1.6]]], rtol=1e-6)


def test_the_first_maximum_of_a_region_gets_the_gradient():
    _, gradient = value_and_gradient(
        lambda x: nd.ROIPooling(x, nd.array([[0, 0, 0, 1, 1]]), pooled_size=(1, 1), spatial_scale=1),
        [[[[0, 5], [5, 5]]]],
    )
    assert_array_equal(gradient, [[[[0, 1], [0, 0]]]])


def test_the_slopes_of_prelu_line_up_with_the_leading_axes():
    y = nd.LeakyReLU(-nd.ones((2, 2, 2)), nd.array([[1, 2], [3, 4]]), act_type="prelu")
    assert_array_equal(y.asnumpy()[..., 0], [[-1, -2], [-3, -4]])


def test_a_symbol_keeps_an_axis_of_none():
    (y,) = mx.sym.sort(mx.sym.var("data"), axis=None).eval(data=nd.array([[4, 3], [2, 1]]))
    assert y.asnumpy().ravel().tolist() == [1, 2, 3, 4]


def test_interleaved_attention_reads_no_key_past_the_length():
    def attend(x):
        scores = nd.contrib.interleaved_matmul_selfatt_qk(x, heads=1)
        weights = nd.softmax(scores, nd.full((1, 5), 3, dtype="int32"), use_length=True)
        return nd.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=1)[:3]

    data = np.random.default_rng(0).standard_normal((5, 1, 12))
    padded = data.copy()
    padded[3:, :, 4:] = np.nan
    for got, wanted in zip(value_and_gradient(attend, padded), value_and_gradient(attend, data), strict=True):
        assert_allclose(got, wanted, equal_nan=False)
