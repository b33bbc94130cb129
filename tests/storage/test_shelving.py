import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import treadle as tr
from treadle._storage import memory, reading

WEIGHT = np.random.default_rng(0).standard_normal((301, 257), np.float32)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("writable", [False, True])
def test_a_large_models_weights_wait_in_a_file_of_their_own_if_there_can_be_one(
    tmp_path, monkeypatch, external, writable
):
    monkeypatch.setattr(reading, "SHELVE_FROM", WEIGHT.nbytes)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    nodes, weights = [helper.make_node("MatMul", ["x", "w"], ["y"])], [numpy_helper.from_array(WEIGHT, "w")]
    model = helper.make_model(helper.make_graph(nodes, "product", [x], [y], weights))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="weights")
    before = tr.stats().bytes_spilled
    with tr.settings(spill_dir=tmp_path / ("spill" if writable else "m.onnx/spill")):
        runner = tr.Runner(tmp_path / "m.onnx")
    assert (tr.stats().bytes_spilled - before >= WEIGHT.nbytes) == writable
    for path in filter(lambda path: path.is_file(), tmp_path.iterdir()):
        path.write_bytes(b"")
    np.testing.assert_array_equal(runner.run({"x": np.eye(301, dtype="f")})["y"], WEIGHT)


def test_growing_sizes_leave_no_trail_of_idle_blocks(monkeypatch):
    monkeypatch.setattr(memory, "STALE_SECONDS", -1)
    memory._idle.clear()
    for power in range(18, 24):
        memory.allocate(1 << power)
    assert [block.size for block, _ in memory._idle] == [1 << 23]
