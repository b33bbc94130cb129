"""A jitted function gives what the function gives, whatever Python state it reads or changes."""

import argparse
import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import math
import os
import random
import sys
import threading
import time
import types
import typing
import warnings
import weakref

import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn, optim
from treadle.compat.mxnet import gluon, nd

pytestmark = pytest.mark.filterwarnings("ignore:jit. .* is traced on every call")

SCALE = 1
READERS = []


def reader(case):
    """A case gives a function of a tensor, and a way to set the number that it multiplies by."""
    READERS.append(case)
    return case


def setter(owner, name):
    return functools.partial(setattr, owner, name)


class Options:
    scale = 1


@reader
def a_global():
    return lambda x: x * SCALE, setter(sys.modules[__name__], "SCALE")


@reader
def a_cell_of_a_nested_function():
    scale = 1

    def change(value):
        nonlocal scale
        scale = value

    def inner(x):
        return sum([x * scale for _ in range(1)])

    return lambda x: inner(x), change


@reader
def a_default():
    def function(x, options=Options()):  # noqa: B008
        return x * options.scale

    return function, setter(function.__defaults__[0], "scale")


@reader
def a_keyword_default():
    def function(x, *, scale=1):
        return x * scale

    return function, lambda value: function.__kwdefaults__.update(scale=value)


@reader
def a_class_attribute_behind_super_and_a_property():
    class Base:
        scale = 1

        @property
        def factor(self):
            return type(self).scale

        def apply(self, x):
            return x * self.factor

    class Derived(Base):
        def __call__(self, x):
            return super().apply(x)

    return Derived(), setter(Base, "scale")


@reader
def class_and_static_methods():
    class Holder:
        scale = 1

        @classmethod
        def factor(cls):
            return cls.scale

        @staticmethod
        def apply(x):
            return x * Holder().factor()

    return lambda x: Holder.apply(x), setter(Holder, "scale")


@reader
def a_slot_of_a_bound_method():
    class Slotted:
        __slots__ = ("scale",)

        @tr.no_grad()
        def apply(self, x):
            return x * getattr(self, "scale", 1)

    owner = Slotted()
    return owner.apply, setter(owner, "scale")


@reader
def a_partial():
    options = Options()
    return functools.partial(lambda x, given: x * given.scale, given=options), setter(options, "scale")


@reader
def a_computed_name():
    options, name = argparse.Namespace(scale_0=1), "scale"
    return lambda x: x * getattr(options, f"{name}_0"), setter(options, "scale_0")


@reader
def a_format_string():
    options = Options()
    return lambda x: x * int("{o.scale}".format(o=options)), setter(options, "scale")  # noqa: UP032


@reader
def a_dataclass_as_a_dict():
    options = dataclasses.make_dataclass("Config", ["gain"])(1)
    return lambda x: x * sum(dataclasses.asdict(options).values()), setter(options, "gain")


@reader
def a_dict_with_attributes():
    class Config(dict):
        __getattr__ = dict.__getitem__

    options = Config(gain=1)
    return lambda x: x * options.gain, lambda value: options.update(gain=value)


@reader
def an_object_with_getattr():
    class Config:
        def __getattr__(self, name):
            return self._values[name]

    options = Config()
    options._values = {}
    return lambda x: x * options.gain, lambda value: options._values.update(gain=value)


@reader
def an_object_with_getattribute():
    options = Options()

    class Doubling:
        gain = 2

        def __getattribute__(self, name):
            found = object.__getattribute__(self, name)
            return found * options.scale if name == "gain" else found

    doubling = Doubling()
    return lambda x: x * doubling.gain, setter(options, "scale")


@reader
def containers_in_containers():
    window = collections.deque([1], 1)
    nested = {"all": [collections.namedtuple("Pair", "window rest")(window, ())]}
    return lambda x: x * next(max(item.window) for item in nested.get("all")), window.append


@reader
def a_set():
    values = {1}
    return lambda x: x * max(values), lambda value: (values.clear(), values.add(value))


@reader
def a_mapping_of_a_library():
    options = collections.ChainMap({}, collections.UserDict(scale=1))
    return lambda x: x * options["scale"], lambda value: options.maps[1].update(scale=value)


@reader
def a_python_module():
    config = types.ModuleType("config")
    exec("def apply(x): return x * scale", vars(config))
    return lambda x: config.apply(x), setter(config, "scale")


