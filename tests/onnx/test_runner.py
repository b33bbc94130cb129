import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.onnx.building import MLP, floats, model

X, FC1, FC2 = floats([0, 1, 2]), [[0, 0, 5, 15]], [[0, 0, 15, 96, 177]]
DIFFERENCE = "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"


@pytest.mark.parametrize("load", [str, lambda path: path, lambda path: path.read_bytes(), onnx.load])
def test_takes_a_path_bytes_or_a_proto(load):
    assert_array_equal(tr.Runner(load(MLP)).run({"input": X})["fc2"], FC2)


def test_calls_in_the_manner_of_onnxruntime_are_explained():
    with pytest.raises(tr.TreadleError, match=r"providers= .* treadle\.compat\.onnxruntime"):
        tr.Runner(MLP, providers=["CPUExecutionProvider"])
    with pytest.raises(tr.TreadleError, match=r"the call is run\(feeds=None\)"):
        tr.Runner(MLP).run(None, {"input": X})


@pytest.mark.parametrize(("source", "advice"), [(io.BytesIO(), "getvalue"), (tr.nn.ReLU(), "export it")])
def test_says_how_to_get_a_model_from_another_object(source, advice):
    with pytest.raises(TypeError, match=advice):
        tr.Runner(source)


@pytest.mark.parametrize(
    ("shape", "advice"), [((3, 4, 5), r"x\[None\]"), ((2, 4, 5, 3), "moveaxis"), ((2, 3, 4, 6), "`inputs`")]
)
def test_an_image_in_another_layout_gets_the_repair(shape, advice):
    runner = tr.Runner(model("g (float[N, 3, 4, 5] x) => (float[N, 3, 4, 5] y) { y = Neg(x) }"))
    with pytest.raises(ValueError, match=advice):
        runner.run({"x": np.zeros(shape, np.float32)})


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("suffix", [".json", ".onnxtxt", ".textproto"])
def test_a_model_saved_as_text_gets_the_repair(tmp_path, suffix):
    onnx.save(model(DIFFERENCE), path := tmp_path / f"model{suffix}")
    with pytest.raises(tr.TreadleError, match=r"onnx\.save\(onnx\.load") as caught:
        tr.Runner(path)
    assert "HTML" not in str(caught.value)


def test_a_module_is_not_fed_like_a_runner():
    with pytest.raises(tr.TreadleError, match=r"module\(\*\*feeds\)"):
        tr.onnx.load(MLP)({"input": X})


def test_habits_from_sessions_and_modules_are_explained():
    runner = tr.Runner(model(DIFFERENCE))
    with pytest.raises(TypeError, match=r"runner\.run\({'a': array, 'b': array}\)"):
        runner(X)
    with pytest.raises(AttributeError, match=r"get_inputs.*print\(runner\).*InferenceSession"):
        runner.get_inputs()
    with pytest.raises(AttributeError, match=r"parameters.*tr\.onnx\.load"):
        runner.parameters()
    assert repr(runner) == "<Runner from 'a' (float32[2]), 'b' (float32[2]) to 'y'>"


def test_gives_any_value_of_the_graph():
    results = tr.Runner(MLP, outputs=["fc1", "input", "fc1_b"]).run({"input": X})
    assert list(results) == ["fc1", "input", "fc1_b"]
    for got, want in zip(results.values(), [FC1, X, [-2, -1, 0, 1]], strict=True):
        assert_array_equal(got, want)


def test_results_share_memory_with_nothing():
    runner = tr.Runner(MLP, outputs=["input", "fc1_b", "fc2"])
    x = X.copy()
    for _ in range(3):
        results = runner.run({"input": x})
        assert_array_equal(results["fc1_b"], [-2, -1, 0, 1])
        assert_array_equal(results["fc2"], FC2)
        for result in results.values():
            result[...] = -7
    assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("options", "error", "phrase"),
    [
        ({"inputs": {}}, ValueError, r"variable not found.*'input' \(float32\[N, 3\]\)"),
        ({"inputs": {"input": (1, 3), "other": (1,)}}, ValueError, "input not found.*other"),
        ({"inputs": {"input": (1, 4)}}, ValueError, "dimension mismatch at node .*Gemm"),
        ({"inputs": {"input": (-1, 3)}}, ValueError, "dynamic axes"),
        ({"inputs": ["input"]}, TypeError, "map names to shapes"),
        ({"outputs": ["fc3"]}, ValueError, "output not found.*fc3"),
        ({"outputs": "fc2"}, TypeError, "list of names"),
        ({"device": "abacus"}, ValueError, "invalid backend name"),
        ({"threads": 0}, ValueError, "threads"),
    ],
)
def test_refuses_a_bad_configuration_at_once(options, error, phrase):
    with pytest.raises(error, match=phrase) as caught:
        tr.Runner(MLP, **options)
    assert isinstance(caught.value, tr.TreadleError)


