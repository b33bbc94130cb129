"""What is past a limit is refused before the work that it asks for."""

import io
import json
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import treadle as tr
import treadle.compat.mxnet as mx
from tests.onnx.building import floats, model
from treadle import _limits
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import core, workspace


def run_onnx(nodes, **weights):
    return tr.Runner(model(f"g () => (float y) {{ {nodes} }}", **weights)).run({})["y"]


def run_symbol(operator, *inputs, **attributes):
    variables = [{"op": "null", "name": f"x{n}", "inputs": []} for n in range(len(inputs))]
    node = {"op": operator, "name": "y", "attrs": attributes, "inputs": [[n, 0] for n in range(len(inputs))]}
    symbol = mx.sym.load_json(json.dumps({"nodes": [*variables, node], "heads": [[len(inputs), 0]]}))
    with mx.np_shape():  # in which 0 is a size, and not one that is left to inference
        return symbol.eval(**{f"x{n}": mx.nd.array(x) for n, x in enumerate(inputs)})[0].asnumpy()


def run_net(*ops):
    net = caffe2_pb2.NetDef(op=ops, external_output=["y"])
    return workspace.Predictor(b"", net.SerializeToString()).run({})[0]


FILLS = {
    "onnx": lambda shape: run_onnx("y = ConstantOfShape(s)", s=np.int64(shape)),
    "symbol": lambda shape: run_symbol("_zeros", shape=str(shape)),
    "netdef": lambda shape: run_net(core.CreateOperator("ConstantFill", [], ["y"], shape=shape)),
}


@pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS)
def test_the_values_of_a_model_are_limited_in_rank_and_size(fill):
    assert fill([1] * 32).ndim == 32
    with pytest.raises(tr.TreadleError, match="33 axes; the limit is 32"):
        fill([1] * 33)
    for shape in [1 << 20, 1 << 21], [1 << 20, 0, 1 << 21]:
        with pytest.raises(tr.TreadleError, match="the limit is 1,099,511,627,776 elements"):
            fill(shape)


def test_a_small_result_cannot_hide_a_vast_window():
    x, vast = np.ones((1, 1, 2, 2), np.float32), 2**62 + 1
    fill = core.CreateOperator("ConstantFill", [], ["x"], shape=x.shape)
    window = f"kernel_shape = [1, 1], pads = {[vast] * 4}, strides = {[vast] * 2}"
    for run in [
        lambda: run_onnx(f"y = LRN<size = {vast}>(x)", x=x),
        lambda: run_onnx(f"y = Conv<{window}>(x, w)", x=x, w=x[..., :1, :1]),
        lambda: run_onnx(f"y = RoiAlign<sampling_ratio = {vast}>(x, r, n)", x=x, r=x.reshape(1, 4), n=[0]),
        lambda: run_symbol("LRN", x, nsize=str(vast)),
        lambda: run_symbol("Pooling", x, kernel="1,1", pad=f"{vast},0", stride=f"{vast},1"),
        lambda: run_net(fill, core.CreateOperator("LRN", ["x"], ["y"], size=vast, alpha=1.0, beta=1.0)),
        lambda: run_net(fill, core.CreateOperator("MaxPool", ["x"], ["y"], kernel=vast, legacy_pad=2)),
    ]:
        with pytest.raises(tr.TreadleError, match=r"the (window|grid).*the limit is"):
            run()


def test_a_declared_input_is_limited():
    with pytest.raises(tr.TreadleError, match="'x' has 33 axes"):
        tr.Runner(model(f"g (float{[1] * 33} x) => (float y) {{ y = Neg(x) }}"))
    with pytest.raises(tr.TreadleError, match=r"input 'x' has shape .* the limit is"):
        tr.Runner(model(f"g (float[N, {1 << 41}] x) => (float y) {{ y = Neg(x) }}"))


def test_nodes_are_counted_in_every_format(monkeypatch):
    monkeypatch.setattr(_limits, "MOST_NODES", 1)
    fill = core.CreateOperator("ConstantFill", [], ["y"], shape=[1])
    for run in [
        lambda: run_onnx("a = Neg(w) y = Neg(a)", w=floats(1)),
        lambda: run_symbol("negative", [1]),
        lambda: run_net(fill, fill),
    ]:
        with pytest.raises(tr.TreadleError, match=r"more than 1 (nodes|operators)"):
            run()


