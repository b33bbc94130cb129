"""A script of training ends in the same place whether or not its functions are jitted."""

import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn, optim
from treadle.optim import lr_scheduler


class Run:
    def __init__(self, jit):
        tr.random.seed(0)
        self.jit, self.jitted, self.seen = jit, [], []
        self.rng = np.random.default_rng(0)
        layers = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.25), nn.Linear(8, 3)
        self.model = nn.Sequential(*layers)
        self.optimizer = optim.AdamW(self.model.parameters(), lr=0.01)
        self.step = self.compiled(self.whole_step)

    def compiled(self, function):
        run = tr.jit(function) if self.jit else function
        self.jitted.append(run)
        return lambda *args: self.seen.append(run(*args))

    def batch(self, size=8):
        return self.rng.standard_normal((size, 6), np.float32), self.rng.integers(0, 3, size)

    def backward(self, x, y):
        loss = nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        return loss

    def whole_step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.backward(x, y)
        self.optimizer.step()
        return loss

    def steps(self, count=3):
        for _ in range(count):
            self.step(*self.batch())

    def outcome(self):
        states = self.optimizer.state_dict()["state"].values()
        tensors = [*self.seen, *self.model.state_dict().values(), *(x for s in states for x in s.values())]
        return [x.numpy() for x in tensors if x is not None]


def dropout_and_statistics(run):
    run.steps(5)


def mode_switches(run):
    predict = run.compiled(run.model)
    for mode in (True, False) * 2:
        run.model.train(mode)
        run.steps(2)
        with tr.no_grad():
            predict(run.batch()[0])


def changed_dropout(run):
    run.steps()
    run.model[3].p = 0.5
    run.steps()


def schedule_outside(run):
    scheduler = lr_scheduler.OneCycleLR(run.optimizer, 0.1, 6)
    for _ in range(6):
        run.steps(1)
        scheduler.step()


def schedule_inside(run):
    scheduler = lr_scheduler.OneCycleLR(run.optimizer, 0.1, 6)
    run.step = run.compiled(lambda x, y: (run.whole_step(x, y), scheduler.step())[0])
    run.steps(5)
    assert scheduler.last_epoch == 5


def rate_as_an_argument(run):
    def step(x, y, rate):
        run.optimizer.param_groups[0]["lr"] = rate
        return run.whole_step(x, y)

    compiled = run.compiled(step)
    for rate in (0.1, 0.05, 0.02, 0.01, 0.2):
        compiled(*run.batch(), rate)
        assert float(run.optimizer.param_groups[0]["lr"]) == rate


def rate_from_a_tensor(run):
    count = tr.zeros(())

    def step(x, y):
        count[...] = count + 1
        run.optimizer.param_groups[0]["lr"] = 0.1 / count
        return run.whole_step(x, y)

    compiled = run.compiled(step)
    for _ in range(4):
        compiled(*run.batch())


def changed_settings(run):
    run.steps()
    run.optimizer.param_groups[0].update(weight_decay=0.5, betas=(0.5, 0.6))
    run.steps()


def loading_between_calls(run):
    run.steps()
    saved = run.model.state_dict(), run.optimizer.state_dict()
    for _ in range(2):
        run.steps()
        run.model.load_state_dict(saved[0]), run.optimizer.load_state_dict(saved[1])
    run.steps()


def loading_a_fresh_optimizer(run):
    fresh = run.optimizer.state_dict()
    run.steps()
    run.optimizer.load_state_dict(fresh)
    run.steps()


def accumulation(run):
    def update():
        norm = nn.utils.clip_grad_norm_(run.model.parameters(), 0.5)
        run.optimizer.step()
        run.optimizer.zero_grad()
        return norm

    backward, compiled_update = run.compiled(run.backward), run.compiled(update)
    for _ in range(3):
        for _ in range(3):
            backward(*run.batch())
        compiled_update()


def short_last_batch(run):
    for size in (8, 8, 3) * 2:
        run.step(*run.batch(size))


def unfreezing(run):
    run.model[0].requires_grad_(False)
    run.optimizer = optim.SGD(run.model[1:].parameters(), lr=0.1, momentum=0.9)
    run.steps()
    run.optimizer.add_param_group({"params": run.model[0].requires_grad_().parameters(), "lr": 0.01})
    run.steps()


OWN_FUNCTIONS = schedule_inside, rate_as_an_argument, rate_from_a_tensor, accumulation


@pytest.mark.parametrize(
    ("script", "count"),
    [
        (dropout_and_statistics, 1),
        (mode_switches, 4),
        (changed_dropout, 2),
        (schedule_outside, 1),
        (schedule_inside, 1),
        (rate_as_an_argument, 2),  # the first call puts a tensor in the group
        (rate_from_a_tensor, 2),
        (changed_settings, 2),
        (loading_between_calls, 1),
        (loading_a_fresh_optimizer, 2),
        (accumulation, 3),
        (short_last_batch, 2),
        (unfreezing, 2),
    ],
)
def test_jit_agrees_with_plain_execution(script, count):
    outcomes = []
    for jit in (False, True):
        script(run := Run(jit))
        outcomes.append(run.outcome())
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)
    called = run.jitted[1:] if script in OWN_FUNCTIONS else run.jitted
    assert sum(map(traces, called)) == count


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("earlier", [0, 2])
def test_a_label_out_of_range_changes_nothing(jit, earlier):
    outcomes = []
    for failing in (False, True):
        run = Run(jit)
        run.model.eval()  # the forward pass itself would move the statistics
        run.steps(earlier)
        x, y = run.batch()
        if failing:
            with pytest.raises(IndexError, match="7"):
                run.step(x, np.where(np.arange(8) == 5, 7, y))
        run.steps()
        outcomes.append(run.outcome())
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_jitted_step_keeps_its_buffers():
    with tr.settings(device="cpu"):
        run = Run(jit=True)

        def addresses():
            parameters = list(run.model.parameters())
            state = [x for entries in run.optimizer.state.values() for x in entries.values()]
            tensors = [*parameters, *(x.grad for x in parameters), *run.model.buffers(), *state]
            return [x.numpy().ctypes.data for x in tensors]

        run.steps()
        before, built = addresses(), tr.stats().plans_built
        run.steps(1)
        assert (addresses(), tr.stats().plans_built) == (before, built)
