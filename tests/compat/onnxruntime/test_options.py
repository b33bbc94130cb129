import json
import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.compat.onnxruntime.situations import ADD, X, configured, load, proto, value, with_external_data
from tests.onnx.building import floats
from treadle.compat import onnxruntime as ours

ENTRY = "add_session_config_entry"
WEIGHT = np.arange(2 * 4096, dtype=np.float32).reshape(2, -1)


def product():
    """Its weights are large enough to be read apart from the rest, and one is in a Constant."""
    model = proto("g (float[N, 2] x) => (float[N, 4096] y) { p = MatMul(x, w) y = Add(p, c) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    constant = onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(WEIGHT[0]))
    model.graph.node.insert(0, constant)
    return model


def test_the_defaults_are_the_originals():
    for name in "SessionOptions", "RunOptions":
        theirs, options = getattr(onnxruntime, name)(), getattr(ours, name)()
        for key in dir(theirs):
            if not key.startswith("_") and not callable(default := getattr(theirs, key)):
                assert str(getattr(options, key)) == str(default)


def test_a_session_keeps_the_options_as_they_were(ort):
    options = configured(ort, (ENTRY, "a", "1"), intra_op_num_threads=1)
    kept = load(ort, options=options).get_session_options()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("a", "2")
    assert (kept.intra_op_num_threads, kept.get_session_config_entry("a")) == (1, "1")


def test_dimensions_are_overridden_by_name_and_by_denotation(ort):
    model = proto("g (float[N, M] x) => (float[A, B] y) { y = Transpose(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    options = configured(
        ort,
        ("add_free_dimension_override_by_name", "N", 1),
        ("add_free_dimension_override_by_denotation", "data_feature", 3),
    )
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert [x.shape for x in session.get_inputs() + session.get_outputs()] == [[1, 3], [3, 1]]


def test_a_callers_model_is_not_changed():
    model = proto(ADD)
    ours.InferenceSession(
        model, configured(ours, ("add_free_dimension_override_by_name", "N", 1))
    ).get_outputs()
    assert model == proto(ADD)


def test_initializers_are_supplied(ort):
    weight = value(ort, floats(10, 20))
    data, path = weight.numpy().tobytes(), with_external_data()
    for source, call in [
        (proto(ADD).SerializeToString(), ("add_initializer", "w", weight)),
        (path, ("add_external_initializers", ["w"], [weight])),
        (path, ("add_external_initializers_from_files_in_memory", ["w.bin"], [data], [8])),
    ]:
        session = ort.InferenceSession(source, configured(ort, call))
        assert session.run(None, {"x": X})[0].tolist() == [[11, 22], [13, 24]]


def test_bytes_find_their_data_in_a_named_folder(ort, tmp_path):
    model = (tmp_path / with_external_data(floats(1, 1).tobytes())).read_bytes()
    options = configured(ort, (ENTRY, "session.model_external_initializers_file_folder_path", str(tmp_path)))
    assert_array_equal(ort.InferenceSession(model, options).run(None, {"x": X})[0], X + 1)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_the_optimized_model_stands_alone_and_runs_on_both(tmp_path, apart, data):
    (tmp_path / "new").mkdir()
    onnx.save(product(), tmp_path / "old.onnx", save_as_external_data=apart, location="old.data")
    calls = [(ENTRY, "session.optimized_model_external_initializers_file_name", data)] * bool(data)
    options = configured(ours, *calls, optimized_model_filepath=(path := str(tmp_path / "new" / "m.onnx")))
    ours.InferenceSession(tmp_path / "old.onnx", options)
    assert set(os.listdir(tmp_path / "new")) == {"m.onnx", data} - {None}
    onnx.checker.check_model(path)
    for runtime in onnxruntime, ours:
        assert_array_equal(runtime.InferenceSession(path).run(None, {"x": X})[0], X @ WEIGHT + WEIGHT[0])


@pytest.mark.parametrize(
    "options",
    [
        configured(ours, optimized_model_filepath="m.ort"),
        configured(ours, (ENTRY, "session.save_model_format", "ORT"), optimized_model_filepath="m"),
        configured(ours, (ENTRY, "ep.context_enable", "1")),
    ],
)
def test_a_file_that_cannot_be_made_is_refused(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NotImplementedError):
        load(ours, options=options)
    assert os.listdir() == []


def test_strict_inference_refuses_a_wrong_declaration(ort):
    text = "g (float[2] x) => (float[3] y) { y = Relu(x) }"
    load(ort, text)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
        load(ort, text, configured(ort, (ENTRY, "session.strict_shape_type_inference", "1")))


def test_a_model_brings_its_own_options_on_request():
    model = proto(ADD)
    onnx.helper.set_model_props(model, {"ort_config": '{"session_options": {"intra_op_num_threads": 1}}'})
    for asked in 0, 1:
        session = ours.InferenceSession(model, read_config_from_model=asked)
        assert session.get_session_options().intra_op_num_threads == asked


def test_a_profile_is_a_chrome_trace(ort):
    options = configured(
        ort,
        enable_profiling=True,
        profile_file_prefix="mine",
        graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    )
    session = ort.InferenceSession(product().SerializeToString(), options)
    for _ in range(2):
        session.run(None, {"x": X})
    assert session.get_profiling_start_time_ns() > 0
    path = session.end_profiling()
    assert (os.listdir(), path[:5], session.end_profiling()) == ([path], "mine_", "")
    with open(path) as file:
        events = json.load(file)
    assert all(x["ph"] == "X" and x["dur"] >= 0 and {"pid", "tid", "ts"} < x.keys() for x in events)
    assert [x["name"] for x in events[:2]] == ["model_loading_array", "session_initialization"]
    runs = [x for x in events if x["name"] == "model_run"]
    products = [x for x in events if x["cat"] == "Node" and x["args"]["op_name"] == "MatMul"]
    for run, step in zip(runs, products, strict=True):
        assert step["name"].endswith("_kernel_time")
        assert run["ts"] <= step["ts"] <= run["ts"] + run["dur"]
    assert len(runs) == 2


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
@pytest.mark.parametrize(
    "call",
    [
        "RandomUniformLike{}(x)",
        "If(c) <then_branch = t () => (float[] a) {{ a = RandomNormalLike{}(x) }},"
        " else_branch = e () => (float[] b) {{ b = Identity(x) }}>",
    ],
)
def test_profiling_changes_no_draws(call, seed, tmp_path):
    def series(**settings):
        ours.set_seed(5)
        text = f"g (float[N, 2] x, bool c) => (float[] y) {{ y = {call.format(seed)} }}"
        session = load(ours, text, configured(ours, profile_file_prefix=str(tmp_path / "p"), **settings))
        return [session.run(None, {"x": X, "c": np.array(True)})[0] for _ in range(3)]

    assert_array_equal(series(enable_profiling=True), series())


def test_a_profile_that_is_never_ended_is_written_with_its_session(ort, tmp_path):
    load(ort, options=configured(ort, enable_profiling=True)).run(None, {"x": X})
    (path,) = tmp_path.iterdir()
    assert "model_run" in [x["name"] for x in json.loads(path.read_text())]


def test_a_session_pickles_with_its_options(tmp_path):
    weight = ("add_initializer", "w", value(ours, floats(0, 0)))
    options = configured(ours, weight, enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = pickle.loads(pickle.dumps(load(ours, ADD, options)))
    assert_array_equal(session.run(None, {"x": X})[0], X)
    assert session.get_outputs()[0].shape == ["N", 2]


def test_threads_come_from_the_session_or_the_shared_pool(monkeypatch):
    seen = []
    monkeypatch.setattr(ours._environment, "_shared_threads", 0)
    monkeypatch.setattr(tr.Runner, "_of", lambda *_, threads, **__: seen.append(threads))
    ours.set_global_thread_pool_sizes(3, 1)
    for settings in {}, {"intra_op_num_threads": 2}, {"use_per_session_threads": False}:
        load(ours, options=configured(ours, **settings))
    assert seen == [None, 2, 3]
