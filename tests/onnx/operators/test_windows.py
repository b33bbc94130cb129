"""Convolution and pooling, beyond ONNX's node cases."""

import itertools

import numpy as np
import pytest

import treadle as tr
from tests.onnx.operators.nodes import Node, between, each, each_refusal, floats, ints, normal

IMAGE = normal(2, 4, 7, 6)
BOXES = floats([[0, 0, 5, 6], [1.2, 2.6, 3.5, 4.1], [-4, 3, 12, 19], [4, 4, 4, 4], [20, 20, 25, 25]])
OWNERS = ints([0, 1, 1, 0, 1])
AUTO_PADS = ("SAME_UPPER", "SAME_LOWER", "VALID")


@each(
    Node("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, pads=[2, 0, 1, 3], dilations=[2, 1], opset=7),
    Node("Conv", normal(1, 2, 5, 4, 3), normal(3, 2, 2, 2, 2), auto_pad="SAME_LOWER", strides=[2, 1, 3]),
    Node("Conv", normal(0, 4, 9), normal(3, 4, 2)),
    Node("ConvTranspose", IMAGE, normal(4, 3, 3, 2), normal(6), group=2, strides=[2, 3], pads=[1, 0, 2, 1]),
    Node("Col2Im", normal(2, 12, 8), ints([5, 4]), ints([2, 3]), pads=[1, 0, 2, 0], strides=[2, 1]),
    Node("MaxPool", IMAGE, kernel_shape=[2, 3], pads=[1, 0, 0, 2], strides=[2, 2], outputs=2, opset=8),
    Node("MaxPool", normal(2, 2, 4, 5, 3), kernel_shape=[2, 3, 2], storage_order=1, outputs=2),
    Node("MaxPool", between(-128, 0, 1, 2, 5, 5, dtype=np.int8), kernel_shape=[3, 3], pads=[1] * 4),
    Node("AveragePool", IMAGE, kernel_shape=[3, 2], pads=[2, 0, 1, 1], opset=7),
    Node("LpPool", IMAGE, kernel_shape=[2, 2], p=3, strides=[2, 2], ceil_mode=1),
    Node("MaxPool", IMAGE, kernel_shape=[8, 4], strides=[3, 3]),
    *(
        Node("AveragePool", IMAGE, kernel_shape=[9, 4], strides=[3, 3], count_include_pad=n, opset=11)
        for n in (0, 1)
    ),
    Node("GlobalLpPool", IMAGE, p=3, opset=7),
    Node("GlobalMaxPool", normal(2, 3, 5)),
    Node(
        "MaxUnpool", normal(1, 2, 2), ints([[[1, 3], [5, 9]]]), ints([1, 2, 5]), kernel_shape=[2], strides=[2]
    ),
    Node("MaxRoiPool", IMAGE, floats(np.c_[OWNERS, BOXES]), pooled_shape=[2, 3]),
    Node("MaxRoiPool", IMAGE, floats(np.c_[OWNERS, BOXES]), pooled_shape=[3, 2], spatial_scale=0.5),
    Node("RoiAlign", IMAGE, BOXES, OWNERS, output_height=2, output_width=3, opset=10),
    Node("RoiAlign", IMAGE, BOXES, OWNERS, output_height=3, spatial_scale=0.5),
    Node("RoiAlign", IMAGE, BOXES, OWNERS, output_width=2, sampling_ratio=2, mode="max"),
    Node("RoiAlign", IMAGE, BOXES[:0], OWNERS[:0], output_width=2),
)
def test_matches_onnxruntime(node):
    node.check_against_onnxruntime(1e-4)


@pytest.mark.parametrize("auto_pad", AUTO_PADS)
def test_automatic_padding(auto_pad):
    with tr.settings(device="reference"):
        for kernel, stride in itertools.product((1, 2, 3, 4), (1, 2, 3)):
            window = {"kernel_shape": [kernel, 3], "strides": [stride, 2], "auto_pad": auto_pad}
            Node("Conv", IMAGE, normal(2, 4, kernel, 3), **window).check_against_onnxruntime(1e-4)
            if kernel >= stride:  # onnxruntime fails or strays where the padding would be negative
                Node("ConvTranspose", IMAGE, normal(4, 2, kernel, 3), **window).check_against_onnxruntime(
                    1e-4
                )
                Node("MaxPool", IMAGE, outputs=2, **window).check_against_onnxruntime()
                Node("AveragePool", IMAGE, count_include_pad=1, **window).check_against_onnxruntime()


def test_overhanging_windows():
    with tr.settings(device="reference"):
        for kernel, stride, before, after in itertools.product((2, 3), (2, 3, 4), (0, 1), (0, 1)):
            window = {"kernel_shape": [kernel, 2], "strides": [stride, 2], "pads": [before, 0, after, 1]}
            Node("MaxPool", IMAGE, ceil_mode=1, dilations=[1, 2], **window).check_against_onnxruntime()
            for counted in (0, 1):
                node = Node("AveragePool", IMAGE, ceil_mode=1, count_include_pad=counted, **window)
                node.check_against_onnxruntime()


def test_output_shape_decides_the_padding():
    with tr.settings(device="reference"):
        for height, auto_pad in itertools.product(range(12, 17), ("NOTSET", "SAME_UPPER", "SAME_LOWER")):
            options = {"strides": [2, 1], "output_shape": [height, 7], "auto_pad": auto_pad}
            Node("ConvTranspose", IMAGE, normal(4, 2, 3, 3), **options).check_against_onnxruntime(1e-4)


def test_deformable_convolution():
    inputs = IMAGE, normal(6, 2, 3, 2), normal(2, 24, 4, 5) * 2, normal(6), normal(2, 12, 4, 5)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    Node("DeformConv", *inputs, group=2, offset_group=2, opset=22, **window).check_against_onnxruntime(1e-4)


def test_whole_offsets_shift_a_convolution_of_any_rank():
    x, weight = normal(1, 2, 4, 5, 6), normal(3, 2, 2, 1, 3)
    offsets = np.zeros((1, 6, 3, 3, 5, 4), np.float32)
    offsets[:, :, 2] = 1
    shifted = np.pad(x[..., 1:], [(0, 0)] * 4 + [(0, 1)])
    (expected,) = Node("Conv", shifted, weight).run()
    Node("DeformConv", x, weight, offsets.reshape(1, 18, 3, 5, 4)).check(expected, tolerance=1e-4)


@each_refusal(
    (Node("Conv", IMAGE, normal(2, 3, 1, 1)), "expected 3 channels, got 4"),
    (Node("Conv", IMAGE, normal(2, 4, 3)), "kernel of"),
    (Node("Conv", IMAGE, normal(2, 4, 3, 3), pads=[1, 1]), "2 beginnings"),
    (Node("ConvTranspose", IMAGE, normal(2, 4, 3, 3)), "expected 2 channels"),
    (Node("LpPool", IMAGE, kernel_shape=[2, 2], p=0), "p must be positive"),
    (Node("MaxPool", IMAGE, kernel_shape=[2, 2], auto_pad="SAME"), "auto_pad"),
    (Node("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "at least 1"),
    (Node("MaxPool", IMAGE, kernel_shape=[9, 2], strides=[2, 2]), "does not fit"),
    (Node("MaxUnpool", normal(1, 1, 1), ints([[[2]]]), kernel_shape=[2]), "index 2 "),
    (Node("Col2Im", normal(1, 4, 3), ints([3, 3]), ints([2, 2])), r"channels \* 4, 4"),
    (Node("RoiAlign", IMAGE, BOXES, OWNERS * 2), "index 2 "),
    (Node("DeformConv", IMAGE, normal(2, 4, 1, 1), normal(2, 2, 3, 3)), "offset must have shape"),
)
def test_refusals(node, message):
    node.check_refused(message)


@pytest.mark.parametrize("opset", [18, 19])
def test_an_average_over_a_window_larger_than_the_input_agrees_with_onnxruntime(opset):
    options = {"kernel_shape": [6], "strides": [3], "pads": [1, 0], "count_include_pad": 1}
    Node("AveragePool", normal(1, 2, 4), opset=opset, **options).check_against_onnxruntime()


@pytest.mark.parametrize(
    ("operator", "attributes", "wanted"),
    [
        ("GlobalMaxPool", {}, [0, 0, 1, 0]),
        ("LpPool", {"kernel_shape": [2], "strides": [2]}, [0, 0, 0.5**0.5, 0.5**0.5]),
    ],
)
def test_gradients_of_pools_at_ties_and_zeros(operator, attributes, wanted):
    x = np.float32([[[0, 0, 2, 2]]])
    module = tr.onnx.load(Node(operator, x, **attributes).model)
    np.testing.assert_allclose(tr.grad(lambda x: module(x).sum())(tr.asarray(x))[0, 0], wanted, rtol=1e-6)
