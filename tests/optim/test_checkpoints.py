"""A run that goes on from a checkpoint ends on the bits of an unbroken one."""

import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim
from treadle.optim import lr_scheduler, swa_utils
from treadle.training import load_checkpoint, save_checkpoint

X = np.random.default_rng(0).standard_normal((8, 3), np.float32)


class Run:
    def __init__(self, make_optimizer, make_schedule):
        model = nn.Linear(3, 2)
        optimizer, average = make_optimizer(model.parameters()), swa_utils.AveragedModel(model)
        self.parts = {"model": model, "optimizer": optimizer, "average": average}
        self.parts["schedule"] = self.schedule = make_schedule(optimizer)

        @tr.jit
        def closure():
            optimizer.zero_grad()
            (loss := ((tr.tanh(model(X)) - X[:, :2]) ** 2).mean()).backward()
            return loss

        def step():
            loss = optimizer.step(closure)
            average.update_parameters(model)
            return loss

        self.step = step if isinstance(optimizer, optim.LBFGS) else tr.jit(step)

    def train(self, steps):
        for _ in range(steps):
            loss = self.step()
            self.schedule.step(*[loss] * isinstance(self.schedule, lr_scheduler.ReduceLROnPlateau))
        return [x.tolist() for name in ("model", "average") for x in self.parts[name].parameters()]


@pytest.mark.parametrize(
    ("make_optimizer", "make_schedule"),
    [
        (optim.Adadelta, lambda o: lr_scheduler.PolynomialLR(o, 9, 2)),
        (optim.Adamax, lambda o: lr_scheduler.ReduceLROnPlateau(o, "max", patience=2, cooldown=1)),
        (optim.NAdam, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2)),
        (optim.RAdam, lambda o: swa_utils.SWALR(o, 0.1, 6)),
        (lambda x: optim.LBFGS(x, 0.5, 2, history_size=3), lambda o: lr_scheduler.ConstantLR(o)),
    ],
)
def test_resuming(make_optimizer, make_schedule, tmp_path):
    tr.random.seed(0)
    path, (first, second) = tmp_path / "run.safetensors", (Run(make_optimizer, make_schedule) for _ in "12")
    halfway = first.train(4)
    save_checkpoint(path, **first.parts)
    second.train(1)  # so that its plans hold tensors, which the load must reach
    load_checkpoint(path, **second.parts)
    assert second.train(4) == first.train(4) != halfway
