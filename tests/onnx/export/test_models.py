import math

import numpy as np
import onnx
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F
from treadle.onnx._export import files

BATCH = {"x": {0: "batch"}}


def trained(module):
    """With no weight or statistic at its neutral starting value."""
    state = {name: x for name, x in module.state_dict().items() if x.dtype == tr.float32}
    module.load_state_dict({name: x + tr.random.uniform(0, 0.1, x.shape) for name, x in state.items()}, False)
    return module.eval()


class Layer(nn.Module):
    def __init__(self, function, *args, **kwargs):
        super().__init__()
        self.forward = lambda x: function(x, *args, **kwargs)


def cnn():
    layers = [
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(),
    ]
    layers += [
        nn.Conv2d(8, 4, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
        nn.LogSoftmax(dim=1),
    ]
    return trained(nn.Sequential(*layers))


class Transformer(nn.Module):
    def __init__(self, width=16, heads=4, longest=24):
        super().__init__()
        self.heads = heads
        self.tokens, self.positions = nn.Embedding(50, width), nn.Parameter(tr.zeros((longest, width)))
        self.norm, self.mix, self.out = (
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
        )

    def forward(self, ids):
        batch, length = ids.shape
        x = self.tokens(ids) + self.positions[:length]
        q, k, v = tr.permute_dims(
            self.mix(self.norm(x)).reshape(batch, length, 3, self.heads, -1), (2, 0, 3, 1, 4)
        )
        seen = tr.tril(tr.ones((length, length), dtype=tr.bool))
        weights = F.softmax(tr.where(seen, q @ k.mT / math.sqrt(q.shape[-1]), -math.inf), dim=-1)
        mixed = (weights @ v).swapaxes(1, 2).reshape(batch * length, -1)
        x = x + F.gelu(self.out(mixed)).reshape(batch, length, -1)
        return x @ self.tokens.weight.T, x.mean(axis=1)


def ids(*shape):
    return np.random.default_rng(0).integers(0, 50, shape)


def test_a_cnn_is_one_operator_a_layer_and_takes_other_images(export, noise):
    module = cnn()
    model = export(module, noise(1, 3, 16, 16), axes={"x": {0: "batch", 2: "height", 3: "width"}})
    assert " ".join(model.operators) == "Conv BatchNormalization Relu MaxPool Conv ReduceMean Gemm LogSoftmax"
    assert {x.name for x in model.model.graph.initializer} >= set(module.state_dict()) - {
        "1.num_batches_tracked"
    }
    assert model.session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert model.session.get_outputs()[0].shape == ["batch", 5]
    model.check(noise(3, 3, 21, 37))


@pytest.mark.parametrize("example", [(1, 1), (4, 4), (2, 24)])
def test_a_transformer_takes_every_length_up_to_its_longest(export, example):
    model = export(trained(Transformer()), ids(*example), axes={"x": {0: "batch", 1: "length"}})
    assert {"Gather", "LayerNormalization", "Softmax", "Gelu", "Gemm", "ReduceMean"} <= set(model.operators)
    assert not {"Exp", "Erf", "Sqrt", "ReduceSum"} & set(model.operators)
    assert model.session.get_outputs()[0].shape == ["batch", "length", 50]
    for shape in (1, 1), (3, 13), (7, 24):
        model.check(ids(*shape))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_recurrent_layer_takes_another_batch_size(export, noise, kind):
    layer = getattr(nn, kind)(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    export(layer.eval(), noise(1, 5, 3), axes=BATCH).check(noise(6, 5, 3))


def test_the_library_transformer_takes_other_sizes(export, noise):
    layer = trained(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    export(layer, noise(2, 5, 8), axes={"x": [0, 1]}).check(noise(3, 19, 8))


LAYERS = [
    (lambda: nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1), "ConvTranspose"),
    (lambda: nn.Conv2d(4, 4, 3, dilation=2, groups=2, padding="same"), "Conv"),
    (lambda: nn.BatchNorm2d(4), "BatchNormalization"),
    (lambda: nn.InstanceNorm2d(4, affine=True), "InstanceNormalization"),
    (lambda: nn.MaxPool2d(3, 2, 1), "MaxPool"),
    (lambda: nn.MaxPool2d(3, 2, ceil_mode=True), "MaxPool"),
    (lambda: nn.AvgPool2d(2), "AveragePool"),
    (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), "AveragePool"),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), "AveragePool"),
    (lambda: Layer(F.pad, (1, 2, 0, 3)), "Pad"),
    (lambda: nn.GELU(approximate="tanh"), "Gelu"),
    (lambda: nn.LeakyReLU(0.2), "LeakyRelu"),
    (lambda: nn.AdaptiveMaxPool2d(1), "ReduceMax"),
    (lambda: Layer(tr.logaddexp, 0.0), "Softplus"),
    (lambda: nn.ReLU6(), "Clip"),
    (lambda: nn.Softmax(dim=1), "Softmax"),
]


