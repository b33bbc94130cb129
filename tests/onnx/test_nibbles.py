"""Weights of less than a byte, in each way that a file can hold them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import treadle as tr
from tests.onnx.building import model
from treadle._errors import FormatError
from treadle.onnx._arrays import ArrayReader
from treadle.onnx._nibbles import WIDTHS, stored_bytes

INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))
BLOCKED = "g () => (float[R, C] y) { y = DequantizeLinear<axis=0, block_size=16>(levels, scale, zero) }"
LEVELS = np.array([-8, 7, -1]).astype(INT4)


@pytest.mark.parametrize("storage", ["raw", "integers", "constant", "external"])
@pytest.mark.parametrize("shape", [(35, 3), (257, 129)])
@pytest.mark.parametrize(("dtype", "lowest"), [(INT4, -8), (UINT4, 0)])
def test_blocks_are_dequantized(dtype, lowest, shape, storage, tmp_path):
    random, blocks = np.random.default_rng(0), (-(-shape[0] // 16), shape[1])
    levels, zero = (random.integers(lowest, lowest + 16, size) for size in (shape, blocks))
    scale = random.random(blocks, np.float32)
    proto = model(BLOCKED, 21, scale=scale, zero=zero.astype(dtype), levels=levels.astype(dtype))
    tensor = proto.graph.initializer[-1]
    if storage == "integers":
        tensor.int32_data.extend(tensor.raw_data)
        tensor.ClearField("raw_data")
    elif storage == "constant":
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["levels"], value=tensor))
        proto.graph.initializer.pop()
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=storage == "external", size_threshold=0)
    block = np.arange(shape[0]) // 16
    expected = (levels - zero[block]).astype(np.float32) * scale[block]
    np.testing.assert_array_equal(tr.Runner(tmp_path / "m.onnx").run({})["y"], expected)


def test_a_sparse_weight_is_dequantized():
    proto = model("g (float s) => (float[4] y) { y = DequantizeLinear(w, s) }", 21)
    parts = numpy_helper.from_array(LEVELS, "w"), numpy_helper.from_array(np.array([0, 1, 3]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    assert tr.Runner(proto).run({"s": 2.0})["y"].tolist() == [-16, 14, 0, -2]


def branching(otherwise):
    text = f"""g (bool c, float s) => (float[3] y) {{ y = If(c) <
        then_branch = a () => (float[3] p) {{ p = DequantizeLinear(w, s) }},
        else_branch = b () => (float[3] q) {{ q = {otherwise} }}> }}"""
    return model(text, 21, w=LEVELS)


def test_a_subgraph_dequantizes_an_outer_weight():
    runner = tr.Runner(branching("DequantizeLinear(w, s)"))
    assert runner.run({"c": np.array(True), "s": 2.0})["y"].tolist() == [-16, 14, -2]


@pytest.mark.parametrize("count", range(9))
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_bits_are_packed_as_onnx_packs_them(dtype, count):
    array = np.random.default_rng(count).integers(0, 1 << WIDTHS[dtype], count, np.uint8).view(dtype)
    tensor = numpy_helper.from_array(array)
    assert stored_bytes(array).tobytes() == tensor.raw_data
    listed = helper.make_tensor("w", tensor.data_type, [count], array.astype(np.float32).tolist())
    for proto in tensor, listed:
        assert ArrayReader().dense(proto).astype(np.float32).tolist() == array.astype(np.float32).tolist()


def test_too_few_bytes_are_refused():
    proto = branching("DequantizeLinear(w, s)")
    proto.graph.initializer[0].raw_data = b"\0"
    with pytest.raises(FormatError, match=r"'w' does not hold int4\[3\]"):
        tr.Runner(proto)
