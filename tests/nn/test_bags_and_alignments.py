import itertools

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F
from treadle.testing import assert_close

TABLE = np.float32([[1], [10], [100]])
LOGS = np.log(np.random.default_rng(0).dirichlet(np.ones(3), (4, 1)))


def test_what_lies_past_the_last_offset_is_in_no_bag():
    assert F.embedding_bag([0, 1, 2, 2], TABLE, [0, 2, 3], include_last_offset=True).tolist() == [
        [5.5],
        [100],
    ]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_bags(mode):
    nothing = np.zeros(0, np.int64)
    assert F.embedding_bag(nothing, TABLE, [0, 0], mode=mode).tolist() == [[0], [0]]
    assert F.embedding_bag(nothing.reshape(2, 0), TABLE, mode=mode).tolist() == [[0], [0]]
    assert F.embedding_bag(nothing, TABLE, nothing, mode=mode).shape == (0, 1)


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_bad_offsets_raise_with_and_without_jit(offsets):
    with pytest.raises(tr.TreadleError, match="offsets must start at 0"):
        F.embedding_bag([0, 1, 2], TABLE, offsets)
    with pytest.raises(IndexError):
        tr.jit(F.embedding_bag)(np.arange(3), TABLE, np.array(offsets))


@pytest.mark.parametrize("target", [[], [1], [2, 2], [1, 2, 1]])
def test_ctc_and_its_gradient_are_those_of_the_sum_over_all_paths(target):
    paths = [
        path
        for path in itertools.product(range(3), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label] == target
    ]

    def by_definition(logs):
        return -tr.logsumexp(logs[np.arange(4), 0, np.array(paths)].sum(axis=1))

    def ours(logs):
        return F.ctc_loss(logs, [target], [4], [len(target)], reduction="sum")

    assert_close(tr.value_and_grad(ours)(LOGS), tr.value_and_grad(by_definition)(LOGS))


def test_ctc_takes_impossible_classes_and_ignores_its_padding():
    logs = np.concatenate([LOGS, np.full((1, 1, 3), np.nan)])
    logs[:4, :, 2] = -np.inf
    loss = tr.value_and_grad(lambda x, target: F.ctc_loss(x, [[target, 77]], [4], [1]))
    value, gradient = loss(logs, 1)
    assert np.isfinite(value.item()) and np.isfinite(gradient.numpy()).all()
    value, gradient = loss(logs, 2)
    assert (value.item(), gradient.any().item()) == (np.inf, False)
    assert np.isnan(F.ctc_loss(logs, [[1]], [5], [1]).item())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1]], [5], [1]), "input_lengths must be from 0 to 4"),
        (([[1]], [4], [2]), "target_lengths must be from 0 to 1"),
        (([[1]], [4, 4], [1]), "2 entries, for 1 sequences"),
        (([[1]], [4], [1], 3), "blank=3"),
        (([[1.5]], [4], [1]), "must be integers"),
        (([[3]], [4], [1]), "out of range"),
        (([[-1]], [4], [1]), "out of range"),
    ],
)
def test_bad_arguments_of_ctc_are_named(arguments, message):
    with pytest.raises(tr.TreadleError, match=message):
        F.ctc_loss(LOGS, *arguments).item()
