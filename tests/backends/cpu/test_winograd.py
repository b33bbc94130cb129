"""A bad value reaches only the results that read it, although Winograd's transforms mix a whole tile."""

import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import targets
from treadle._compiler import winograd
from treadle._tensor.modes import changed
from treadle._tensor.staging import Staged
from treadle.nn import functional

BAD = [np.nan, np.inf, -np.inf, 1e20, -1e36, 1e9, -99_999]


@pytest.fixture(
    autouse=True,
    params=[("avx512", 4), ("avx2", 4), ("sse2", 2)],
    ids=str,
)
def tiles(request, monkeypatch):
    name, size = request.param
    monkeypatch.setattr(winograd, "best_tile", lambda *_: size)
    with changed(targets.FORCED, targets.TARGETS[name]):
        yield


def operands(padding=1):
    """An image, weights and a cotangent, with ragged tiles, vectors and panels."""
    rng, more = np.random.default_rng(0), 2 * padding - 2
    shapes = (2, 19, 9, 11), (70, 19, 3, 3), (2, 70, 9 + more, 11 + more)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def passes(padding=1):
    def run(x, weight, cotangent):
        gradients = tr.grad(
            lambda *both: (functional.conv2d(*both, padding=padding) * cotangent).sum(), (0, 1)
        )
        return functional.conv2d(x, weight, padding=padding), *gradients(x, weight)

    return run


def checker(function):
    """Each result is within a small part of the terms that it sums itself."""
    compiled, reference = Staged(function, "cpu"), Staged(function, "reference")

    def check(*arrays):
        wide = [x.astype(np.float64) for x in arrays]
        with np.errstate(all="ignore"):
            wanted, scales = reference(*wide), reference(*map(abs, wide))
        for got, want, scale in zip(compiled(*arrays), wanted, scales, strict=True):
            finite = np.isfinite(want)
            np.testing.assert_array_equal(got[~finite], want[~finite])
            assert (abs(got[finite] - want[finite]) <= 1e-3 * scale[finite] + 1e-4).all()

    return check


@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("operand", [0, 2], ids=["image", "cotangent"])
def test_a_bad_value_stays_local_in_all_three_passes(operand, padding):
    check = checker(passes(padding))
    everything = slice(None)
    places = [
        (18, 0, 0),
        (0, -1, -1),
        (3, 3, 4),
        (17, 5, 2),
        (everything, 0, everything),
        (5, 2, slice(1, 6)),
    ]
    for value in BAD:
        for place in places:
            arrays = operands(padding)
            arrays[operand][(1, *place)] = value
            check(*arrays)


@pytest.mark.parametrize("value", [1e20, 1e9, -99_999])
@pytest.mark.parametrize("channels", [7, slice(None)], ids=["one", "all"])
def test_a_fill_value_that_the_loss_masks_leaves_the_weight_gradient_clean(value, channels):
    check = checker(passes())
    for row in range(1, 6):
        x, weight, cotangent = operands()
        x[0, channels, row, 4:6] = value
        cotangent[0, :, row - 1 : row + 2, 3:7] = 0
        check(x, weight, cotangent)


def test_a_fill_value_times_zero_is_zero():
    x, weight, cotangent = operands()
    x[0, 0, 3, 3] = 1e20
    weight[:, :, 2], weight[:, :, 1, 1:] = 0, 0
    checker(passes())(x, weight, np.maximum(cotangent, 0))


def test_an_infinite_weight_gives_infinities():
    x, weight, _ = operands()
    weight[69, 2, 0, 1] = np.inf
    checker(lambda *both: [functional.conv2d(*both)])(x, weight)


def test_large_operands_do_not_overflow_on_the_way():
    x, weight, cotangent = operands()
    checker(passes())(x * 1e6, weight * 3e30, cotangent / 1e3)


def test_an_epilogue_hides_nothing_with_constant_weights():
    x, weight, _ = operands()
    x[0, 0, 4, 4], x[1, 1, 2, 7] = np.inf, 1e20

    def layer(x):
        return tr.tanh(functional.conv2d(x, weight, padding=1))

    np.testing.assert_allclose(Staged(layer, "cpu")(x), Staged(layer, "reference")(x), atol=1e-3)


def test_neither_another_image_nor_the_threads_change_a_bit():
    x, weight, cotangent = operands()
    clean = Staged(passes(), "cpu")(x, weight, cotangent)
    x[0, 0, 8, 10], x[0, 1, 0, 0], cotangent[0, 3, 8, 8] = np.inf, 1e20, 1e9
    results = []
    for threads in 1, 5:
        with tr.settings(threads=threads):
            results.append(Staged(passes(), "cpu")(x, weight, cotangent))
    assert [y.tobytes() for y in results[0]] == [y.tobytes() for y in results[1]]
    assert [y[1].tobytes() for y in results[0][:2]] == [y[1].tobytes() for y in clean[:2]]


@pytest.mark.parametrize("scale", [1e-25, 1, 1e5])
def test_sparse_clean_data_keeps_the_fast_way(scale):
    """Only there does an operand touch the last bits of results that do not read it."""
    x, weight, cotangent = operands()
    x, run = np.maximum(x, 0) * np.float32(scale), Staged(passes(), "cpu")
    x[:, :, 1::2, 1::2] = 0
    before = run(x, weight, cotangent)
    x[:, :, 0] *= 3
    after = run(x, weight, cotangent)
    assert (before[2][:, :, 2] != after[2][:, :, 2]).any(axis=(0, 2)).all()
    weight[:, :, 0] *= 3  # the first row of results has only padding under these taps
    assert (run(x, weight, cotangent)[0][:, :, 0] != after[0][:, :, 0]).any(axis=1).all()
