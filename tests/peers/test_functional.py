"""Every function of nn.functional against PyTorch's, in values and in gradients.

Each is tried on the kernels. The sweeps are about which elements are read, so they use the reference device.
"""

import inspect
import itertools

import numpy as np
import pytest
import torch

import treadle as tr
from treadle.nn import functional

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def unit(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.05, 0.95, shape).astype(np.float32)


def labels(count, *shape):
    return np.random.default_rng([count, *shape]).integers(0, count, shape)


class Call:
    """Float arrays get gradients, unless they are passed by keyword."""

    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options

    def __repr__(self):
        def show(value):
            return value.shape if isinstance(value, np.ndarray) else value

        parts = [*map(show, self.args), *(f"{key}={show(value)}" for key, value in self.options.items())]
        return f"{self.name}({', '.join(map(str, parts))})".replace(" ", "")

    def results(self, module, convert):
        def argument(value):
            return convert(value) if isinstance(value, np.ndarray) else value

        args, options = list(map(argument, self.args)), {k: argument(v) for k, v in self.options.items()}
        leaves = [x for x, a in zip(args, self.args, strict=True) if getattr(a, "dtype", None) == np.float32]
        for leaf in leaves:
            leaf.requires_grad = True
        returned = getattr(module, self.name)(*args, **options)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        if leaves:
            outputs[0].backward(convert(normal(*outputs[0].shape, seed=9)))
        states = [value for key, value in options.items() if key.startswith("running") and value is not None]
        # Where a result does not vary with an input, PyTorch gives zeros and Treadle no gradient.
        gradients = [leaf * 0 if leaf.grad is None else leaf.grad for leaf in leaves]
        return [x.detach().numpy() for x in (*outputs, *states, *gradients)]

    def check(self):
        wanted = self.results(torch.nn.functional, torch.tensor)
        for got, want in zip(self.results(functional, tr.asarray), wanted, strict=True):
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(
                got, want, rtol=1e-4, atol=1e-5 * scale, strict=True, err_msg=repr(self)
            )


KINKS = np.float32([-30, -3, -1, -0.5, -1e-3, 0, 1e-3, 0.5, 1, 2, 3, 6, 7, 30, 100, -100])
SMOOTH = normal(3, 8) * 3
LINE, IMAGE, VOLUME = normal(2, 4, 9), normal(2, 4, 7, 8), normal(2, 4, 5, 6, 4)
SPATIAL = {1: LINE, 2: IMAGE, 3: VOLUME}
QUERY, KEY, VALUE = normal(2, 4, 5, 8), normal(2, 4, 6, 8), normal(2, 4, 6, 3)
SEEN = np.vstack([np.zeros(6, bool), normal(4, 6) > -0.5])
LOGITS, LABELS = normal(6, 5), np.array([0, 4, -100, 2, 2, 1])
SIGNS = np.array([1, -1, -1, 1, -1, 1])
ATTENTION = "scaled_dot_product_attention"

