import inspect

import array_api_strict as strict
import numpy as np
import pytest

import treadle as tr
from tests.tensor.functions.table import ELSEWHERE, ROWS
from treadle._graph import dtypes
from treadle._tensor import trees
from treadle.testing import assert_close, check_devices, check_gradients, check_reference


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def is_real(x):
    return isinstance(x, np.ndarray) and x.dtype == np.float64


def with_arrays(convert, tree, chosen=lambda x: isinstance(x, np.ndarray)):
    return trees.map_leaves(lambda x: convert(x) if chosen(x) else x, tree)


def in_dtype(dtype, args):
    return with_arrays(lambda x: x.astype(dtype), args, is_real)


def on_tensors(row, args):
    return row.ours(*with_arrays(tr.asarray, args))


def tensors_in(tree):
    return [x for x in trees.flatten(tree)[0] if isinstance(x, tr.Tensor)]


def takes_arrays(row):
    return any(isinstance(x, np.ndarray) for x in trees.flatten(row.args)[0])


def is_differentiable(row):
    with tr.settings(device="reference"):
        results = tensors_in(on_tensors(row, row.args))
    return row.name != "from_dlpack" and any(y.dtype == tr.float64 for y in results)


REAL = [row for row in ROWS if any(map(is_real, trees.flatten(row.args)[0]))]


@pytest.fixture
def reference_device():
    """For checks that depend on no device, and would compile many kernels."""
    with tr.settings(device="reference"):
        yield


def test_every_public_function_has_a_row():
    functions = {name for name in tr.__all__ if inspect.isfunction(getattr(tr, name))}
    assert functions - ELSEWHERE == {row.name for row in ROWS}


@each(ROWS)
def test_values_match_numpy(row, reference_device):
    check_reference(row.ours, row.reference, *row.args, gradients=False)


# NumPy leaves these open at such values, or our oracle is another formula.
UNSETTLED = {"astype", "einsum", "pow", "rsqrt", "searchsorted", "top_k"}


@each([row for row in REAL if row.name not in UNSETTLED])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_element_reaches_the_same_outputs_as_in_numpy(row, reference_device):
    for bad in (np.nan, np.inf, -np.inf, 1e20):
        args = with_arrays(np.copy, row.args, is_real)
        first = next(filter(is_real, trees.flatten(args)[0]))
        first.flat[first.size // 2 :: max(first.size, 1)] = bad
        check_reference(row.ours, row.reference, *args, gradients=False)


@each(ROWS)
@pytest.mark.one_mode
def test_devices_agree(row):
    check_devices(row.ours, *in_dtype(np.float32, row.args), gradients=row.name != "from_dlpack")


@each(REAL)
def test_first_and_second_derivatives(row, reference_device):
    if row.name == "nan_to_num":
        check_gradients(row.ours, np.array([1.0, np.nan, -2.0]), order=2)
    elif is_differentiable(row):
        check_gradients(row.ours, *row.args, order=2)
    else:
        leaves = with_arrays(tr.asarray, row.args)
        for x in tensors_in(leaves):
            x.requires_grad = x.dtype == tr.float64
        assert not any(y.requires_grad for y in tensors_in(row.ours(*leaves)))


NEED_REALS = """argmax argmin astype atan2 cbrt ceil clip copysign erf floor floor_divide fmod greater
    greater_equal hypot less less_equal logaddexp max maximum min minimum nextafter remainder
    signbit top_k trunc"""


# The oracles of those that are left out take only reals, so they have tests of their own.
@each([row for row in REAL if row.name not in ("sigmoid", "sort")])
def test_complex_values_are_right_or_refused(row, reference_device):
    args = with_arrays(
        lambda x: np.asarray(x + 0.5j * np.cos(np.nan_to_num(x).clip(-9, 9) * 5)), row.args, is_real
    )
    try:
        on_tensors(row, args)
    except tr.TreadleError as error:
        assert row.name in NEED_REALS.split() and "complex128" in str(error)
    else:
        check_reference(row.ours, row.reference, *args, gradients=row.name != "from_dlpack")


@each(REAL)
def test_narrow_floats_keep_their_dtype(row, reference_device):
    for dtype in (tr.float32, tr.float16, tr.bfloat16):
        args = in_dtype(dtype, row.args)
        rounded = with_arrays(lambda x: x.astype(np.float64) if dtypes.is_float(x.dtype) else x, args)
        exact = with_arrays(np.asarray, on_tensors(row, rounded), lambda x: isinstance(x, tr.Tensor))
        assert_close(on_tensors(row, args), in_dtype(dtype, exact))


@each([row for row in ROWS if row.standard and hasattr(strict, row.name) and takes_arrays(row)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_dtype_that_the_standard_allows(row, reference_device):
    allowed = 0
    for dtype in (tr.bool, *dtypes.INTEGERS, tr.float32):
        args = with_arrays(
            lambda x, dtype=dtype: np.nan_to_num(abs(x) * 2 + 1, nan=5, posinf=4).astype(dtype),
            row.args,
            lambda x: is_real(x) or (isinstance(x, np.ndarray) and row not in REAL),
        )
        if row.name == "searchsorted":
            args[0].sort()
        try:
            expected = getattr(strict, row.name)(*with_arrays(strict.asarray, args), **row.kwargs)
        except (TypeError, ValueError, OverflowError):  # the standard leaves this call open
            continue
        allowed += 1
        expected = with_arrays(np.from_dlpack, expected, lambda x: hasattr(x, "__dlpack__"))
        actual = on_tensors(row, args)
        assert [x.dtype for x in tensors_in(actual)] == [x.dtype for x in trees.flatten(expected)[0]]
        if row.name != "empty_like" and not row.name.startswith("unique"):  # these values are left open
            assert_close(actual, expected)
    assert allowed


@each(ROWS)
def test_results_are_new_handles(row, reference_device):
    args = with_arrays(tr.asarray, row.args)
    handles = tensors_in(args) + tensors_in(row.ours(*args))
    assert (len(set(handles)) == len(handles)) == (row.name != "asarray")


@each(ROWS)
def test_numpy_arrays_serve_as_tensors(row, reference_device):
    assert_close(row.ours(*row.args), on_tensors(row, row.args), rtol=0, atol=0)
