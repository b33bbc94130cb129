"""No command writes over what it reads."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

ARGUMENTS = ["model.onnx", "x=x.npy", "shift=inputs.npz"]


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def assert_refused(treadle, *arguments):
    before = contents()
    outcome = treadle(*arguments)
    assert outcome.code == 2
    assert "would replace" in " ".join(outcome.err.split())
    assert contents() == before


@pytest.mark.parametrize("source", ["model.onnx", "weights.npz", "x.npy", "inputs.npz"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(("command", "option"), [("run", "--save"), ("bench", "--trace")])
def test_the_model_its_data_and_the_inputs_are_refused(treadle, network, command, option, link, source):
    options = {"save_as_external_data": True, "location": "weights.npz", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "model.onnx", **options)
    if link:
        link(source, "link.npz")
    assert_refused(treadle, command, *ARGUMENTS, option, "link.npz" if link else source)


def test_a_roundabout_path_is_refused(treadle, network):
    assert_refused(treadle, "run", *ARGUMENTS, "--save", "missing/../x.npy")


def test_the_external_data_of_an_input_is_refused(treadle, network):
    tensor = onnx.numpy_helper.from_array(network["x"], "x")
    Path("x.npz").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "x.npz")
    tensor.ClearField("raw_data")
    onnx.save_tensor(tensor, "x.pb")
    assert_refused(treadle, "run", "model.onnx", "x.pb", "shift=shift.npy", "--save", "x.npz")


@pytest.mark.parametrize("target", ["graph.json", "net.data", "net"])
def test_convert_spares_its_sources_from_the_model_and_from_its_data(treadle, target):
    Path("graph.json").write_text("{}")
    Path("net.data").write_text("weights")
    assert_refused(treadle, "convert", "graph.json", "net.data", "-o", target)


def test_an_earlier_result_is_replaced(treadle, network):
    np.save("y.npy", np.zeros(1))
    assert treadle("run", *ARGUMENTS, "--save", "y.npy").code == 0
    np.testing.assert_array_equal(np.load("y.npy"), network["y"])
