import contextlib
import io
import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import treadle as tr
from tests.onnx.building import MLP, floats, model
from treadle import _limits
from treadle.onnx import _loading, _wire

SHIFT = "g (float[2] x) => (float[2] y) { y = Add(x, w) }"


def run(source, x=(1, 2)):
    return tr.Runner(source).run({"x": floats(*x)})["y"]


def archive():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr("model/data.pkl", "")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "is empty"),
        (MLP.read_bytes()[:200], "truncated"),
        (MLP.read_bytes()[:2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (archive(), "PyTorch checkpoint"),
        (pickle.dumps({}), "a pickle"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b'\x08\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
        (b"hello, world", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named_for_what_it_is(tmp_path, data, phrase):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(tr.TreadleError, match=f"model.onnx.*{phrase}"):
        tr.Runner(tmp_path / "model.onnx")
    with pytest.raises(ValueError, match=phrase):
        tr.Runner(data)


def test_an_unreadable_path_is_an_os_error(tmp_path):
    for path, error in [
        ("", FileNotFoundError),
        (tmp_path / "absent", FileNotFoundError),
        (tmp_path, OSError),
    ]:
        with pytest.raises(error, match="invalid filename"):
            tr.Runner(path)


def test_large_weights_bypass_protobuf_wherever_they_are(tmp_path):
    text = """g (float[N] x) => (float[N] y) {
        y = If(yes) <then_branch = t () => (float[N] r) { v = Constant() s = Add(x, w) r = Mul(s, v) },
                     else_branch = e () => (float[N] r) { r = Identity(x) }>
    }"""
    w = np.arange(1 << 18, dtype=np.float32)
    proto = model(text, yes=True, w=w)
    constant = proto.graph.node[0].attribute[0].g.node[0]
    constant.attribute.append(helper.make_attribute("value", numpy_helper.from_array(w[::-1])))
    onnx.save(proto, path := tmp_path / "model.onnx")
    loaded, data = _loading.load_model(path), path.read_bytes()
    assert _wire.parse(io.BytesIO(data))[0].ByteSize() < 1000
    path.write_bytes(data[:-99])  # a loaded model no longer needs its file
    for runner in [tr.Runner._of(loaded), tr.Runner(data)]:
        assert_array_equal(runner.run({"x": floats(1)})["y"], (1 + w) * w[::-1])
    with pytest.raises(tr.TreadleError, match="truncated"):
        tr.Runner(path)


def save_with_external_data(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    proto = model(SHIFT, odd=np.uint8([1]), w=floats(10, 20))  # so that w is not aligned
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    proto = onnx.load(folder / "m.onnx", load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_read_from_beside_the_model(tmp_path):
    path = save_with_external_data(tmp_path)
    assert_array_equal(run(path), [11, 22])
    with pytest.raises(OSError, match="by its path"):
        run(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(tr.TreadleError, match="truncated"):
        run(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        run(path)


def test_external_data_may_lie_past_four_gigabytes(tmp_path):
    proto = onnx.load(path := save_with_external_data(tmp_path), load_external_data=False)
    proto.graph.initializer[1].external_data[1].value = str(5 << 30)
    path.write_bytes(proto.SerializeToString())
    with (tmp_path / "weights.bin").open("r+b") as file:  # a sparse file
        file.seek(5 << 30)
        file.write(floats(30, 40).tobytes())
    assert_array_equal(run(path), [31, 42])


@pytest.mark.parametrize(
    "location", ["../weights.bin", "{}/weights.bin", "link", "up/weights.bin", "a/../../weights.bin"]
)
def test_external_data_cannot_be_outside_the_folder(tmp_path, location):
    save_with_external_data(tmp_path)
    path = save_with_external_data(tmp_path / "inner", location.format(tmp_path))
    (tmp_path / "inner/link").symlink_to(tmp_path / "weights.bin")
    (tmp_path / "inner/up").symlink_to(tmp_path)
    with pytest.raises(tr.TreadleError, match="outside the model's folder"):
        tr.Runner(path)


@pytest.mark.parametrize(
    "location", ["", ".", "weights.bin\0", "pipe", "loop", "x" * 5000], ids=lambda x: repr(x[:12])
)
def test_external_data_must_be_a_file(tmp_path, location):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(tr.TreadleError, match=r"is missing|is not the name of a file"):
        tr.Runner(save_with_external_data(tmp_path, location))


def test_a_download_cache_may_link_the_model_and_its_data_into_one_store(tmp_path):
    save_with_external_data(tmp_path / "store")
    (tmp_path / "snapshot").mkdir()
    for name in ["m.onnx", "weights.bin"]:
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "store" / name)
    assert_array_equal(run(tmp_path / "snapshot/m.onnx"), [11, 22])


def link_into(folder, model_target, data_target):
    """Move the model and its data, leaving links. A target of None leaves that file where it is."""
    path = save_with_external_data(folder)
    for name, target in ("m.onnx", model_target), ("weights.bin", data_target):
        if target:
            (folder / target).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(folder / target)
            (folder / name).symlink_to(target)
    return path


@pytest.mark.parametrize(
    ("model_target", "data_target"),
    [
        (f"../blobs/{'3f' * 20}", f"../blobs/{'c0' * 32}"),
        (f"../blobs/3f/{'3f' * 32}", f"../blobs/c0/{'c0' * 32}"),
        (f"../models--a--b/blobs/{'3f' * 20}", f"../blobs/c0/{'c0' * 32}"),
        (f"../cache/md5/3f/{'3f' * 15}", f"../cache/md5/c0/{'c0' * 15}"),
    ],
)
def test_a_download_cache_may_spread_them_over_folders(tmp_path, model_target, data_target):
    assert_array_equal(run(link_into(tmp_path / "snapshot", model_target, data_target)), [11, 22])


@pytest.mark.parametrize(
    ("model_target", "data_target"),
    [(None, f"../blobs/{'c0' * 32}"), ("real.onnx", "../private/notes"), ("../blobs/3f", "../private/notes")],
)
def test_a_link_out_of_the_folder_is_refused_unless_both_are_cached(tmp_path, model_target, data_target):
    with pytest.raises(tr.TreadleError, match="outside the model's folder"):
        tr.Runner(link_into(tmp_path / "snapshot", model_target, data_target))


def save_table(folder):
    table = np.arange(600_000, dtype=np.float32).reshape(-1, 100)
    proto = model("g (int64[2] x) => (float[2, 100] y) { y = Gather(w, x) }", w=table)
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="weights.bin")
    return table


def test_external_data_that_fits_the_budget_outlives_its_file(tmp_path):
    table, runner = save_table(tmp_path), tr.Runner(tmp_path / "m.onnx")
    (tmp_path / "weights.bin").write_bytes(b"")
    assert_array_equal(runner.run({"x": np.array([1, 5999])})["y"], table[[1, 5999]])


def test_mapped_external_data_that_changed_before_the_first_run_raises(tmp_path):
    save_table(tmp_path)
    with tr.settings(memory_limit="1MB"):
        runner = tr.Runner(tmp_path / "m.onnx")
    (tmp_path / "weights.bin").write_bytes(b"")
    with pytest.raises(tr.TreadleError, match=r"weights\.bin has changed"):
        runner.run({"x": np.array([1, 5999])})


@pytest.mark.parametrize("indices", [[1], [[1]]])
def test_sparse_initializers(indices):
    proto = model(SHIFT)
    parts = numpy_helper.from_array(floats(5), "w"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    assert_array_equal(run(proto), [1, 7])


def test_the_habits_of_exporters_are_harmless():
    text = """g (float[2] x) => (float[7, 7] y) {
        y = Mul(sum, two)  sum = Add(x, w)  unused = local.Unknown(x)
        w = Constant<value_floats = [1.0, 2.0]>()  two = Constant<value = float {2}>()
    }"""
    proto = model(text, label=np.array(["unused"], object))
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1000))
    for node in proto.graph.node:
        node.attribute.append(helper.make_attribute("__origin", "a tool's note"))
    assert_array_equal(run(proto, [1]), [4, 6])


@pytest.mark.parametrize("operator", ["com.microsoft.NhwcMaxPool", "com.microsoft.nchwc.Conv"])
def test_what_onnxruntime_wrote_for_one_machine_is_refused_with_a_remedy(operator):
    with pytest.raises(NotImplementedError, match="ORT_ENABLE_EXTENDED"):
        tr.Runner(model(f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}"))


def test_only_what_is_missing_of_onnxruntimes_operators_is_named():
    text = """g (float[2] x) => (float[2] y) {
        a = com.microsoft.Gelu(x)  b = com.microsoft.MoE(a)  c = com.microsoft.GroupNorm(b)
        y = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(c, c, "", "", "", "", c)
    }"""
    with pytest.raises(NotImplementedError) as caught:
        tr.Runner(model(text))
    assert str(caught.value).splitlines()[1:-1] == [
        "  operator 'com.microsoft.MoE' (opset 1): 'b'",
        "  operator 'com.microsoft.GroupNorm' (opset 1): 'c'",
        "  input 'past_sequence_length' of com.microsoft.Attention: 'y'",
        "  do_rotary=1 of com.microsoft.Attention: 'y'",
    ]


def test_long_lists_and_large_weights_load_side_by_side():
    values = np.arange(9000, dtype=np.float32)
    proto = model("g () => (float[9000] y) { y = Add(a, b) }", b=values)
    proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["a"], value_floats=values.tolist()))
    np.testing.assert_array_equal(tr.Runner(proto.SerializeToString()).run({})["y"], 2 * values)


def test_everything_unsupported_is_listed_at_once():
    text = """g (float[2] x, bool c, complex64[1] s) => (float[2] y) {
        [one] a = local.Fused(x)  [two] b = local.Fused(a)  [narrow] n = Cast<to = 15>(b)
        [three] d = Relu<leak = 1>(n)
        y = If(c) <then_branch = t () => (float[2] r) { [four] r = Frobnicate(d) },
                   else_branch = e () => (float[2] r) { r = Identity(d) }>
    }"""
    with pytest.raises(NotImplementedError) as caught:
        tr.Runner(model(text))
    assert str(caught.value).splitlines()[1:] == [
        "  element type complex64: 's'",
        "  operator 'local.Fused' (opset 1): 'one', 'two'",
        "  element type complex128: 'narrow'",
        "  attribute 'leak' of Relu (opset 18): 'three'",
        "  operator 'Frobnicate' (opset 18): 'four'",
    ]


@pytest.mark.parametrize(
    ("nodes", "phrase"),
    [
        ("y = Add(x, ghost)", "nothing in the model defines.*ghost"),
        ("a = Neg(y) y = Neg(a)", "depends on its own result"),
        ("y = Neg(x) y = Abs(x)", "already defined"),
        ("y = Constant()", "needs one value"),
        ("[lonely] y = Add(x)", "'lonely' \\(Add\\) is malformed"),
        ("y = Neg(x, x)", "takes at most 1 inputs, not 2"),
        ('y = Add("", x)', "input 0 must be a tensor, not nothing"),
        ("s = SequenceConstruct(x) y = Neg(s)", "input 0 must be a tensor, not a sequence"),
        ("y = Concat(x)", "lacks attribute 'axis'"),
        ("y = Concat<axis = 0.0>(x)", "'axis' must be an integer, not a float"),
        ("y = ConvInteger<pads = [0.5]>(x, x)", "'pads' must be integers, not floats"),
        ("y = Clip<min = 0.0>(x, x)", "'min' is both an input and an attribute"),
        ('y = Constant<value_ints = ["a"]>()', "needs one value"),
        ("[greedy] z, y = Neg(x)", "'greedy'.*lists 2 outputs"),
        ("[turn] y = Transpose<perm = [3]>(x)", "'turn' \\(Transpose\\)"),
    ],
)
def test_a_malformed_graph_is_explained(nodes, phrase):
    with pytest.raises(tr.TreadleError, match=phrase):
        run(model(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_a_tensor_must_hold_what_it_declares():
    proto = model(SHIFT, w=floats(1, 2))
    proto.graph.initializer[0].dims[0] = 1 << 39
    with pytest.raises(tr.TreadleError, match="'w' does not hold"):
        tr.Runner(proto)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(NotImplementedError, match="unsupported opset version 999"):
        tr.Runner(model(SHIFT, opset=999, w=floats(1, 2)))


def calling(*bodies):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = "".join(f"{header} f{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    return model("g (float[2] x) => (float[2] y) { y = local.f0(x) }" + functions)


def test_nesting_is_limited():
    chain = [f"b = local.f{n + 1}(a)" for n in range(_limits.MOST_DEPTH - 1)]
    assert_array_equal(run(calling(*chain, "b = Neg(a)")), [-1, -2])
    with pytest.raises(tr.TreadleError, match="recurse, or nest"):
        tr.Runner(calling("b = local.f0(a)"))


def test_functions_that_multiply_are_refused_before_they_are_written_out():
    doubling = [f"c = local.f{n + 1}(a) b = local.f{n + 1}(c)" for n in range(40)]
    with pytest.raises(tr.TreadleError, match="more than 1,000,000 nodes"):
        tr.Runner(calling(*doubling, "b = Neg(a)"))


def test_a_damaged_file_gives_a_result_or_a_treadle_error():
    original, generator, results = MLP.read_bytes(), random.Random(0), 0
    for _ in range(500):
        data = bytearray(original)
        data[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(tr.TreadleError):
            tr.Runner(data, device="reference").run({"input": floats([0, 1, 2])})
            results += 1
    assert 0 < results < 500
