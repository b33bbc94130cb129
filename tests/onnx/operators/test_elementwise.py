import numpy as np
import pytest
from onnx import TensorProto

import treadle as tr
from tests.onnx.operators.nodes import Fixed, Node, between, each, each_refusal, floats, ints, normal

SPECIAL = floats([-np.inf, -2.5, -0.0, 0.0, 0.5, 3, np.inf, np.nan])
DIVIDENDS, DIVISORS = ints([[-7], [7], [0], [-(2**62) - 1]]), ints([-3, -1, 2, 7])


@each(
    Node("Div", DIVIDENDS, DIVISORS),
    Node("Div", between(0, 256, 9, dtype=np.uint8), np.uint8(7)),
    Node("Mod", DIVIDENDS, DIVISORS),
    Node("Mod", DIVIDENDS[:3].astype(np.int32), DIVISORS.astype(np.int32), fmod=1),
    Node("Add", normal(0, 3), normal(3), opset=7),
    Node("Pow", SPECIAL, Fixed(2, np.int64)),
    Node("Pow", SPECIAL, Fixed(3, np.float32)),
    Node("Pow", SPECIAL, Fixed([[2]], np.float32)),
    Node("Pow", between(-9, 9, 5, dtype=np.int32), Fixed(3, np.float32)),
    Node("Pow", between(0, 99, 5), floats(0.5)),
    Node("Pow", np.abs(normal(5)), normal(5, dtype=np.float64)),
    Node("Clip", SPECIAL, opset=7, min=-1.0, max=1.0),
    Node("Clip", normal(5), None, floats(0.1), opset=11),
    Node("Clip", between(-9, 9, 5), ints(4), ints(-4)),
    Node("Max", normal(2, 1), SPECIAL, normal(1)),
    Node("Mean", normal(2, 1), normal(3), normal(1), opset=8),
    Node("IsInf", SPECIAL, detect_negative=0, detect_positive=0),
    Node("Cast", SPECIAL, to=TensorProto.BOOL),
    Node("Cast", floats([-1.9, 1.9, 100.5]), to=TensorProto.INT8, opset=9),
    Node("Cast", ints([-1, 200, 300]), to=TensorProto.INT8),
    Node("Round", floats([-2.5, -0.5, 0.5, 1.5])),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime()


def test_a_constant_exponent_of_one_half_keeps_the_special_cases_of_pow():
    (y,) = Node("Pow", SPECIAL, Fixed(0.5, np.float32)).run()
    np.testing.assert_array_equal(y, floats([np.inf, np.nan, 0, 0, 0.5**0.5, 3**0.5, np.inf, np.nan]))
    assert not np.signbit(y[2])


@pytest.mark.parametrize("exponent", [2, 3])
def test_small_powers_have_gradients(exponent):
    module = tr.onnx.load(Node("Pow", floats([-2, 0, 3]), Fixed(exponent, np.int64)).model)
    gradient = tr.grad(lambda x: module(x).sum())(tr.asarray([-2.0, 0.0, 3.0]))
    assert gradient.tolist() == [exponent * x ** (exponent - 1) for x in (-2, 0, 3)]


def test_an_integer_quotient_that_overflows_does_not_trap():
    Node("Div", ints([5, -(2**63)]), ints([1, -1])).check(ints([5, -(2**63)]))


@each_refusal(
    (Node("Div", ints([5, 6]), ints([1, 0])), "divided by zero"),
    (Node("Div", ints([5, 6]), Fixed([1, 0], np.int64)), "divided by zero"),
    (Node("Mod", ints([5, 6]), ints(0)), "divided by zero"),
    (Node("Add", normal(2), normal(3)), "do not broadcast"),
    (Node("Mod", ints(1), ints(1), fmod=2), "fmod must be one of"),
    (Node("BitShift", np.uint8(1), np.uint8(1), direction="UP"), "direction must be one of"),
    (Node("Clip", normal(2), normal(2)), "min must be one value"),
    (Node("Cast", normal(2), to=TensorProto.COMPLEX64), "complex64"),
    (Node("Cast", normal(2), to=999), "999"),
    (Node("BitCast", normal(2), to=TensorProto.INT64, opset=26), "another width"),
)
def test_refuses(node, message):
    node.check_refused(message)
