"""Layers and loss modules against PyTorch, on shared weights: keys, values, gradients and statistics."""

import inspect

import numpy as np
import pytest
import torch

import treadle as tr
from treadle import nn

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def unit(*shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


def case(name, *args, x, **kwargs):
    inputs = [floats(*x)] if isinstance(x, tuple) else x
    return pytest.param(name, args, kwargs, inputs, id=name)


def converted(xp, value):
    return xp.asarray(value.copy()) if isinstance(value, np.ndarray) else value


def build(xp, name, args, kwargs):
    return getattr(xp.nn, name)(*args, **{key: converted(xp, x) for key, x in kwargs.items()})


def assert_close(got, want):
    assert (got is None) == (want is None)
    if want is not None:
        want = want.detach().numpy()
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got.numpy(), want, rtol=2e-4, atol=2e-5 * max(1, np.abs(want).max()))


def run(xp, layer, arrays, call):
    inputs = [converted(xp, x) for x in arrays]
    for x, array in zip(inputs, arrays, strict=True):
        x.requires_grad = array.dtype == np.float32
    result = call(xp, layer, *inputs)
    outputs = [y for y in (result if isinstance(result, tuple) else [result]) if y is not None]
    weights = np.random.default_rng(1)
    layer.zero_grad()
    sum(
        (y * xp.asarray(np.float32(weights.standard_normal(tuple(y.shape))))).sum()
        for y in outputs
        if y.requires_grad
    ).backward()
    return [*outputs, inputs[0].grad, *(x.grad for x in layer.parameters()), *layer.state_dict().values()]


def compare(make, arrays, call=lambda xp, layer, *inputs: layer(*inputs), modes=(True,)):
    ours, theirs = make(tr), make(torch)
    assert [(name, x.shape) for name, x in ours.state_dict().items()] == [
        (name, tuple(x.shape)) for name, x in theirs.state_dict().items()
    ]
    with torch.no_grad():
        for x in theirs.parameters():
            x += torch.asarray(floats(*x.shape)) * 0.2
    ours.load_state_dict(theirs.state_dict())
    for mode in modes:
        found = run(tr, ours.train(mode), arrays, call)
        tr.eval(found)
        for got, want in zip(found, run(torch, theirs.train(mode), arrays, call), strict=True):
            assert_close(got, want)


