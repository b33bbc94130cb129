"""Values and gradients beside PyTorch's at zeros, kinks, ties, bounds, infinities and huge numbers.

Where PyTorch gives NaN there is nothing to follow, and any result passes. So does the gradient of that NaN.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import torch

import treadle as tr
from treadle.nn import functional

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INF, NAN = math.inf, math.nan
SIZES = [0, 1e-30, 1e-6, 0.5, 1, 2, 3, 6, 20, 100, 1e20, 1e37, INF]
POINTS = np.float32([NAN, *SIZES, *np.negative(np.float32(SIZES))])
FEW = np.float32([0, -0.0, 1e-30, 0.5, 1, -1, 2, -2, 3, 1e20, -1e20, INF, -INF, NAN])
PAIRS = tuple(np.float32(list(itertools.product(FEW, FEW))).T)
CHANCES = np.float32([0, 1e-45, 1e-30, 1e-13, 1e-6, 0.5, 1 - 2**-24, 1])
ROWS = np.float32(
    [
        [0, 0, 0, 0],
        [2, 2, 2, 2],
        [0.1, 0.1, 0.1, 0.1],
        [0, 1, 2, 3],
        [2, 0, 3, 0],
        [3, -1, 3, -1],
        [-2, 2, 1, 0.5],
        [1e-30, 0, 0, 0],
        [1e4, -1e4, 0, 1],
        [-INF, 0, 1, 1],
        [-INF, -INF, -INF, 2],
        [-INF, -INF, -INF, -INF],
        [INF, 0, 1, 2],
        [INF, INF, -INF, 0],
    ]
)
FINITE = ROWS[:9]
EMPTY = np.zeros((0, 4), np.float32)
LABELS = np.arange(len(ROWS)) % 4


class Case(NamedTuple):
    """`ours` and `theirs` take the library, and then the operands. Float operands get gradients."""

    name: str
    operands: tuple[np.ndarray, ...]
    ours: Callable
    theirs: Callable | None = None


def call(name, *operands, theirs=None, **options):
    """A function of the top level, or else of nn.functional."""

    def run(library, *tensors):
        top, layers = (tr, functional) if library is tr else (torch, torch.nn.functional)
        return getattr(layers if name in functional.__all__ else top, name)(*tensors, **options)

    settings = ",".join(f"{key}={value}" for key, value in options.items())
    return Case(f"{name}({settings})".replace(" ", ""), operands, run, theirs)


def masked(name, *operands, **options):
    """A function whose NaNs are dropped afterwards, as where some targets are missing."""
    case = call(name, *operands, **options)
    return Case(f"masked {case.name}", operands, lambda m, *xs: m.nan_to_num(case.ours(m, *xs)))


def grid(first, second):
    return tuple(np.float32(list(itertools.product(first, second))).T)


def written(x, key, values):
    x = x * 1
    x[key] = values
    return x


UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p log2 log10
negative positive reciprocal round rsqrt sigmoid sin sinh sqrt square tan tanh trunc nan_to_num
relu relu6 leaky_relu elu selu celu gelu silu mish logsigmoid hardtanh hardsigmoid hardswish softplus softsign
hardshrink softshrink tanhshrink"""
BINARY = "add subtract multiply divide remainder fmod pow maximum minimum atan2 hypot logaddexp copysign"
ELEMENTWISE = [
    *(call(name, POINTS) for name in UNARY.split()),
    *(call(name, *PAIRS) for name in BINARY.split()),
    *(Case(f"x**{n}", (POINTS,), lambda _, x, n=n: x**n) for n in (0, 1, 2, 3, 4, -1, -2, 1.5, 0.3)),
    # PyTorch takes these as square roots, which differ from powers at -0.0 and -inf.
    *(Case(f"x**{n}", (np.float32(SIZES),), lambda _, x, n=n: x**n) for n in (0.5, -0.5)),
    *(Case(f"{n}**x", (POINTS,), lambda _, x, n=n: n**x) for n in (0, 1, 2, 0.5)),
    call("sign", POINTS[1:]),  # that of NaN is NumPy's
    call("clip", POINTS, min=-1, max=2),
    call("clip", POINTS, min=0),
    call("clip", POINTS, max=0),
    call("clip", POINTS, min=1, max=1),
    call("clip", POINTS, min=2, max=1),
    call("clip", *np.float32(list(itertools.product(range(-1, 4), [0, 2], [-1, 1, 3]))).T),
    Case("clip(min=tensor)", PAIRS, lambda m, x, low: m.clip(x, min=low)),
    Case("clip(max=tensor)", PAIRS, lambda m, x, high: m.clip(x, max=high)),
    *(masked(name, POINTS) for name in ("abs", "relu")),
    *(masked(name, *PAIRS) for name in ("maximum", "minimum")),
    masked("l1_loss", *PAIRS, reduction="none"),
    Case("where", PAIRS, lambda m, a, b: m.where(a > 0, a, b)),
    call("gelu", POINTS, approximate="tanh"),
    call("leaky_relu", POINTS, negative_slope=0),
    call("elu", POINTS, alpha=2),
    call("celu", POINTS, alpha=2),
    call("softplus", POINTS, beta=2, threshold=6),
    call("threshold", POINTS, threshold=1, value=5),
    call("prelu", FEW[:-3], np.float32([0.25])),
    call("prelu", np.float32([INF, 1, -1, 0]), np.float32([0.25])),
    call("glu", np.stack(PAIRS, 1)),
]