CALLS = [
    *(
        Call(name, KINKS)
        for name in "relu relu6 leaky_relu elu selu celu gelu silu mish sigmoid logsigmoid tanh hardtanh "  # noqa: SIM905
        "hardsigmoid hardswish softplus softsign hardshrink softshrink tanhshrink".split()
    ),
    Call("elu", SMOOTH, 0.3),
    Call("celu", SMOOTH, 2.5),
    Call("gelu", SMOOTH, approximate="tanh"),
    Call("softplus", SMOOTH, 2, 3),
    Call("threshold", KINKS, 0.5, -2.0),
    Call("prelu", IMAGE, normal(4)),
    Call("prelu", KINKS, normal(1)),
    Call("glu", IMAGE, 1),
    Call("softmax", IMAGE, 1),
    Call("softmax", SMOOTH),
    Call("softmin", SMOOTH, -1),
    Call("log_softmax", SMOOTH, 0),
    *(
        Call(name, x, 0.5, False)
        for name, x in [("dropout", LINE), ("dropout1d", LINE), ("dropout2d", IMAGE)]
    ),
    Call("dropout3d", VOLUME, 1.0),
    Call("linear", LINE, normal(5, 9), normal(5)),
    Call("linear", normal(9), normal(5, 9)),
    Call("conv1d", LINE[0], normal(6, 2, 4), normal(6), padding="same", dilation=3, groups=2),
    Call("conv2d", IMAGE, normal(6, 4, 3, 2), normal(6), (2, 1), (1, 2), (1, 2)),
    Call("conv2d", IMAGE, normal(4, 1, 3, 3), padding="valid", groups=4),
    Call("conv3d", VOLUME, normal(3, 4, 2, 3, 2), stride=2, padding=1),
    Call("conv_transpose1d", LINE[0], normal(4, 3, 3), normal(3), output_padding=1, dilation=2),
    Call("conv_transpose2d", IMAGE, normal(4, 3, 3, 4), normal(6), 2, 1, (1, 0), 2),
    Call("conv_transpose3d", VOLUME, normal(4, 2, 2, 2, 2), stride=(1, 2, 3)),
    Call("unfold", IMAGE, (2, 3), 2, 1, (2, 1)),
    Call("fold", normal(2, 12, 12), (5, 4), (2, 3), 1, 1, (2, 1)),
    Call("embedding", labels(7, 3, 4), normal(7, 5)),
    Call("embedding", labels(3, 9), normal(3, 5), -1),
    Call("one_hot", labels(5, 2, 6)),
    Call("one_hot", labels(5, 6), 8),
    *(Call(f"max_pool{n}d", x, 3, 2, 1, ceil_mode=True, return_indices=True) for n, x in SPATIAL.items()),
    Call("max_pool2d", np.round(IMAGE[0]), 2),
    *(Call(f"avg_pool{n}d", x, 3, 2, 1, True, False) for n, x in SPATIAL.items()),
    Call("avg_pool2d", IMAGE, (2, 3), divisor_override=4, ceil_mode=True),
    *(Call(f"adaptive_avg_pool{n}d", x, 3) for n, x in SPATIAL.items()),
    Call("adaptive_avg_pool2d", IMAGE, 1),
    Call("adaptive_avg_pool2d", IMAGE[0], (None, 4)),
    *(Call(f"adaptive_max_pool{n}d", np.round(x), 3, True) for n, x in SPATIAL.items()),
    Call("max_unpool1d", normal(1, 2, 3), np.array([[[1, 2, 5], [0, 3, 4]]]), 2),
    Call("max_unpool2d", normal(1, 1, 2), np.array([[[5, 3]]]), 2, output_size=(3, 5)),
    Call("max_unpool3d", normal(1, 2, 1, 1, 1), np.array([7, 2]).reshape(1, 2, 1, 1, 1), 2),
    Call("batch_norm", IMAGE, None, None, normal(4), unit(4), True),
    Call("batch_norm", LINE + 5, running_mean=normal(4), running_var=unit(4), training=True, momentum=0.3),
    Call("batch_norm", IMAGE, running_mean=normal(4), running_var=unit(4), weight=unit(4), bias=normal(4)),
    Call("instance_norm", IMAGE, None, None, normal(4), unit(4)),
    Call("instance_norm", LINE, running_mean=normal(4), running_var=unit(4)),
    Call("instance_norm", LINE, running_mean=normal(4), running_var=unit(4), use_input_stats=False),
    Call("group_norm", IMAGE, 2, normal(4), unit(4)),
    Call("layer_norm", IMAGE, (7, 8), normal(7, 8), unit(7, 8)),
    Call("rms_norm", LINE * 1e-3, [9], normal(9)),
    Call("local_response_norm", IMAGE, 2, 0.5),
    Call("normalize", np.vstack([SMOOTH, np.zeros((1, 8), np.float32)]), eps=1e-2),
    *(Call("normalize", LINE, p, (0, 2)) for p in (1, 3, np.inf)),
    Call("cosine_similarity", SMOOTH, normal(1, 8)),
    Call("pad", IMAGE, (1, -2, -1, 3, 0, 1), value=2.5),
    *(Call("pad", IMAGE, (2, 3, 0, 1), mode) for mode in ("reflect", "replicate", "circular")),
    Call("interpolate", IMAGE, scale_factor=2),
    Call("interpolate", IMAGE, (5, 11), mode="nearest-exact"),
    Call("interpolate", LINE, 20, mode="linear", align_corners=True),
    Call("interpolate", IMAGE, scale_factor=1.7, mode="bilinear"),
    Call("interpolate", IMAGE, (9, 5), mode="bicubic"),
    Call("interpolate", IMAGE, (2, 3), mode="bicubic", antialias=True),
    Call("interpolate", VOLUME, scale_factor=(2, 0.5, 1), mode="trilinear"),
    Call("interpolate", IMAGE, (3, 10), mode="area"),
    Call("grid_sample", IMAGE, normal(2, 3, 5, 2), align_corners=False),
    Call("grid_sample", VOLUME, normal(2, 3, 2, 2, 3), padding_mode="reflection", align_corners=True),
    Call("affine_grid", normal(2, 2, 3), (2, 1, 4, 5), False),
    Call("affine_grid", normal(2, 3, 4), (2, 1, 4, 2, 3), True),
    Call("pixel_shuffle", normal(2, 8, 3, 2), 2),
    Call("pixel_unshuffle", normal(2, 3, 6), 3),
    Call(ATTENTION, QUERY, KEY, VALUE, is_causal=True),
    Call(ATTENTION, QUERY, KEY, VALUE, SEEN, scale=0.7),
    Call(ATTENTION, QUERY, KEY[:, :2], VALUE[:, :2], normal(4, 1, 6), enable_gqa=True),
    Call("cross_entropy", LOGITS, LABELS),
    Call("cross_entropy", LOGITS, LABELS, weight=unit(5), label_smoothing=0.2),
    Call("cross_entropy", IMAGE, labels(4, 2, 7, 8), ignore_index=1, reduction="none"),
    Call("cross_entropy", LOGITS, unit(6, 5), weight=unit(5), label_smoothing=0.1),
    Call("cross_entropy", LOGITS[0], np.array(3), reduction="none"),
    Call("nll_loss", LOGITS, LABELS, weight=unit(5), reduction="sum"),
    Call("nll_loss", LOGITS[0], np.array(3)),
    Call("binary_cross_entropy", unit(6, 5), unit(6, 5, seed=1), weight=unit(5)),
    Call("binary_cross_entropy_with_logits", KINKS, unit(16), pos_weight=unit(16, seed=1), reduction="none"),
    Call("mse_loss", LOGITS, unit(6, 5)),
    Call("l1_loss", LOGITS, unit(6, 5), reduction="sum"),
    Call("huber_loss", LOGITS, unit(6, 5), delta=0.7),
    *(Call("smooth_l1_loss", LOGITS, unit(6, 5), beta=beta) for beta in (0.0, 0.7)),
    Call("kl_div", LOGITS, target=np.round(unit(6, 5)), reduction="batchmean"),
    Call("kl_div", LOGITS, -unit(6, 5), reduction="sum", log_target=True),
    Call("embedding_bag", labels(6, 9), LOGITS, np.array([0, 4, 4]), mode="max"),
    Call("bilinear", LOGITS, unit(6, 2), normal(3, 5, 2), normal(3)),
    Call("pairwise_distance", LOGITS, unit(5), keepdim=True),
    Call("margin_ranking_loss", normal(6), unit(6), SIGNS, reduction="none"),
    Call("triplet_margin_loss", LOGITS, unit(6, 5), normal(6, 5, seed=1), p=3, reduction="sum"),
    Call("cosine_embedding_loss", LOGITS[0], unit(5), np.array(1)),
    Call("hinge_embedding_loss", normal(6), SIGNS, reduction="sum"),
    Call("soft_margin_loss", normal(6), target=np.float32(SIGNS)),
    Call("multilabel_soft_margin_loss", LOGITS, np.round(unit(6, 5))),
    Call("gaussian_nll_loss", LOGITS, unit(6, 5), unit(6, 1), eps=0.5, reduction="none"),
    Call("poisson_nll_loss", LOGITS, unit(6, 5) * 4, full=True),
    # In the log-probabilities themselves, PyTorch's gradient is not the derivative: test_nn_layers has ours.
    Call(
        "ctc_loss",
        log_probs=-unit(6, 2, 4),
        targets=labels(3, 2, 2) + 1,
        input_lengths=(6, 4),
        target_lengths=(2, 1),
    ),
    Call("gumbel_softmax", np.float32([[0, 90, 0], [90, 0, 0]]), hard=True),
]


