import os
import sys

import pytest

import treadle as tr
from tests.backends.random_graphs import RandomGraph
from treadle._backends import cpu, reference
from treadle._backends.codegen import targets
from treadle._tensor.modes import changed

GRAPHS = int(os.environ.get("GRAPHS", 400))


def check(seed):
    case = RandomGraph(seed)
    plan = cpu.build(case.graph).bind(())
    runs = []
    for threads in (1, 2, 5):
        with tr.settings(threads=threads):
            runs.append(plan.run(case.buffers))
    case.compare(runs[0], reference.build(case.graph).bind(()).run(case.buffers))
    with tr.settings(memory_limit="4KB"):
        runs.append(cpu.build(case.graph).bind(()).run(case.buffers))
    bits = [[buffer.array.tobytes() for buffer in outputs] for outputs in runs]
    assert bits[0] == bits[1] == bits[2] == bits[3]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_kernels_match_the_reference_at_any_thread_count_and_memory_limit(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(GRAPHS // 10))
@pytest.mark.parametrize("name", targets.TARGETS)
def test_every_vector_width_matches_the_reference(name, seed):
    with changed(targets.FORCED, targets.TARGETS[name]):
        check(10**6 + seed)


def everything_is_large(monkeypatch):
    for name, module in sys.modules.copy().items():
        if name.startswith("treadle._compiler.") and hasattr(module, "LARGE"):
            monkeypatch.setattr(module, "LARGE", 1)


@pytest.mark.parametrize("seed", range(GRAPHS // 3))
def test_rewrites_for_large_values_match_the_reference(seed, monkeypatch):
    everything_is_large(monkeypatch)
    check(2 * 10**6 + seed)
