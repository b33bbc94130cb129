import pytest

import treadle as tr
from treadle.nn import functional


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_a_forward_pass_leaves_only_an_activation_and_its_slope(approximate):
    def loss(weights, x):
        return (functional.gelu(x @ weights[0], approximate=approximate) @ weights[1]).sum(1).max()

    with tr.settings(device="cpu"):
        steps = tr.explain(tr.grad(loss), [tr.ones((32, 256)), tr.ones((256, 32))], tr.ones((100, 32))).steps
    first = next(step for step in steps if step.kind == "gemm")
    assert first.bytes_written == 2 * 100 * 256 * 4
