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


NAN, INF = np.nan, np.inf
SLOPES = {  # MXNet 1.9.1's, at NaN, infinity and 0
    "relu": (nd.relu, [NAN, 1, 0]),
    "softsign": (nd.softsign, [NAN, 0, 1]),
    "hard_sigmoid": (nd.hard_sigmoid, [0, 0, 0.2]),
    "smooth_l1": (nd.smooth_l1, [NAN, 1, 0]),
    "clip": (lambda x: nd.clip(x, 0, 1), [1, 0, 1]),
    "maximum": (lambda x: nd.maximum(x, 0), [0, 1, 1]),
    "minimum": (lambda x: nd.minimum(x, 0), [0, 0, 1]),
    "maximum of a number": (lambda x: nd.maximum(0, x), [0, 1, 1]),
    "maximum of an array": (lambda x: nd.maximum(nd.zeros(3), x), [0, 1, 0]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slopes_at_special_values(name):
    function, wanted = SLOPES[name]
    assert_allclose(value_and_gradient(function, [NAN, INF, 0])[1] / [1, 2, 3], wanted, rtol=1e-6)


def test_initializers_compare_by_value():
    init = mx.init
    assert init.Uniform() == init.Uniform(0.07) != init.Uniform(1)
    assert init.Zero() != init.One() and init.Zero() != "zeros"
    table = init.Constant(nd.array([1, 2]))
    assert table == init.create(table.dumps()) != init.Constant(np.array([1, 3]))


def test_an_empty_array_is_false():
    assert not nd.array([]) and not nd.array([[], []])


def test_flat_indices_take_an_open_first_size():
    places = nd.unravel_index(nd.array([7, 100]), shape=(-1, 3))
    assert places.asnumpy().tolist() == [[2, 33], [1, 1]]
    assert nd.ravel_multi_index(places, shape=(-1, 3)).asnumpy().tolist() == [7, 100]


def test_pooling_reads_one_pad_and_stride_for_each_axis():
    assert nd.Pooling(nd.ones((1, 1, 6)), kernel=2, stride=(2, 3), pad=(1, 0, 0)).shape == (1, 1, 4)
    with pytest.raises(mx.MXNetError, match="no pad"):
        nd.Pooling(nd.ones((1, 1, 6)), kernel=2, pad=1, pooling_convention="same")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x.reshape((2, 2)), ValueError),
        (lambda x: x.reshape((-1, 5)), ValueError),
        (lambda x: x.broadcast_to((3, 3)), ValueError),
        (lambda x: nd.gather_nd(x, nd.array([[-3], [0]])).asnumpy(), IndexError),
    ],
)
def test_an_error_is_of_the_class_that_mxnet_raises(call, error):
    with pytest.raises(error):
        call(nd.ones((2, 3)))


WRITES = {
    "element": lambda x: x.__setitem__((1, 2), 7),
    "rows": lambda x: x.__setitem__(nd.array([1]), 7),
    "in place": lambda x: x.__iadd__(1),
    "view": lambda x: x[1].reshape((3, 1))[1:].detach().__iadd__(2),
    "view of an element": lambda x: x[1][2].__iadd__(2),
    "out": lambda x: nd.exp(x, out=x),
    "state": lambda x: nd.sgd_mom_update(x + 1, x + 1, x, lr=1),
    "optimizer": lambda x: mx.optimizer.SGD().update(0, x, x + 1, []),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_a_shared_numpy_array(name):
    source = np.zeros((2, 3), np.float32)
    x = nd.from_numpy(source)
    before = x.copy()
    WRITES[name](x)
    assert source.any() and not source.flags.writeable and not before.asnumpy().any()
    assert_array_equal(source, x.asnumpy())


def test_a_shared_array_sees_writes_through_another_numpy_view():
    source = np.zeros((2, 3), np.float32)
    other = source.view()
    x = nd.from_numpy(source)
    row, before = x[1], x + 0
    for value, read in enumerate([lambda: row[2], lambda: x[:, 2][1], lambda: x.sum(), lambda: x[1, 2]], 1):
        other[1, 2] = value
        assert read().asscalar() == value
    other[0, 0] = 5
    row += 1
    assert x.asnumpy().tolist() == source.tolist() == [[5, 0, 0], [1, 1, 5]]
    assert not before.asnumpy().any()


def test_only_a_contiguous_array_is_shared_and_only_on_request():
    source = np.zeros((2, 3), np.float32).T
    with pytest.raises(ValueError, match="zero_copy=False"):
        nd.from_numpy(source)
    nd.from_numpy(source, zero_copy=False)[:] = 1
    assert source.flags.writeable and not source.any()


def test_a_source_can_be_shared_again_but_one_that_came_read_only_is_not_written():
    source, frozen = np.zeros(2), np.zeros(2)
    frozen.flags.writeable = False
    nd.from_numpy(source)
    nd.from_numpy(source)[:] = nd.from_numpy(frozen)[:] = 1
    assert source.all() and not frozen.any()


def test_a_graph_knows_the_states_outputs_and_weights_of_its_operators():
    x = mx.sym.var("x")
    assert mx.sym.sgd_mom_update(x, x, mx.sym.var("m"), lr=1).list_auxiliary_states() == ["m"]
    assert len(mx.sym.sample_multinomial(x, get_prob=True)) == 2
    last = mx.sym.Convolution(x, kernel=(3, 3), num_filter=4, layout="NHWC")
    assert last.infer_shape(x=(1, 5, 5, 2))[0][1] == (4, 3, 3, 2)