@reader
def a_context_manager():
    options = Options()

    @contextlib.contextmanager
    def scale():
        yield options.scale

    def function(x):
        with scale() as factor:
            return x * factor

    return function, setter(options, "scale")


@reader
def a_thread_local():
    local = threading.local()
    return lambda x: x * local.scale, setter(local, "scale")


@reader
def a_context_variable():
    variable = contextvars.ContextVar("scale")
    return lambda x: x * variable.get(), variable.set


@reader
def a_weak_reference():
    options = Options()
    reference = weakref.ref(options)
    return lambda x: x * reference().scale, setter(options, "scale")


@reader
def the_environment():
    def change(value):
        os.environ["SCALE_OF_A_TEST"] = str(value)

    return lambda x: x * int(os.getenv("SCALE_OF_A_TEST")), change


@reader
def an_array_that_numpy_works_on():
    mask = np.ones(40_000, np.float32)
    return lambda x: (x * mask)[:1] * mask.sum() / 40_000, functools.partial(mask.__setitem__, 0)


@reader
def a_read_only_view_of_an_array():
    base = np.ones(1, np.float32)
    view = np.broadcast_to(base, 2)
    return lambda x: x * view, base.fill


@reader
def a_list_in_a_layer_among_ours():
    class Scale(nn.Module):
        def forward(self, x):
            return x * self.factors[-1]

    model = nn.Sequential(nn.ReLU(), nn.Sequential(layer := Scale()))
    layer.factors = [1]
    return model, functools.partial(layer.factors.__setitem__, 0)


@reader
def a_hook():
    model, options = nn.ReLU(), Options()
    model.register_forward_hook(lambda module, args, result: result * options.scale)
    return model, setter(options, "scale")


@reader
def a_custom_gradient():
    options = Options()
    identity = tr.custom_gradient(lambda x: (x, lambda g: g * options.scale))
    return tr.grad(lambda x: identity(x).sum()), setter(options, "scale")


@reader
def a_group_of_an_optimizer():
    optimizer = optim.SGD(nn.PReLU().parameters(), 1)
    group = optimizer.param_groups[0]
    return lambda x: x * optimizer.param_groups[0]["lr"], lambda value: group.update(lr=value)


@reader
def a_jitted_function():
    options = Options()
    inner = tr.jit(lambda x: x * options.scale)
    return lambda x: inner(x), setter(options, "scale")


@pytest.mark.parametrize("case", READERS)
def test_state_that_is_read_is_followed_and_settles(case, monkeypatch):
    monkeypatch.setenv("SCALE_OF_A_TEST", "1")
    function, change = case()
    jitted, x = tr.jit(function), tr.ones(1)
    for value in [1] * 5 + [2, 1, 2, 2, 1]:  # the first change falls between two checks
        change(value)
        assert jitted(x).tolist() == function(x).tolist()
    assert traces(jitted) == 2


def a_counter():
    count = 0

    def function(x):
        nonlocal count
        count += 1
        return x * count

    return function


def a_counter_on_a_function():
    def function(x):
        function.calls += 1
        return x * function.calls

    function.calls = 0
    return function


def a_counter_in_a_layer():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    return Counting()


def an_iterator():
    numbers = itertools.count()
    return lambda x: x * next(numbers)


def an_array_written_in_place():
    total = np.zeros(1, np.float32)
    return lambda x: x * np.add(total, 1, out=total)


def python_draws():
    random.seed(0)
    return lambda x: x * random.gauss()


def numpy_draws():
    np.random.seed(0)
    return lambda x: x * np.random.rand(100)


def draws_after_a_local_import():
    def function(x):
        from random import random

        return x * random()

    random.seed(0)
    return function


def a_schedule():
    scheduler = optim.lr_scheduler.ExponentialLR(optim.SGD(nn.PReLU().parameters(), 1), 0.5)
    return lambda x: (scheduler.step(), x * scheduler.get_last_lr()[0])[1]


