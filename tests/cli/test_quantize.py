from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle as tr

COMMAND = ["quantize", "model.onnx", "--runs", "1"]


@pytest.fixture
def x(write_model, tmp_path):
    """model.onnx, and a folder of its inputs. Gives the first."""
    random = np.random.default_rng(0)
    weight, batches = (random.standard_normal(shape, np.float32) for shape in [(64, 64), (2, 3, 64)])
    write_model("g (float[batch, 64] x) => (float[batch, 64] y) { y = MatMul(x, w) }", w=weight)
    (tmp_path / "samples").mkdir()
    for number, batch in enumerate(batches):
        np.savez(tmp_path / f"samples/{number}.npz", x=batch)
    return batches[0]


@pytest.mark.parametrize(
    ("arguments", "operator"),
    [
        (["samples/0.npz"], "MatMulInteger"),
        (["samples/0.npz", "--weights", "int4"], "DequantizeLinear"),
        (["--calibration", "samples"], "QuantizeLinear"),
        (["--calibration", "samples/0.npz", "--calibration", "samples/1.npz"], "QuantizeLinear"),
    ],
)
def test_it_reports_the_true_sizes_and_errors(treadle, x, arguments, operator):
    report = treadle(*COMMAND, *arguments, "-o", "small.onnx", "--json").json
    assert operator in [node.op_type for node in onnx.load("small.onnx").graph.node]
    paths = {"original": Path("model.onnx"), "quantized": Path("small.onnx")}
    assert all(report[name]["bytes"] == path.stat().st_size for name, path in paths.items())
    expected, got = (tr.Runner(path).run({"x": x})["y"] for path in paths.values())
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    assert report["outputs"]["y"]["relative_error"] == pytest.approx(error, rel=1e-4)


def test_it_says_when_the_inputs_were_made_up(treadle, x):
    outcome = treadle(*COMMAND, "-o", "small.onnx")
    assert outcome.code == 0
    assert all(text in outcome.out for text in ("size MB", "median ms", "relative error", "made up"))


@pytest.mark.parametrize("target", ["model.onnx", "samples/0.npz", "samples/1.npz"])
def test_it_spares_what_it_reads(treadle, x, target):
    before = Path(target).read_bytes()
    outcome = treadle(*COMMAND, "samples/0.npz", "--calibration", "samples", "-o", target)
    assert (outcome.code, Path(target).read_bytes()) == (2, before)
    assert "would replace" in outcome.err


@pytest.mark.parametrize("arguments", [["--calibration", "."], ["--calibration", "none.npz"], ["wrong.npy"]])
def test_bad_inputs_write_nothing(treadle, x, arguments):
    np.save("wrong.npy", x.T)
    assert treadle(*COMMAND, *arguments, "-o", "small.onnx").code == 2
    assert not Path("small.onnx").exists()
