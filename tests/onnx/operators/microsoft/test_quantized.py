"""Signed weights keep to 7 bits, since onnxruntime saturates beyond them on some processors."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.onnx.operators.nodes import Fixed, between, each, each_refusal, floats, ints, microsoft, normal


def unsigned(*shape):
    return between(0, 256, *shape, dtype=np.uint8)


def signed(*shape):
    return between(-64, 64, *shape, dtype=np.int8)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 200 + 0.002, np.float32)


def levels(scale, zero_point, dtype=np.uint8):
    return Fixed(scale, np.float32), None if zero_point is None else Fixed(zero_point, dtype)


def blocked(bits, depth, block_size, zero_points=None, *more, dtype=np.float32):
    blocks = -(-depth // block_size)
    zero_points = {"packed": unsigned(5, -(-blocks * bits // 8)), "float": normal(5, blocks) + 8, None: None}[
        zero_points
    ]
    weights = (
        unsigned(5, blocks, block_size * bits // 8),
        scales(5 * blocks).astype(dtype),
        zero_points,
        *more,
    )
    weights = [None if x is None else Fixed(x) for x in weights]
    return microsoft(
        "MatMulNBits",
        normal(2, 3, depth, dtype=dtype),
        *weights,
        K=depth,
        N=5,
        bits=bits,
        block_size=block_size,
    )


@each(
    *[blocked(bits, 48, 16, kind) for bits in (2, 4, 8) for kind in (None, "packed")],
    blocked(4, 70, 32, "packed", None, normal(5)),
    blocked(4, 64, 32, "float"),
    blocked(8, 100, 128),
    blocked(4, 48, 16, None, between(0, 3, 48, dtype=np.int32)),
    *[
        microsoft(
            "GatherBlockQuantized",
            Fixed(unsigned(6, 6 * bits)),
            ints([[0, -1], [5, 2]]),
            Fixed(scales(6, 3)),
            zero_points,
            bits=bits,
            block_size=16,
        )
        for bits in (2, 4, 8)
        for zero_points in (None, Fixed(unsigned(6, -(-3 * bits // 8))))
    ],
    microsoft(
        "GatherBlockQuantized",
        unsigned(4, 2, 12),
        ints([3, 4, -5]),
        scales(4, 2, 2),
        block_size=16,
        quantize_axis=-1,
    ),
)
def test_blocked_weights_agree(node):
    node.check_against_onnxruntime(1e-4)


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize("with_zero_points", [False, True])
@pytest.mark.parametrize(("gathered", "quantized"), [(0, 1), (2, 1), (1, 1)])
def test_tables_of_4_bits_agree(kind, with_zero_points, gathered, quantized):
    dtype, low = helper.tensor_dtype_to_np_dtype(kind), -8 * (kind == TensorProto.INT4)
    data, zero_points = (Fixed(between(low, low + 16, 3, size, 5, dtype=dtype)) for size in (37, 3))
    inputs = data, ints([[2, -1], [0, 1]]), Fixed(scales(3, 3, 5)), zero_points if with_zero_points else None
    node = microsoft(
        "GatherBlockQuantized", *inputs, block_size=16, gather_axis=gathered, quantize_axis=quantized
    )
    node.check_against_onnxruntime()


def test_zero_points_count_beside_group_indices():
    """onnxruntime drops them there."""
    blocked(4, 48, 16, "packed", np.arange(48, dtype=np.int32) // 16).check(
        *blocked(4, 48, 16, "packed").run()
    )


def test_blocked_weights_of_half_precision_agree():
    blocked(4, 64, 32, "packed", dtype=np.float16).check_against_onnxruntime(1e-2)


A, A_LEVELS, Y_LEVELS = unsigned(2, 3, 8), levels(0.0213, 120), levels(0.0371, 100)
IDS = between(0, 5, 2, 3, dtype=np.int32)


@each(
    microsoft("DynamicQuantizeMatMul", normal(2, 3, 8), signed(8, 5), floats(0.1)),
    microsoft("DynamicQuantizeMatMul", normal(3, 8), unsigned(8, 5), scales(5), unsigned(5), normal(5)),
    microsoft("MatMulIntegerToFloat", A, signed(8, 5), floats([0.1]), floats([0.2])),
    microsoft(
        "MatMulIntegerToFloat", A, signed(8, 5), floats(0.1), scales(5), np.uint8(3), signed(5), normal(5)
    ),
    microsoft("QGemm", A[0], *A_LEVELS, signed(8, 5), *levels(0.01, 0, np.int8), alpha=0.5),
    microsoft(
        "QGemm",
        A[0].T,
        *A_LEVELS,
        signed(5, 8),
        scales(5),
        signed(5),
        between(-900, 900, 5, dtype=np.int32),
        *Y_LEVELS,
        transA=1,
        transB=1,
    ),
    microsoft("QAttention", A, signed(8, 24), normal(24), floats(0.002), floats(0.01), num_heads=2),
    microsoft(
        "QAttention",
        A,
        signed(8, 24),
        normal(24),
        floats(0.01),
        scales(24),
        np.array([7, 6], np.int32),
        np.uint8(128),
        signed(24),
        normal(2, 2, 2, 4, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    microsoft(
        "QEmbedLayerNormalization",
        IDS,
        IDS % 2,
        unsigned(5, 8),
        unsigned(4, 8),
        unsigned(2, 8),
        *A[0, :2],
        IDS % 2,
        *scales(5),
        *unsigned(5),
        outputs=2,
    ),
)
def test_products_agree(node):
    node.check_against_onnxruntime(1e-4)


def test_products_never_saturate():
    a, b = np.full((2, 64), 255, np.uint8), np.tile(np.array([127, -128], np.int8), (64, 1))
    microsoft("MatMulIntegerToFloat", a, b, floats(1), floats(1)).check(
        floats(a.astype(int) @ b), tolerance=0
    )


def lstm(directions, columns, *optional, **attributes):
    weights = signed(directions, 5, 12), signed(directions, 3, 12)
    optional = *optional, *[None] * (5 - len(optional))
    quantization = scales(directions, *columns), np.zeros((directions, *columns), np.int8)
    return microsoft(
        "DynamicQuantizeLSTM",
        normal(4, 2, 5),
        *weights,
        *optional,
        *quantization * 2,
        hidden_size=3,
        outputs=3,
        **attributes,
    )


@each(
    lstm(1, ()),
    lstm(1, (12,), normal(1, 24), None, *normal(2, 1, 2, 3), normal(1, 9), direction="reverse"),
    lstm(2, (12,), normal(2, 24), direction="bidirectional", input_forget=1, clip=0.8),
)
def test_lstms_agree(node):
    node.check_against_onnxruntime(1e-4)


def test_padding_counts_as_zeros_in_the_range_of_an_lstm():
    node = lstm(1, (), normal(1, 24), np.array([4, 2], np.int32))
    padded = node.run()
    node.feeds["x0"][2:, 1] = 0
    node.check(*padded, tolerance=0)
    node.check_against_onnxruntime(2e-3)


IMAGE = unsigned(2, 3, 5, 7)


@each(
    *[
        microsoft(name, A, *A_LEVELS, unsigned(8), *levels(0.0117, 7), *Y_LEVELS)
        for name in ("QLinearAdd", "QLinearMul")
    ],
    microsoft(
        "QLinearAdd",
        signed(3, 8),
        *levels(0.0213, -5, np.int8),
        signed(8),
        *levels(0.0117, 0, np.int8),
        *levels(0.0071, 3, np.int8),
    ),
    microsoft("QLinearLeakyRelu", A, *A_LEVELS, *Y_LEVELS, alpha=0.2),
    microsoft("QLinearSigmoid", signed(3, 8), *levels(0.05, None), *levels(1 / 256, -128, np.int8)),
    microsoft("QLinearConcat", *Y_LEVELS, A, *A_LEVELS, A[:, :2], *Y_LEVELS, axis=-2),
    microsoft("QLinearWhere", normal(2, 3, 8) > 0, A, *A_LEVELS, A[::-1], *levels(0.0117, 7), *Y_LEVELS),
    *[microsoft("QLinearGlobalAveragePool", IMAGE, *A_LEVELS, *Y_LEVELS, channels_last=n) for n in (0, 1)],
    *[
        microsoft("QLinearAveragePool", IMAGE, *A_LEVELS, *Y_LEVELS, kernel_shape=[2, 2], **attributes)
        for attributes in [
            {"channels_last": 1},
            {"pads": [1, 0, 1, 1], "count_include_pad": 1},
            {"strides": [2, 2], "ceil_mode": 1},
            {"auto_pad": "SAME_UPPER"},
        ]
    ],
    microsoft("QuantizeLinear", normal(3, 8), scales(8), between(0, 999, 8, dtype=np.uint16), axis=1),
    microsoft("DequantizeLinear", A, *A_LEVELS),
)
def test_the_qlinear_family_agrees(node):
    node.check_against_onnxruntime()


def test_zero_points_that_are_left_out_are_zero():
    def product(zero):
        return microsoft("QLinearMul", A, *levels(0.02, zero), A, *levels(0.01, zero), *levels(0.07, zero))

    product(None).check(*product(0).run())


@pytest.mark.parametrize("opset", [12, 13])
def test_softmax_follows_the_opset_that_it_names(opset):
    node = microsoft("QLinearSoftmax", A, *A_LEVELS, *levels(1 / 256, 0), axis=1)
    node.model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    node.check_against_onnxruntime()


@each_refusal(
    (blocked(3, 48, 16), "bits=3 of com.microsoft.MatMulNBits"),
    (
        microsoft("MatMulNBits", normal(2, 32), unsigned(5, 1, 8), scales(5), K=32, N=5, block_size=32),
        "B must hold 5 rows of 16",
    ),
    (
        microsoft("GatherBlockQuantized", unsigned(4, 8), ints([0]), scales(4, 1), gather_axis=1),
        "gathered on another",
    ),
    (microsoft("QLinearConcat", *Y_LEVELS, A, axis=0), "each part takes"),
)
def test_misfits_are_refused(node, message):
    node.check_refused(message)
