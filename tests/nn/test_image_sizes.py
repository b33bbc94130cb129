"""Resizing and pooling under `jit`: a few traces serve all sizes, with the bits of plain calls."""

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F


def doubled(x):
    return [2 * size for size in x.shape[2:]]


CASES = {
    "nearest twice": lambda x: F.interpolate(x, scale_factor=2),
    "nearest to twice the size": lambda x: F.interpolate(x, doubled(x)),
    "nearest to a size": lambda x: F.interpolate(x, (24, 25), mode="nearest-exact"),
    "nearest to thrice some sizes": lambda x: F.interpolate(x, (36, 72)),
    "bilinear by fractions": lambda x: F.interpolate(x, scale_factor=(0.7, 1.5), mode="bilinear"),
    "bilinear by corners": lambda x: F.interpolate(x, doubled(x), mode="bilinear", align_corners=True),
    "bicubic": lambda x: F.interpolate(x, (24, 9), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True),
    "adaptive average": lambda x: F.adaptive_avg_pool2d(x, (2, 12)),
    "adaptive maximum": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    "average rounding up": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "maximum rounding up": lambda x: F.max_pool2d(x, 2, 3, ceil_mode=True),
    "patches": lambda x: F.unfold(x, 3, stride=2, padding=1),
    "affine": lambda x: F.grid_sample(x, F.affine_grid(x[:, :2, 0, :3].detach(), x.shape)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_plain_calls(name):
    def both(x):
        return CASES[name](x), tr.grad(lambda x: tr.sum(tr.sin(CASES[name](x))))(x)

    jitted, plans, random = tr.jit(both), 0, np.random.default_rng(0)
    for height, width in (13, 17), (18, 12), (12, 24), *random.integers(12, 30, (27, 2)):
        x = tr.asarray(random.standard_normal((2, 3, height, width), np.float32))
        before = tr.stats().plans_built
        results = [y.numpy() for y in jitted(x)]
        plans += tr.stats().plans_built - before
        if height % 3 == 0:
            for got, want in zip(results, both(x), strict=True):
                np.testing.assert_array_equal(got, want.numpy(), strict=True)
    assert plans <= 8