@pytest.mark.parametrize(
    "case",
    [
        *(a_counter, a_counter_on_a_function, a_counter_in_a_layer, an_iterator, an_array_written_in_place),
        *(python_draws, numpy_draws, draws_after_a_local_import, a_schedule),
    ],
)
def test_state_that_moves_on_every_call_costs_one_warning_and_two_plans(case):
    function, x = case(), tr.ones(1)
    wanted = [function(x).tolist() for _ in range(40)]
    jitted, before = tr.jit(case()), tr.stats().plans_built
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert [jitted(x).tolist() for _ in range(40)] == wanted
    assert tr.stats().plans_built - before == 2
    assert [x.filename for x in said] == [__file__]


def test_a_clock_is_read_on_every_call():
    function = tr.jit(lambda x: x + time.perf_counter_ns())
    for _ in range(6):
        before = time.perf_counter_ns()
        assert function(tr.asarray(0)).item() >= before


def test_printing_and_logging_happen_on_every_call(capsys, caplog):
    logger = logging.getLogger("test")
    for function in map(tr.jit, [lambda: print("said"), lambda: logger.warning("logged")]):
        for _ in range(6):
            function()
    assert (capsys.readouterr().out, caplog.messages) == ("said\n" * 6, ["logged"] * 6)


def test_effects_in_a_branch_that_is_not_taken_cost_nothing(capsys):
    verbose, log, logger = False, [], logging.getLogger("test")

    @tr.jit
    def function(x):
        if verbose:
            log.append(random.random())
            print(time.time())
            logger.debug("verbose")
        return x + 1

    for _ in range(5):
        function(tr.ones(1))
    assert traces(function) == 1
    verbose = True
    for _ in range(5):
        function(tr.ones(1))
    assert len(log) == capsys.readouterr().out.count("\n") == 5


def test_state_that_is_not_read_traces_nothing():
    class Mode(enum.Enum):
        PLAIN = 1

    @dataclasses.dataclass
    class Trainer:
        optimizer: optim.Optimizer
        progress: dict
        step: int = 0

        @tr.jit
        def advance(self, x: tr.Tensor, mode: Mode):
            self.optimizer.step()
            gain = (
                typing.cast(float, self.progress["gain"])
                * getattr(self, "extra", 1)
                * math.sqrt(np.finfo(np.float32).eps)
            )
            return x * gain * np.arange(500) if mode is Mode.PLAIN else x

    trainer = Trainer(optim.SGD(nn.PReLU().parameters(), 1), {"gain": 2})
    for trainer.step in range(10):
        trainer.progress["step"] = trainer.step
        trainer.advance(tr.ones(1), Mode.PLAIN)
    assert traces(Trainer.advance) == 1


def test_a_count_settles_if_only_its_remainder_matters():
    function = tr.jit(lambda x: x * 2 if (step + 1) % 20 == 0 else x)
    results = []
    for step in range(60):  # noqa: B007
        results.append(function(tr.ones(1)).item())
    assert (results, traces(function)) == (([1] * 19 + [2]) * 3, 2)


def test_a_function_is_replayed_again_once_its_state_is_at_rest():
    scale, function = 0, tr.jit(lambda x: x * scale)
    for n in range(70):
        scale = min(n, 35)
        assert function(tr.ones(1)).item() == scale
    function._traces.reasons.clear()
    function(tr.ones(1))
    assert traces(function) == 1


def test_state_hidden_in_a_library_ends_replay_at_a_check():
    library = {"__name__": "math", "numbers": itertools.count()}
    exec("def hidden(): return next(numbers)", library)
    hidden = library["hidden"]
    function = tr.jit(lambda x: x * hidden())
    with pytest.warns(UserWarning, match="another graph"):
        assert [function(tr.ones(1)).item() for _ in range(7)] == list(range(7))


def test_a_check_builds_no_plan_for_fresh_arrays_and_lambdas():
    @tr.jit
    def function(x):
        return tr.host_call(lambda a: a + 1, x * np.arange(500.0), shape=(500,), dtype=tr.float64)

    x = tr.ones(500, dtype=tr.float64)
    function(x)
    before = tr.stats().plans_built
    assert [function(x).numpy()[2] for _ in range(9)] == [3] * 9
    assert (tr.stats().plans_built, traces(function)) == (before, 1)


