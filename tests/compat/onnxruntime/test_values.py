import gc
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto

import treadle as tr
from tests.compat.onnxruntime.situations import ADD, SEQUENCE, X, load, sequence, value
from treadle._storage import memory
from treadle.compat import onnxruntime as ours

TWO = "g (float[N, 2] x) => (float[N, 2] y, float[N, 2] z) { y = Neg(x) z = Add(x, x) }"


def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    x = ort.OrtValue.ortvalue_from_numpy(array)
    assert x.data_ptr() == array.ctypes.data == x.numpy().ctypes.data == np.asarray(x).ctypes.data
    assert (x.shape(), x.data_type(), x.element_type(), x.device_name()) == (
        [2, 2],
        "tensor(float)",
        1,
        "cpu",
    )
    assert (x.tensor_size_in_bytes(), x.has_value(), x.is_tensor()) == (16, True, True)
    assert not (x.is_sparse_tensor() or x.is_tensor_sequence())
    x.update_inplace(X.T)
    assert_array_equal(array, X.T)
    x.update_inplace(value(ort, -X))
    assert_array_equal(array, -X)


@pytest.mark.parametrize("array", [X.T, np.array(3), np.zeros((0, 2), bool), np.float16([1])])
def test_any_layout_and_shape_make_a_value(ort, array):
    x = ort.OrtValue.ortvalue_from_numpy(array)
    assert_array_equal(x.numpy(), array, strict=True)


@pytest.mark.parametrize(
    ("kind", "name"), [(np.int8, "int8"), (bool, "bool"), (TensorProto.BFLOAT16, "bfloat16")]
)
def test_a_value_is_made_from_a_shape(ort, kind, name):
    x = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], kind)
    assert (x.shape(), x.data_type()) == ([2, 3], f"tensor({name})")


def test_bits_stand_for_a_type_that_numpy_lacks(ort):
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    session = load(ort, "g (bfloat16[2, 2] x) => (float[2, 2] y) { y = Cast<to = 1>(x) }")
    assert_array_equal(session.run(None, {"x": x})[0], X)
    assert_array_equal(tr.from_dlpack(ours.OrtValue.from_dlpack(x)).astype(tr.float32), X)


@pytest.mark.parametrize("send", [lambda x: x, lambda x: x.__dlpack__()], ids=["object", "capsule"])
def test_dlpack_shares_memory_and_keeps_it_alive(ort, send):
    array = X.copy()
    x, address = ort.OrtValue.from_dlpack(send(array)), array.ctypes.data
    del array
    gc.collect()
    x.update_inplace(-X)
    assert np.from_dlpack(x).ctypes.data == address
    assert_array_equal(np.from_dlpack(x), -X)


def test_values_are_fed_and_returned(ort):
    session = load(ort, TWO)
    assert_array_equal(session.run(["z"], {"x": value(ort)}), [2 * X])
    y, z = session.run_with_ort_values(None, {"x": value(ort)})
    assert_array_equal(session.run_with_ort_values(["y"], {"x": z})[0].numpy(), 2 * y.numpy())


def test_a_sequence_passes_from_one_session_to_another(ort):
    items = sequence(ort)
    assert (items.is_tensor_sequence(), items.is_tensor()) == (True, False)
    assert (items.data_type(), items.element_type()) == ("seq(tensor(float))", 1)
    assert_array_equal(load(ort, SEQUENCE.replace("[N]", "[]")).run(None, {"s": items})[0], [X])


def test_a_binding_reads_its_inputs_at_each_run_and_reuses_its_outputs(ort):
    session, array = load(ort, TWO), X.copy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    (z, _), copies = binding.get_outputs(), binding.copy_outputs_to_cpu()
    array += 1
    session.run_with_iobinding(binding)
    assert_array_equal(z.numpy(), 2 * X + 2)
    assert_array_equal(copies, [2 * X, -X])
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", value(ort, X[:1]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [-X[:1]])