@pytest.mark.parametrize("call", CALLS, ids=repr)
def test_matches_pytorch(call):
    call.check()


def test_every_function_that_pytorch_has_is_compared():
    assert {name for name in functional.__all__ if hasattr(torch.nn.functional, name)} == {
        x.name for x in CALLS
    }


def has_signature_in_pytorch(name):
    function = getattr(torch.nn.functional, name, None)
    return inspect.isfunction(function) and "args" not in inspect.signature(function).parameters


@pytest.mark.parametrize("name", [name for name in functional.__all__ if has_signature_in_pytorch(name)])
def test_arguments_have_pytorchs_order_and_defaults(name):
    function = getattr(torch.nn.functional, name)
    theirs, ours = (
        inspect.signature(function).parameters,
        inspect.signature(getattr(functional, name)).parameters,
    )
    positional = [key for key, parameter in ours.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]
    assert {key: x.default for key, x in ours.items()} == {key: theirs[key].default for key in ours}


@pytest.fixture
def reference():
    with tr.settings(device="reference"):
        yield


def test_pooling_windows(reference):
    for size, kernel, stride, padding, ceil in itertools.product(
        (5, 6, 7), (1, 2, 3, 4), (1, 2, 3), (0, 1, 2), (0, 1)
    ):
        x = normal(1, 2, size, 9)
        if 2 * padding <= kernel:
            Call("max_pool2d", x, kernel, stride, padding, (1, 2), bool(ceil), True).check()
            for counted in (False, True):
                Call("avg_pool2d", x, kernel, stride, padding, bool(ceil), counted).check()


