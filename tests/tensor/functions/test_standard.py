"""What the array API standard asks beyond each function's values."""

import inspect
import itertools
import math
import subprocess
import sys

import array_api_strict as strict
import numpy as np
import pytest

import treadle as tr
from treadle._graph import dtypes
from treadle.testing import assert_close

STANDARD = [dtype for dtype in dtypes.EVERY if dtype not in dtypes.HALVES]
NOT_OURS = {"Device", "__version__", "ArrayAPIStrictFlags"}
NAMES = [name for name in strict.__all__ if name not in NOT_OURS and "strict" not in name]
SPECIAL = [math.nan, -math.inf, -2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0, 3.0, math.inf]


def test_every_name_is_there():
    assert set(NAMES) <= set(tr.__all__)
    assert all(hasattr(tr, name) for name in tr.__all__)
    assert set(tr.__all__) <= set(dir(tr))


@pytest.mark.parametrize("extension", ["fft", "linalg"])
def test_the_extensions_are_whole(extension):
    assert set(getattr(strict, extension).__all__) <= set(getattr(tr, extension).__all__)


@pytest.mark.one_mode
def test_import_loads_nothing_heavy():
    program = (
        "import sys, treadle; assert not {'onnx', 'llvmlite', 'treadle.nn', 'treadle.fft'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", [name for name in NAMES if inspect.isfunction(getattr(strict, name))])
def test_signatures_accept_the_standard_calls(name):
    theirs = inspect.signature(getattr(strict, name)).parameters.values()
    ours = inspect.signature(getattr(tr, name))
    positional = [p.name for p in theirs if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name: 0 for p in theirs if p.kind == p.KEYWORD_ONLY}
    either = {p.name: 0 for p in theirs if p.kind == p.POSITIONAL_OR_KEYWORD}
    ours.bind(*positional, **keywords)
    ours.bind(*positional[: len(positional) - len(either)], **either, **keywords)


def test_promotion_follows_the_standard():
    for first, second in itertools.product(STANDARD, repeat=2):
        try:
            expected = strict.result_type(getattr(strict, first.name), getattr(strict, second.name))
        except TypeError:
            continue
        result = tr.result_type(first, second)
        assert getattr(strict, result.name) == expected
        assert (tr.zeros(2, first) + tr.zeros((), second)).dtype == result
        assert tr.can_cast(first, second) == (result == second)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((tr.int64, tr.float16), tr.float16),
        ((tr.float16, tr.bfloat16), tr.float32),
        ((tr.bool, tr.uint8), tr.uint8),
        ((tr.int8, 1.5), tr.float32),
        ((tr.bfloat16, 1.5), tr.bfloat16),
        ((tr.int8, 1), tr.int8),
        ((tr.bool, 1), tr.int64),
        ((tr.bool, True), tr.bool),
        ((tr.uint64, tr.float32, tr.int64), tr.float32),
    ],
)
def test_promotion_where_the_standard_is_silent(operands, expected):
    assert tr.result_type(*operands) == expected
    values = [tr.ones((), x) if isinstance(x, np.dtype) else x for x in operands]
    assert tr.stack(values).dtype == expected


@pytest.mark.parametrize(
    "name",
    """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2 negative
    reciprocal round sin sinh sqrt square tan tanh trunc add atan2 copysign divide floor_divide hypot
    logaddexp multiply nextafter pow remainder subtract""".split(),  # noqa: SIM905
)
def test_special_cases(name):
    function = getattr(np, name)
    operands = np.array(np.meshgrid(*[SPECIAL] * getattr(function, "nin", 1)), np.float32)
    with np.errstate(all="ignore"):
        expected = function(*operands)
    actual = getattr(tr, name)(*operands).numpy()
    assert_close(actual, expected)
    assert_close(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 2.0, 3])
def test_small_powers_keep_the_special_cases(exponent):
    x = tr.asarray(SPECIAL)
    actual, expected = (x**exponent).numpy(), (x ** tr.full_like(x, exponent)).numpy()
    assert_close(actual, expected)
    assert_close(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_empty_reductions():
    x = tr.zeros((0, 2))
    assert_close([x.sum(0), x.prod(0), x.all(), x.any()], [[0, 0], [1, 1], True, False])
    assert_close([x.mean(), x.var(), tr.logsumexp(x)], [math.nan, math.nan, -math.inf])
    assert x.max(1).shape == (0,)
    assert math.isnan(tr.var(tr.asarray([1.0, 2.0]), correction=2))


def test_every_nan_is_distinct_but_zeros_are_not():
    found = tr.unique_counts(tr.asarray([math.nan, 0.0, -0.0, math.nan]))
    assert_close(found, ([0, math.nan, math.nan], [2, 1, 1]))
    assert [x.shape for x in tr.unique_all(tr.zeros((0, 2)))] == [(0,), (0,), (0, 2), (0,)]


def test_limits_are_python_numbers():
    assert tr.finfo(tr.ones(1)).eps == 2.0**-23
    assert tr.finfo(tr.bfloat16).eps == 2.0**-7
    half = tr.finfo(tr.float16)
    assert (half.bits, half.max, half.min, half.smallest_normal) == (16, 65504, -65504, 2.0**-14)
    assert type(half.max) is float
    assert (tr.iinfo(tr.uint64).max, tr.iinfo(tr.int8).min) == (2**64 - 1, -128)


def test_inspection():
    info = tr.__array_namespace_info__()
    assert tr.ones(1).__array_namespace__(api_version=tr.__array_api_version__) is tr
    assert list(info.dtypes().values()) == STANDARD
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert info.default_dtypes()["real floating"] == tr.asarray(1.0).dtype
    assert info.default_device() == tr.ones(1).device
    assert info.capabilities()["boolean indexing"]
    assert [tr.ones(1).to_device(device).device for device in info.devices()] == info.devices()
    assert tr.isdtype(tr.bfloat16, "real floating")
    assert not tr.isdtype(tr.bool, ("numeric", tr.int8))
    assert tr.broadcast_shapes((3, 1), 4, ()) == (3, 4)


@pytest.mark.one_mode
def test_scikit_learn_dispatches_to_us():
    # SciPy reads this variable when it is imported.
    program = """
import os; os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, sklearn, treadle as tr
from sklearn.metrics import pairwise, r2_score
a, b = np.random.default_rng(0).normal(size=(2, 9, 4)).astype(np.float32)
kernel, score = pairwise.rbf_kernel(a, b), r2_score(a, b)
with sklearn.config_context(array_api_dispatch=True):
    ours = pairwise.rbf_kernel(tr.asarray(a), tr.asarray(b))
    assert isinstance(ours, tr.Tensor)
    tr.testing.assert_close(ours, kernel)
    assert abs(r2_score(tr.asarray(a), tr.asarray(b)) - score) < 1e-5
"""
    subprocess.run([sys.executable, "-c", program], check=True)
