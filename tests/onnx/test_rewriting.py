import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from treadle.onnx._export import files


@pytest.mark.parametrize("limit", ["1MB", "1GB"])
@pytest.mark.parametrize("external", [False, True])
def test_an_export_may_replace_a_model_that_is_loaded(tmp_path, monkeypatch, external, limit):
    if external:
        monkeypatch.setattr(files, "MOST_INLINE_BYTES", 0)
    path, rows, runners = tmp_path / "model.onnx", np.array([1, 2999]), []
    tables = [np.arange(3000 * 500, dtype="f").reshape(3000, 500) + number for number in range(3)]
    for table in map(tr.asarray, tables):
        tr.onnx.export(lambda x, table=table: table[x], (rows,), path, input_names=["x"], output_names=["y"])
        with tr.settings(memory_limit=limit):
            runners.append(tr.Runner(path))
    for runner, table in zip(runners, tables, strict=True):
        assert_array_equal(runner.run({"x": rows})["y"], table[rows])
    del runner, runners
    gc.collect()
    assert sorted(x.name for x in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"][: 1 + external]