LINE, IMAGE, VOLUME = (2, 4, 9), (2, 4, 7, 6), (2, 4, 5, 4, 6)
PLAIN = "ReLU ReLU6 SELU SiLU Mish Sigmoid LogSigmoid Hardsigmoid Hardswish Tanh Softsign GELU Identity"
LABELS = np.array([2, 0, 4, 1, 2, 3])
SIGNS = np.array([1, -1, -1, 1, -1, 1])
WORDS = np.array([5, 2, 1, 1, 0, 6, 5, 5])
LAYERS = [
    case("Linear", 9, 5, x=LINE),
    case("Linear", 9, 5, bias=False, x=(9,)),
    case("Embedding", 7, 3, padding_idx=-2, x=[np.array([[5, 1, 1], [0, 6, 5]])]),
    case("Embedding", 7, 3, None, 1.2, 1.5, True, x=[np.array([[5, 1, 1], [0, 6, 5]])]),
    *(
        case("EmbeddingBag", 7, 3, mode=mode, x=inputs, **options)
        for mode in ("sum", "mean", "max")
        for inputs, options in [
            ([WORDS.reshape(2, 4)], {"max_norm": 1.0}),
            ([WORDS.reshape(4, 2)], {"padding_idx": 1}),
            ([WORDS, np.array([0, 0, 3, 4, 8])], {}),
            ([WORDS, np.array([0, 2, 4, 8])], {"include_last_offset": True, "padding_idx": -6}),
        ]
    ),
    case("Conv1d", 4, 6, 3, 2, 1, x=LINE),
    case("Conv1d", 4, 6, 4, padding="same", padding_mode="circular", x=LINE),
    case("Conv2d", 4, 6, (3, 2), (2, 1), (1, 2), (1, 2), 2, x=IMAGE),
    case("Conv2d", 4, 4, 3, padding="same", groups=4, bias=False, x=IMAGE[1:]),
    case("Conv2d", 4, 3, 3, padding=(1, 2), padding_mode="reflect", x=IMAGE),
    case("Conv3d", 4, 2, 2, padding=1, padding_mode="replicate", x=VOLUME),
    case("ConvTranspose1d", 4, 6, 3, 2, 1, 1, x=LINE),
    case("ConvTranspose2d", 4, 6, (3, 2), 2, 1, (0, 1), 2, dilation=2, x=IMAGE),
    case("ConvTranspose3d", 4, 2, 2, 2, x=VOLUME),
    case("MaxPool1d", 3, 2, 1, return_indices=True, x=LINE),
    case("MaxPool2d", 2, ceil_mode=True, x=IMAGE),
    case("MaxPool3d", 2, 1, dilation=2, x=VOLUME),
    case("AvgPool1d", 3, 2, 1, count_include_pad=False, x=LINE),
    case("AvgPool2d", 3, 2, 1, True, divisor_override=2, x=IMAGE),
    case("AvgPool3d", 2, x=VOLUME),
    case("AdaptiveAvgPool1d", 4, x=LINE),
    case("AdaptiveAvgPool2d", (3, None), x=IMAGE),
    case("AdaptiveAvgPool3d", 1, x=VOLUME),
    case("AdaptiveMaxPool1d", 4, True, x=LINE),
    case("AdaptiveMaxPool2d", 3, x=IMAGE),
    case("AdaptiveMaxPool3d", 2, x=VOLUME),
    case("LayerNorm", 9, x=LINE),
    case("LayerNorm", (4, 9), 1e-3, bias=False, x=LINE),
    case("LayerNorm", 9, elementwise_affine=False, x=LINE),
    case("RMSNorm", 9, x=LINE),
    case("GroupNorm", 2, 4, x=IMAGE),
    case("Flatten", x=IMAGE),
    case("Flatten", 0, -2, x=IMAGE),
    case("Unflatten", 1, (2, -1), x=IMAGE),
    case("Upsample", scale_factor=2, x=IMAGE),
    case("Upsample", (9, 4), mode="bilinear", align_corners=True, x=IMAGE),
    *(case(name, x=[floats(*LINE) * 3]) for name in PLAIN.split()),
    case("GELU", "tanh", x=LINE),
    case("LeakyReLU", 0.2, x=LINE),
    case("ELU", 0.7, x=LINE),
    case("CELU", 0.7, x=LINE),
    case("Hardtanh", -0.5, 0.8, x=LINE),
    case("Softplus", 2, 1, x=LINE),
    case("GLU", 1, x=LINE),
    case("Softmax", 1, x=LINE),
    case("LogSoftmax", -1, x=LINE),
    case("PReLU", 4, x=LINE),
    case("Softmin", 1, x=LINE),
    case("Tanhshrink", x=LINE),
    case("Hardshrink", x=LINE),
    case("Softshrink", 0.3, x=LINE),
    case("Threshold", 0.1, 20, x=LINE),
    case("LocalResponseNorm", 2, 0.5, x=IMAGE),
    case("PixelShuffle", 2, x=IMAGE),
    case("PixelUnshuffle", 2, x=(2, 4, 6)),
    case("Unfold", (2, 3), 2, 1, 2, x=IMAGE),
    case("Fold", (4, 4), 2, x=LINE),
    case("MaxUnpool1d", 2, x=[floats(1, 2, 2), np.array([[[0, 3], [1, 2]]])]),
    case("UpsamplingNearest2d", scale_factor=2, x=IMAGE),
    case("UpsamplingBilinear2d", (9, 4), x=IMAGE),
    case("ZeroPad2d", (1, 0, -1, 2), x=IMAGE),
    case("ConstantPad1d", 2, 3.5, x=LINE),
    case("ReflectionPad2d", 2, x=IMAGE),
    case("ReplicationPad3d", 1, x=VOLUME),
    case("CircularPad1d", (3, 1), x=LINE),
    case("Bilinear", 9, 3, 5, x=[floats(*LINE), floats(2, 4, 3)]),
    case("CosineSimilarity", x=[floats(6, 5), floats(1, 5)]),
    case("PairwiseDistance", 3, 0.1, x=[floats(6, 5), floats(5)]),
    case("MarginRankingLoss", 0.3, x=[floats(6), floats(6), SIGNS]),
    case("CosineEmbeddingLoss", -0.2, reduction="none", x=[floats(6, 5), floats(6, 5), SIGNS]),
    case("HingeEmbeddingLoss", 0.5, x=[floats(6), SIGNS]),
    case("SoftMarginLoss", x=[floats(6), SIGNS]),
    case("MultiLabelSoftMarginLoss", weight=unit(5), reduction="none", x=[floats(6, 5), unit(6, 5)]),
    case("TripletMarginLoss", x=[floats(6, 5) for _ in range(3)]),
    case("TripletMarginLoss", 0.5, 1, swap=True, x=[floats(6, 5) for _ in range(3)]),
    case("GaussianNLLLoss", x=[floats(6, 5), floats(6, 5), unit(6, 5)]),
    case("GaussianNLLLoss", full=True, eps=0.5, x=[floats(6, 5), floats(6, 5), unit(6)]),
    case("PoissonNLLLoss", x=[floats(6), LABELS]),
    case("PoissonNLLLoss", False, True, x=[unit(6), np.float32(LABELS)]),
    case("L1Loss", x=[floats(6, 5), floats(6, 5)]),
    case("MSELoss", reduction="sum", x=[floats(6, 5), floats(6, 5)]),
    case("HuberLoss", "none", 0.5, x=[floats(6, 5), floats(6, 5)]),
    case("SmoothL1Loss", beta=0.5, x=[floats(6, 5), floats(6, 5)]),
    case("KLDivLoss", reduction="batchmean", x=[floats(6, 5), unit(6, 5)]),
    case("BCELoss", weight=unit(5), x=[unit(6, 5), unit(6, 5)]),
    case("BCEWithLogitsLoss", weight=unit(5), pos_weight=unit(5), x=[floats(6, 5), unit(6, 5)]),
    case("NLLLoss", weight=unit(5), ignore_index=2, x=[floats(6, 5), LABELS]),
    case("CrossEntropyLoss", weight=unit(5), ignore_index=2, label_smoothing=0.1, x=[floats(6, 5), LABELS]),
    case("CrossEntropyLoss", x=[floats(6, 5), unit(6, 5)]),
]
RUNNING = [
    case("BatchNorm1d", 4, x=(5, 4)),
    case("BatchNorm1d", 4, momentum=None, affine=False, x=LINE),
    case("BatchNorm2d", 4, 1e-3, 0.3, x=IMAGE),
    case("BatchNorm3d", 4, track_running_stats=False, x=VOLUME),
    case("InstanceNorm1d", 4, x=LINE[1:]),
    case("InstanceNorm2d", 4, affine=True, track_running_stats=True, x=IMAGE),
    case("InstanceNorm3d", 4, x=VOLUME),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "inputs"), LAYERS)
