"""Optimizers, schedules and clipping against PyTorch."""

import inspect
import operator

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
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {}),
    ("Adamax", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.1}),
    ("NAdam", {}),
    ("NAdam", {"lr": 0.1, "momentum_decay": 2.0, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.1}),
    ("RAdam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "decoupled_weight_decay": True}),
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


def swa_utils(schedules):
    return (tr if schedules is tr.optim.lr_scheduler else torch).optim.swa_utils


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
    lambda s, o: [s.ConstantLR(o)],
    lambda s, o: [s.ConstantLR(o, 0.5, 3), s.PolynomialLR(o, 12, 2.5)],
    lambda s, o: [s.PolynomialLR(o)],
    lambda s, o: [s.MultiplicativeLR(o, lambda n: 1 - 1 / (n + 1))],
    lambda s, o: [s.CosineAnnealingWarmRestarts(o, 4)],
    lambda s, o: [s.CosineAnnealingWarmRestarts(o, 2, 3, 0.01)],
    lambda s, o: [s.SequentialLR(o, [s.ConstantLR(o), s.CosineAnnealingWarmRestarts(o, 3, 2)], [4])],
    lambda s, o: [s.ChainedScheduler([s.LinearLR(o), s.ExponentialLR(o, 0.9)])],
    lambda s, o: [swa_utils(s).SWALR(o, [0.05, 0.5], 6)],
    lambda s, o: [swa_utils(s).SWALR(o, 0.05, 7, "linear")],
    lambda s, o: [swa_utils(s).SWALR(o, 0.05, 0)],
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


@pytest.mark.parametrize("growth", [1, 2])
def test_warm_restarts_agree_at_fractions_of_an_epoch(growth):
    def course(xp):
        scheduler = xp.optim.lr_scheduler.CosineAnnealingWarmRestarts(setup(xp, "SGD", {})[1], 2, growth)
        epochs = [*np.arange(0, 9, 0.25).tolist(), None, None, 3, None]
        return [(scheduler.step(epoch), scheduler.get_last_lr())[1] for epoch in epochs]

    np.testing.assert_allclose(course(tr), course(torch), rtol=1e-9)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"patience": 1, "factor": 0.5, "threshold": 0.3, "cooldown": 2, "min_lr": [1e-4, 0.01]},
        {"patience": 0, "threshold": 0.2, "threshold_mode": "abs", "eps": 1e-5},
    ],
)
def test_plateaus_agree_and_go_on_from_a_pytorch_state_dict(mode, options):
    metrics = [*np.random.default_rng(0).normal(size=60).cumsum().tolist(), np.nan, np.nan]

    def make(xp):
        return xp.optim.lr_scheduler.ReduceLROnPlateau(setup(xp, "SGD", {})[1], mode, **options)

    ours, theirs = make(tr), make(torch)
    for number, metric in enumerate(metrics):
        if number == 17:
            ours = make(tr)
            ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
            ours.load_state_dict(theirs.state_dict())
        ours.step(tr.asarray(metric, tr.float64)), theirs.step(metric)
        assert ours.get_last_lr() == theirs.get_last_lr()
    assert ours.get_last_lr()[1] < 0.03


def valley(xp, options):
    """Rosenbrock's function of six numbers, in two parameters and beside one that it does not use."""
    starts = np.array([[-1.2, 1.0], [0.3, -0.5]]), np.array([0.8, 2.0]), np.ones(())
    parameters = [xp.nn.Parameter(xp.asarray(x)) for x in starts]
    optimizer = xp.optim.LBFGS(parameters, **options)

    def closure():
        optimizer.zero_grad()
        x = xp.concat([parameters[0].reshape(-1), parameters[1]])
        loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss

    return parameters, optimizer, closure


WOLFE = {"line_search_fn": "strong_wolfe"}
SEARCHES = [
    {"lr": 0.3, "max_iter": 7},
    {"lr": 0.5, "max_iter": 9, "max_eval": 5, "history_size": 3},
    WOLFE,
    WOLFE | {"lr": 30, "max_iter": 6, "history_size": 2},
    WOLFE | {"lr": 1e-3, "max_iter": 4, "max_eval": 12},
    WOLFE | {"lr": 1e-4, "max_iter": 1},
    WOLFE | {"tolerance_change": 1e-2},
    WOLFE | {"tolerance_grad": 0.5},
]