def test_the_constants_that_calls_would_copy_count_as_nodes():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    bodies = [f"c = local.f{n + 1}(a) b = local.f{n + 1}(c)" for n in range(12)] + ["b = Constant()"]
    functions = "".join(f"{header} f{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    proto = model("g (float x) => (float y) { y = local.f0(x) }" + functions)
    megabyte = numpy_helper.from_array(np.zeros(1 << 20, np.uint8))
    proto.functions[-1].node[0].attribute.append(helper.make_attribute("value", megabyte))
    with pytest.raises(tr.TreadleError, match="more than 1,000,000 nodes"):
        tr.Runner(proto)


def test_subgraphs_nest_as_deep_as_the_limit():
    def nested(depth):
        proto = model("g (bool c) => (float y) { y = Neg(w) }", w=np.float32(1))
        graph, leaf = proto.graph, model("e () => (float r) { r = Identity(w) }").graph
        for level in range(depth):
            node = graph.node[0]
            node.op_type, node.input[:] = "If", ["c"]
            node.attribute.extend(helper.make_attribute(x, leaf) for x in ("then_branch", "else_branch"))
            graph = node.attribute[0].g
            graph.node[0].output[0] = graph.output[0].name = f"r{level}"
        return proto

    assert tr.Runner(nested(64)).run({"c": True})["y"] == 1
    assert tr.Runner(nested(30).SerializeToString()).run({"c": True})["y"] == 1
    with pytest.raises(tr.TreadleError, match="nest more than 64 deep"):
        tr.Runner(nested(65))
    with pytest.raises(tr.TreadleError, match="nest too deep"):
        tr.Runner(nested(40).SerializeToString())


def loop(trips, condition):
    body = f"b (int64 i, bool go, float a) => (bool more, float s) {{ more = {condition} s = Add(a, one) }}"
    weights = {"many": np.int64(2**62), "one": np.float32(1), "three": np.int64(3), "yes": True}
    return run_onnx(f"y = Loop({trips}, yes, one) <body = {body}>", **weights)


@pytest.mark.parametrize("trips", ["many", '""'])
def test_a_loop_must_end(trips, monkeypatch):
    assert loop(trips, "Less(i, three)") == 5
    for condition in "Identity(go)", "Identity(yes)":
        with pytest.raises(tr.TreadleError, match="does not end within 1,000,000 iterations"):
            loop(trips, condition)
    monkeypatch.setattr("treadle.onnx._operators.control.MOST_ITERATIONS", 10)
    with pytest.raises(tr.TreadleError, match="does not end within 10 iterations"):
        loop(trips, "Equal(i, i)")


@pytest.mark.parametrize(
    "node",
    ["SplitToSequence(x)", "Scan(x) <num_scan_inputs = 1, body = b (float a) => (float r) { r = Neg(a) }>"],
)
def test_a_long_axis_is_not_unrolled(node):
    with pytest.raises(tr.TreadleError, match="more than 1,000,000"):
        run_onnx(f"x = ConstantOfShape(s) y = {node}", s=np.int64([1 << 31]))


def test_an_attribute_cannot_ask_for_endless_outputs():
    with pytest.raises(tr.TreadleError, match="more than 65,536 outputs"):
        run_symbol("split", np.zeros((1, 0)), num_outputs=str(1 << 40))


def test_a_file_of_arrays_holds_any_rank_that_a_tensor_can_have(tmp_path):
    for name in "a.npz", "a.safetensors":
        tr.save(tmp_path / name, {"x": np.ones([1] * 64)})
        assert tr.load(tmp_path / name)["x"].ndim == 64
    header = json.dumps({"x": {"dtype": "U8", "shape": [1] * 65, "data_offsets": [0, 1]}}).encode()
    (tmp_path / name).write_bytes(struct.pack("<Q", len(header)) + header + b"\0")
    with pytest.raises(tr.TreadleError, match="65 axes; the limit is 64"):
        tr.load(tmp_path / name)


def test_an_archive_unpacks_within_the_memory_budget(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.ones(1 << 22, np.uint8))
    spilled = tr.stats().bytes_spilled
    with tr.settings(memory_limit="1MB", spill_dir=tmp_path):
        assert tr.load(tmp_path / "a.npz")["x"].numpy().all()
    assert tr.stats().bytes_spilled - spilled >= 1 << 22


@pytest.mark.parametrize(
    ("method", "size", "phrase"),
    [(zipfile.ZIP_DEFLATED, 1 << 40, "impossible size"), (zipfile.ZIP_BZIP2, 136, "other than deflate")],
)
def test_an_archive_cannot_claim_more_than_it_could_hold(tmp_path, method, size, phrase):
    np.save(member := io.BytesIO(), 1.0)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive:
        archive.writestr("x.npy", member.getvalue())
        archive.getinfo("x.npy").file_size = size
    with pytest.raises(tr.TreadleError, match=phrase):
        tr.load(tmp_path / "a.npz")


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    stated = set(re.findall(r"\| ([\d,]+) ", page.partition("## Names")[0]))
    assert {f"{value:,}" for name, value in vars(_limits).items() if name.startswith("MOST_")} == stated
