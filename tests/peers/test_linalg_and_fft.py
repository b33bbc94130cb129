import functools

import pytest
import torch

import treadle as tr
from tests.fft.cases import CASES as TRANSFORMS
from tests.linalg.cases import CASES as MATRICES
from tests.linalg.cases import draw
from treadle.testing import assert_close, check_reference

CASES = MATRICES | TRANSFORMS


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [tr.float64, tr.complex128], ids=str)
def test_values_and_gradients_are_those_of_pytorch(name, dtype):
    function, shapes = CASES[name]
    ours, theirs = (functools.partial(function, library) for library in (tr, torch))
    with tr.settings(device="reference"):
        check_reference(ours, theirs, *draw(shapes(3), dtype), framework="torch", rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh"])
def test_the_gradient_of_a_function_that_reads_one_triangle_is_symmetric(name):
    [a] = draw([(3, 3)], tr.float32)
    check_reference(
        getattr(tr.linalg, name), getattr(torch.linalg, name), a @ a.T, framework="torch", rtol=1e-4
    )


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
@pytest.mark.parametrize("periodic", [False, True])
def test_windows_are_those_of_pytorch(name, periodic):
    ours, theirs = (getattr(home, f"{name}_window") for home in (tr.fft, torch))
    for length in (0, 1, 2, 7):
        assert_close(ours(length, periodic, dtype=tr.float64), theirs(length, periodic, dtype=torch.float64))
