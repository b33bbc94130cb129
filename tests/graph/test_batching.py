"""Every operation's `batch` rule, against the examples taken one at a time."""

import itertools

import numpy as np
import pytest

import treadle as tr
from tests.backends.random_graphs import RandomGraph
from tests.graph.test_gradients import CASES
from treadle._backends.reference import Interpreter
from treadle._graph.batching import Batching
from treadle._graph.graph import Graph
from treadle._graph.loops import Loop
from treadle._graph.node import placeholder
from treadle._graph.walk import topological
from treadle._storage import Buffer
from treadle._tensor.dispatch import apply
from treadle.testing import assert_close


def examples(x):
    return np.stack([x, np.flip(x), x * 0.9 if x.dtype.kind == "f" else np.roll(x, 1)])


def with_gradients(function, operands):
    def loss(*floats):
        rest = iter(floats)
        return tr.sin(function(*[next(rest) if x.dtype.kind == "f" else x for x in operands])).sum()

    floats = [x for x in operands if x.dtype.kind == "f"]
    return function(*operands), tr.grad(loss, range(len(floats)))(*floats)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].name)
def test_a_batch_gives_what_its_examples_give_whichever_operands_they_share(case):
    operation, *operands = case

    def one(*given):
        return apply(operation, *map(tr.asarray, given))

    for axes in itertools.product([0, None], repeat=len(operands)):
        if 0 not in axes:
            continue

        def each(*given, axes=axes):
            rows = [
                [x if axis is None else x[n] for x, axis in zip(given, axes, strict=True)] for n in range(3)
            ]
            return tr.stack([one(*row) for row in rows])

        given = [x if axis is None else examples(x) for x, axis in zip(operands, axes, strict=True)]
        with tr.settings(device="reference"):
            batch = tr.vmap(one, axes)
            assert not any(isinstance(x.operation, Loop) for x in topological([batch(*given)._node]))
            assert_close(with_gradients(batch, given), with_gradients(each, given))


@pytest.mark.parametrize("seed", range(200))
def test_random_graphs_are_batched_and_summed(seed):
    random = RandomGraph(seed)
    inputs, output = random.inputs, random.nodes[-1]
    mapped = {x: placeholder((2, *x.shape), x.dtype) for x in inputs[:: 1 + seed % 2]}
    first = [x.array for x in random.buffers]
    second = [np.flip(array) if x in mapped else array for x, array in zip(inputs, first, strict=True)]
    given = [
        np.stack(pair) if x in mapped else pair[0] for x, *pair in zip(inputs, first, second, strict=True)
    ]

    def run(graph, arrays):
        return [x.array for x in Interpreter(graph).run(list(map(Buffer.copy_of, arrays)))]

    expected = np.stack([run(Graph(inputs, [output]), arrays)[0] for arrays in (first, second)])
    batching = Batching(2, mapped)
    results = [batching.stacked(output), batching.summed(output)]
    stacked, summed = run(Graph([mapped.get(x, x) for x in inputs], results), given)
    assert_close(stacked, expected)
    if output.dtype == tr.float32:
        assert_close(summed, expected.sum(0), atol=1e-4)
