"""The floats of 4 to 8 bits and the integers of 2 and 4, against ml_dtypes and ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.onnx.operators.nodes import Fixed, Node, each, floats, ints, normal
from treadle.onnx._nibbles import WIDTHS
from treadle.onnx._values import NARROW

POWERS = np.dtype(ml_dtypes.float8_e8m0fnu)
FLOATS = sorted((x for x in NARROW - {POWERS} if "float" in x.name), key=str)
INTEGERS = sorted((x for x in NARROW if "int" in x.name), key=str)
E4M3, E5M2, INT4 = map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4))


def every(dtype):
    return np.arange(1 << WIDTHS.get(dtype, 8), dtype=np.uint8).view(dtype)


def cast(x, dtype, operator="Cast", **attributes):
    [y] = Node(operator, x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), opset=26, **attributes).run()
    assert y.dtype == dtype
    return y


def assert_same(got, want):
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


def near_every_tie(dtype):
    values = np.unique(every(dtype).astype(np.float32))
    values = values[np.isfinite(values)]
    beyond = values[-1] * floats([1.02, 1.04, 1.07, 1.1, 1.2, 1.5])
    ties = np.concatenate([values, values[1:] / 2 + values[:-1] / 2, beyond, floats([-0.0, np.inf, -np.inf])])
    return np.concatenate([ties, np.nextafter(ties, floats(np.inf)), np.nextafter(ties, floats(-np.inf))])


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, POWERS], ids=str)
def test_every_value_is_widened_exactly(dtype):
    for x in every(dtype), Fixed(every(dtype)):
        assert_same(cast(x, np.float32), every(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_to_even_and_saturate_if_asked(dtype):
    x, largest = near_every_tie(dtype), float(ml_dtypes.finfo(dtype).max)
    x = x if dtype in WIDTHS else np.append(x, floats([np.nan, -np.nan]))
    assert_same(cast(x, dtype, saturate=0), x.astype(dtype))
    assert_same(cast(x, dtype), x.clip(-largest, largest).astype(dtype))


def test_a_float64_is_rounded_once():
    assert_same(cast(np.array([1.0625 + 1e-12, 1.0625]), E4M3), floats([1.125, 1]))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(mode):
    x = floats([2.0**-126, 1e-10, 0.75, 1, 1.49, 1.5, 3, 1e30, 2.0**127])
    for saturate in 0, 1:
        assert_same(
            cast(x, POWERS, round_mode=mode, saturate=saturate), numpy_helper.to_float8e8m0(x, True, mode)
        )
    beyond = floats([0, 1e-44, 3e38, np.inf, np.nan])
    assert cast(beyond, POWERS, round_mode=mode).view(np.uint8).tolist() == [0, 0, 254, 254, 255]
    assert cast(beyond, POWERS, round_mode=mode, saturate=0).view(np.uint8).tolist() == [255] * 5


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_cast_keeps_the_lowest_bits_and_a_quantization_saturates(dtype):
    x, limits = floats([-300, -9, -2.5, -0.7, 0.5, 1.5, 7, 17]), ml_dtypes.iinfo(dtype)
    assert_same(cast(x, dtype), x.round().astype(np.int64).astype(dtype))
    [y] = Node("QuantizeLinear", x, floats(1), Fixed(np.ones((), dtype)), opset=25).run()
    assert_same(y, (x.round() + 1).clip(limits.min, limits.max))


def test_bits_are_read_as_another_type():
    for source, target in (INT4, ml_dtypes.float4_e2m1fn), (np.dtype(ml_dtypes.uint4), INT4), (E4M3, np.int8):
        assert_same(cast(every(source), target, "BitCast"), every(source).view(target))


def scaled(x, dtype):
    return x.astype(dtype), floats(0.25), np.zeros((), dtype)


@each(
    Node("Transpose", every(INT4).reshape(2, 8)),
    Node("Pad", every(E4M3)[:100], ints([1, 2]), Fixed(floats(3), E4M3)),
    Node("IsNaN", every(E4M3)),
    Node("IsInf", every(E5M2), detect_negative=0),
    Node("ConstantOfShape", ints([3]), value=numpy_helper.from_array(floats([-2]).astype(INT4))),
    Node("QuantizeLinear", normal(4, 6), abs(normal(4, 2)), np.zeros((4, 2), E5M2), block_size=3),
    Node("DequantizeLinear", normal(4, 6).astype(E4M3), normal(6)),
)
def test_agrees_with_the_reference(node):
    node.check_against_reference()


def test_float8_is_multiplied():
    a, b = normal(3, 5).astype(E4M3), normal(5, 2).astype(E5M2)
    node = Node("QLinearMatMul", *scaled(a, E4M3), *scaled(b, E5M2), *scaled(a, E4M3)[1:])
    node.check((a.astype(np.float32) @ b.astype(np.float32) / 4).astype(E4M3))