@pytest.mark.parametrize(
    ("feeds", "phrase"),
    [
        ({}, "variable not found.*'input'"),
        ({"input": X, "extra": X}, "'extra'.* not attached"),
        ({"input": X.T}, r"dimension mismatch.*float32\[N, 3\].*got shape \[3, 1\]"),
        ({"input": X[0]}, r"got shape \[3\]"),
        ({"input": X.astype(np.float64)}, r"got float64.*astype\('float32'\)"),
        ({"input": None}, "got None"),
        ({"input": "text"}, "got string"),
        ({"input": [[1, 2], [3]]}, "cannot take this list"),
        (X, "takes a dict"),
    ],
)
def test_a_wrong_feed_is_explained_and_harmless(feeds, phrase):
    runner = tr.Runner(MLP)
    runner.run({"input": X})
    with pytest.raises(tr.TreadleError, match=phrase):
        runner.run(feeds)
    assert_array_equal(runner.run({"input": X})["fc2"], FC2)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(1, 3),
        tr.asarray,
    ],
    ids=["list", "big-endian", "strided", "unaligned", "tensor"],
)
def test_the_form_of_a_feed_does_not_matter(convert):
    runner = tr.Runner(MLP)
    for _ in range(2):
        assert_array_equal(runner.run({"input": convert(X)})["fc2"], FC2)


def test_the_order_of_feeds_does_not_matter():
    runner, a, b = tr.Runner(model(DIFFERENCE)), floats(5, 7), floats(1, 2)
    for feeds in [{"a": a, "b": b}, {"b": b, "a": a}] * 2:
        assert_array_equal(runner.run(feeds)["y"], [4, 5])


def test_own_buffers_start_at_zero_and_keep_what_was_fed():
    runner = tr.Runner(model(DIFFERENCE), inputs={"a": [2], "b": [2]})
    assert_array_equal(runner.output("y"), [0, 0])
    runner.input("b")[...] = 1
    first = runner.run()
    assert_array_equal(runner.run({"a": floats(5, 7)})["y"], [4, 6])
    runner.run({"b": floats(2, 2)})
    assert_array_equal(runner.outputs()["y"], [3, 5])
    assert_array_equal(runner.input("a"), [5, 7])
    assert_array_equal(first["y"], [-1, -1])


def test_a_forgotten_feed_is_not_taken_for_zeros():
    runner = tr.Runner(model(DIFFERENCE), inputs={"a": [2], "b": [2]})
    runner.run()
    for each in runner.fork(), pickle.loads(pickle.dumps(runner)), runner:
        with pytest.raises(tr.TreadleError, match="also needs input 'b'"):
            each.run({"a": floats(5, 7)})
        each.run({"a": floats(0, 0), "b": floats(1, 2)})
        for later in each, pickle.loads(pickle.dumps(each)):
            assert_array_equal(later.run({"a": floats(5, 7)})["y"], [4, 5])


def test_a_dynamic_input_has_no_buffer():
    runner = tr.Runner(MLP)
    with pytest.raises(tr.TreadleError, match="no fixed shape"):
        runner.input("input")
    with pytest.raises(tr.TreadleError, match="call run first"):
        runner.output("fc2")


def test_configured_shapes_overrule_the_file_and_take_flat_data():
    runner = tr.Runner(model(DIFFERENCE), inputs={"a": (2, 2), "b": ()})
    for _ in range(2):
        assert_array_equal(runner.run({"a": floats(1, 2, 3, 4), "b": np.float32(1)})["y"], [[0, 1], [2, 3]])
    with pytest.raises(tr.TreadleError, match="dimension mismatch"):
        runner.run({"b": floats(1, 2)})


def test_a_feed_overrides_an_initializer_for_one_run():
    runner = tr.Runner(model(DIFFERENCE, b=floats(1, 1)))
    assert_array_equal(runner.run({"a": floats(5, 7), "b": floats(5, 5)})["y"], [0, 2])
    assert_array_equal(runner.run({"a": floats(5, 7)})["y"], [4, 6])
    runner.input("b")[0] = 3
    assert_array_equal(runner.run({"a": floats(5, 7)})["y"], [2, 6])


def test_inputs_that_the_outputs_do_not_need_may_be_left_out():
    text = "g (float[2] a, float[2] b) => (float[2] y) { n = Neg(a) y = Add(n, b) }"
    assert_array_equal(tr.Runner(model(text), outputs=["n"]).run({"a": floats(1, 2)})["n"], [-1, -2])


