import numpy as np
import onnx
import pytest


@pytest.mark.parametrize(
    "inputs", [["inputs.npz"], ["x=x.npy", "shift=shift.npy"], ["x=x.npy", "shift=inputs.npz"]]
)
def test_inputs_come_from_archives_or_named_files(treadle, network, inputs):
    outcome = treadle("run", "model.onnx", *inputs, "--json")
    assert outcome.code == 0
    assert outcome.json["outputs"]["y"]["values"] == network["y"].tolist()


@pytest.mark.parametrize("argument", ["unnamed.npz", "named.pb", "unnamed.pb", "x=other.pb", "x=~/named.pb"])
def test_an_input_may_be_saved_in_other_ways(treadle, write_model, tmp_path, monkeypatch, argument):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_model("g (double[2] x) => (double[2] y) { y = Neg(x) }")
    np.savez("unnamed.npz", x := np.array([0.1, 2]))
    for path, name in {"named.pb": "x", "unnamed.pb": None, "other.pb": "other"}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(x, name), path)
    assert treadle("run", "model.onnx", argument, "--json").json["outputs"]["y"]["values"] == [-0.1, -2]


def test_files_that_are_not_just_the_inputs_are_explained(treadle, network, tmp_path):
    np.savez("labelled.npz", x=network["x"], labels=[0, 1])
    (tmp_path / "model.pb").write_bytes((tmp_path / "model.onnx").read_bytes())
    (tmp_path / "x.csv").write_text("1,2,3,4\n5,6,7,8\n")
    advice = {"labelled.npz": "NAME=labelled.npz", "model.pb": "TensorProto", "x.csv": "loadtxt"}
    for path, message in advice.items():
        outcome = treadle("run", "model.onnx", path, "--json")
        assert outcome.code == 2
        assert message in outcome.json["error"]


def test_inner_values_are_shown_and_saved(treadle, network):
    outcome = treadle(
        "run", "model.onnx", "inputs.npz", "--output", "product", "--output", "y", "-o", "out.npz"
    )
    assert outcome.out.split("\n")[2].split()[:4] == ["product", "float32", "[2,", "3]"]
    with np.load("out.npz") as saved:
        assert {name: x.tolist() for name, x in saved.items()} == {
            x: network[x].tolist() for x in ("product", "y")
        }


def test_an_only_input_and_output_need_no_name(treadle, write_model):
    write_model("g (float[2] x) => (float[2] y) { y = Log(x) }")
    np.save("a=b.npy", np.array([0, -1], np.float32))
    assert treadle("run", "model.onnx", "a=b.npy", "--json").json["outputs"]["y"]["values"] == ["-inf", "nan"]
    assert treadle("run", "model.onnx", "x=a=b.npy", "--save", "y.npy").code == 0
    np.testing.assert_array_equal(np.load("y.npy"), [-np.inf, np.nan])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx", "'absent.onnx' does not exist"),
        ("x.npy", "is a NumPy array"),
        (".", "cannot read"),
        ("model.onnx", "needs input 'x' (float32[batch, 4])"),
        ("model.onnx absent.npz", "absent.npz"),
        ("model.onnx model.onnx", "model.onnx"),
        ("model.onnx x.npy", "say which"),
        ("model.onnx z=x.npy", "neither a file nor NAME=FILE"),
        ("model.onnx inputs.npz x=x.npy", "'x' is given twice"),
        ("model.onnx x=shift.npy shift=shift.npy", "got shape [2, 3]"),
        ("model.onnx inputs.npz --output nothing", "nothing"),
        ("model.onnx inputs.npz --save no/folder.npz", "no/folder.npz"),
        ("model.onnx inputs.npz --output x --output y --save one.npy", "use .npz"),
        ("model.onnx inputs.npz --device abacus", "abacus"),
    ],
)
def test_a_mistake_gets_a_message_and_code_2(treadle, network, arguments, message):
    outcome = treadle("run", *arguments.split(), "--json")
    assert outcome.code == 2
    assert outcome.err.startswith("error: ")
    assert message in outcome.err
    assert message in outcome.json["error"]


