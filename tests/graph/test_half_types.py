"""Half types give float32's values and gradients, rounded, though counts and sums on the way do not fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle as tr
from treadle import nn
from treadle._tensor.neural import updates
from treadle.nn import functional as F

MANY = 70_000
"""More than float16 can hold, and far more than either half type can count to."""
ONES, FIRST = np.ones(MANY), np.zeros(MANY, np.int64)
SIGNS = np.resize([1, -1], MANY)
LOUD = np.resize([300, -400, 500, 0], (2, 8, 64))


def like(x, values):
    return tr.asarray(values, x.dtype)


CASES = {
    "ties in max": (lambda x: x.max() * 512, ONES),
    "a broadcast factor": (lambda w: w * like(w, SIGNS * 512) * 512, [2**-10]),
    "a broadcast divisor": (lambda w: like(w, [40_000, 40_000]) / w * 1024, [2048]),
    "a power": (lambda x: x**-2, [2**-4.5]),
    "a leaf used often": (lambda x: tr.stack([x * 1 for _ in range(300)]), [1]),
    "uses that cancel": (
        lambda x: tr.stack([x * -40_000, x * 40_000, x * 40_000, x * 40_000, x * -40_000]),
        [1],
    ),
    "slices that cancel": (
        lambda x: tr.stack([y[0] * s for y in [x * 1] for s in (-4e4, 4e4, 4e4, 4e4, -4e4)]),
        [1, 1],
    ),
    "tile": (lambda x: tr.tile(x, MANY) * 0.25, [1]),
    "gather": (lambda x: x[FIRST] * 0.25, [1, 2]),
    "scatter_add": (lambda x: tr.scatter_add(x[:1], FIRST, x), ONES / 4),
    "cumsum": (lambda x: tr.cumsum(x)[-1], ONES / 4),
    "cumprod": (lambda x: tr.cumprod(x)[-1], [2**-14, 2**-14]),
    "prod": (tr.prod, [256, 256, 0.5, 0.5]),
    "mean": (lambda x: x.mean() * 512, ONES * 100),
    "var": (tr.var, LOUD / 4),
    "std": (tr.std, LOUD),
    "logsumexp": (lambda x: tr.logsumexp(x) * 512, ONES),
    "vecdot": (lambda x: tr.vecdot(x, like(x, [512, -512])), [512, 511]),
    "atan2": (lambda x: tr.atan2(x[0], x[1]), [300, 400]),
    "hypot": (lambda x: tr.hypot(x[0], x[1]) * 100, [3, 400]),
    "atan": (lambda x: tr.atan(x) * 1024, [300]),
    "softplus": (lambda x: F.softplus(x, beta=1e5), [1, -1]),
    "log_softmax": (lambda x: F.log_softmax(x, 0) * like(x, [40_000, 30_000]), [0, 0]),
    "softmax": (lambda x: F.softmax(x, 0) * like(x, [60_000, -60_000]), [0, 2]),
    "overlapping windows": (lambda x: F.unfold(x, 24, padding=23), np.ones((1, 1, 1, 1))),
    "overlapping pools": (lambda x: F.avg_pool1d(x, 600, 1), np.ones((1, 1, 1200))),
    "normalize": (lambda x: F.normalize(x, dim=2) * 512, LOUD),
    "cosine_similarity": (lambda x: F.cosine_similarity(x, like(x, LOUD + 100), 2) * 512, LOUD),
    "layer_norm": (lambda x: F.layer_norm(x, 64)[..., 0], LOUD),
    "rms_norm": (lambda x: F.rms_norm(x, 64), LOUD),
    "group_norm": (lambda x: F.group_norm(x, 2)[..., 0], LOUD),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True)[..., 0], LOUD),
    "local_response_norm": (lambda x: F.local_response_norm(x, 3), LOUD),
    "mse_loss": (lambda x: F.mse_loss(x, x.detach() * 0), np.resize([400, 0, 0, 0], 64)),
    "l1_loss": (lambda x: F.l1_loss(x, x.detach() * 0) * 512, ONES * 2),
    "cross_entropy": (lambda x: F.cross_entropy(x, FIRST) * 512, np.ones((MANY, 2))),
}


def outcome(function, point, dtype):
    x = nn.Parameter(tr.asarray(point, dtype))
    y = function(x)
    y.backward(tr.ones_like(y))
    assert y.dtype == x.grad.dtype == dtype
    return [tr.astype(result, tr.float32).numpy() for result in (y, x.grad)]


@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16], ids=str)
@pytest.mark.parametrize(("function", "point"), CASES.values(), ids=CASES)
def test_only_results_are_rounded(function, point, dtype):
    point = np.asarray(point).astype(dtype).astype(np.float32)
    for got, want in zip(outcome(function, point, dtype), outcome(function, point, tr.float32), strict=True):
        error = 2 * tr.finfo(dtype).eps * (np.abs(want).max() + tr.finfo(dtype).smallest_normal)
        assert_allclose(got, want, rtol=0, atol=error)


def test_batch_norm_averages_more_batches_than_float16_can_count():
    layer = nn.BatchNorm1d(1, momentum=None, dtype=tr.float16)
    layer.num_batches_tracked += MANY - 1
    layer(tr.full((2, 1), 7000, tr.float16))
    assert layer.running_mean.item() == pytest.approx(0.1, rel=1e-3)


def test_adam_steps_on_float16_state_survive_a_large_and_a_zero_gradient():
    zeros = tr.zeros(2, tr.float16)
    mean, square = updates.moments(zeros, zeros, like(zeros, [300, 0]), 0.9, 0.999)
    step = updates.over_root(mean, square, 1e-8)
    assert square.dtype == step.dtype == tr.float16
    assert_allclose(step.numpy(), [30 / 90**0.5, 0], rtol=2e-3)