def test_adaptive_bins(reference):
    for size, count in itertools.product(range(1, 9), range(1, 11)):
        Call("adaptive_avg_pool2d", normal(1, 2, size, 6), (count, 2)).check()
        Call("adaptive_max_pool2d", normal(1, 2, size, 6), (count, 2), True).check()


def test_transposed_convolution_sizes(reference):
    for kernel, stride, padding, dilation, extra in itertools.product(
        (1, 2, 3), (1, 2, 3), (0, 2), (1, 3), (0, 1, 2)
    ):
        if extra < max(stride, dilation):
            Call(
                "conv_transpose1d", LINE, normal(4, 2, kernel), None, stride, padding, extra, 1, dilation
            ).check()


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
        *(
            {"mode": mode, "align_corners": corners, "antialias": smooth}
            for mode in ("bilinear", "bicubic")
            for corners in (False, True)
            for smooth in (False, True)
        ),
    ],
    ids=str,
)
def test_interpolation_coordinates(reference, options):
    for size in (1, 3, 7, 14):
        x = normal(1, 2, size, 4)
        for count in (1, 2, 3, 6, 7, 10, 21, 46):
            Call("interpolate", x, (count, 5), **options).check()
        for factor, recompute in itertools.product((0.4, 0.5, 1.1, 1.5, 2, 2.3), (False, True)):
            # Where antialiasing keeps the size, PyTorch's gradient is not that of its own result.
            if size * factor >= 1 and not (options.get("antialias") and int(size * factor) == size):
                Call(
                    "interpolate", x, scale_factor=(factor, 2), recompute_scale_factor=recompute, **options
                ).check()


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_sampling_outside_the_image(reference, mode):
    for x, padding, corners in itertools.product(
        (IMAGE, IMAGE[:, :, :1]), ("zeros", "border", "reflection"), (0, 1)
    ):
        Call("grid_sample", x, normal(2, 5, 6, 2) * 2, mode, padding, bool(corners)).check()
