"""The checker runs in every test, so it must be seen to catch what it is there for."""

import numpy as np
import pytest

import treadle as tr
from treadle._compiler import arena, lowering, plan, views
from treadle._graph.node import Node


def planned(size):
    x = np.ones((size, size), np.float32)
    return tr.explain(lambda x: (x @ x) @ (x.T @ x) @ x[::-1], x)


def test_a_pass_that_misshapes_a_node_is_named(monkeypatch):
    def careless(node, a, b, machine):
        return Node(node.operation, (a, b), (1, 1), node.dtype)

    monkeypatch.setattr(lowering, "_product", careless)
    with pytest.raises(AssertionError, match="lower"):
        planned(71)


def test_steps_out_of_order_are_caught(monkeypatch):
    monkeypatch.setattr(plan, "chain", lambda steps, *_: [steps[-1], *steps[:-1]])
    with pytest.raises(AssertionError, match="no step has written"):
        planned(72)


def test_temporaries_that_overlap_are_caught(monkeypatch):
    offsets = arena.Arena.offsets
    monkeypatch.setattr(arena.Arena, "offsets", lambda self: [x // 2 for x in offsets(self)[:-1]] + [1 << 30])
    with pytest.raises(AssertionError, match="still to be read"):
        planned(73)


def test_a_view_past_its_storage_is_caught(monkeypatch):
    crop = views.View.crop
    monkeypatch.setattr(
        views.View, "crop", lambda x, region: (y := crop(x, region))._replace(offset=y.offset + 1)
    )
    with pytest.raises(AssertionError, match="outside a storage"):
        planned(74)