@pytest.mark.parametrize(("make", "operator"), LAYERS)
def test_an_image_layer_is_one_operator_at_any_size(export, noise, make, operator):
    model = export(trained(make()), noise(2, 4, 8, 8), axes={"x": [0, 2, 3]})
    assert model.operators == [operator]
    for shape in (1, 4, 21, 22), (3, 4, 4, 5):
        model.check(noise(*shape) * 4)


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (lambda: nn.LayerNorm((5, 6)), "LayerNormalization"),
        (lambda: nn.LayerNorm(6, bias=False), "LayerNormalization"),
        (lambda: nn.RMSNorm(6), "RMSNormalization"),
    ],
)
def test_a_norm_absorbs_its_scale_and_bias(export, noise, make, operator):
    model = export(trained(make()), noise(2, 5, 6), axes=BATCH)
    assert model.operators == [operator]
    model.check(noise(3, 5, 6))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.BatchNorm2d(4, affine=False),
        lambda: nn.Upsample(scale_factor=2),
        lambda: Layer(F.pixel_shuffle, 2),
        lambda: Layer(F.unfold, 3, stride=2, padding=1),
        lambda: nn.Sequential(nn.PReLU(4), nn.Hardswish(), nn.ELU(), nn.Mish(), nn.SiLU()),
    ],
)
def test_other_image_layers_take_any_size(export, noise, make):
    export(trained(make()), noise(2, 4, 8, 8), axes={"x": [0, 2, 3]}).check(noise(3, 4, 21, 26))


def test_a_half_precision_model_keeps_its_operators(export, noise):
    model = export(cnn().half(), noise(1, 3, 8, 8).astype(np.float16), axes=BATCH)
    assert {"BatchNormalization", "ReduceMean", "Gemm"} <= set(model.operators)
    model.check(noise(3, 3, 8, 8).astype(np.float16), tolerance=5e-3)


def test_a_module_in_training_is_exported_for_eval_and_left_as_it_was(export, noise):
    module = cnn().train()
    module[0].eval()
    module.register_forward_hook(lambda module, _, result: setattr(module, "last", result))
    modes, state = [x.training for x in module.modules()], module.state_dict()
    model = export(module, noise(2, 3, 8, 8), axes=BATCH)
    assert [x.training for x in module.modules()] == modes
    assert not hasattr(module, "last")
    for name, value in module.state_dict().items():
        np.testing.assert_array_equal(value.numpy(), state[name].numpy())
    module.eval()
    model.check(noise(3, 3, 8, 8))


def test_a_loaded_model_exports_again(export):
    axes = {"x": {0: "batch", 1: "length"}}
    first = export(trained(Transformer()), ids(2, 5), axes=axes, output_names=["result", "mean"])
    second = export(tr.onnx.load(first.model), ids(2, 5), axes=axes, input_names=None)
    assert [x.name for x in second.model.graph.output] == ["result", "mean"]
    for got, want in zip(second.run(ids(3, 11)), first.run(ids(3, 11)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_loaded_model_keeps_its_arithmetic_on_shapes(export, noise):
    text = """<ir_version: 10, opset_import: ["": 20]> g(float[B,C,T] x) => (float[?,?,?] y, float[?,?,?] z)
        <float[3] scales = {1, 1, 1.5}, int64[1] last = {2}, int64[1] zero = {0}, int64[1] most = {6},
         float[1] half = {0.5}> {
        length = Shape<start = 2>(x)  real = Cast<to = 1>(length)  part = Mul(real, half)
        whole = Ceil(part)  count = Cast<to = 7>(whole)  short = Less(count, most)
        end = Where(short, count, most)  y = Slice(x, zero, end, last)
        z = Resize<mode = "linear">(x, "", scales)}"""
    model = export(tr.onnx.load(onnx.parser.parse_model(text)), noise(1, 2, 8), axes={"x": [0, 2]})
    for length in 1, 2, 7, 11, 12, 13, 100:
        model.check(noise(3, 2, length))


def test_weights_past_the_limit_go_to_a_file_beside_the_model(export, noise, monkeypatch):
    monkeypatch.setattr(files, "MOST_INLINE_BYTES", 1000)
    model = export(nn.Sequential(nn.Linear(30, 50), nn.Linear(50, 20)), noise(2, 30), axes=BATCH)
    assert sorted(x.name for x in model.path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    stored = onnx.load(model.path, load_external_data=False).graph.initializer
    assert [x.name for x in stored if x.external_data] == ["0.weight", "1.weight"]
    model.check(x := noise(3, 30))
    np.testing.assert_allclose(tr.Runner(model.path).run({"x": x})["output"], model.run(x)[0], atol=1e-5)
