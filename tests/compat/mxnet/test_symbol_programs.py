"""Executors, modules, cells, control flow and custom operators give what MXNet 1.9.1 gave."""

import numpy as np
import pytest

from tests.compat.mxnet.symbol_programs import PROGRAMS, RECORDED, array_flow, both_passes, flows, results
from treadle.compat import mxnet as mx


def check(arrays, name):
    with np.load(RECORDED) as recorded:
        wanted = [recorded[key] for key in recorded if key.startswith(f"{name}/")]
    for got, want in zip(map(np.asarray, arrays), wanted, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_the_recorded_results(name):
    check(results(mx, name), name)


# In MXNet's own graph, the gradient of a weight that several of these nodes read is undefined memory.


def test_control_flow_in_a_hybridized_block_gives_what_mxnets_arrays_gave():
    check(array_flow(mx, hybrid=True), "array_flow")


def test_control_flow_in_a_saved_graph_gives_what_mxnets_arrays_gave():
    graph = mx.sym.load_json(mx.sym.Group(flows(mx.sym, *map(mx.sym.var, "012"))).tojson())
    check(both_passes(mx, graph, **{"0": (3, 2), "1": (2,)}), "array_flow")
