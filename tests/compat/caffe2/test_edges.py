"""Values that an operator must not read, and float16 that must not overflow on the way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treadle.compat.caffe2.python import core, workspace


def run(name, *inputs, outputs=("y",), **arguments):
    names = [f"x{number}" for number in range(len(inputs))]
    for blob, x in zip(names, inputs, strict=True):
        workspace.FeedBlob(blob, x)
    workspace.RunOperatorOnce(core.CreateOperator(name, names, list(outputs), **arguments))
    return workspace.FetchBlob("y")


LARGE, SMALL = np.full((4, 4), 60000, np.float16), np.full((4, 4), 200, np.float16)


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "wanted"),
    [
        ("Sum", [LARGE, LARGE, -LARGE], {}, 60000),
        ("Mean", [LARGE, LARGE], {}, 60000),
        ("WeightedSum", [LARGE, np.float16([2]), LARGE, np.float16([-1])], {}, 60000),
        ("ElementwiseLinear", [LARGE, np.float16([2] * 4), -LARGE[0]], {}, 60000),
        ("FC", [SMALL, SMALL / 2, -LARGE[0]], {}, 20000),
        ("AveragedLoss", [LARGE], {}, 60000),
        ("LengthsMean", [LARGE, np.int32([2, 2])], {}, 60000),
        ("ReduceFrontMean", [LARGE, np.int32([2, 3, 4, 2])], {}, 60000),
        ("SumSqrElements", [SMALL], {"average": 1}, 40000),
        ("CosineSimilarity", [SMALL, SMALL], {}, 1),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_float16_is_rounded_once(name, inputs, arguments, wanted):
    y = run(name, *inputs, **arguments)
    assert y.dtype == np.float16
    assert_allclose(y, wanted, rtol=1e-3)


def test_a_class_of_probability_zero_may_have_a_logit_of_minus_infinity():
    logits, labels = np.float32([[0, 0, -np.inf]]), np.float32([[0.5, 0.5, 0]])
    loss = run("SoftmaxWithLoss", logits, labels, outputs=("p", "y"), label_prob=1)
    assert_allclose(loss, np.log(2), rtol=1e-6)


def test_upsampling_keeps_an_infinity_from_its_neighbours():
    y = run("UpsampleBilinear", np.float32([[[[1, np.inf]]]]), width_scale=1.5)
    assert_array_equal(y.ravel(), [1, np.inf, np.inf])


def test_an_adjustment_of_a_whole_stride_only_extends_a_transposed_convolution():
    x, weight = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[[1, -1], [2, 5]]]])
    plain, grown = (run("ConvTranspose", x, weight, kernel=2, stride=2, adj=adj) for adj in (0, 2))
    assert_array_equal(grown, np.pad(plain, [(0, 0), (0, 0), (0, 2), (0, 2)]))


def test_an_empty_range_of_integers_gives_no_rows():
    assert run(
        "UniformIntFill", np.int64([3, 2]), np.array(5, np.int32), np.array(4, np.int32), input_as_shape=1
    ).shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({"pad_t": 1}, [[4, 5], [7, 8]]),
        ({"stride": 2, "stride_h": 1, "stride_w": 1}, [[4]]),
        ({"kernels": [3, 3]}, [[8]]),
    ],
)
def test_a_partial_or_second_spelling_is_ignored_as_in_caffe2(arguments, wanted):
    with pytest.warns(UserWarning, match="spelling is ignored"):
        y = run("MaxPool", np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3), kernel=2, **arguments)
    assert y[0, 0].tolist() == wanted