def test_writes_into_container_arguments_reach_the_caller():
    def function(state, log, x):
        state["total"] = state["total"] + x
        state["calls"]["all"] += 1
        state["time"] += 0.5
        log.append(x * 2)

    outcomes = []
    for run in function, tr.jit(function):
        state, log = {"total": tr.zeros(()), "calls": collections.defaultdict(int), "time": 0.0}, []
        before = tr.stats().plans_built
        for n in range(12):
            run(state, log=log, x=tr.asarray(float(n)))
        assert tr.stats().plans_built - before <= 2
        outcomes.append((state["total"].item(), state["calls"], repr(state["time"]), [x.item() for x in log]))
    assert outcomes[0] == outcomes[1]


def test_a_write_into_an_argument_of_a_nested_call_is_kept():
    inner = tr.jit(lambda state, x: state.update(value=x + 1))
    outer = tr.jit(lambda x: (state := {}, inner(state, x), state["value"])[-1])
    assert outer(tr.ones(1)).item() == 2


def test_a_write_into_a_numpy_argument_reaches_the_caller():
    array, function = np.zeros(2, np.float32), tr.jit(lambda a: a.__iadd__(1).sum())
    assert ([function(array).item() for _ in range(3)], array.tolist()) == ([2, 4, 6], [3, 3])


def test_an_unhashable_argument_is_followed():
    axes, function = {0}, tr.jit(lambda x, axes: x.sum(axis=tuple(axes)))
    assert [function(tr.ones((2, 3)), axes).shape for _ in range(5)] == [(3,)] * 5
    axes.add(1)
    assert (function(tr.ones((2, 3)), axes).shape, traces(function)) == ((), 2)


def test_a_constant_may_give_way_to_a_tensor():
    scale, function = np.full(2, 2, np.float32), tr.jit(lambda x: x * scale)
    assert function(tr.ones(2)).tolist() == [2, 2]
    scale = tr.full(2, 3.0)
    assert function(tr.ones(2)).tolist() == [3, 3]


def test_a_module_is_followed_through_vars_and_del():
    layer = nn.Module()
    read, delete = tr.jit(lambda x: x * vars(layer)["gain"]), tr.jit(lambda: layer.__delattr__("gain"))
    for layer.gain in [1] * 5 + [2]:
        assert read(tr.ones(1)).item() == layer.gain
        delete()
        assert not hasattr(layer, "gain")


def test_an_argument_that_never_repeats_is_named_once_and_plans_twice():
    function, x, before = tr.jit(lambda x, step: x * step), tr.ones(1), tr.stats().plans_built
    with pytest.warns(UserWarning, match="argument `step` went from") as said:
        assert [function(x, step).item() for step in range(70)] == list(range(70))
    assert (len(said), tr.stats().plans_built - before) == (1, 2)


def test_each_call_returns_its_own_new_object():
    function = tr.jit(lambda: {"seen": set()})
    assert len({id(x["seen"]) for x in [function() for _ in range(6)]}) == 6


def test_traces_for_many_sizes_share_a_numpy_array():
    weights = np.ones((100, 100), np.float32)
    function = tr.jit(lambda x: x + weights.T)
    for rows in range(1, 6):
        function(tr.ones((rows, 1, 1)))
    gc.collect()
    buffers = [x for x in gc.get_objects() if type(x) is tr._storage.Buffer]
    assert sum(x.array.shape == weights.shape for x in buffers) == 1


def test_a_hybridized_block_follows_its_attributes():
    class Scale(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.relu(x) * self.factor

    net = gluon.nn.HybridSequential()
    net.add(layer := Scale())
    net.hybridize()
    for layer.factor in [1] * 5 + [2, 1]:
        assert net(nd.ones(1)).asscalar() == layer.factor
    assert traces(net._compiled) == 2


def test_explain_says_why_a_function_was_traced_again():
    options, layer = Options(), nn.Dropout(0.0)
    function = tr.jit(lambda batch, axis: layer(batch["x"]).sum(axis) * options.scale)
    batch = {"x": tr.ones((2, 2))}
    function(batch, 0)
    options.scale = 2
    function(batch, 0)
    layer.eval()
    function(batch, 0)
    function(batch, 1)
    function({"x": tr.ones((2, 2), dtype=tr.float64)}, 1)
    explanation = tr.explain(function, batch, 0)
    assert explanation.retraces == (
        "`options.scale` changed",
        "`Dropout.training` changed",
        "argument `axis` went from 0 to 1",
        "argument `batch['x']` went from float32[2, 2] to float64[2, 2]",
    )
    assert "traced again because `options.scale` changed" in str(explanation)
