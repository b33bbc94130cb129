"""Layers at ties, zeros and borders, against PyTorch in values and in gradients."""

import itertools

import numpy as np
import pytest
import torch

import treadle as tr
from tests.peers.test_functional import Call, normal
from treadle.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")

TIES = np.round(normal(2, 3, 7, 8) / 2)
ZEROS, LOWEST = np.zeros_like(TIES), np.full_like(TIES, -np.inf)
GAPS = TIES.copy()
GAPS[:, 1, 3, 4] = np.nan
ON_PIXELS = np.float32([*itertools.product([-1.5, -1, -0.5, 0, 0.25, 0.8, 1, 1.5, 3], repeat=2)])[None, None]


def check(call):
    ours, theirs = call.results(functional, tr.asarray), call.results(torch.nn.functional, torch.tensor)
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def pools(x):
    return [
        Call("max_pool1d", x[0], 3, 2, 1),
        Call("max_pool2d", x, 2),
        Call("max_pool2d", x, 3, 2, 1, ceil_mode=True, return_indices=True),
        Call("max_pool2d", x, 2, 1, 1, 2),
        Call("max_pool3d", x[None], 2, 1, 1, return_indices=True),
        Call("adaptive_max_pool1d", x[0], 3),
        Call("adaptive_max_pool2d", x, 1),
        Call("adaptive_max_pool2d", x, (3, 5), return_indices=True),
        Call("adaptive_avg_pool2d", x, (3, 5)),
        Call("avg_pool2d", x, 3, 2, 1, True, False),
    ]


@pytest.mark.parametrize("call", [*pools(TIES), *pools(ZEROS), *pools(LOWEST), *pools(GAPS)], ids=repr)
def test_pooling_gives_a_tie_to_the_same_element(call):
    check(call)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_sampling_on_pixels_and_borders(mode, padding, aligned):
    size = 5 if aligned else 4
    check(Call("grid_sample", normal(1, 2, size, size), ON_PIXELS, mode, padding, aligned))


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate", "constant"])
@pytest.mark.parametrize("widths", [(1, -1), (-2, 3), (-1, -2), (2, -3, -1, 2), (-1, 0, 3, -2)])
def test_padding_with_a_negative_side(widths, mode):
    check(Call("pad", normal(2, 3, 7, 8) if len(widths) > 2 else normal(2, 3, 8), widths, mode))
