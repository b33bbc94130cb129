import multiprocessing

import numpy as np
import pytest

import treadle as tr
from treadle.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(function):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(function()))
    child.start()
    try:
        assert reader.poll(120), "the child hangs"
        return reader.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize(("seed", "courses"), [(None, 3), (5, 1)])
def test_children_part_from_their_parent_unless_it_was_seeded(seed, courses):
    tr.random.seed(seed)
    generator, loader = tr.random.Generator(seed), DataLoader(np.arange(50), 50, shuffle=True)

    def draw():
        draws = tr.random.uniform(shape=4), generator.uniform(shape=4), next(iter(loader))
        return [tuple(x.tolist()) for x in draws]

    for draws in zip(in_child(draw), in_child(draw), draw(), strict=True):
        assert len(set(draws)) == courses


def test_parent_and_child_both_finish_a_started_loop():
    batches = iter(DataLoader(np.arange(20), 1))
    next(batches)

    def rest():
        return [x.item() for x in batches]

    assert in_child(rest) == rest() == list(range(1, 20))
