import sys

import numpy as np
import onnx
import pytest

from treadle import _settings
from treadle.cli._check import relative_error
from treadle.onnx._operators import registry


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_a_sound_model_passes(treadle, network, tmp_path, oracle):
    (tmp_path / "apart").mkdir()
    onnx.save(onnx.load("model.onnx"), "apart/model.onnx", save_as_external_data=True, size_threshold=0)
    outcome = treadle("check", "apart/model.onnx", "--against", oracle, "--json")
    assert (outcome.code, outcome.json["passed"], outcome.json["first_divergence"]) == (0, True, None)


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_the_first_node_to_diverge_is_named(treadle, network, monkeypatch, oracle):
    def faulty_relu(x):
        return x * (x > 0) * (1 if _settings.current().device == "reference" else 1.01)

    monkeypatch.setitem(registry.OPERATORS, "Relu", [])
    registry.operator("Relu")(faulty_relu)
    arguments = "check", "model.onnx", "inputs.npz", "--against", oracle
    outcome = treadle(*arguments, "--json")
    assert outcome.code == 1
    expected = {
        "node": "rectify",
        "operator": "Relu",
        "value": "hidden",
        "relative_error": pytest.approx(0.01, 1e-3),
    }
    assert outcome.json["first_divergence"] == expected
    assert "node 'rectify' (Relu)" in treadle(*arguments).out
    assert treadle(*arguments, "--tolerance", "0.02").code == 0


def test_the_first_node_to_give_nan_is_named(treadle, write_model):
    write_model("g (float[9] x) => (float[9] y) { a = Neg(x) [root] b = Sqrt(a) y = Add(b, x) }")
    outcome = treadle("check", "model.onnx")
    assert outcome.code == 1
    assert "First NaN: value 'b' of node 'root' (Sqrt)." in outcome.out


def test_nan_in_a_weight_is_traced_to_it(treadle, write_model):
    write_model("g (float[9] x) => (float[9] y) { y = Add(x, w) }", w=np.full(9, np.nan, np.float32))
    assert treadle("check", "model.onnx", "--json").json["first_nan"]["source"] == "w"


def test_nan_that_reaches_no_output_is_only_mentioned(treadle, write_model):
    write_model("g (float[9] x) => (bool[9] y) { [root] b = Sqrt(x) y = Less(b, x) }")
    outcome = treadle("check", "model.onnx")
    assert outcome.code == 0
    assert "'root' (Sqrt), but it reaches no output" in outcome.out


def test_onnxruntime_is_needed_only_when_asked_for(treadle, network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert treadle("check", "model.onnx").code == 0
    outcome = treadle("check", "model.onnx", "--against", "onnxruntime")
    assert outcome.code == 2
    assert "pip install onnxruntime" in outcome.err


@pytest.mark.parametrize(
    ("got", "expected", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([3e300, 5e300, np.inf, np.nan], [3e300, 4e300, np.inf, np.nan], 0.2),
        ([0], [0], 0),
        ([], [], 0),
        ([1], [0], np.inf),
        ([np.nan], [1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([[1]], [1], np.inf),
    ],
)
def test_relative_error_is_in_norm(got, expected, error):
    assert relative_error(np.array(got), np.array(expected)) == pytest.approx(error)


def test_random_operators_agree_with_the_reference(treadle, write_model):
    write_model("g (float[500] x) => (float[500] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }")
    assert treadle("check", "model.onnx").code == 0
