"""One plan for the GPU, run at many sizes."""

import pytest

import treadle as tr
from tests.backends.cpu.test_random_graphs import GRAPHS
from tests.backends.families import RandomFamily, check
from tests.backends.programs import FAMILIES
from treadle._backends.plans import Planned
from treadle._compiler import convolutions


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "winograd"])
def test_each_kind_of_kernel(card, name):
    family = FAMILIES[name][0]()
    del family.sizes[GRAPHS // 100 :]  # the emulator is slow
    check(family, "cuda")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_few_plans_serve_a_long_run_of_sizes(card, name):
    family = FAMILIES[name][0]()
    general, before = Planned(family.general, "cuda"), tr.stats().plans_built
    for more in range(20):
        general.at(tuple(size + more for size in family.sizes[-1]))
    assert tr.stats().plans_built - before <= 4


@pytest.mark.parametrize("seed", range(GRAPHS // 40))
def test_random_graphs(card, seed):
    check(RandomFamily(seed), "cuda")


def test_a_batch_that_is_gathered_in_parts(card, monkeypatch):
    monkeypatch.setattr(convolutions, "MOST_PATCH_BYTES", 10_000)
    family = FAMILIES["strided_convolution"][0]()
    family.sizes = [(5, 8, 8), (6, 8, 8), (4, 7, 8), (5, 8, 7)]
    check(family, "cuda")
