"""The names that clients import, held against the installed onnxruntime."""

import importlib
import inspect

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

from tests.compat.onnxruntime.situations import RELU, X, load, proto
from treadle.compat import onnxruntime as ours
from treadle.compat.onnxruntime import _quantization
from treadle.compat.onnxruntime.transformers.io_binding_helper import TypeHelper


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_every_class_and_function_is_there():
    wanted = {name for name in public(onnxruntime) if callable(getattr(onnxruntime, name))}
    assert wanted - public(ours) == set()
    native = onnxruntime.capi._pybind_state
    errors = {name for name, x in vars(native).items() if inspect.isclass(x) and issubclass(x, Exception)}
    assert errors - public(ours.capi._pybind_state) == set()


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue", "OrtDevice"])
def test_methods_take_the_same_keywords(name):
    for key in public(theirs := getattr(onnxruntime, name)):
        wanted, got = (inspect.signature(getattr(x, key)).parameters for x in (theirs, getattr(ours, name)))
        assert list(got)[: len(wanted)] == list(wanted), key


def test_enumerations_have_the_same_members():
    pairs = [(getattr(onnxruntime, name), getattr(ours, name)) for name in ours.__all__ if name[0].isupper()]
    tables = [[{k: int(x) for k, x in getattr(y, "__members__", {}).items()} for y in pair] for pair in pairs]
    assert all(a == b for a, b in tables)
    assert sum(bool(a) for a, _ in tables) == 10


def test_the_private_attributes_that_clients_read(ort, tmp_path):
    data = proto(RELU).SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(data)
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert (session._model_path, session._model_bytes, load(ort)._model_bytes) == (str(path), None, data)
    assert (session._providers, session._provider_options) == (
        ["CPUExecutionProvider"],
        {"CPUExecutionProvider": {}},
    )
    assert [x.name for x in session._inputs_meta + session._outputs_meta] == ["x", "y"]
    assert (session._sess_options.intra_op_num_threads, session._model_meta.graph_name) == (0, "g")
    assert_array_equal(session._sess.run(["y"], {"x": X}, None)[0], X)
    assert isinstance(session, ort.capi.onnxruntime_inference_collection.Session)


def test_devices_and_memory_are_described(ort):
    device = ort.OrtDevice.make("cuda", 1)
    assert (device.device_type(), device.device_id(), device.device_vendor_id()) == (1, 1, 0x10DE)
    session = load(ort)
    (memory,) = session.get_input_memory_infos()
    assert (memory.name, memory.device_id, memory.mem_type) == ("Cpu", 0, ort.OrtMemType.DEFAULT)
    options = ort.SessionOptions()
    options.add_provider_for_devices(ort.get_ep_devices()[:1], {})
    assert options.has_providers()
    assert load(ort, options=options).get_providers() == ["CPUExecutionProvider"]


def test_the_backend_runs_a_model(ort):
    backend = importlib.import_module(f"{ort.__name__}.backend")
    model = proto(RELU)
    del model.opset_import[1:]
    assert_array_equal(backend.prepare(model, "CPU", intra_op_num_threads=1).run(-X), [0 * X])
    assert_array_equal(backend.run(model.SerializeToString(), [X]), [X])
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA")) == (True, False)
    with pytest.raises(RuntimeError, match="optimized_model_filepath"):
        backend.prepare(model, optimized_model_filepath="m.onnx")


def test_an_example_is_found(ort):
    datasets = importlib.import_module(f"{ort.__name__}.datasets")
    assert ort.InferenceSession(datasets.get_example("sigmoid.onnx")).get_outputs()[0].shape == [3, 4, 5]
    with pytest.raises(FileNotFoundError):
        datasets.get_example("absent.onnx")


def test_type_names_are_translated():
    names = ["tensor(float)", "tensor(bool)", "tensor(double)"]
    assert [TypeHelper.ort_type_to_numpy_type(x) for x in names] == [np.float32, bool, np.float64]
    assert TypeHelper.get_io_onnx_type_map(load(ours)) == {"x": 1, "y": 1}
    with pytest.raises(ValueError, match="seq"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")


def test_the_quantizers_data_is_the_originals():
    theirs = importlib.import_module("onnxruntime.quantization")
    for name in _quantization.__all__:
        if name.endswith("Registry"):
            assert getattr(_quantization, name).keys() == getattr(theirs.registry, name).keys()
        elif name != "CalibrationDataReader":
            a, b = ([(str(x), x.value) for x in getattr(module, name)] for module in (theirs, _quantization))
            assert a == b
