"""Executors, modules, cells, control flow and custom operators give what MXNet 1.9.1 gave."""

import numpy as np
import pytest

from tests.compat.mxnet.symbol_programs import (
    PROGRAMS,
    RECORDED,
    SAVED_FLOW,
    array_flow,
    both_passes,
    flow_graph,
    results,
)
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


@pytest.mark.parametrize("by_mxnet", [False, True])
def test_control_flow_in_a_saved_graph_gives_what_mxnets_arrays_gave(by_mxnet):
    graph = mx.sym.load_json(SAVED_FLOW.read_text() if by_mxnet else flow_graph(mx).tojson())
    check(both_passes(mx, graph, **{"0": (3, 2), "1": (2,)}), "array_flow")