def test_a_new_shape_costs_one_plan_and_shape_arithmetic_none():
    text = """g (float[N, 2, 3] x) => (float[N, 6] y) {
        shape = Shape(x) n = Gather(shape, first) target = Concat<axis = 0>(n, rest) y = Reshape(x, target)
    }"""
    runner = tr.Runner(model(text, first=[0], rest=[-1]))
    before = tr.stats().plans_built
    for batch in [1, 4, 1, 4]:
        assert runner.run({"x": np.zeros((batch, 2, 3), np.float32)})["y"].shape == (batch, 6)
    assert tr.stats().plans_built == before + 2


def test_an_index_out_of_range_leaves_the_runner_usable():
    runner = tr.Runner(model("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=floats(5, 6)))
    with pytest.raises(IndexError):
        runner.run({"i": [2]})
    assert_array_equal(runner.run({"i": [1]})["y"], [6])


@pytest.mark.parametrize("inputs", [None, {"input": (1, 3)}])
def test_threads_share_a_runner(inputs):
    runner = tr.Runner(MLP, inputs=inputs, outputs=["_fc1"], threads=2)

    def run(n):
        x = np.full((1 if inputs else n % 3 + 1, 3), n, np.float32)
        assert_array_equal(
            runner.run({"input": x})["_fc1"], [[-15 * n - 2, -6 * n - 1, 3 * n, 12 * n + 1]] * len(x)
        )

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(run, range(300)))


def test_a_pickle_carries_the_weights_configuration_and_buffers(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(MLP.read_bytes())
    runner = tr.Runner(path, inputs={"input": (1, 3)}, outputs=["fc1"])
    runner.run({"input": X})
    data = pickle.dumps(runner)
    path.unlink()
    assert_array_equal(pickle.loads(data).run()["fc1"], FC1)


def test_a_closed_runner_refuses_everything():
    with tr.Runner(MLP) as runner:
        result = runner.run({"input": X})["fc2"]
    runner.close()
    for call in [lambda: runner.run({"input": X}), runner.outputs, lambda: runner.input("input")]:
        with pytest.raises(tr.TreadleError, match="closed"):
            call()
    assert_array_equal(result, FC2)


def test_closing_frees_the_weights():
    runner = tr.Runner(model("g (float[999] x) => (float[999] y) { y = Add(x, w) }", w=np.ones(999, "f")))
    weight = weakref.ref(runner._model.graph.weights["w"].array)
    runner.run({"x": np.ones(999, "f")})
    runner.close()
    gc.collect()
    assert weight() is None


def test_a_profile_names_the_nodes():
    text = "g (float[4, 8] x) => (float[4, 8] y) { [product] h = MatMul(x, w) [ramp] y = Relu(h) }"
    steps = tr.Runner(model(text, w=np.eye(8, dtype="f")), device="cpu").profile({"x": np.ones((4, 8), "f")})
    assert {"product", "ramp"} <= {label for step in steps for label in step.labels}


def test_feeds_that_nearly_follow_earlier_ones_are_still_checked():
    runner = tr.Runner(model("g (float[N, 3] a, float[N, 3] b) => (float[N, 3] y) { y = Sub(a, b) }"))
    for rows in 2, 5, 1, 0, 9:
        x = np.arange(3 * rows, dtype="f").reshape(rows, 3)
        assert_array_equal(runner.run({"a": x[::-1], "b": x})["y"], x[::-1] - x)
    for bad in np.ones((8, 3), "f"), np.ones((9, 1), "f"), np.ones((), "f"), np.ones((9, 3)):
        for feeds in {"a": x, "b": bad}, {"a": bad, "b": x}:
            with pytest.raises(tr.TreadleError):
                runner.run(feeds)


def test_many_like_outputs_are_arrays_of_their_own():
    outputs = ", ".join(f"float[N, 3] y{n}" for n in range(1, 10))
    nodes = " ".join(f"y{n} = Add(y{n - 1}, y0)" for n in range(1, 10))
    runner = tr.Runner(
        model(f"g (float[N, 3] y0) => ({outputs}, float s) {{ {nodes} s = ReduceSum<keepdims = 0>(y0) }}")
    )
    sizes = 0, 1, 7, 7, 5000, 5001
    for rows, results in [(rows, runner.run({"y0": np.ones((rows, 3), "f")})) for rows in sizes]:
        assert results.pop("s") == 3 * rows
        for n, y in enumerate(results.values(), 2):
            assert y.flags.carray
            assert_array_equal(y, np.full((rows, 3), n, "f"), strict=True)