ALONG_ROWS = [
    *(call(name, rows, axis=1) for name in ("sum", "mean", "logsumexp") for rows in (ROWS, EMPTY)),
    *(call(name, EMPTY, axis=0) for name in ("sum", "mean", "prod", "logsumexp")),
    *(call(name, ROWS, axis=1) for name in ("cumsum", "diff")),
    *(call(name, rows, axis=1) for name in ("prod", "cumprod") for rows in (FINITE, EMPTY)),
    *(call(name, FINITE[:7], axis=1, correction=n) for name in ("std", "var") for n in (0, 1)),
    *(call(name, ROWS[:, :1], axis=1, correction=0) for name in ("std", "var")),
    *(call("std", np.full((2, n), 0.1, np.float32), axis=1, correction=1) for n in (7, 300)),
    call("prod", np.float32([[1e-30, 1e-30, 5], [1e-30, 1e30, 0]]), axis=1),
    call("max", ROWS, axis=1, theirs=lambda m, x: x.amax(1)),
    call("min", ROWS, axis=1, theirs=lambda m, x: x.amin(1)),
    call("max", FINITE[:3]),
    call("sort", ROWS, theirs=lambda m, x: x.sort(stable=True).values),
    call("sort", ROWS, descending=True, theirs=lambda m, x: x.sort(stable=True, descending=True).values),
    call("vecdot", ROWS, ROWS[::-1], theirs=lambda m, a, b: m.linalg.vecdot(a, b)),
    *(call(name, rows, dim=1) for name in ("softmax", "log_softmax", "softmin") for rows in (ROWS, EMPTY)),
]

SPOILED = np.float32([[1, INF, 2], [NAN, 3, -INF], [4, NAN, 5]])
REPEATS = np.array([2, 0, 2])
MOVES = [
    *(call(name, SPOILED) for name in ("tril", "triu", "trace", "diagonal", "diag")),
    call("diag", SPOILED[1]),
    Case("x[repeats]", (SPOILED,), lambda _, x: x[REPEATS]),
    Case("x[mask]=", (SPOILED, np.float32(7)), lambda _, x, v: written(x, x != x, v)),
    Case("x[repeats]+=", (ROWS[:3], ROWS[3:6]), lambda _, x, v: written(x, [2, 0], x[[2, 2]] + v[:2])),
    call("scatter_add", SPOILED, REPEATS, SPOILED, theirs=lambda m, x, i, v: x.index_add(0, i, v)),
    call("embedding", REPEATS, SPOILED, padding_idx=2),
    call("dropout", POINTS, p=1.0),
    call("dropout", POINTS, p=0.0),
]

ONES, ZEROS = np.ones(4, np.float32), np.zeros(4, np.float32)
NORMS = [
    *(call("normalize", ROWS, p=p) for p in (2, 1, 3, 1.5, 0.5, 0, -1, INF, -INF)),
    call("normalize", ROWS, eps=4.0),
    call("normalize", EMPTY),
    call("cosine_similarity", ROWS, np.roll(ROWS, 3, 0)),
    call("cosine_similarity", FINITE, FINITE),
    call("layer_norm", ROWS, normalized_shape=(4,)),
    call("layer_norm", EMPTY, normalized_shape=(4,)),
    call("rms_norm", ROWS, normalized_shape=(4,)),
    call("group_norm", ROWS[:, None], num_groups=1),
    call("instance_norm", ROWS[None]),
    call("batch_norm", ROWS.T, running_mean=None, running_var=None, training=True),
    Case("batch_norm(frozen)", (ROWS, ONES, ZEROS), lambda m, x, *affine: frozen(m, x, *affine)),
    call("local_response_norm", ROWS[:, :, None], size=2),
]


