"""The commands on models with strings, maps and narrow types."""

import numpy as np
import onnx
import pytest

CLASSIFIER = """
<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
g (string[N] colour) => (string[N] label, seq(map(string, float[])) scores) {
    hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "text"]>(colour)
    mixed = MatMul(hot, weight)
    names, margins = ai.onnx.ml.LinearClassifier<coefficients = [2.0, 0.0, 0.0, 1.0],
        intercepts = [0.0, 0.0], classlabels_strings = ["stop", "go"]>(mixed)
    label = StringConcat(names, suffix)
    scores = ai.onnx.ml.ZipMap<classlabels_strings = ["stop", "go"]>(margins)
}"""


@pytest.fixture
def classifier(write_model):
    proto = write_model(CLASSIFIER, weight=np.eye(2, dtype=np.float32), suffix=np.array("!", object))
    proto.graph.output[1].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField("shape")
    onnx.save(proto, "model.onnx")


@pytest.mark.parametrize("argument", ['colour=["red","text"]', "x.npy", "x.npz", "colour=x.pb"])
def test_strings_go_in_and_come_out(treadle, classifier, argument):
    np.save("x.npy", x := ["red", "text"])
    np.savez("x.npz", colour=x)
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(x, object)), "x.pb")
    outputs = treadle("run", "model.onnx", argument, "--json").json["outputs"]
    expected = {"label": ["stop!", "go!"], "scores[stop]": [2, 0], "scores[go]": [0, 1]}
    assert {name: x["values"] for name, x in outputs.items()} == expected


def test_strings_are_shown_and_saved(treadle, classifier):
    assert "'stop!'" in treadle("run", "model.onnx", "colour=red", "-o", "out.npz").out
    with np.load("out.npz") as saved:
        assert (saved["label"].tolist(), saved["scores[stop]"].tolist()) == (["stop!"], [2])
    assert "only .npz and .npy" in treadle("run", "model.onnx", "colour=red", "-o", "out.safetensors").err
    assert "missing.npy" in treadle("run", "model.onnx", "colour=missing.npy").err


def test_the_other_commands_take_such_a_model(treadle, classifier):
    report = treadle("inspect", "model.onnx", "--json").json
    assert report["outputs"][1]["dtype"] == "sequence of map from string to float32"
    assert (report["unsupported"], report["flops"]) == ({}, 16)
    for against in "reference", "onnxruntime":
        assert treadle("check", "model.onnx", "--against", against, "--json").json["passed"]
    assert treadle("bench", "model.onnx", "--runs", "1", "--profile").code == 0


def test_a_model_with_string_weights_is_quantized(treadle, write_model):
    text = """g (float[N, 64] x) => (string[N] y) {
        s = MatMul(x, w)  n = ArgMax<axis = 1, keepdims = 0>(s)  y = Gather(v, n) }"""
    write_model(text, w=np.eye(64, dtype=np.float32), v=np.arange(64).astype(str).astype(object))
    outcome = treadle("quantize", "model.onnx", "-o", "small.onnx", "--runs", "1", "--json")
    assert outcome.json["outputs"] == {"y": {"relative_error": 0}}


def test_a_map_is_written_in_json(treadle, write_model):
    write_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        g (map(int64, float) x) => (float8e5m2[1, 2] y) {
            row = ai.onnx.ml.DictVectorizer<int64_vocabulary = [5, 1]>(x)  y = Cast<to = 19>(row) }""")
    assert treadle("run", "model.onnx", 'x={"1":2.4}', "--json").json["outputs"]["y"]["values"] == [[0, 2.5]]
    assert treadle("check", "model.onnx", 'x={"1":2.4}').code == 0
    assert "not JSON of that type" in treadle("run", "model.onnx", 'x={"a":1}').err
    assert "needs a value" in treadle("bench", "model.onnx").err
