import itertools

import pytest

import treadle as tr
from treadle import nn, optim
from treadle.optim import lr_scheduler as schedules


def sgd():
    return optim.SGD([nn.Parameter([0.0])], lr=1.0, momentum=0.5)


def rates(scheduler, count):
    return [(scheduler.get_last_lr()[0], scheduler.step())[0] for _ in range(count)]


def warm_cosine(optimizer):
    phases = [schedules.LinearLR(optimizer, 0.5, 1, 2), schedules.CosineAnnealingLR(optimizer, 3)]
    return schedules.SequentialLR(optimizer, phases, [2])


CASES = [
    (lambda o: schedules.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    (lambda o: schedules.MultiStepLR(o, [1, 3], 0.5), [1, 0.5, 0.5, 0.25, 0.25]),
    (lambda o: schedules.ExponentialLR(o, 2), [1, 2, 4, 8, 16]),
    (lambda o: schedules.LinearLR(o, 0.25, 1, 3), [0.25, 0.5, 0.75, 1, 1]),
    (lambda o: schedules.CosineAnnealingLR(o, 3), [1, 0.75, 0.25, 0, 0.25]),
    (lambda o: schedules.LambdaLR(o, lambda n: n * n), [0, 1, 4, 9, 16]),
    (
        lambda o: schedules.OneCycleLR(o, 4, 5, pct_start=0.6, div_factor=2, final_div_factor=2),
        [2, 3, 4, 2.5, 1],
    ),
    (warm_cosine, [0.5, 0.75, 1, 0.75, 0.25]),
]


@pytest.mark.parametrize(("make", "expected"), CASES)
def test_rates_across_a_save_and_a_load(make, expected):
    first, second = make(sgd()), make(sgd())
    seen = rates(first, 3)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    assert seen + rates(second, 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.update(last_epoch="3"), "'last_epoch' in the state dict is '3'"),
        (lambda saved: saved.update(base_lrs=[None]), "'base_lrs' in the state dict"),
        (lambda saved: saved.update(_groups=[{"lr": "1"}]), "are not rates"),
        (lambda saved: saved.update(_schedulers=2), "a list of 2 schedules"),
        (lambda saved: saved["_schedulers"].__setitem__(1, None), "is a dict, not a NoneType"),
        (lambda saved: saved["_schedulers"][1].update(T_max=[3]), "'T_max' in the state dict"),
    ],
)
def test_a_malformed_state_dict_changes_nothing(change, message):
    scheduler = warm_cosine(sgd())
    saved = scheduler.state_dict()
    scheduler.step()
    before = scheduler.state_dict()
    change(saved)
    with pytest.raises(tr.TreadleError, match=message):
        scheduler.load_state_dict(saved)
    assert scheduler.state_dict() == before


