import copy
import weakref

import numpy as np
import pytest

import treadle as tr
from treadle import nn, optim


def descend(optimizer, x):
    optimizer.zero_grad()
    (x * 2).sum().backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("kind", "options", "after"),
    [
        (optim.SGD, {}, 0.6),
        (optim.SGD, {"momentum": 0.5}, 0.5),
        (optim.Adam, {}, 0.8),
        (optim.AdamW, {"weight_decay": 1}, 0.62),
        (optim.RMSprop, {"alpha": 0}, 0.8),
        (optim.Adagrad, {}, 0.9 - 0.1 / 2**0.5),
    ],
)
def test_two_steps_on_a_constant_gradient(kind, options, after):
    x = nn.Parameter([1.0])
    optimizer = kind([x], lr=0.1, **options)
    descend(optimizer, x), descend(optimizer, x)
    assert x.item() == pytest.approx(after, rel=1e-6)


def test_bias_correction_keeps_its_digits():
    x = nn.Parameter([0.0])
    descend(optim.Adam([x], lr=1, betas=(0.9999, 0.999999), eps=0), x)
    assert x.item() == pytest.approx(-1, rel=3e-7)


def test_half_parameters_keep_wide_state():
    x = nn.Parameter(tr.ones(1, dtype=tr.float16))
    optimizer = optim.Adam([x], lr=0.25)
    x.grad = tr.full(1, 1e-4, dtype=tr.float16)  # whose square float16 cannot hold
    optimizer.step()
    assert (x.item(), x.dtype, optimizer.state[x]["exp_avg_sq"].dtype) == (0.75, tr.float16, tr.float32)


def test_a_parameter_without_a_gradient_is_left_alone():
    used, unused = nn.Parameter([1.0]), nn.Parameter([1.0])
    optimizer = optim.AdamW([used, unused])
    descend(optimizer, used)
    assert (unused.item(), list(optimizer.state_dict()["state"])) == (1, [0])


def test_a_closure_runs_on_the_tape():
    x = nn.Parameter([1.0])

    def closure():
        (loss := (x * x).sum()).backward()
        return loss

    with tr.no_grad():
        assert optim.SGD([x], lr=0.25).step(closure).item() == 1
    assert x.item() == 0.5


def test_a_plain_step_updates_in_place():
    x = nn.Parameter(tr.random.normal(shape=(1 << 15,)))
    optimizer = optim.Adam([x])
    descend(optimizer, x)

    def addresses():
        return [
            y.numpy().ctypes.data
            for y in (x, optimizer.state[x]["exp_avg"], optimizer.state[x]["exp_avg_sq"])
        ]

    with tr.settings(device="cpu"):
        before = addresses()
        descend(optimizer, x)
        assert addresses() == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: optim.SGD([]), "no parameters"),
        (lambda x: optim.SGD(x), r"model.parameters\(\)"),
        (lambda x: optim.SGD(nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda x: optim.SGD([x * 2]), "computed from others"),
        (lambda x: optim.SGD([{"params": x}, {"params": [x]}]), "more than one group"),
        (lambda x: optim.SGD([x], lr=-1), "lr must be a number from 0 up"),
        (lambda x: optim.SGD([x], lr="1e-3"), "lr must be a number"),
        (lambda x: optim.SGD([x], nesterov=True), "needs a momentum"),
        (lambda x: optim.Adam([x], betas=(0.9, 1)), "betas must be"),
        (lambda x: optim.Adam([x]).load_state_dict(optim.SGD([x]).state_dict()), "lacks 'betas'"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(tr.TreadleError, match=message):
        make(nn.Parameter([1.0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(exp_avg_sq=np.zeros(3)), r"'state.0.exp_avg_sq' has shape \(3,\)"),
        (lambda state: state.pop("exp_avg"), "missing 'state.0.exp_avg'"),
    ],
)
def test_a_bad_state_dict_changes_nothing(change, message):
    x = nn.Parameter([1.0])
    optimizer = optim.Adam([x], lr=0.5)
    descend(optimizer, x)
    saved = optimizer.state_dict()
    descend(optimizer, x)
    saved["param_groups"][0]["lr"] = 0.1
    change(saved["state"][0])
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert (optimizer.param_groups[0]["lr"], optimizer.state[x]["step"].item()) == (0.5, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.update(state=[]), "'state' must be a dict"),
        (lambda saved: saved["state"].update({0: 1.5}), "a dict for each parameter"),
        (lambda saved: saved.update(param_groups=None), "'param_groups' must be a list of dicts"),
        (lambda saved: saved["param_groups"].append("lr"), "'param_groups' must be a list of dicts"),
        (lambda saved: saved["param_groups"][0].pop("params"), "group 0 needs 'params'"),
        (lambda saved: saved["param_groups"][0].update(params=[[0]]), "group 0 needs 'params'"),
        (lambda saved: saved["param_groups"][0].update(amsgrad="no"), "amsgrad must be True or False"),
    ],
)
def test_a_malformed_state_dict_is_refused_by_name(change, message):
    optimizer = optim.Adam([nn.Parameter([1.0])])
    saved = optimizer.state_dict()
    change(saved)
    with pytest.raises(tr.TreadleError, match=message):
        optimizer.load_state_dict(saved)