def test_layer(name, args, kwargs, inputs):
    compare(lambda xp: build(xp, name, args, kwargs), inputs)


@pytest.mark.parametrize(("name", "args", "kwargs", "inputs"), RUNNING)
def test_running_statistics(name, args, kwargs, inputs):
    compare(lambda xp: build(xp, name, args, kwargs), inputs, modes=(True, True, False))


@pytest.mark.parametrize(("name", "shape"), [("", LINE), ("1d", LINE), ("2d", IMAGE), ("3d", VOLUME)])
def test_dropout_where_it_is_not_random(name, shape):
    compare(lambda xp: getattr(xp.nn, f"Dropout{name}")(1.0), [floats(*shape)], modes=(True, False))


def test_transposed_convolution_to_a_given_size():
    compare(
        lambda xp: xp.nn.ConvTranspose2d(4, 2, 3, 2, 1),
        [floats(*IMAGE)],
        lambda xp, layer, x: layer(x, output_size=(14, 11)),
    )


PADDING = np.arange(5) >= np.array([[5], [3]])
FUTURE = np.triu(np.ones((5, 5), bool), 1)


@pytest.mark.parametrize(
    ("options", "shapes", "arguments"),
    [
        ({}, [(5, 2, 8)], {}),
        ({"bias": False}, [(5, 8)], {"key_padding_mask": PADDING[1], "average_attn_weights": False}),
        ({"batch_first": True}, [(2, 5, 8)], {"attn_mask": FUTURE, "is_causal": True, "need_weights": False}),
        ({}, [(5, 2, 8)], {"attn_mask": FUTURE, "key_padding_mask": PADDING, "need_weights": False}),
        ({}, [(3, 2, 8), (5, 2, 8), (5, 2, 8)], {"attn_mask": floats(4, 3, 5)}),
        (
            {"kdim": 3, "vdim": 6, "add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 8), (5, 2, 3), (5, 2, 6)],
            {"key_padding_mask": PADDING},
        ),
    ],
)
def test_multihead_attention(options, shapes, arguments):
    def call(xp, layer, *inputs):
        return layer(*(inputs * 3)[:3], **{name: converted(xp, x) for name, x in arguments.items()})

    compare(lambda xp: xp.nn.MultiheadAttention(8, 2, **options), [floats(*x) for x in shapes], call)


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu", "bias": False}])
def test_transformer_encoder(options):
    def make(xp):
        layer = xp.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, **options)
        return xp.nn.TransformerEncoder(layer, 2, xp.nn.LayerNorm(8), enable_nested_tensor=False)

    compare(make, [floats(2, 5, 8), FUTURE, PADDING])


