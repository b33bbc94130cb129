"""Quantized models are valid, close to their originals, and the same here as in onnxruntime."""

import os
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import treadle as tr
from tests.onnx.building import model
from treadle import nn
from treadle.onnx._export import files

onnxruntime = pytest.importorskip("onnxruntime")

MODES = ["int8", "int4", "calibrated"]
TOLERANCES = {"int8": 0.03, "int4": 0.15, "calibrated": 0.05}
every_mode = pytest.mark.parametrize("mode", MODES)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def error(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def operators(proto):
    return Counter(node.op_type for node in proto.graph.node)


def arrays(proto, dtype):
    return [x for x in map(numpy_helper.to_array, proto.graph.initializer) if x.dtype == dtype]


@pytest.fixture
def quantized(tmp_path):
    """Quantize a model, check the result on each of the feeds, and give it."""

    def check(source, mode, *feeds):
        path = tmp_path / "quantized.onnx"
        options = {"calibration": iter(feeds)} if mode == "calibrated" else {"weights": mode}
        tr.onnx.quantize(source, path, **options)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        for feed in feeds:
            expected, ours = tr.Runner(source).run(feed), tr.Runner(path).run(feed)
            for name, theirs in zip(expected, session.run(list(expected), feed), strict=True):
                assert error(ours[name], expected[name]) < TOLERANCES[mode]
                assert error(theirs, ours[name]) < 0.02
        return onnx.load(path)

    return check


def product(opset=18, dtype=np.float32):
    kind = "float" if dtype == np.float32 else "float16"
    text = f"g ({kind}[N, 70] x) => ({kind}[N, 33] y) {{ y = MatMul(x, w) }}"
    return model(text, opset, w=normal(70, 33, dtype=dtype))


X = {"x": normal(5, 70)}


def test_int8_products_are_of_integers_that_cannot_saturate(quantized):
    result = quantized(product(), "int8", X)
    assert operators(result) == {"DynamicQuantizeLinear": 1, "MatMulInteger": 1, "Cast": 1, "Mul": 2}
    (levels,) = arrays(result, np.int8)
    assert (np.abs(levels).max(0) == 64).all()


def test_int4_has_blocks_along_the_summed_axis(quantized):
    result = quantized(product(), "int4", X)
    assert operators(result) == {"DequantizeLinear": 1, "MatMul": 1}
    assert [(x.dims, len(x.raw_data)) for x in result.graph.initializer] == [
        ([70, 33], 1155),
        ([3, 33], 396),
        ([3, 33], 50),
    ]


@every_mode
@pytest.mark.parametrize("bias", [(), (33,), (1, 33), (5, 1), (5, 33)])
@pytest.mark.parametrize("turned", [0, 1])
def test_gemm_keeps_its_attributes(quantized, mode, bias, turned):
    text = f"""g (float[A, B] x) => (float[5, 33] y)
        {{ y = Gemm<alpha=0.5, beta=3.0, transA={turned}, transB={turned}>(x, w, b) }}"""
    x, w = (array.T.copy() if turned else array for array in (X["x"], normal(70, 33)))
    quantized(model(text, w=w, b=normal(*bias)), mode, {"x": x})


def network(opset=18, dtype=np.float32):
    text = """g (float[N, 8, 12, 12] x) => (float[N, 10] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w1)
        b = BatchNormalization(a, gain, shift, mean, variance)
        c = Relu(b)
        d = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(c)
        e = Conv<group=16, pads=[1, 1, 1, 1]>(d, w2, shift)
        f = CLIP
        g = Add(f, d)
        h = GlobalAveragePool(g)
        i = Flatten(h)
        y = Gemm<transB=1>(i, w3, b3)
    }""".replace("CLIP", "Clip(e, zero, six)" if opset > 10 else "Clip<min=0.0, max=6.0>(e)")
    weights = {
        "w1": normal(16, 8, 3, 3) / 8,
        "w2": normal(16, 1, 3, 3),
        "w3": normal(10, 16),
        "b3": normal(10),
    }
    weights |= {name: normal(16, seed=n) for n, name in enumerate(["gain", "shift", "mean"])}
    weights |= {"variance": 1 + normal(16) ** 2, "zero": 0, "six": 6}
    text = text if dtype == np.float32 else text.replace("float", "float16")
    return model(text, opset, **{name: np.asarray(x, dtype) for name, x in weights.items()})


IMAGES = [{"x": normal(size, 8, 12, 12)} for size in (2, 3)]


def test_calibration_leaves_only_pairs_between_the_operators(quantized, tmp_path):
    result = quantized(network(), "calibrated", *IMAGES)
    assert operators(result).keys().isdisjoint({"BatchNormalization", "Relu", "Clip"})
    limits = {x.shape: np.abs(x).max() for x in arrays(result, np.int8) if x.any()}
    assert limits == {(16, 8, 3, 3): 64, (16, 1, 3, 3): 127, (16, 10): 64}
    assert sum(x.any() for x in arrays(result, np.int32)) == 3
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    fused = operators(onnx.load(tmp_path / "fused.onnx"))
    assert [fused[x] for x in ("QLinearConv", "QLinearAdd", "QLinearGlobalAveragePool", "QGemm")] == [
        2,
        1,
        1,
        1,
    ]


@every_mode
@pytest.mark.parametrize("opset", [7, 10, 12, 22])
def test_any_opset(quantized, mode, opset):
    quantized(network(opset), mode, *IMAGES)


@every_mode
def test_float16(quantized, mode):
    quantized(network(dtype=np.float16), mode, {"x": IMAGES[0]["x"].astype(np.float16)})
    quantized(product(dtype=np.float16), mode, {"x": X["x"].astype(np.float16)})


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, 'Upsample<mode="linear">(a, up)'),
        (9, "Upsample(a, up)"),
        (10, 'Resize<mode="linear">(a, down)'),
        (10, "Resize(a, up)"),
        (10, "Resize(a, down)"),
        (11, "Softmax(a)"),
        (11, "Hardmax(a)"),
    ],
)
def test_operators_whose_meaning_changed_keep_the_old_one(quantized, opset, node):
    text = f"g (float[1, 32, 7, 7] x) => (float[A, B, C, D] y) {{ a = Conv(x, w) y = {node} }}"
    scales = {"up": np.float32([1, 1, 2.5, 3]), "down": np.float32([1, 1, 0.6, 1.7])}
    proto = model(text, opset, w=np.eye(32, dtype=np.float32)[..., None, None], **scales)
    quantized(proto, "int8", {"x": normal(1, 32, 7, 7)})


