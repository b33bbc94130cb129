"""float16 overflows only where a result does, and not on the way to it."""

import numpy as np
import pytest

from tests.onnx.operators.nodes import Node


def full(value, *shape):
    return np.full(shape, value, np.float16)


LARGE, IMAGE, FILTER = full(60000, 1, 2, 4, 4), full(200, 1, 2, 4, 4), full(200, 2, 2, 1, 1)
BIAS = full(-60000, 2)
CASES = [
    ("Sum", [LARGE, LARGE, -LARGE], {}),
    ("Mean", [LARGE, LARGE, LARGE], {}),
    ("Einsum", [full(300, 3, 2), full(300, 2, 9), full(1 / 64, 9)], {"equation": "ij,jk,k->ik"}),
    ("Gemm", [full(300, 3, 2), full(300, 2, 2)], {"alpha": 0.125}),
    ("Gemm", [full(200, 3, 2), full(200, 2, 2), BIAS], {"beta": 2.0}),
    ("Conv", [IMAGE, FILTER, BIAS], {}),
    ("ConvTranspose", [IMAGE, FILTER, BIAS], {}),
    ("DeformConv", [IMAGE, FILTER, full(0, 1, 2, 4, 4), BIAS], {}),
    ("CausalConvWithState", [IMAGE[0], full(200, 4, 1, 2), full(-60000, 4)], {"opset": 27}),
    ("Attention", [full(300, 1, 2, 4, 8)] * 3, {"opset": 23}),
    ("Attention", [full(300, 1, 2, 4, 8)] * 3, {"opset": 23, "softcap": 1e6}),
    ("AveragePool", [LARGE], {"kernel_shape": [3, 3]}),
    ("GlobalAveragePool", [LARGE], {}),
    ("LpPool", [IMAGE], {"kernel_shape": [3, 3]}),
    ("GlobalLpPool", [IMAGE], {}),
    ("ReduceMean", [LARGE], {}),
    ("ReduceL2", [IMAGE], {}),
    ("ReduceLogSum", [LARGE], {}),
    ("ReduceLogSumExp", [IMAGE], {}),
    ("ReduceProd", [np.float16([1000, 1000, 1 / 1024])], {}),
    ("LpNormalization", [LARGE], {}),
    ("LRN", [LARGE], {"size": 3}),
    ("MeanVarianceNormalization", [np.float16([-300, 300]).reshape(2, 1, 1, 1)], {}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_only_the_result_is_rounded(name, inputs, attributes):
    (wanted,) = Node(name, *(x.astype(np.float64) for x in inputs), **attributes).run()
    Node(name, *inputs, **attributes).check(wanted.astype(np.float16), tolerance=1e-3)
