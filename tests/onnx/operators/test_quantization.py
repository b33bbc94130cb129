import numpy as np
import pytest
from onnx import TensorProto

from tests.onnx.operators.nodes import Fixed, Node, between, each, each_refusal, floats, ints, normal


def unsigned(*shape):
    return between(0, 256, *shape, dtype=np.uint8)


def signed(*shape):
    return between(-64, 64, *shape, dtype=np.int8)


def scales(*shape):
    return np.abs(normal(*shape)) / 50 + np.float32(0.01)


INPUT, OUTPUT = (floats(0.02), np.uint8(121)), (floats(0.4), np.uint8(100))


@each(
    Node("QuantizeLinear", floats([-1e9, -2.5, 0.5, 1.5, 2.5, 1e9]), floats(1), np.int8(3), opset=10),
    Node("QuantizeLinear", normal(2, 3, 4), scales(4), unsigned(4), axis=-1, opset=13),
    Node("QuantizeLinear", normal(2, 7) * 999, scales(2, 3), block_size=3, output_dtype=TensorProto.INT16),
    Node("DequantizeLinear", between(-(2**30), 2**30, 5, dtype=np.int32), scales(5), axis=0),
    Node("DequantizeLinear", signed(7, 2), scales(2, 2), signed(2, 2), axis=0, block_size=4),
    Node("DequantizeLinear", unsigned(3, 2), Fixed([0.5], np.float32), Fixed([0], np.uint8)),
    Node("DynamicQuantizeLinear", normal(4, 9), outputs=3),
    Node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3),
    Node("MatMulInteger", unsigned(2, 3, 40), signed(40, 5), np.uint8(7), signed(5)),
    Node("QLinearMatMul", unsigned(3, 40), *INPUT, signed(40, 5), scales(5), signed(5), *OUTPUT),
    Node("ConvInteger", unsigned(1, 4, 6, 5), unsigned(6, 2, 3, 2), np.uint8(9), group=2, pads=[1, 0, 2, 1]),
    Node(
        "QLinearConv",
        *(unsigned(2, 3, 9), *INPUT, signed(4, 3, 3), scales(4), np.zeros(4, np.int8), *OUTPUT),
        between(-9999, 9999, 4, dtype=np.int32),
        auto_pad="SAME_UPPER",
        strides=[2],
    ),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime()


def test_zero_points_may_differ_by_row():
    a, b, rows = unsigned(3, 4), signed(4, 3), unsigned(3)
    Node("MatMulInteger", a, b, rows).check((a.astype(np.int32) - rows[:, None]) @ b)


@pytest.mark.parametrize("layout", [{"bits": 7}, {"radix": 5, "group_size": 27}], ids=str)
def test_packing_agrees_with_the_reference_and_can_be_undone(layout):
    codes = between(0, 5, 61, 2, dtype=np.uint8)
    node = Node("Pack", codes, axis=0, output_type=TensorProto.UINT32, opset=29, **layout)
    node.check_against_reference()
    Node("Unpack", *node.run(), ints(61), axis=0, opset=29, **layout).check(codes)


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        *[("q1_0", 128, 18), ("q2_0", 64, 18), ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22)],
        *[("q5_1", 32, 24), ("q8_0", 32, 34), ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110)],
        *[("q4_k", 256, 144), ("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292)],
        *[("iq4_nl", 32, 18), ("iq4_xs", 256, 136), ("tq2_0", 256, 66), ("mxfp4", 32, 17)],
    ],
)
def test_gguf_blocks_decode_as_in_the_reference(name, elements, size):
    node = Node("DequantizePacked", unsigned(3 * size), format=f"gguf:{name}", shape=[3, elements], opset=29)
    with np.errstate(all="ignore"):  # random bytes make some scales infinite
        node.check_against_reference()


@each_refusal(
    (Node("QuantizeLinear", normal(2, 3), scales(2)), r"have shape \(3,\)"),
    (Node("QuantizeLinear", normal(2, 7), scales(2, 2), block_size=3), r"have shape \(2, 3\)"),
    (Node("QuantizeLinear", normal(2), floats(1), np.int8(0), output_dtype=2), "zero point is int8"),
    (Node("QuantizeLinear", normal(2), floats(1), output_dtype=TensorProto.STRING), "not string"),
    (Node("Pack", unsigned(4), bits=3, radix=3, opset=29), "give either bits"),
    (Node("Unpack", unsigned(4), ints(3), bits=2, opset=29), "3 codes take 1 words"),
    (Node("DequantizePacked", unsigned(50), format="gguf:iq1_s", shape=[256], opset=29), "not supported"),
    (Node("DequantizePacked", unsigned(17), format="gguf:q4_0", shape=[32], opset=29), "takes 18"),
)
def test_refuses(node, message):
    node.check_refused(message)
