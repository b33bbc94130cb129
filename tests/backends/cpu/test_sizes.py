"""One plan, run at many sizes."""

import pytest

import treadle as tr
from tests.backends.cpu.test_random_graphs import GRAPHS, everything_is_large
from tests.backends.families import RandomFamily, check
from tests.backends.programs import FAMILIES
from treadle._backends.plans import Planned, Plans


@pytest.mark.parametrize("name", FAMILIES)
def test_each_kind_of_kernel(name):
    make, kinds = FAMILIES[name]
    family = make()
    with tr.settings(threads=2):
        plans = check(family)
    assert kinds <= {step.kind for step in plans.at(family.sizes[-1]).report()}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_few_plans_serve_a_long_run_of_sizes(name):
    family = FAMILIES[name][0]()
    general, forms, before = Planned(family.general, "cpu"), Plans(1), tr.stats().plans_built
    run = [tuple(size + more for size in family.sizes[-1]) for more in range(40)]
    for sizes in run:
        general.at(sizes)
    between = tr.stats().plans_built
    for sizes in run:
        forms.get(family.member(sizes), "cpu").at()
    assert between - before <= 4 and tr.stats().plans_built - between <= 5


@pytest.mark.parametrize("name", ["products_with_constants", "windows", "overwrites"])
def test_temporaries_spill_at_any_size(name):
    before = tr.stats().bytes_spilled
    with tr.settings(memory_limit="4KB"):
        check(FAMILIES[name][0]())
    assert tr.stats().bytes_spilled > before


@pytest.mark.parametrize("seed", range(GRAPHS // 10))
def test_random_graphs_on_any_threads_and_memory_limit(seed):
    with tr.settings(threads=(1, 2, 5)[seed % 3], memory_limit="4KB" if seed % 4 == 0 else None):
        check(RandomFamily(seed))


@pytest.mark.parametrize("seed", range(GRAPHS // 40))
def test_rewrites_for_large_values(seed, monkeypatch):
    everything_is_large(monkeypatch)
    check(RandomFamily(2 * 10**6 + seed))


@pytest.mark.parametrize("name", ["seams", "column_folds", "narrowing"])
def test_each_rewrite_for_large_values(name, monkeypatch):
    everything_is_large(monkeypatch)
    check(FAMILIES[name][0]())