@pytest.mark.parametrize("kind", [np.float32, TensorProto.FLOAT])
def test_buffers_are_bound_by_address(ort, kind):
    session, room = load(ort, TWO), np.full(10, 7, np.float32)
    binding, z = ort.IOBinding(session), value(ort)
    binding.bind_input("x", "cpu", 0, kind, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, kind, [2, 2], room[1:].ctypes.data)
    binding.bind_ortvalue_output("z", z)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert room.tolist() == [7, -1, -2, -3, -4, 7, 7, 7, 7, 7]
    assert [x.data_ptr() for x in binding.get_outputs()] == [room[1:].ctypes.data, z.data_ptr()]
    assert_array_equal(z.numpy(), 2 * X)


def test_an_output_may_be_bound_over_an_input():
    session, x = load(ours, "g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"), value(ours)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", x)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_array_equal(x, np.linalg.matrix_power(X, 8))


def test_an_unchosen_output_follows_the_inputs_shape():
    session = load(ours, TWO)
    binding = session.io_binding()
    binding.bind_output("y")
    for x in X, X[:1], X[:0]:
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data * bool(x.size))
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], -x)


def test_memory_that_cannot_be_used_is_refused():
    binding = load(ours).io_binding()
    with pytest.raises(RuntimeError, match="cuda"):
        binding.bind_input("x", "cuda", 0, np.float32, [1, 2], 64)
    with pytest.raises(RuntimeError, match="address"):
        binding.bind_input("x", "cpu", 0, np.float32, [1, 2], 0)
    with pytest.raises(RuntimeError, match="read-only"):
        binding.bind_ortvalue_output("y", ours.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(8), "f4")))


def test_vectors_of_values_are_run(ort):
    native = ort.capi._pybind_state
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    x, cpu = value(ort), native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    feeds.push_back(x._ortvalue)
    load(ort, TWO).run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu])
    assert_array_equal(ort.OrtValue(fetches[0]).numpy(), -X)


def test_strings_pass_as_arrays_of_objects(ort):
    session = load(ort, "g (string[N] x) => (y) { y = StringConcat(x, x) }", opset=20)
    assert [x.type for x in session.get_inputs() + session.get_outputs()] == ["tensor(string)"] * 2
    for feed in np.array(["é", "b"]), np.array(["é", "b"], object), ["é", "b"]:
        assert_array_equal(session.run(None, {"x": feed})[0], np.array(["éé", "bb"], object), strict=True)
    assert session.run(None, {"x": [1, 2]})[0].tolist() == ["11", "22"]


def test_a_value_of_strings_comes_from_a_run_and_feeds_another(ort):
    maker = load(ort, 'g (int64[N] i) => (y) <string[2] s = {"a", "b"}> { y = Gather(s, i) }')
    (y,) = maker.run_with_ort_values(None, {"i": value(ort, np.array([1, 0]))})
    assert (y.data_type(), y.element_type(), y.shape()) == ("tensor(string)", TensorProto.STRING, [2])
    assert load(ort, "g (string[N] x) => (y) { y = Identity(x) }").run(None, {"x": y})[0].tolist() == [
        "b",
        "a",
    ]


def test_an_8_bit_float_passes_as_its_bits(ort):
    text = "g (float8e4m3fn[N] x) => (float[N] y, float8e4m3fn[N] z) { y = Cast<to = 1>(x) z = Identity(x) }"
    session, bits = load(ort, text, opset=21), np.uint8([0x38, 0xC0])
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.FLOAT8E4M3FN)
    y, z = session.run(None, {"x": x})
    assert y.tolist() == [1, -2]
    assert_array_equal(z, bits, strict=True)
    (z,) = session.run_with_ort_values(["z"], {"x": x})
    assert z.data_type() == session.get_inputs()[0].type == "tensor(float8e4m3fn)"
    assert_array_equal(z.numpy(), bits, strict=True)


def test_4_bit_integers_are_packed_in_pairs(ort):
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([0xF1, 0x32, 0, 0]), TensorProto.INT4)
    assert (x.shape(), x.data_type(), x.tensor_size_in_bytes()) == ([4], "tensor(int4)", 2)
    session = load(ort, "g (int4[4] x) => (y) <float s = {1}> { y = DequantizeLinear(x, s) }", opset=21)
    assert session.run(None, {"x": x})[0].tolist() == [1, -1, 2, 3]