def test_an_unsupported_model_gets_code_3(treadle, write_model):
    write_model("g (float[2] x) => (float[2] y) { [odd] y = vendor.Magic(x) }")
    for command in "run", "bench", "check":
        outcome = treadle(command, "model.onnx")
        assert outcome.code == 3
        assert "vendor.Magic" in outcome.err


@pytest.mark.parametrize("command", ["run", "inspect", "check", "bench --runs 1 --profile"])
def test_names_from_a_model_are_plain_text(treadle, write_model, monkeypatch, command):
    monkeypatch.setenv("FORCE_COLOR", "1")
    model = write_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "[/red]:smile:\x1b]0;title\x07\n"
    onnx.save(model, "model.onnx")
    np.save("x.npy", np.ones(2, np.float32))
    outcome = treadle(*command.split(), "model.onnx", *["x.npy"] * (command == "run"))
    assert outcome.code == 0
    assert r"[/red]:smile:\x1b]0;title\x07\n" in outcome.out


def test_the_extremes_of_large_integers_are_exact(treadle, write_model):
    write_model("g (int64[2] x) => (int64[2] y) { y = Identity(x) }")
    np.save("x.npy", np.array([-(2**60) - 1, 2**60 + 1]))
    summary = treadle("run", "model.onnx", "x.npy", "--json").json["outputs"]["y"]
    assert (summary["min"], summary["max"]) == (-(2**60) - 1, 2**60 + 1)


@pytest.mark.parametrize(
    ("declared", "text", "values"),
    [
        ("int64", "16000", 16000),
        ("int64", "16e3", 16000),
        ("int64", str(2**60 + 1), 2**60 + 1),
        ("float[1]", "-.5", [-0.5]),
        ("float16", "-inf", "-inf"),
        ("double", "0.1", 0.1),
        ("bool[1]", "True", [True]),
        ("bool", "false", False),
        ("float[2, n]", "0", [[0], [0]]),
        ("int32[m, n]", "[[1, 2, 3]]", [[1, 2, 3]]),
        ("float[n]", "[]", []),
    ],
)
def test_a_value_may_be_written_inline(treadle, write_model, declared, text, values):
    write_model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    assert treadle("run", "model.onnx", f"x={text}", "--json").json["outputs"]["y"]["values"] == values


def test_a_number_fills_the_shape_that_other_inputs_imply(treadle, network):
    outcome = treadle("run", "model.onnx", "shift=1", "x=x.npy", "--json")
    assert outcome.json["outputs"]["y"]["values"] == network["y"].tolist()
    facts = treadle("bench", "model.onnx", "shift=1", "--shape", "shift=5,3", "--runs", "1", "--json").json
    assert facts["inputs"] == {"x": [5, 4], "shift": [5, 3]}


def test_a_number_overrides_a_default_and_yields_to_a_file(treadle, write_model, tmp_path):
    write_model("g (float[2] x) => (float[2] y) { y = Neg(x) }", x=np.zeros(2, np.float32))
    assert treadle("run", "model.onnx", "x=7", "--json").json["outputs"]["y"]["values"] == [-7, -7]
    with open(tmp_path / "7", "wb") as file:
        np.save(file, np.float32([1, 2]))
    assert treadle("run", "model.onnx", "x=7", "--json").json["outputs"]["y"]["values"] == [-1, -2]


@pytest.mark.parametrize(
    ("declared", "text", "message"),
    [
        ("int64", "0.5", "cannot hold 0.5"),
        ("int64", "nan", "cannot hold"),
        ("int64", str(2**63), "cannot hold"),
        ("uint8", "-1", "cannot hold"),
        ("bool", "2", "cannot hold"),
        ("float16", "1e6", "cannot hold"),
        ("float[1]", "[null]", "cannot hold"),
        ("float[n]", "[1,,2]", "not a list"),
        ("float[m, n]", "[[1],[2,3]]", "not a list"),
        ("float[2]", "[1,2,3]", "got shape [3]"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(treadle, write_model, declared, text, message):
    write_model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    outcome = treadle("run", "model.onnx", f"x={text}")
    assert outcome.code == 2
    assert message in outcome.err
