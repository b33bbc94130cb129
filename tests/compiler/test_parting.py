import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle import nn
from treadle._backends.cpu.executable import NativePlan
from treadle._tensor.staging import Staged


@pytest.fixture
def parts(monkeypatch):
    """Of each loop that has run."""
    found, run = [], NativePlan.run

    def watched(plan, *arguments):
        steps = [
            x for step in plan._steps for x in (step.operation.steps if step.kind == "relay" else [step])
        ]
        found.extend(plan._concrete(x.operation.loop.parts) for x in steps if x.kind == "loop")
        return run(plan, *arguments)

    monkeypatch.setattr(NativePlan, "run", watched)
    return found


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(("threads", "batch", "count"), [(2, 8, 2), (3, 9, 3), (4, 6, 3), (2, 7, 1)])
def test_parting_a_batch_changes_no_bit_of_results_or_gradients(parts, layer, threads, batch, count):
    model, x = layer(5, 40, bidirectional=True), np.random.default_rng(0).standard_normal((7, batch, 5), "f")

    def both(x):
        return tr.value_and_grad(lambda x: (model(x)[0] ** 2).sum())(x)[1], model(x)[0]

    with tr.settings(threads=threads):
        got = Staged(both, "cpu")(x)
    assert set(parts) == {count}
    with tr.settings(threads=1):
        wanted = Staged(lambda x: (*both(x), x + 1), "cpu")(x)  # another graph, and so another plan
    assert parts[-1] == 1
    assert_array_equal(got[0], wanted[0])
    assert_array_equal(got[1], wanted[1])


BY_ROW = np.arange(8 * 64, dtype="f").reshape(8, 64) / 500
MEETING = {
    "flipped": lambda h: h[::-1],
    "mean of the batch": lambda h: h - h.mean(0),
    "mixed on the left": lambda h: tr.asarray(BY_ROW[:, :8]) @ h,
    "a constant for each row": lambda h: h * BY_ROW,
    "transposed": lambda h: h.T.reshape(8, 64),
    "joined along the batch": lambda h: tr.concat([h[4:], h[:4]]),
}


@pytest.mark.parametrize("name", MEETING)
def test_rows_that_meet_or_differ_are_not_parted(parts, name):
    def run(xs):
        return tr.scan(lambda h, x: (tr.tanh(MEETING[name](h) + x), None), xs[0], xs)[0]

    xs = np.random.default_rng(0).standard_normal((5, 8, 64), "f")
    with tr.settings(threads=2):
        assert_allclose(Staged(run, "cpu")(xs), Staged(run, "reference")(xs), atol=1e-5)
    assert parts == [1]


def test_one_plan_parts_each_batch_as_suits_it(parts):
    model, rng = nn.GRU(5, 40), np.random.default_rng(0)
    staged, oracle = (Staged(lambda x: model(x)[0], device) for device in ("cpu", "reference"))
    with tr.settings(threads=2):
        for batch in 5, 8, 7, 2, 12, 9:
            plans, x = tr.stats().plans_built, rng.standard_normal((6, batch, 5), "f")
            got = staged(x)
            assert len(parts) < 3 or tr.stats().plans_built == plans
            assert_allclose(got, oracle(x), atol=1e-5)
    assert parts == [1, 2, 1, 1, 2, 1]
