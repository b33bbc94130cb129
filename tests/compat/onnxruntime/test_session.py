import pickle
import queue
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import treadle as tr
from tests.compat.onnxruntime.situations import X, configured, load
from tests.onnx.building import MLP, floats, model
from treadle.compat import onnxruntime as ours
from treadle.compat.onnxruntime.capi import onnxruntime_pybind11_state as errors

FEED, FC1, FC2 = {"input": floats([0, 1, 2])}, [[0, 0, 5, 15]], [[0, 0, 15, 96, 177]]


def test_run_gives_the_values_asked_for_in_order():
    session = pickle.loads(pickle.dumps(ours.InferenceSession(MLP)))
    for names, wanted in [(None, [FC2]), ([], [FC2]), (["fc2", "fc1", "fc2"], [FC2, FC1, FC2])]:
        assert [x.tolist() for x in session.run(names, FEED)] == wanted


def test_describes_its_model():
    text = """g (float[N, ?, 3] x, seq(int64[2]) s, optional(double[1]) o, float[3] w) => (float[N, ?, 3] y) {
        y = Add(x, w)
    }"""
    proto = model(text, w=floats(1, 2, 3))
    helper.set_model_props(proto, {"character": "a\nb"})
    session = ours.InferenceSession(proto.SerializeToString())
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [
        ("x", "tensor(float)", ["N", None, 3]),
        ("s", "seq(tensor(int64))", []),
        ("o", "optional(tensor(double))", [1]),
    ]
    assert [x.name for x in session.get_outputs() + session.get_overridable_initializers()] == ["y", "w"]
    assert session.get_modelmeta().custom_metadata_map == {"character": "a\nb"}
    assert session.get_modelmeta().graph_name == "g"


def test_takes_the_usual_options():
    options = ours.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("N", 1)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ours.InferenceSession(MLP, options, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == ours.get_available_providers() == ["CPUExecutionProvider"]
    assert session.get_inputs()[0].shape == [1, 3]
    run_options = ours.RunOptions()
    assert_array_equal(session.run(None, FEED, run_options)[0], FC2)
    run_options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEED, run_options)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_a_list_takes_the_inputs_type(ort):
    session = load(ort, "g (int64[N] x) => (int64[N] y) { y = Neg(x) }")
    assert session.run(None, {"x": [1.0, 2]})[0].tolist() == [-1, -2]


def test_run_async_calls_back_from_another_thread(ort):
    session, answers = load(ort, options=configured(ort, intra_op_num_threads=2)), queue.Queue()

    def callback(results, data, error):
        answers.put(([x.tolist() for x in results], data, error, threading.get_ident()))

    assert session.run_async(None, {"x": X}, callback, "mine") is None
    *answer, thread = answers.get(timeout=60)
    assert (answer, thread == threading.get_ident()) == ([[X.tolist()], "mine", ""], False)
    session.run_async(["y"], {"x": X.astype(int)}, callback, None)
    results, _, error, _ = answers.get(timeout=60)
    assert results == []
    assert "int64" in error
    with pytest.raises(ValueError, match="Required inputs"):
        session.run_async(None, {}, callback, None)


def test_install_refuses_an_unknown_library_and_changes_nothing():
    with pytest.raises(tr.TreadleError, match="tensorflow"):
        tr.compat.install("onnxruntime", "tensorflow")
    assert sys.modules.get("onnxruntime") is not ours


def test_terminate_stops_a_run_midway(ort):
    session = load(
        ort,
        """g (float[65536] x, int64 turns) => (float[65536] y) {
            y = Loop(turns, "", x) <body = b (int64 i, bool c, float[65536] a) => (bool d, float[65536] n) {
                d = Identity(c)
                n = Sin(a)
            }>
        }""",
    )
    options, feeds = ort.RunOptions(), {"x": np.ones(65536, np.float32), "turns": np.array(0)}
    session.run(None, feeds | {"turns": np.array(5)}, options)
    threading.Timer(0.3, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate") as caught:
        session.run(None, feeds | {"turns": np.array(999_999)}, options)
    assert ort is not ours or "show" in [frame.name for frame in caught.traceback]  # not after its end
    assert session.run(None, feeds)[0].min() == 1


def test_a_seeded_series_goes_on_whichever_outputs_are_asked_for(ort):
    text = "g (float[N, 2] x) => (float[] y, float[] z) { y = RandomUniformLike<seed = 1.0>(x) z = Neg(x) }"

    def series(*choices):
        session = load(ort, text)
        return [session.run(names, {"x": X})[0].tolist() for names in choices]

    assert series(["y"], None, ["y"]) == series(None, None, None)