@pytest.mark.parametrize("wrap", [lambda layer: layer, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("options", "shapes", "arguments"),
    [
        ({}, [(5, 2, 8), (3, 2, 8)], {}),
        ({"bias": False}, [(4, 8), (5, 8)], {"tgt_mask": FUTURE, "tgt_is_causal": True}),
        (
            {"batch_first": True, "norm_first": True, "activation": "gelu"},
            [(2, 5, 8), (2, 5, 8)],
            {"src_mask": FUTURE.T[::-1, ::-1], "tgt_mask": FUTURE, "memory_mask": FUTURE}
            | {f"{part}_key_padding_mask": PADDING for part in ("src", "tgt", "memory")},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_transformer(options, shapes, arguments, wrap):
    def call(xp, layer, *inputs):
        run = wrap(layer) if xp is tr else layer
        return run(*inputs, **{name: converted(xp, x) for name, x in arguments.items()})

    compare(lambda xp: xp.nn.Transformer(8, 2, 1, 2, 16, 0.0, **options), [floats(*x) for x in shapes], call)


def test_the_subsequent_mask():
    assert_close(*(xp.nn.Transformer.generate_square_subsequent_mask(1) for xp in (tr, torch)))
    ours, theirs = (xp.nn.Transformer.generate_square_subsequent_mask(4) for xp in (tr, torch))
    assert ours.tolist() == theirs.tolist()


def test_weights_for_the_items_of_bags():
    compare(
        lambda xp: xp.nn.EmbeddingBag(7, 3, mode="sum", padding_idx=2),
        [floats(8), WORDS, np.array([0, 3, 3])],
        lambda xp, layer, weights, words, offsets: layer(words, offsets, weights),
    )


TARGETS = np.array([[1, 2, 2, 3], [3, 3, 3, 1], [2, 0, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("wrap", [lambda layer: layer, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    ("options", "shape", "labels"),
    [
        ({}, (8, 4, 5), [TARGETS, [8, 6, 1, 3], [4, 4, 1, 0]]),
        ({"reduction": "none", "zero_infinity": True}, (6, 4, 4), [TARGETS, [6, 5, 0, 0], [3, 4, 1, 0]]),
        ({"reduction": "sum", "blank": 4}, (7, 3, 5), [[0, 0, 1, 3, 2, 2], [7, 4, 5], [3, 0, 3]]),
        ({"zero_infinity": True}, (3, 2, 4), [[1, 2, 1, 2, 1, 3], [3, 3], [5, 1]]),
        ({"reduction": "none"}, (5, 4), [[1, 3], 4, 2]),
    ],
)
def test_ctc(options, shape, labels, wrap):
    def call(xp, layer, scores, *labels):
        return (wrap(layer) if xp is tr else layer)(xp.nn.functional.log_softmax(scores, -1), *labels)

    compare(lambda xp: xp.nn.CTCLoss(**options), [floats(*shape), *map(np.array, labels)], call)


NORMED = [
    ("weight_norm", "Linear", (9, 5), {}),
    ("weight_norm", "Conv1d", (4, 6, 3), {"dim": 2}),
    ("weight_norm", "Conv1d", (4, 6, 3), {"dim": None}),
    ("weight_norm", "Linear", (9, 5), {"dim": -1}),
    ("weight_norm", "GRUCell", (9, 5), {"name": "weight_hh"}),
    ("weight_norm", "Linear", (9, 5), {"name": "bias"}),
    ("spectral_norm", "Linear", (9, 5), {}),
    ("spectral_norm", "Linear", (9, 5), {"name": "bias"}),
    ("spectral_norm", "ConvTranspose1d", (4, 6, 3), {"n_power_iterations": 3}),
]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("older", "jitted"), [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize(("norm", "name", "args", "options"), NORMED)
def test_norms_on_weights(norm, name, args, options, older, jitted):
    made, versions = {}, {}

    def make(xp):
        home = xp.nn.utils if older else xp.nn.utils.parametrizations
        made[xp] = getattr(home, norm)(getattr(xp.nn, name)(*args), **options)
        versions[xp] = tr.jit(made[xp]) if jitted and xp is tr else made[xp]
        return made[xp]

    inputs = [floats(*(LINE if "Conv" in name else (4, 9)))]
    compare(make, inputs, lambda xp, layer, x: versions[xp](x), modes=(True, True, False))
    for xp, layer in made.items():
        utils = xp.nn.utils
        remove = getattr(utils, f"remove_{norm}") if older else utils.parametrize.remove_parametrizations
        remove(layer, options.get("name", "weight"))
    assert list(made[tr].state_dict()) == list(made[torch].state_dict())
    for key, x in made[torch].state_dict().items():
        assert_close(made[tr].state_dict()[key], x)


def test_a_parameter_dict_and_buffers():
    def make(xp):
        class Model(xp.nn.Module):
            def __init__(self):
                super().__init__()
                self.parts = xp.nn.ParameterDict({"z": xp.ones(3), "a": xp.nn.Parameter(xp.ones(1))})
                self.parts["m"] = xp.zeros(3)
                self.calls = xp.nn.Buffer(xp.zeros(1))
                self.scale = xp.nn.Buffer(xp.ones(1) * 2, persistent=False)

            def forward(self, x):
                self.calls += 1
                return x * self.parts["z"] * self.parts.a + self.parts["m"] * self.scale

        return Model()

    compare(make, [floats(2, 3)], modes=(True, True))


@pytest.mark.parametrize("taped", [True, False])
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_backward_hooks_see_and_change_the_same_gradients(taped):
    seen = {tr: [], torch: []}

    def make(xp):
        def hook(module, grad_input, grad_output):
            seen[xp] += [*grad_input, *grad_output]
            return tuple(None if x is None else x * 3 for x in grad_input)

        layer = xp.nn.MultiheadAttention(8, 2)
        layer.register_full_backward_hook(hook)
        layer.register_full_backward_hook(hook, prepend=True)
        layer.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 2, None))
        return layer

    def call(xp, layer, x, y):
        x = x if taped else x.detach()
        return layer(x, y.detach(), x)[0]

    compare(make, [floats(3, 2, 8), floats(3, 2, 8)], call)
    assert len(seen[torch]) == 10
    for got, want in zip(seen[tr], seen[torch], strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (50, 600)),
        ("Conv2d", (8, 600, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (8, 600, 3)),
        ("Embedding", (100, 30)),
        ("BatchNorm2d", (4,)),
        ("PReLU", ()),
        ("TransformerEncoderLayer", (600, 2, 600)),
        ("Transformer", (600, 2, 1, 1, 600)),
    ],
)
def test_initial_values_are_distributed_alike(name, args):
    tr.random.seed(0), torch.manual_seed(0)
    ours, theirs = (getattr(xp.nn, name)(*args).state_dict() for xp in (tr, torch))
    for key, x in theirs.items():
        got, want = (np.quantile(np.asarray(y), [0.05, 0.25, 0.75, 0.95]) for y in (ours[key], x))
        np.testing.assert_allclose(got, want, atol=0.15 * np.abs(want).max(), err_msg=key)


@pytest.mark.parametrize("name", [name for name in nn.__all__ if name[0].isupper()])
def test_arguments_have_the_same_order_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(xp.nn, name).__init__).parameters for xp in (tr, torch))
    for key in ours.keys() & theirs.keys() - {"activation", "data", "args", "kwargs"}:
        assert ours[key].default == theirs[key].default, key
        if ours[key].kind != inspect.Parameter.KEYWORD_ONLY:
            assert list(ours).index(key) == list(theirs).index(key), key