@pytest.mark.parametrize("wrap", [lambda closure: closure, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("options", SEARCHES)
def test_lbfgs_tries_the_same_points_and_goes_on_from_a_pytorch_state_dict(options, wrap):
    (ours, optimizer, closure), (theirs, oracle, their_closure) = valley(tr, options), valley(torch, options)
    closure = wrap(closure)
    for number in range(3):
        if number == 2:
            optimizer.state.clear()
            optimizer.load_state_dict(oracle.state_dict())
        assert_close([optimizer.step(closure), *ours], [oracle.step(their_closure), *theirs])
        for name in ("func_evals", "n_iter"):
            assert optimizer.state[ours[0]][name] == oracle.state[theirs[0]][name]


@pytest.mark.parametrize("wrap", [lambda update: update, tr.jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    "options",
    [
        lambda s: {},
        lambda s: {"avg_fn": s.get_ema_avg_fn(0.8)},
        lambda s: {"avg_fn": lambda average, x, count: average * 0.5 + x / (count + 1)},
        lambda s: {"multi_avg_fn": s.get_ema_multi_avg_fn(0.5), "use_buffers": True},
        lambda s: {"multi_avg_fn": s.get_swa_multi_avg_fn()},
    ],
)
def test_averaged_models_agree(options, wrap):
    rng = np.random.default_rng(0)
    models = [xp.nn.Sequential(xp.nn.Linear(3, 4), xp.nn.BatchNorm1d(4)) for xp in (tr, torch)]
    ours, theirs = (
        xp.optim.swa_utils.AveragedModel(model, **options(xp.optim.swa_utils))
        for xp, model in zip((tr, torch), models, strict=True)
    )
    update = wrap(ours.update_parameters)
    for _ in range(5):
        for x in models[1].state_dict().values():
            x += torch.asarray(rng.uniform(0, 5, x.shape)).to(x.dtype)
        models[0].load_state_dict(models[1].state_dict())
        update(models[0]), theirs.update_parameters(models[1])
        assert list(ours.state_dict()) == list(theirs.state_dict())
        assert_close(ours.state_dict().values(), theirs.state_dict().values())
    batches = [rng.standard_normal((size, 3), np.float32) for size in (5, 8, 3)]
    for xp, model in ((tr, ours), (torch, theirs)):
        xp.optim.swa_utils.update_bn([(xp.asarray(x), None) for x in batches], model.eval())
        assert (model.module[1].training, model.module[1].momentum) == (False, 0.1)
    x = batches[0]
    np.testing.assert_allclose(ours(x).numpy(), theirs(torch.asarray(x)).detach().numpy(), rtol=1e-4)


@pytest.mark.parametrize("path", ["optim", "optim.lr_scheduler", "optim.swa_utils"])
def test_arguments_have_the_same_order_and_defaults(path):
    ours, theirs = (operator.attrgetter(path)(xp) for xp in (tr, torch))
    for name in filter(lambda name: callable(getattr(ours, name)), ours.__all__):
        own, other = (inspect.signature(getattr(x, name)).parameters for x in (ours, theirs))
        for position, (key, x) in enumerate(own.items()):
            assert x.default == other[key].default, (name, key)
            assert x.kind is x.KEYWORD_ONLY or list(other).index(key) == position, (name, key)


@pytest.mark.parametrize(
    ("name", "options"), [*dict(OPTIMIZERS).items(), ("LBFGS", {"max_iter": 2, "lr": 0.1})]
)
def test_complex_parameters_agree(name, options):
    def trained(xp):
        starts = np.complex64([[1 + 2j, 3 - 1j], [-1j, 2]]), np.float32([2])
        parameters = [xp.nn.Parameter(xp.asarray(x)) for x in starts]
        optimizer = getattr(xp.optim, name)(parameters, **options)

        def closure():
            optimizer.zero_grad()
            (loss := (abs(parameters[0] * parameters[1] - 1j) ** 2).sum()).backward()
            if name != "LBFGS":  # which needs true gradients
                xp.nn.utils.clip_grad_norm_(parameters, 70.0)
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return parameters

    assert_close(trained(tr), trained(torch))


def test_a_multi_step_schedule_goes_on_from_pytorchs_state():
    theirs = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD([torch.zeros(1)], lr=1), [1, 1, 3])
    ours = tr.optim.lr_scheduler.MultiStepLR(tr.optim.SGD([tr.nn.Parameter([0.0])], lr=1), [])
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert ours.get_last_lr() == pytest.approx([0.01])
