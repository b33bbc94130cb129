"""float16 overflows only where a result does, and not on the way to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle as tr
from treadle import nn
from treadle.nn import functional as F


def full(value, *shape):
    return np.full(shape, value, np.float16)


IMAGE, FILTER, BIAS = full(200, 1, 2, 4, 4), full(200, 2, 2, 1, 1), full(-60000, 2)
LARGE = full(60000, 1, 2, 5, 5)
CASES = {
    "linear": (F.linear, full(200, 5, 2), full(200, 2, 2), BIAS),
    "conv": (F.conv2d, IMAGE, FILTER, BIAS),
    "conv_transpose": (F.conv_transpose2d, IMAGE, FILTER, BIAS),
    "einsum": (lambda *x: tr.einsum("ij,jk,k->ik", *x), full(300, 3, 2), full(300, 2, 9), full(1 / 64, 9)),
    "einsum of a sum": (lambda *x: tr.einsum("ij,i->i", *x), full(60000, 3, 4), full(1 / 64, 3)),
    "avg_pool": (lambda x: F.avg_pool2d(x, 3), LARGE),
    "avg_pool with a divisor": (lambda x: F.avg_pool2d(x, 3, divisor_override=10), LARGE),
    "adaptive_avg_pool": (lambda x: F.adaptive_avg_pool2d(x, 3), LARGE),
    "global pool": (lambda x: F.adaptive_avg_pool2d(x, 1), LARGE),
    "bicubic": (lambda x: F.interpolate(x, 9, mode="bicubic"), LARGE),
    "attention": (F.scaled_dot_product_attention, *[full(300, 1, 4, 8)] * 3),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_result_is_rounded(name):
    function, *inputs = CASES[name]
    y = function(*inputs)
    assert y.dtype == tr.float16
    assert_allclose(y.numpy(), function(*(x.astype(np.float64) for x in inputs)).numpy(), rtol=1e-3)


def test_a_float32_mask_keeps_its_range_beside_float16_queries():
    x, mask = full(1, 1, 2, 4), np.float32([[-1e9, -1e9], [1e5, 0]])
    assert_allclose(F.scaled_dot_product_attention(x, x, x, mask).numpy(), 1)


def test_the_gradient_of_a_broadcast_product_is_summed_before_it_is_rounded():
    a = nn.Parameter(tr.asarray(full(0, 3, 3)))
    b = np.stack([full(30000, 3, 4), full(-29984, 3, 4)])
    (a @ b).backward(tr.ones((2, 3, 4), dtype=tr.float16))
    assert_allclose(a.grad.numpy(), 64)


def test_a_recurrent_layer_adds_its_products_before_it_rounds():
    layer = nn.RNN(2, 2, nonlinearity="relu", bias=False, dtype=tr.float16)
    layer.load_state_dict({"weight_ih_l0": full(200, 2, 2), "weight_hh_l0": full(-200, 2, 2)})
    y, last = layer(tr.asarray(full(200, 1, 1, 2)), tr.asarray(full(199, 1, 1, 2)))
    assert y.dtype == last.dtype == tr.float16
    assert_allclose(y.numpy(), 400)
