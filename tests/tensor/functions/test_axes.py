"""A bool is never an axis: it is a flag that landed in the wrong place."""

import inspect

import pytest

import treadle as tr
from tests.tensor.functions.table import ROWS
from treadle.nn import functional as F

CASES = [
    (row, name)
    for row in {row.name: row for row in ROWS}.values()
    for name in inspect.signature(getattr(tr, row.name)).parameters
    if name in ("axis", "axes", "axis1", "axis2", "source", "destination")
]


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(("row", "name"), CASES, ids=lambda x: getattr(x, "name", x))
def test_an_array_function_refuses_a_bool_as_an_axis(row, name, flag):
    function = getattr(tr, row.name)
    call = inspect.signature(function).bind(*row.args, **row.kwargs)
    call.arguments[name] = flag
    with pytest.raises(TypeError, match=f"not .*{flag}"):
        function(*call.args, **call.kwargs)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax, F.softmin, F.glu, F.normalize])
def test_a_layer_function_refuses_a_bool_as_an_axis(function):
    with pytest.raises(TypeError, match="not True"):
        function(tr.ones((2, 2)), dim=True)