@pytest.mark.parametrize(("low", "high"), [(-1, 2.5), (1, 3), (-3, -1)])
def test_a_clip_that_the_levels_cannot_express_stays(quantized, low, high):
    text = (
        "g (float[N, 70] x) => (float[N, 8] y) { a = MatMul(x, w) b = Clip(a, low, high) y = MatMul(b, v) }"
    )
    proto = model(text, w=normal(70, 33) / 4, v=normal(33, 8), low=np.float32(low), high=np.float32(high))
    assert operators(quantized(proto, "calibrated", X))["Clip"] == 1


def test_a_bias_far_above_its_weights_does_not_overflow(quantized):
    w = normal(70, 33) * np.float32(1e-9)
    w[:, 0] = 0
    proto = model("g (float[N, 70] x) => (float[N, 33] y) { y = Gemm(x, w, b) }", w=w, b=normal(33))
    quantized(proto, "calibrated", X)


@every_mode
def test_a_tied_table_leaves_no_floats_behind(quantized, mode):
    text = """g (int64[N, T] ids) => (float[N, T, 64] y)
        { x = Gather(table, ids) turned = Transpose(table) y = MatMul(x, turned) }"""
    result = quantized(model(text, table=normal(64, 32)), mode, {"ids": np.array([[0, 5, -1]])})
    assert max(x.size for x in arrays(result, np.float32)) == 64


@every_mode
def test_a_shared_weight_is_stored_once(quantized, mode):
    text = "g (float[N, 70] x) => (float[N, 70] y) { a = MatMul(x, w) v = Identity(w) y = MatMul(a, v) }"
    result = quantized(model(text, w=normal(70, 70)), mode, X)
    assert sum(x.dims == [70, 70] for x in result.graph.initializer) == 1


@every_mode
@pytest.mark.parametrize("opset", [11, 21])
def test_subgraphs_with_their_own_weights_and_outer_ones(quantized, mode, opset):
    text = """g (bool c, float[N, 70] x) => (float[N, 33] y, float[1] z) { y, z = If(c) <
        then_branch = a () => (float[N, 33] p, float[1] k) { h = MatMul(x, outer) p = MatMul(h, w) },
        else_branch = b () => (float[N, 33] p, float[1] k) { p = MatMul(x, w) }> }"""
    proto = model(text, opset, outer=normal(70, 70))
    for seed, branch in enumerate(proto.graph.node[0].attribute):
        branch.g.initializer.append(numpy_helper.from_array(normal(70, 33, seed=seed), "w"))
        branch.g.node.append(
            helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(normal(1, seed=seed)))
        )
    result = quantized(proto, mode, X | {"c": np.array(True)}, X | {"c": np.array(False)})
    assert result.ByteSize() < proto.ByteSize() / 3


