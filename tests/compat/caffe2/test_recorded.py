"""Results that were recorded from Caffe2."""

import json
import lzma
import re
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from treadle.compat.caffe2 import _foreign_gradients as foreign
from treadle.compat.caffe2._convert import load_function
from treadle.compat.caffe2.python import brew, core, workspace
from treadle.testing import assert_close

FILES = sorted((Path(__file__).parent / "recorded").glob("*.json.xz"))
CASES = [case for path in FILES for case in json.loads(lzma.decompress(path.read_bytes()))]
MODELS = ["lenet", "resnet", "squeezenet"]


def array(tensor):
    return np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


def dense(blob, shape):
    if not isinstance(blob, core.GradientSlice):
        return workspace.FetchBlob(blob)
    indices, values = workspace.FetchBlobs(blob)
    assert values.shape == (*indices.shape, *shape[1:])
    total = np.zeros(shape, values.dtype)
    np.add.at(total, indices, values)
    return total


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_an_operator_and_its_gradient_match_caffe2(case):
    inputs = [f"x{n}" for n in range(len(case["inputs"]))]
    outputs = [f"y{n}" for n in range(case.get("num_outputs") or len(case["outputs"]))]
    for target, source in case.get("inplace", ()):
        outputs[target] = inputs[source]
    for name, tensor in zip(inputs, case["inputs"], strict=True):
        workspace.FeedBlob(name, array(tensor))
    op = core.CreateOperator(case["op"], inputs, outputs, **case["kwargs"])
    if case.get("error"):
        with pytest.raises(RuntimeError, match=case["op"]) as raised:
            workspace.RunOperatorOnce(op)
        assert isinstance(raised.value, tr.TreadleError)
        return
    workspace.RunOperatorOnce(op)
    assert_close(workspace.FetchBlobs(outputs), list(map(array, case["outputs"])), rtol=1e-4, atol=1e-5)
    if "in_grads" not in case:
        return
    seeds = [None] * len(outputs)
    for n, tensor in enumerate(case["out_grads"]):
        if tensor:
            seeds[n] = f"seed{n}"
            workspace.FeedBlob(seeds[n], array(tensor))
    steps, blobs = core.GradientRegistry.GetGradientForOp(op, seeds)
    workspace.RunOperatorsOnce(steps)
    for blob, tensor in zip(blobs, case["in_grads"], strict=True):
        assert (blob is None) == (tensor is None)
        if tensor:
            assert_close(dense(blob, tensor["shape"]), array(tensor), rtol=1e-4, atol=1e-5)


OWN = [
    case
    for case in CASES
    if "gradient_net" in case and case["op"] in {*foreign._LAYOUTS, *foreign._FROM_OUTPUTS}
]


@pytest.mark.parametrize("case", OWN, ids=lambda case: case["id"])
def test_the_gradient_operators_that_caffe2_wrote_give_its_values(case):
    for n, tensor in enumerate(case["inputs"]):
        workspace.FeedBlob(f"in{n}", array(tensor))
    workspace.FeedBlob("seed", array(next(filter(None, case["out_grads"]))))
    workspace.RunNetOnce(bytes.fromhex(case["gradient_net"]))
    for blob, tensor in zip(case["gradient_blobs"], case["in_grads"], strict=True):
        if blob:
            assert_close(workspace.blobs[blob], array(tensor), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_predictor_matches_caffe2_with_one_plan(models, name):
    io = np.load(models / name / "io.npz")
    predictor = workspace.Predictor(
        *[(models / name / f"{x}_net.pb").read_bytes() for x in ("init", "predict")]
    )
    predictor.run([np.zeros_like(io["data"])])
    plans = tr.stats().plans_built
    assert_close(predictor.run({"data": io["data"]}), [io["out0"], io["out1"]], rtol=1e-3, atol=1e-4)
    assert tr.stats().plans_built == plans


@pytest.mark.parametrize("name", MODELS)
def test_a_model_loads_as_a_function_of_tensors(models, name):
    io = np.load(models / name / "io.npz")
    function, inputs, outputs = load_function(models / name / "predict_net.pb", models / name / "init_net.pb")
    assert (inputs, len(outputs)) == (["data"], 2)
    assert_close(function(tr.asarray(io["data"])), [io["out0"], io["out1"]], rtol=1e-3, atol=1e-4)


def test_the_manual_lists_every_operator_and_helper_and_no_other():
    manual = (Path(__file__).parents[3] / "docs/caffe2.md").read_text()
    table = manual.split("| Family | Operators |\n| --- | --- |\n")[1].split("\n\n")[0]
    listed = [name for row in table.splitlines() for name in row.split("|")[2].strip().split(", ")]
    backward = re.compile(r"InGradient|Grad$")
    assert sorted(listed) == [x for x in workspace.RegisteredOperators() if not backward.search(x)]
    helpers = re.findall(r"`(\w+)`", manual.split("| `brew` |")[1].partition("\n")[0])
    assert {*helpers, "has_helper"} == set(dir(brew))
