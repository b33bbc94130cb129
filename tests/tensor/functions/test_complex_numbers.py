import itertools
import pickle

import numpy as np
import pytest

import treadle as tr
from treadle.testing import assert_close, check_gradients

PARTS = [1.0, -2.0, np.inf, np.nan]
ODD = np.array([complex(*parts) for parts in itertools.product(PARTS, PARTS)] * 2)
Z = np.array([[1 + 2j, -1j, 3], [2 - 1j, 0.5j, -1 - 1j]])


def parts(z):
    return np.asarray(z).view(np.float64)


def test_the_constructors_keep_the_parts_apart():
    assert_close(parts(tr.complex(np.ones(1), np.inf)), np.array([1, np.inf]))
    assert_close(tr.polar(np.abs(Z), np.angle(Z)), Z)
    assert tr.complex(tr.ones(1, tr.float16), 1).dtype == tr.complex64
    check_gradients(tr.polar, Z.real, Z.imag, order=2)
    with pytest.raises(TypeError, match="complex: complex128 is not supported"):
        tr.complex(Z, 1)


def test_the_order_is_that_of_numpy():
    assert_close(tr.argsort(ODD), np.argsort(ODD, stable=True))
    assert_close(parts(ordered := tr.sort(ODD)), parts(np.sort(ODD)))
    assert_close(tr.sort(Z, 0, descending=True), np.sort(Z, 0)[::-1])
    for side in ("left", "right"):
        assert_close(tr.searchsorted(ordered, ODD, side), np.searchsorted(np.sort(ODD), ODD, side))


def test_sets_tell_imaginary_parts_apart():
    z = np.array([1 + 1j, 1 - 1j, 1 + 1j, 0])
    assert_close(tuple(tr.unique_all(z)), np.unique(z, True, True, True))
    assert tr.isin(z, [1 - 1j, 5]).tolist() == [False, True, False, False]


def test_nan_to_num_mends_each_part():
    assert_close(parts(tr.nan_to_num(ODD, nan=7)), parts(np.nan_to_num(ODD, nan=7)))


@pytest.mark.parametrize("formula", ["ij,ij->i", "ij,ij", "ij,kj", "ij,kl->jl"])
def test_einsum_conjugates_nothing(formula):
    assert_close(tr.einsum(formula, Z, Z * Z), np.einsum(formula, Z, Z * Z))


def test_logsumexp_shifts_by_the_real_parts():
    assert_close(tr.logsumexp(Z + 1000, 1), np.log(np.exp(Z).sum(1)) + 1000)


@pytest.mark.parametrize("value", [1j, [1j], [np.complex64(1j)], [Z, Z], Z, [tr.asarray(1j)]])
def test_no_conversion_drops_an_imaginary_part(value):
    with pytest.raises(tr.TreadleError, match="cannot become float32; choose a part"):
        tr.asarray(value, tr.float32)
    with pytest.raises(tr.TreadleError, match="cannot become float32; choose a part"):
        np.asarray(tr.asarray(value), np.float32)


def test_values_pass_through_pickle_and_dlpack():
    assert_close(pickle.loads(pickle.dumps(tr.asarray(Z))), Z)
    assert_close(np.from_dlpack(tr.from_dlpack(Z)), Z)


def test_numpy_is_told_of_our_own_extensions():
    x = tr.eye(2)
    x.requires_grad = True
    for name, function in {"linalg.inv": np.linalg.inv, "fft.fft": np.fft.fft}.items():
        with pytest.raises(RuntimeError, match=f"use tr.{name}"):
            function(x)