@every_mode
def test_functions_and_nodes_out_of_order(quantized, mode):
    text = """g (float[N, 70] x) => (float[N, 33] y) { y = Neg(a) a = local.Dense(x, w) }
        <domain: "local", opset_import: ["": 18]> Dense (p, q) => (r) { r = MatMul(p, q) }"""
    assert "Dense" not in operators(quantized(model(text, w=normal(70, 33)), mode, X))


@pytest.mark.parametrize(
    ("node", "x", "weights"),
    [
        ("ConvTranspose(x, w)", (1, 16, 4, 4), {"w": (16, 8, 3, 3)}),
        ("MatMul(w, x)", (1, 2, 32, 3), {"w": (40, 32)}),
        ("MatMul(x, w)", (1, 2, 3, 32), {"w": (2, 32, 20)}),
        ("LSTM<hidden_size=16>(x, w, r)", (3, 2, 20), {"w": (1, 64, 20), "r": (1, 64, 16)}),
    ],
)
def test_other_weights_are_dequantized(quantized, node, x, weights):
    text = f"g (float{list(x)} x) => (float[A, B, C, D] y) {{ y = {node} }}"
    proto = model(text, **{name: normal(*shape) / 4 for name, shape in weights.items()})
    assert operators(quantized(proto, "int8", {"x": normal(*x)}))["DequantizeLinear"] == len(weights)


def test_only_defaults_that_were_quantized_stop_being_inputs(quantized):
    text = """g (float[N, 70] x, float[70, 33] w, float[1] k) => (float[N, 33] y)
        { a = MatMul(x, w) y = Mul(a, k) }"""
    result = quantized(model(text, w=normal(70, 33), k=normal(1)), "int8", X)
    assert [x.name for x in result.graph.input] == ["x", "k"]


@every_mode
def test_a_partly_quantized_model_is_finished(quantized, mode):
    text = """g (float[N, 70] x) => (float[N, 33] y)
        { v = DequantizeLinear(levels, scale) a = MatMul(x, v) y = MatMul(a, w) }"""
    levels = normal(70, 41).astype(np.int8).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    quantized(model(text, 21, levels=levels, scale=np.float32(0.5), w=normal(41, 33)), mode, X)


@every_mode
def test_a_quantized_model_is_refused(quantized, mode, tmp_path):
    with pytest.raises(ValueError, match="quantized already"):
        quantized(quantized(product(), mode, X), mode, X)


@every_mode
def test_external_data_in_and_out(quantized, mode, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_INLINE_BYTES", 0)
    onnx.save(product(12), tmp_path / "model.onnx", save_as_external_data=True)
    quantized(tmp_path / "model.onnx", mode, X)
    assert (tmp_path / "quantized.onnx.data").stat().st_size == (1155 if mode == "int4" else 2310)


@every_mode
def test_an_exported_module(quantized, mode, tmp_path):
    with tr.testing.seeded(0):
        layers = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 10)
    tr.onnx.export(nn.Sequential(*layers), IMAGES[0]["x"], tmp_path / "m.onnx", ["x"], None, {"x": [0]})
    result = quantized((tmp_path / "m.onnx").read_bytes(), mode, *IMAGES)
    assert result.ByteSize() < (tmp_path / "m.onnx").stat().st_size / 3


def test_the_given_proto_is_unchanged(quantized):
    quantized(proto := network(10), "calibrated", *IMAGES)
    assert proto == network(10)


@pytest.mark.parametrize("target", ["model.onnx", "link.onnx", "weights.data", "weights"])
def test_the_model_and_its_data_are_never_replaced(target, tmp_path):
    onnx.save(product(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.data")
    os.link(tmp_path / "model.onnx", tmp_path / "link.onnx")
    with pytest.raises(ValueError, match="would replace"):
        tr.onnx.quantize(tmp_path / "model.onnx", tmp_path / target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int2"}, "'int8' or 'int4'"),
        ({"weights": "int4", "calibration": [X]}, "goes with int8"),
        ({"calibration": X}, "iterable of dicts"),
        ({"calibration": [X["x"]]}, "must give dicts"),
        ({"calibration": []}, "is empty"),
        ({"calibration": [{"z": X["x"]}]}, "input not found"),
        ({"calibration": [X, {"x": X["x"] * np.nan}]}, "number 2 makes 'x' NaN"),
    ],
)
def test_bad_arguments_write_nothing(options, message, tmp_path):
    with pytest.raises(tr.TreadleError, match=message):
        tr.onnx.quantize(product(), tmp_path / "quantized.onnx", **options)
    assert not list(tmp_path.iterdir())
