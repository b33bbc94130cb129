"""An exported function gives what the function gives, wherever that runs."""

import itertools
import math
from math import sqrt

import numpy as np
import onnxruntime
import pytest

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

POSITIONS = np.arange(24 * 6, dtype=np.float32).reshape(24, 6)


def centre(x):
    start = max(x.shape[1] - 5, 0) // 2
    return x[:, start : start + 5]


def padded_if_needed(x):
    if spare := -x.shape[1] % 4:
        x = F.pad(x, (0, 0, 0, spare))
    return x.reshape(len(x), x.shape[1] // 4, 24)


def cut_if_needed(x):
    return x[:, :8] if x.shape[1] > 8 else x


def masked_if_needed(x):
    scores, length = x @ x.mT, x.shape[1]
    if length > 1:
        scores = scores + tr.triu(tr.full((length, length), -math.inf), 1)
    return F.softmax(scores, dim=-1) @ x


def positioned(x):
    assert x.shape[1] <= 24, f"{x.shape} is too long"
    return x + tr.asarray(POSITIONS)[: x.shape[1]]


def shifted(x):
    y = tr.zeros(x.shape)
    y[:, 1:] = x[:, :-1]
    return y


SLICES = np.s_[:7, -7:, 7:, -9:-1, 3:-3:5, ::-1, -4::-2, 5:1:-1, :-30:-3]
SEQUENCES = {
    **{f"slice_{part.start}_{part.stop}_{part.step}": lambda x, part=part: x[:, part] for part in SLICES},
    **{
        f.__name__: f
        for f in (centre, padded_if_needed, cut_if_needed, masked_if_needed, positioned, shifted)
    },
    **{
        mode: lambda x, mode=mode: tr.pad(x, ((0, 0), (3, 7), (0, 0)), mode)
        for mode in ("reflect", "symmetric", "wrap")
    },
    "bounds_that_turn_negative": lambda x: (x[:, x.shape[1] - 5 :], x[:, : x.shape[1] - 3]),
    "backward_from_the_middle": lambda x: x[:, x.shape[1] // 2 :: -1],
    "roll": lambda x: (tr.roll(x, 6, axis=1), tr.roll(x, -5, axis=1), tr.roll(x, 7)),
    "even": lambda x: tr.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0))).reshape(len(x), -1, 12),
    "floors": lambda x: (
        x + (3 - x.shape[1]) // 2 + (len(x) - x.shape[1]) % 3 + (len(x) - 9) // (x.shape[1] + 1)
    ),
    "fractions": lambda x: (x[:, : math.ceil(x.shape[1] / 4)], x[:, : math.floor(x.shape[1] * 0.75)]),
    "imported_root": lambda x: x / sqrt(x.shape[1] + 1) + np.array(x.shape)[1],
    "least": lambda x: x[:, : min(x.shape[1], 7)],
    "ranges": lambda x: (tr.arange(x.shape[1] - 1, -1, -1), tr.arange(0.0, x.shape[1])),
    "numpy": lambda x: (x @ x.mT * np.tri(x.shape[1], dtype="f"), x.reshape(np.prod(x.shape[:2]), 6)),
    "moments": lambda x: (x.mean(axis=1), x.mean(), x.var(axis=1), tr.std(x, axis=1, correction=2)),
    "any": lambda x: (tr.any(x > 1, axis=1), tr.all(x > -1, axis=1)),
    "diff": lambda x: tr.diff(x, n=2, axis=1),
    "einsum": lambda x: tr.einsum("btd,bsd,bse->bte", x, x, x),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
}

IMAGES = {
    "ceil_max": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "ceil_mean": nn.AvgPool2d(2, ceil_mode=True),
    "whole_mean": lambda x: F.avg_pool2d(x, x.shape[2:]),
    "adaptive_mean": nn.AdaptiveAvgPool2d((3, 5)),
    "adaptive_max": nn.AdaptiveMaxPool2d(3),
    "positions": lambda x: F.max_pool2d(x, 2, return_indices=True),
    "to_a_size": nn.Upsample(size=(7, 9)),
    "by_a_quarter": nn.Upsample(scale_factor=1.25),
    "by_a_rounded_factor": nn.Upsample(scale_factor=2.3),
    "corners": nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
    "cubic": nn.Upsample(scale_factor=0.6, mode="bicubic"),
    "antialias": lambda x: F.interpolate(x, size=(5, 5), mode="bilinear", antialias=True),
    "skip": lambda x: x + F.interpolate(F.max_pool2d(x, 3, 2, 1), scale_factor=2),
    "back_to_size": lambda x: x + F.interpolate(F.avg_pool2d(x, 2), size=x.shape[2:], mode="bilinear"),
}


def check_wherever_it_runs(model, arrays):
    # onnxruntime's optimizer merges reshapes in ways that fail on empty tensors.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model.session, checked = onnxruntime.InferenceSession(model.path, options), 0
    for x in arrays:
        try:
            model.function(tr.asarray(x))
        except (tr.TreadleError, AssertionError):
            continue
        model.check(x, floor=1)
        checked += 1
    assert checked > len(arrays) / 4


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.parametrize("example", [(1, 1), (2, 12)])
def test_a_function_of_sequences(export, noise, name, example):
    model = export(SEQUENCES[name], noise(*example, 6), axes={"x": [0, 1]})
    sizes = itertools.product((0, 1, 3), (*range(11), 24, 31, 40))
    check_wherever_it_runs(model, [noise(*size, 6) for size in sizes])


@pytest.mark.parametrize("name", IMAGES)
def test_a_function_of_images(export, noise, name):
    model = export(IMAGES[name], noise(1, 2, 12, 16), axes={"x": [0, 2, 3]})
    sizes = itertools.product((1, 2, 3, 10, 22), (1, 2, 4, 5, 30))
    check_wherever_it_runs(model, [noise(2, 2, *size) for size in sizes])


def test_a_transformer_layer(export, noise):
    model = export(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), noise(1, 1, 8), axes={"x": [0, 1]}
    )
    check_wherever_it_runs(model, [noise(*size, 8) for size in itertools.product((0, 1, 2, 5), repeat=2)])


@pytest.mark.parametrize("part", SLICES[:6], ids=str)
def test_a_slice_with_fixed_bounds_is_one_operator(export, noise, part):
    assert export(lambda x: x[part], noise(4), axes={"x": [0]}).operators == ["Slice"]


def test_heads_are_split_and_rows_are_merged_without_reading_a_shape(export, noise):
    model = export(
        lambda x: (x.reshape(*x.shape[:2], 2, 3), x.reshape(-1, 6)), noise(1, 4, 6), axes={"x": [0, 1]}
    )
    assert model.operators == ["Reshape", "Reshape"]