def frozen(library, x, weight, bias):
    mean, variance = library.asarray(ONES), library.asarray(np.float32([0, 1, 4, INF]))
    return library.nn.functional.batch_norm(x, mean, variance, weight, bias)


def weighted(name, weight, **options):
    return lambda m, x, y: getattr(m.nn.functional, name)(x, y, m.asarray(np.float32(weight)), **options)


def against(target):
    return lambda m, x: m.nn.functional.binary_cross_entropy(x, m.full_like(x, target).detach(), **EACH)


IGNORED = np.where(np.isfinite(ROWS).all(1), LABELS, -100)
SHARES = np.float32([[0, 0, 0, 1], [0, 0.5, 0.5, 0]] * 7)
EACH = {"reduction": "none"}
LOSSES = [
    *(call(name, *PAIRS, **EACH) for name in ("mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss")),
    *(call(name, EMPTY, EMPTY, reduction=r) for name in ("mse_loss", "kl_div") for r in ("mean", "sum")),
    call("huber_loss", *PAIRS, delta=2.0, **EACH),
    call("smooth_l1_loss", *PAIRS, beta=0.0, **EACH),
    # At 0 and 1, PyTorch's gradient for the target is infinite, though the loss is linear in it.
    call("binary_cross_entropy", *grid(CHANCES[2:-1], [0, 0.3, 1]), **EACH),
    *(Case(f"binary_cross_entropy(target={y})", (CHANCES,), against(y)) for y in (0.0, 0.3, 1.0)),
    call("binary_cross_entropy_with_logits", *grid(POINTS, [0, 0.3, 1]), **EACH),
    call("kl_div", *grid([0, -1, -1e20, -INF], CHANCES), **EACH),
    call("kl_div", *grid([0, -1, -1e20, -INF], [0, -1, -200, -INF]), log_target=True, **EACH),
    *(
        case
        for name in ("cross_entropy", "nll_loss")
        for case in (
            call(name, ROWS, LABELS, **EACH),
            call(name, ROWS, IGNORED),
            call(name, FINITE, np.full(9, -100)),
            call(name, EMPTY, LABELS[:0], reduction="sum"),
            Case(f"{name}(weight)", (ROWS, LABELS), weighted(name, [0, 1, 2, 0], **EACH)),
            Case(
                f"{name}(unread weight)", (ROWS[:3], np.array([1, -100, 2])), weighted(name, [INF, 1, 2, NAN])
            ),
        )
    ),
    call("cross_entropy", ROWS, LABELS, label_smoothing=0.1, **EACH),
    call("cross_entropy", ROWS, IGNORED, label_smoothing=0.1),
    call("cross_entropy", ROWS, SHARES, **EACH),
]


def outcome(library, function, operands):
    """The value, and the gradient of each float operand."""
    tensors = [library.asarray(np.array(x)) for x in operands]
    leaves = [x for x, operand in zip(tensors, operands, strict=True) if operand.dtype == np.float32]
    for leaf in leaves:
        leaf.requires_grad = True
    value = function(library, *tensors)
    value.backward(library.asarray(np.resize(np.float32([1, 0.5, -2]), tuple(value.shape))))
    gradients = [library.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    return [x.detach().numpy() for x in (value, *gradients)]


CASES = [*ELEMENTWISE, *ALONG_ROWS, *MOVES, *NORMS, *LOSSES]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_edges_agree_with_pytorch(case):
    wanted = outcome(torch, case.theirs or case.ours, case.operands)
    for got, want in zip(outcome(tr, case.ours, case.operands), wanted, strict=True):
        defined = ~np.isnan(want)
        if want.shape == wanted[0].shape:
            defined &= ~np.isnan(wanted[0])
        assert got.shape == want.shape
        np.testing.assert_allclose(got[defined], want[defined], rtol=1e-4, atol=1e-6)
