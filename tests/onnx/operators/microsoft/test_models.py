"""What onnxruntime's tools write loads and agrees, serves many sizes, and can be trained."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from onnxruntime import quantization

import treadle as tr
from tests.onnx import building
from tests.onnx.operators.nodes import between, floats, ints, normal


def session(model, optimized=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if optimized:
        options.optimized_model_filepath = str(optimized)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def model_of(text, **weights):
    model = building.model(text.replace("ms.", "com.microsoft."), **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def classifier():
    text = """g (float[N, 4, 6, 6] x) => (float[N, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, kernel)  b = LeakyRelu(a)  c = Add(b, x)
        d = Sigmoid(c)  e = Mul(c, d)  f = GlobalAveragePool(e)  g = Flatten(f)
        h = Gemm(g, weight, bias)  y = Tanh(h)
    }"""
    return building.model(text, kernel=normal(4, 4, 3, 3) / 6, weight=normal(4, 5), bias=normal(5))


IMAGES = {"x": normal(3, 4, 6, 6)}


def check_file(path, operators, tolerance):
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node if node.domain} >= operators
    assert_allclose(tr.Runner(path).run(IMAGES)["y"], session(model).run(None, IMAGES)[0], atol=tolerance)


def test_an_optimized_model_agrees(tmp_path):
    session(classifier(), tmp_path / "m.onnx")
    check_file(tmp_path / "m.onnx", {"FusedConv", "FusedGemm", "QuickGelu"}, 1e-5)


def test_a_model_of_quantized_operators_agrees(tmp_path):
    class Reader:
        feeds = iter([IMAGES])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        classifier(),
        tmp_path / "m.onnx",
        Reader(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    check_file(tmp_path / "m.onnx", {"QGemm", "QLinearAdd", "QLinearGlobalAveragePool", "QLinearMul"}, 0.02)


def encoder():
    text = """g (int32[N, S] ids, int32[N, S] mask) => (float[N, S, 8] y) {
        x, lengths = ms.EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, mask)
        a = ms.Attention<num_heads = 2>(x, packed, packed_bias, lengths)
        b = ms.SkipLayerNormalization(a, x, gamma, beta)
        c = ms.MultiHeadAttention<num_heads = 2>(b, x, a, packed_bias, mask)
        y = ms.BiasGelu(c, beta)
    }"""
    tables = {"words": normal(9, 8), "places": normal(40, 8), "gamma": normal(8), "beta": normal(9)[1:]}
    return model_of(text, **tables, packed=normal(8, 24) / 3, packed_bias=normal(24))


def sentences(batch, length):
    mask = np.arange(length) < between(1, length + 1, batch, 1)
    return {"ids": between(0, 9, batch, length, dtype=np.int32), "mask": mask.astype(np.int32)}


def test_an_encoder_serves_many_sizes_from_few_plans():
    runner, peer, before = tr.Runner(encoder()), session(encoder()), tr.stats().plans_built
    for length in range(10, 30):
        feeds = sentences(2 + length % 3, length)
        assert_allclose(runner.run(feeds)["y"], peer.run(None, feeds)[0], atol=1e-4)
    assert tr.stats().plans_built - before <= 3


def test_gradients_match_differences_in_onnxruntime():
    module, feeds, direction = tr.onnx.load(encoder()), sentences(2, 5), normal(24, 8).T
    module(**feeds).sum().backward()

    def moved(step):
        model = encoder()
        (weight,) = [x for x in model.graph.initializer if x.name == "packed"]
        weight.raw_data = (normal(8, 24) / 3 + step * direction).tobytes()
        return session(model).run(None, feeds)[0].sum(dtype=np.float64)

    slope = (module.get_parameter("packed").grad.numpy() * direction).sum()
    assert slope == pytest.approx((moved(1e-3) - moved(-1e-3)) / 2e-3, rel=1e-2)


def decoder():
    """In the manner of onnxruntime-genai's builder."""
    past = "float[N, 1, past_length, 16]"
    text = f"""g (int64[N, S] ids, int64[N, T] mask, {past} "past.key", {past} "past.value")
    => (float[N, S, 32] y, float[N, 1, T, 16] "present.key", float[N, 1, T, 16] "present.value") {{
        counts = ReduceSum(mask, ones)  last = Sub(counts, ones)  lasts = Cast<to = 6>(last)
        shape = Shape(mask)  size = Gather(shape, one)  total = Cast<to = 6>(size)
        x = Gather(words, ids)
        a = SimplifiedLayerNormalization(x, gamma)
        b = ms.MatMulNBits<K = 32, N = 64, bits = 4, block_size = 32>(a, codes, scales)
        c, "present.key", "present.value" = ms.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
            (b, "", "", "past.key", "past.value", lasts, total, cos, sin)
        y = ms.SkipSimplifiedLayerNormalization(c, x, gamma)
    }}"""
    weights = {
        "words": normal(9, 32),
        "gamma": normal(32),
        "codes": between(0, 256, 64, 1, 16, dtype=np.uint8),
    }
    angles = {"cos": np.cos(normal(64, 8)), "sin": np.sin(normal(64, 8))}
    return model_of(text, **weights, **angles, scales=floats([0.03] * 64), one=ints(1), ones=ints([1]))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_decoder_keeps_its_cache_with_few_plans(batch):
    runner, peer, ids = tr.Runner(decoder(), state="auto"), session(decoder()), between(0, 9, batch, 40)
    past, before = np.zeros((2, batch, 1, 0, 16), np.float32), tr.stats().plans_built
    for end in range(5, 40):
        feeds = {"ids": ids[:, past[0].shape[2] : end], "mask": np.ones((batch, end), np.int64)}
        y, *past = peer.run(None, feeds | {"past.key": past[0], "past.value": past[1]})
        assert_allclose(runner.run(feeds)["y"], y, atol=1e-4)
    assert tr.stats().plans_built - before <= 6


def test_a_decoder_can_be_compiled_and_exported(tmp_path):
    module, past = tr.onnx.load(decoder()), normal(1, 1, 4, 16)
    feeds = {"ids": ints([[3]]), "mask": ints([[1] * 5]), "past.key": past, "past.value": -past}
    inputs = tuple(map(tr.asarray, feeds.values()))
    tr.onnx.export(module, inputs, tmp_path / "m.onnx", input_names=list(feeds))
    exported = session(onnx.load(tmp_path / "m.onnx")).run(None, feeds)
    expected = session(decoder()).run(None, feeds)
    for compiled, written, want in zip(tr.jit(module)(*inputs), exported, expected, strict=True):
        assert_allclose(compiled.numpy(), want, atol=1e-4)
        assert_allclose(written, want, atol=1e-4)


def test_scales_and_angles_are_not_trained():
    assert sorted(dict(tr.onnx.load(decoder()).named_parameters())) == ["gamma", "words"]
