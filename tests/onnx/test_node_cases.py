"""All of ONNX's own node tests, from the installed package."""

import functools
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from treadle.onnx import backend

# Each line of the file is a case that must fail, and why.
EXCEPTIONS = dict(
    line.split(": ", 1)
    for line in Path(__file__).with_name("node_case_exceptions.txt").read_text().splitlines()
    if line
)


@functools.cache
def generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {x.name: pickle.dumps((x.model, x.data_sets, x.rtol, x.atol)) for x in cases}


@functools.cache
def cases(folder):
    """Generating the cases takes seconds, so they are kept in pytest's cache."""
    path = folder / f"all-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(generate(), file)
        Path(file.name).replace(path)
    return pickle.loads(path.read_bytes())


def cases_of(config):
    cache = getattr(config, "cache", None)
    return cases(cache.mkdir("node_cases")) if cache else generate()


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        parameters = []
        for name, case in sorted(cases_of(metafunc.config).items()):
            marks = [pytest.mark.xfail(reason=EXCEPTIONS[name], strict=True)] if name in EXCEPTIONS else []
            parameters.append(pytest.param(case, id=name.removeprefix("test_"), marks=marks))
        metafunc.parametrize("case", parameters)


def as_value(value):
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_matches(got, want, rtol, atol):
    if isinstance(want, list):
        assert isinstance(got, list)
        for item, wanted in zip(got, want, strict=True):
            assert_matches(item, wanted, rtol, atol)
    elif want is None:
        assert got is None
    else:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind in "biuO":
            np.testing.assert_array_equal(got, want)
        else:
            if want.dtype.name == "bfloat16":  # two units in the last place, as in ONNX's own runner
                rtol = max(rtol, 2**-6)
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def test_node(case):
    model, data_sets, rtol, atol = pickle.loads(case)
    prepared = backend.prepare(model)
    for inputs, outputs in data_sets:
        results = prepared.run(as_value(list(inputs)))
        assert_matches(list(results), as_value(list(outputs)), rtol, atol)


def test_exceptions_are_few(pytestconfig):
    known = cases_of(pytestconfig)
    assert len(EXCEPTIONS.keys() & known.keys()) <= 0.02 * len(known)