@pytest.mark.parametrize(
    ("labels", "key", "keys"),
    [("classlabels_int64s = [5, 7]", "int64", [5, 7]), ('classlabels_strings = ["a", "b"]', "string", "ab")],
)
def test_probabilities_come_as_a_list_of_dicts(ort, labels, key, keys):
    session = load(ort, f"g (float[N, 2] x) => (y) {{ y = ai.onnx.ml.ZipMap<{labels}>(x) }}")
    (described,), (y,) = session.get_outputs(), session.run_with_ort_values(None, {"x": value(ort)})
    assert (described.type, described.shape) == (f"seq(map({key},tensor(float)))", [])
    assert (y.data_type(), y.is_tensor(), y.is_tensor_sequence()) == (described.type, False, False)
    assert session.run(None, {"x": X}) == [[dict(zip(keys, row, strict=True)) for row in X.tolist()]]


@pytest.mark.parametrize("labels", ["int64s = [7, -5]", 'strings = ["b", "B"]'])
def test_the_keys_of_a_dict_come_in_ascending_order(ort, labels):
    session = load(ort, f"g (float[N, 2] x) => (y) {{ y = ai.onnx.ml.ZipMap<classlabels_{labels}>(x) }}")
    assert [list(row.values()) for row in session.run(None, {"x": X})[0]] == [[2, 1], [4, 3]]


def test_a_list_of_floats_may_hold_gaps_and_numerals(ort):
    assert_array_equal(load(ort, ADD).run(None, {"x": [[None, "1.5"]]})[0], [[np.nan, 3.5]])


def test_the_native_session_and_binding_can_be_called(ort):
    session, y = load(ort), np.zeros_like(X)
    native, options = session._sess, ort.RunOptions()
    assert [x.name for x in native.inputs_meta + native.outputs_meta] == ["x", "y"]
    assert_array_equal(native.run(["y"], {"x": X}, options)[0], X)
    assert_array_equal(native.run_with_ort_values({"x": value(ort)._ortvalue}, ["y"], options)[0].numpy(), X)
    device = ort.OrtDevice.make("cpu", 0)._get_c_device()
    for binding in session.io_binding()._iobinding, ort.capi._pybind_state.SessionIOBinding(native):
        y[...] = 0
        binding.bind_input("x", device, np.float32, X.shape, X.ctypes.data)
        binding.bind_output("y", device, np.float32, X.shape, y.ctypes.data)
        native.run_with_iobinding(binding, options)
        assert_array_equal(y, X)


def test_a_dict_is_fed(ort):
    nodes = 'y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)'
    session = load(ort, f"g (map(string, float) x) => (y) {{ {nodes} }}")
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='map(string,tensor(float))', shape=[])"
    assert session.run(None, {"x": {"b": 2.0}})[0].tolist() == [[0, 2]]


@pytest.mark.parametrize("over_input", [False, True])
def test_large_results_are_written_in_place_unless_that_would_spoil_an_input(over_input):
    text = "g (float[N, N] x) => (float[N, N] y, float[N, N] z) { y = Transpose(x) z = Identity(x) }"
    session, fresh = load(ours, text), []
    for size in 600, 600, 700:
        x, z = np.arange(size * size, dtype=np.float32).reshape(size, -1), np.zeros(size * size + 1, "f4")[1:]
        y, original, binding = x if over_input else np.zeros_like(x), x.copy(), session.io_binding()
        binding.bind_cpu_input("x", x)
        for name, place in ("y", y), ("z", z):
            binding.bind_output(name, "cpu", 0, np.float32, x.shape, place.ctypes.data)
        with mock.patch.object(memory, "allocate", wraps=memory.allocate) as allocate:
            session.run_with_iobinding(binding)
        fresh.append([call.args[0] for call in allocate.call_args_list].count(x.nbytes))
        assert_array_equal([y, z.reshape(x.shape)], [original.T, original])
    assert fresh == [2, over_input, over_input]