def test_another_librarys_keyword_is_answered_with_ours():
    with pytest.raises(tr.TreadleError, match="SGD: learning_rate= is not an argument; use lr="):
        optim.SGD([nn.Parameter([1.0])], learning_rate=0.1)


def test_a_subclass_written_for_pytorch_follows_its_settings_under_jit():
    class Sign(optim.Optimizer):
        @tr.no_grad()
        def step(self):
            for group in self.param_groups:
                for parameter in group["params"]:
                    parameter -= group["lr"] * tr.sign(parameter.grad)

    x = nn.Parameter([0.0])
    optimizer = Sign([x], {"lr": 1.0})
    step = tr.jit(lambda: descend(optimizer, x))
    for rate in (1.0, 1.0, 1.0, 10.0):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert x.item() == -13


@pytest.mark.parametrize(
    ("kind", "options", "later"),
    [
        (optim.SGD, {"momentum": 0.9, "dampening": 0.5}, ["maximize", "nesterov"]),
        (optim.Adam, {"weight_decay": 0.5}, ["maximize", "amsgrad", "decoupled_weight_decay"]),
        (optim.AdamW, {"weight_decay": 0.5}, ["maximize", "decoupled_weight_decay"]),
        (optim.RMSprop, {}, ["maximize", "momentum", "centered"]),
        (optim.Adagrad, {}, ["maximize", "eps", "initial_accumulator_value"]),
    ],
)
def test_a_state_dict_in_the_form_of_an_old_pytorch_loads(kind, options, later):
    x = nn.Parameter([1.0, 2.0])
    optimizer = kind([x], lr=0.1, **options)
    descend(optimizer, x)
    saved = optimizer.state_dict()
    group = {name: value for name, value in saved["param_groups"][0].items() if name not in later}
    state = {name: value.numpy() for name, value in saved["state"][0].items() if name != "step"}
    state |= {} if kind is optim.SGD else {"step": 1}
    y = nn.Parameter(x.numpy())
    resumed = kind([y])
    resumed.load_state_dict({"state": {140234: state}, "param_groups": [group | {"params": [140234]}]})
    descend(optimizer, x), descend(resumed, y)
    assert y.tolist() == x.tolist()


def test_a_momentum_buffer_of_none_means_no_step_yet():
    x = nn.Parameter([1.0])
    optimizer = optim.SGD([x], lr=0.25, momentum=0.9, dampening=0.5)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: {"momentum_buffer": None}}})
    descend(optimizer, x)
    assert x.item() == 0.5


def test_a_state_dict_is_a_snapshot():
    x = nn.Parameter([1.0])
    optimizer = optim.SGD([x], momentum=0.5)
    descend(optimizer, x)
    saved = optimizer.state_dict()
    optimizer.load_state_dict(saved)
    descend(optimizer, x)
    assert saved["state"][0]["momentum_buffer"].item() == 2


def test_a_write_into_a_state_dict_names_the_way():
    x = nn.Parameter([1.0])
    optimizer = optim.SGD([x], momentum=0.5)
    descend(optimizer, x)
    with pytest.raises(tr.TreadleError, match=r"optimizer\.state"):
        optimizer.state_dict()["state"][0]["momentum_buffer"][...] = 0


def test_an_optimizer_that_has_stepped_is_freed_at_once():
    x = nn.Parameter([1.0])
    optimizer = optim.Adam([x])
    descend(optimizer, x)
    mean = weakref.ref(optimizer.state[x]["exp_avg"])
    del optimizer
    assert mean() is None


def test_a_copy_of_an_optimizer_that_has_stepped_moves_only_its_own_parameters():
    x = nn.Parameter([1.0])
    optimizer = optim.SGD([x], lr=0.25)
    descend(optimizer, x)
    y, twin = copy.deepcopy((x, optimizer))
    descend(twin, y)
    assert (x.item(), y.item()) == (0.5, 0.0)


def test_state_that_is_handed_to_another_parameter_goes_with_it():
    x, y = nn.Parameter([0.0]), nn.Parameter([0.0])
    optimizer = optim.SGD([x, y], lr=1, momentum=0.5)
    descend(optimizer, x)
    descend(optimizer, x)
    optimizer.state[y] = optimizer.state.pop(x)
    descend(optimizer, x)
    assert (x.item(), optimizer.state[y]["momentum_buffer"].item()) == (-7, 3)


@pytest.mark.parametrize(
    ("kind", "name", "setting"),
    [
        (optim.SGD, "momentum", lambda x: x),
        (optim.SGD, "weight_decay", lambda x: x),
        (optim.Adam, "betas", lambda x: (0.5, x)),
    ],
)
def test_a_schedule_may_compute_any_setting_with_tensors(kind, name, setting):
    def trained(number):
        x = nn.Parameter([1.0])
        optimizer = kind([x], lr=0.25)
        for value in 0.5, 0.25, 0.75:
            optimizer.param_groups[0][name] = setting(number(value))
            descend(optimizer, x)
        return x.item()

    assert trained(tr.asarray) == pytest.approx(trained(float))
