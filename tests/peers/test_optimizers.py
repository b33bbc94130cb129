"""Optimizers, schedules and clipping against PyTorch."""

import numpy as np
import pytest
import torch

import treadle as tr

SHAPES = [(3, 5), (7,), ()]
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
]


def arrays(seed):
    rng = np.random.default_rng(seed)
    return [np.array(rng.standard_normal(shape), np.float32) for shape in SHAPES]


def setup(xp, name, options):
    parameters = [xp.nn.Parameter(xp.asarray(x)) for x in arrays(0)]
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.03}]
    return parameters, getattr(xp.optim, name)(groups, **options)


def train(xp, parameters, optimizer, seeds, wrap=lambda step: step):
    @wrap
    def step(targets, skipped):
        optimizer.zero_grad()
        sum(((x - y) ** 2).sum() for x, y in list(zip(parameters, targets, strict=True))[skipped:]).backward()
        optimizer.step()

    for seed in seeds:
        step([xp.asarray(x) for x in arrays(seed)], int(seed % 3 == 1))


def assert_close(ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got.numpy(), want.detach().numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda step: step, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_parameters_and_state_agree(name, options, wrap):
    (ours, optimizer), (theirs, oracle) = setup(tr, name, options), setup(torch, name, options)
    train(tr, ours, optimizer, range(1, 9), wrap)
    train(torch, theirs, oracle, range(1, 9))
    assert_close(ours, theirs)
    state = optimizer.state_dict()["state"]
    for number, entries in oracle.state_dict()["state"].items():
        assert_close([state[number][key] for key in entries], entries.values())


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_training_goes_on_from_a_pytorch_state_dict(name, options):
    (_, optimizer), (theirs, oracle) = setup(tr, name, {}), setup(torch, name, options)
    train(torch, theirs, oracle, range(1, 4))
    ours = [x for group in optimizer.param_groups for x in group["params"]]
    with tr.no_grad():
        for x, value in zip(ours, theirs, strict=True):
            x[...] = value.detach().numpy()
    optimizer.load_state_dict(oracle.state_dict())
    train(tr, ours, optimizer, range(4, 7))
    train(torch, theirs, oracle, range(4, 7))
    assert_close(ours, theirs)


SCHEDULES = [
    lambda s, o: [s.StepLR(o, 3, 0.5)],
    lambda s, o: [s.MultiStepLR(o, [0, 4, 4, 9])],
    lambda s, o: [s.ExponentialLR(o, 0.9)],
    lambda s, o: [s.LinearLR(o)],
    lambda s, o: [s.LinearLR(o, 1.0, 0.0, 7)],
    lambda s, o: [s.CosineAnnealingLR(o, 6, 0.001)],
    lambda s, o: [s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: n])],
    lambda s, o: [s.OneCycleLR(o, [0.5, 0.1], 20)],
    lambda s, o: [s.OneCycleLR(o, 0.5, None, 4, 5, 0.2, "linear", three_phase=True)],
    lambda s, o: [s.SequentialLR(o, [s.LinearLR(o, 0.1, 1.0, 4), s.CosineAnnealingLR(o, 16)], [4])],
    lambda s, o: [s.SequentialLR(o, [s.ExponentialLR(o, 0.5), s.LinearLR(o), s.StepLR(o, 2)], [3, 11])],
    lambda s, o: [s.LinearLR(o), s.CosineAnnealingLR(o, 30), s.StepLR(o, 7)],
]


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("make", SCHEDULES)
def test_schedules_agree(make, name):
    def course(xp):
        _, optimizer = setup(xp, name, {"lr": 0.2})
        schedulers, seen = make(xp.optim.lr_scheduler, optimizer), []
        for _ in range(20):
            seen += schedulers[-1].get_last_lr()
            seen += [x["betas"][0] if name == "Adam" else x["momentum"] for x in optimizer.param_groups]
            optimizer.step()
            for scheduler in schedulers:
                scheduler.step()
        return seen

    np.testing.assert_allclose(course(tr), course(torch), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("arguments", [(1.0,), (100.0,), (1.0, 1), (1.0, "inf"), (1.0, 3.5)])
def test_clipping_agrees(arguments):
    def clipped(xp):
        parameters, _ = setup(xp, "SGD", {})
        for x, gradient in zip(parameters, arrays(1), strict=True):
            x.grad = xp.asarray(gradient)
        norm = xp.nn.utils.clip_grad_norm_(parameters, *arguments)
        xp.nn.utils.clip_grad_value_(parameters[0], 0.2)
        return [norm, *(x.grad for x in parameters)]

    assert_close(clipped(tr), clipped(torch))
