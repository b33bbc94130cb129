"""Results at the ends of a dtype's range, and tensors too large to store."""

import math

import numpy as np
import pytest

import treadle as tr
from treadle.testing import assert_close


def test_creation_is_lazy():
    size = 2**30
    assert tr.ones((size, size))[-1, -1].item() == 1
    assert tr.full((size, size), 2**62 + 1)[5, 7].item() == 2**62 + 1
    assert tr.arange(2**60)[-1].item() == 2**60 - 1
    assert tr.eye(size)[-1, -2:].tolist() == [0, 1]
    assert tr.triu(tr.ones((size, size)))[-1, -2:].tolist() == [0, 1]
    assert tr.linspace(0, 1, 2**40 + 1, dtype=tr.float64)[2**39 + 1].item() == 0.5 + 2**-40


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((2**63 - 3, 2**63), tr.int64),
        ((-(2**63), 2**63, 2**63 + 1), tr.int64),
        ((2**64 - 1, 0, -(2**62) - 1), tr.uint64),
        ((3, 3), tr.int8),
    ],
)
def test_arange_is_exact(bounds, dtype):
    assert tr.arange(*bounds, dtype=dtype).tolist() == list(range(*bounds))


def test_linspace_reaches_its_ends():
    assert tr.linspace(-1e308, 1e308, 3, dtype=tr.float64).tolist() == [-1e308, 0, 1e308]
    assert tr.linspace(0.1, 0.7, 8, dtype=tr.float64).tolist() == np.linspace(0.1, 0.7, 8).tolist()
    assert [tr.linspace(2, 3, count).tolist() for count in (0, 1)] == [[], [2]]


def test_flat_indices_are_exact():
    shape, place = (2**31 - 1, 2**32 - 1), (2**31 - 2, 2**32 - 2)
    flat = tr.ravel_multi_index(place, shape)
    assert flat.item() == math.prod(shape) - 1
    assert tuple(map(int, tr.unravel_index(flat, shape))) == place


@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16])
def test_half_types_accumulate_in_float32(dtype):
    assert tr.ones(4096, dtype).sum().item() == 4096
    assert tr.cumsum(tr.ones(4096, dtype))[-1].item() == 4096
    x = tr.asarray([-16384, 49152] * 50, dtype)
    assert (x.mean().item(), x.std().item()) == (16384, 32768)


def test_statistics_of_large_values():
    assert tr.mean(tr.full(4, 2**62)).item() == 2.0**62
    assert tr.var(tr.asarray([10**12, 10**12 + 1])).item() == 0.25
    assert tr.var(tr.asarray([1e6 - 1, 1e6 + 1] * 4)).item() == 1
    assert_close(tr.logsumexp(tr.asarray([[math.inf, 1], [-math.inf] * 2]), axis=1), [math.inf, -math.inf])


def test_an_integer_beyond_the_dtype_still_compares():
    x = tr.asarray([0, 255], tr.uint8)
    assert [(x < 256).tolist(), (x == -1).tolist(), tr.less(-1, x).tolist()] == [[1, 1], [0, 0], [1, 1]]
    assert_close(x.clip(-5, 1000), x)


def test_searchsorted_at_every_length():
    with tr.settings(device="reference"):
        for size in range(20):
            ordered, values = np.arange(size) // 2 * 2, np.arange(-1, size + 1)
            for side in ("left", "right"):
                assert_close(tr.searchsorted(ordered, values, side), np.searchsorted(ordered, values, side))
        assert_close(tr.searchsorted([3, 1, 2], [2, 4], sorter=[1, 2, 0]), [1, 3])


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_of_any_width(mode):
    with tr.settings(device="reference"):
        for size, before, after in np.ndindex(4, 8, 8):
            x = np.arange(size + 1)
            assert_close(tr.pad(x, (before, after), mode), np.pad(x, (before, after), mode))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("size", "k"), [(512, 1), (527, 8), (9001, 5)])
def test_top_k_of_a_long_axis_is_the_start_of_a_stable_sort(size, k, largest):
    source = np.random.default_rng(size)
    x = source.integers(-300, 300, (size, 5)).astype(np.float32)
    x[:, 0], x[:, 1], x[-1, 2], x[::7, 3] = 0, np.nan, -999, np.nan
    x[-40:-37, 1] = np.inf
    order = tr.argsort(x, 0, descending=largest).numpy()[:k]
    assert_close(tr.top_k(x, k, 0, largest), (np.take_along_axis(x, order, 0), order))


def test_diff_extends_by_numbers_or_tensors():
    x = np.array([[1, 4], [9, 16]])
    assert_close(tr.diff(x, prepend=1, append=x), np.diff(x, prepend=1, append=x))


def test_derivatives_at_zeros_and_ties():
    def slope(function, *values):
        return tr.grad(lambda x: function(x).sum())(tr.asarray(values))

    assert_close(slope(lambda x: x**2 + x**3 + x**0, 0.0, -1.0), [0, 1])
    assert_close(slope(tr.prod, 2.0, 0.0, 3.0), [0, 6, 0])
    assert_close(slope(tr.max, 1.0, 1.0, 0.0), [0.5, 0.5, 0])
    assert_close(slope(tr.logsumexp, -math.inf, 1e30), [0, 1])


def test_the_parts_of_a_split_go_backward_together_or_apart():
    x = tr.ones(4)
    x.requires_grad = True
    first, _, third, fourth = tr.unstack(x)
    (first + 3 * third).backward()
    (4 * fourth).backward()
    assert_close(x.grad, [1, 0, 3, 4])
    assert_close(tr.jit(tr.grad(lambda x: tr.split(x, 2)[1].prod()))(tr.arange(4.0)), [0, 0, 3, 2])


def test_rounding_to_decimals_keeps_a_huge_number():
    x = np.float32([1e37, -3e38, np.inf, 0.126])
    assert tr.round(x, 2).tolist() == [*x[:3].tolist(), float(np.float32(0.13))]
