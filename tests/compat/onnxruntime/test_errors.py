import builtins
import pickle

import numpy as np
import pytest

import treadle as tr
from tests.compat.onnxruntime.situations import SITUATIONS, X, load, value, with_initializer
from treadle.compat import onnxruntime as ours

CASES = {name: (kind, act) for kind, acts in SITUATIONS.items() for name, act in acts.items()}


def statuses(ort):
    native = ort.capi.onnxruntime_pybind11_state
    return {name: x for name, x in vars(native).items() if isinstance(x, type) and issubclass(x, Exception)}


@pytest.mark.parametrize("name", CASES)
def test_a_mistake_raises_one_class_and_none_of_the_others(ort, name):
    kind, act = CASES[name]
    with pytest.raises(statuses(ort).get(kind) or getattr(builtins, kind)) as caught:
        act(ort)
    assert {name for name, x in statuses(ort).items() if isinstance(caught.value, x)} <= {kind}
    assert isinstance(caught.value, tr.TreadleError) == (ort is ours and kind != "AttributeError")


def test_a_message_starts_with_its_status(ort):
    with pytest.raises(Exception, match=r"^\[ONNXRuntimeError\] : 7 : INVALID_PROTOBUF : "):
        ort.InferenceSession(b"nonsense")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("no file", FileNotFoundError),
        ("a folder", OSError),
        ("no bytes", tr.FormatError),
        ("nonsense bytes", tr.FormatError),
        ("no external data", FileNotFoundError),
        ("a cycle", tr.FormatError),
        ("an unknown operator", NotImplementedError),
        ("a future opset", NotImplementedError),
        ("another dtype", ValueError),
        ("a bad token id", IndexError),
        ("Reshape", ValueError),
        ("None for an input", TypeError),
    ],
)
def test_an_error_is_also_treadles_own_even_from_another_process(name, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kind) as caught:
        CASES[name][1](ours)
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (type(copied), str(copied)) == (caught.type, str(caught.value))


def test_a_standard_feature_that_treadle_lacks_is_not_implemented():
    with pytest.raises(statuses(ours)["NotImplemented"], match="complex"):
        load(ours, "g (complex64[2] x) => (complex64[2] y) { y = Identity(x) }")


def test_a_wrong_shape_gets_no_advice_that_only_a_runner_could_follow():
    with pytest.raises(ValueError, match=r"got shape \[2, 3\]$"):
        CASES["another size"][1](ours)


def test_a_session_works_after_a_failed_run(ort):
    session = load(ort, "g (float[2, 2] x, int64[N] i) => (float[N, 2] y) { y = Gather(x, i) }")
    with pytest.raises(statuses(ort)["InvalidArgument"]):
        session.run(None, {"x": X, "i": np.array([5])})
    assert session.run(None, {"x": X, "i": np.array([1])})[0].tolist() == [[3, 4]]


def test_bits_are_never_taken_for_another_type():
    with pytest.raises(RuntimeError, match="int32"):
        value(ours).update_inplace(X.astype(np.int32))
    with pytest.raises(statuses(ours)["Fail"], match="float64"):
        with_initializer(ours, "add_initializer", "w", np.ones(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda: ours.ModelCompiler(ours.SessionOptions(), "model.onnx"),
        lambda: ours.SparseTensor.sparse_coo_from_numpy([1], X, X, None),
        lambda: ours.AdapterFormat.read_adapter("adapter"),
        lambda: ours.RunOptions().add_active_adapter(None),
    ],
)
def test_what_is_out_of_scope_says_so(use):
    with pytest.raises(NotImplementedError, match="not implemented by Treadle"):
        use()