def test_a_subclass_defines_get_lr():
    class Harmonic(schedules.LRScheduler):
        def get_lr(self):
            return [rate / (self.last_epoch + 1) for rate in self.base_lrs]

    assert rates(Harmonic(sgd()), 3) == [1, 1 / 2, 1 / 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: schedules.StepLR(nn.ReLU(), 1), "not an optimizer"),
        (lambda: schedules.StepLR(sgd(), 0), "at least 1"),
        (lambda: schedules.StepLR(sgd(), 1, last_epoch=-2), "from -1 up"),
        (lambda: schedules.OneCycleLR(sgd(), 1), "total_steps"),
        (lambda: schedules.OneCycleLR(sgd(), [1, 2], 5), "2 entries, for 1 groups"),
        (lambda: schedules.SequentialLR(x := sgd(), [schedules.StepLR(x, 1)] * 3, [4, 2]), "must rise"),
        (lambda: rates(schedules.OneCycleLR(sgd(), 1, 5), 6), "step 6 is past"),
        (lambda: schedules.StepLR(sgd(), 1).load_state_dict(warm_cosine(sgd()).state_dict()), "step_size"),
        (lambda: schedules.CosineAnnealingWarmRestarts(sgd(), 2.5), "T_0 must be a positive integer"),
        (lambda: schedules.CosineAnnealingWarmRestarts(sgd(), 2).step(-1), "from 0 up"),
        (lambda: schedules.ReduceLROnPlateau(sgd(), "lowest"), "'min', 'max'"),
        (lambda: schedules.ReduceLROnPlateau(sgd()).step(), "metrics"),
        (lambda: tr.jit(schedules.ReduceLROnPlateau(sgd()).step)(0.5), "call it outside"),
        (lambda: schedules.ChainedScheduler([schedules.ReduceLROnPlateau(sgd())]), "step it yourself"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()


class Harmonic(schedules.LRScheduler):
    def get_lr(self):
        return [rate / (self.last_epoch + 1) for rate in self.base_lrs]


def sequence(o, **start):
    phases = [schedules.LinearLR(o, 0.1, 1, 3), schedules.ExponentialLR(o, 0.7), schedules.StepLR(o, 2)]
    return [schedules.SequentialLR(o, phases, [3, 6], **start)]


RESUMED = [
    lambda o, **start: [schedules.StepLR(o, 2, 0.5, **start)],
    lambda o, **start: [schedules.MultiStepLR(o, [0, 3, 6], 0.5, **start)],
    lambda o, **start: [schedules.ExponentialLR(o, 0.9, **start)],
    lambda o, **start: [schedules.LinearLR(o, 0.1, 1, 7, **start)],
    lambda o, **start: [schedules.CosineAnnealingLR(o, 6, 0.01, **start)],
    lambda o, **start: [schedules.LambdaLR(o, lambda n: n / 10, **start)],
    lambda o, **start: [schedules.OneCycleLR(o, 2, 14, **start)],
    lambda o, **start: [Harmonic(o, **start)],
    lambda o, **start: [schedules.LinearLR(o, **start), schedules.CosineAnnealingLR(o, 20, 0.1, **start)],
    sequence,
    lambda o, **start: [schedules.ConstantLR(o, **start), schedules.PolynomialLR(o, 11, 2, **start)],
    lambda o, **start: [schedules.MultiplicativeLR(o, lambda n: 1 + 1 / n, **start)],
    lambda o, **start: [schedules.CosineAnnealingWarmRestarts(o, 2, 2, 0.1, **start)],
    lambda o, **start: [optim.swa_utils.SWALR(o, 0.1, 6, **start)],
    lambda o, **start: [
        schedules.ChainedScheduler([schedules.LinearLR(o, **start), schedules.StepLR(o, 2, **start)])
    ],
]


def course(optimizer, schedulers, count):
    seen = []
    for _ in range(count):
        seen += [optimizer.param_groups[0][name] for name in ("lr", "momentum")]
        for scheduler in schedulers:
            scheduler.step()
    return seen


def without_rates(state):
    """As PyTorch saves a schedule, and as older checkpoints hold one."""
    inner = {"_schedulers": list(map(without_rates, state["_schedulers"]))} if "_schedulers" in state else {}
    return {name: x for name, x in state.items() if name != "_groups"} | inner


@pytest.mark.parametrize("form", [dict, without_rates])
@pytest.mark.parametrize("make", RESUMED)
def test_a_schedule_resumes_in_any_order_of_building_and_loading(make, form):
    for stop, moment in itertools.product(range(9), ["first", "between", "last", "never"]):
        unbroken = make(first := sgd())
        course(first, unbroken, stop)
        loads = {moment: first.state_dict()}
        second = sgd()
        if "first" in loads:
            second.load_state_dict(loads["first"])
        resumed = make(second)
        if "between" in loads:
            second.load_state_dict(loads["between"])
        for new, old in zip(resumed, unbroken, strict=True):
            new.load_state_dict(form(old.state_dict()))
        if "last" in loads:
            second.load_state_dict(loads["last"])
        assert course(second, resumed, 5) == pytest.approx(course(first, unbroken, 5)), (stop, moment)


@pytest.mark.parametrize("saved", ["never", "before the step", "after the step"])
@pytest.mark.parametrize("make", RESUMED)
def test_last_epoch_gives_the_unbroken_rates(make, saved):
    for epoch in range(8):
        unbroken, second = make(first := sgd()), sgd()
        course(first, unbroken, epoch)
        if saved == "before the step":
            second.load_state_dict(first.state_dict())
        course(first, unbroken, 1)
        if saved == "after the step":
            second.load_state_dict(first.state_dict())
        resumed = make(second, last_epoch=epoch)
        assert course(second, resumed, 5) == pytest.approx(course(first, unbroken, 5)), epoch


def test_last_epoch_keeps_a_rate_that_was_changed_by_hand():
    first, second = schedules.StepLR(sgd(), 2, 0.5), sgd()
    rates(first, 3)
    first.optimizer.param_groups[0]["lr"] = 0.3
    second.load_state_dict(first.optimizer.state_dict())
    assert rates(schedules.StepLR(second, 2, 0.5, last_epoch=2), 2) == [0.3, 0.15]


def test_one_cycle_outlasts_the_loading_of_an_optimizer_that_had_no_schedule():
    scheduler, plain = (schedules.OneCycleLR(sgd(), 4, 10) for _ in range(2))
    scheduler.optimizer.load_state_dict(sgd().state_dict())
    assert rates(scheduler, 5)[1:] == rates(plain, 5)[1:]
