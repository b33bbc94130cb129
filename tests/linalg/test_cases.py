import pytest

import treadle as tr
from tests.linalg import checks
from tests.linalg.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_agree_with_differences(name):
    checks.check_second_order(*CASES[name], tr.complex128)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_gives_what_each_example_does(name):
    checks.check_batching(*CASES[name], tr.float64)


@pytest.mark.parametrize("name", ["cholesky_solve", "det", "qr wide", "svd tall", "eigh", "lstsq"])
def test_one_trace_serves_all_sizes(name):
    checks.check_changing_sizes(*CASES[name], tr.float64)


@pytest.mark.parametrize("function", [tr.linalg.cholesky, tr.linalg.svd, tr.linalg.det, tr.fft.rfft])
def test_a_batch_takes_one_host_step_and_no_loop(function):
    steps = tr.explain(tr.vmap(function), tr.ones((5, 3, 3))).steps
    assert [x.kind for x in steps if x.kind != "map"] == ["host"]
