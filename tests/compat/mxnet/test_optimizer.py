import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle.compat import mxnet as mx
from treadle.compat.mxnet import autograd, gluon, nd

FROM_MXNET = Path(__file__).with_name("recorded") / "trainer.states"


def training(start, optimizer, dtype="float32", **options):
    weight = gluon.Parameter("weight", shape=len(start), dtype=dtype)
    weight.set_data(start)
    return weight, gluon.Trainer([weight], optimizer, options)


def step(weight, trainer):
    with autograd.record():
        loss = (weight.data() - nd.array([1, -2], dtype=weight.dtype)) ** 2
    loss.backward()
    trainer.step(1)
    return weight.data().asnumpy()


def test_training_goes_on_from_the_pickle_that_mxnet_saved():
    """It had taken two steps of Adam, from a rate of 0.5 that halves at each."""
    weight, trainer = training([0.7330494, -0.74564856], "adam")
    trainer.load_states(FROM_MXNET)
    assert_allclose(step(weight, trainer), [0.8392158, -0.8663282], rtol=1e-5)
    assert trainer.learning_rate == 0.125


def test_a_pickle_runs_no_code(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(tr.FormatError, match="not an optimizer's whole states"):
        mx.optimizer.get_updater(mx.optimizer.SGD()).set_states(pickle.dumps(Touching()))
    assert not list(tmp_path.iterdir())


def test_states_that_are_cut_off_or_for_other_shapes_change_nothing(tmp_path):
    weight, trainer = training([0, 0], "adam")
    step(weight, trainer)
    trainer.save_states(path := tmp_path / "states")
    _, longer = training([0, 0, 0], "adam")
    with pytest.raises(tr.FormatError, match=r"\(3,\)"):
        longer.load_states(path)
    for whole in (path.read_bytes(), FROM_MXNET.read_bytes()):
        for length in range(0, len(whole), 37):
            path.write_bytes(whole[:length])
            with pytest.raises(tr.FormatError):
                longer.load_states(path)
    assert (longer.optimizer.num_update, longer._updaters[0].states) == (0, {})


@pytest.mark.parametrize(
    ("name", "dtype"), [("nadam", "float16"), ("dcasgd", "float32"), ("lars", "float16")]
)
def test_a_resumed_run_is_the_same_run(tmp_path, name, dtype):
    schedule = mx.lr_scheduler.MultiFactorScheduler([1, 3], 0.5, base_lr=0.1)
    options = {"multi_precision": True} | ({} if name == "nadam" else {"momentum": 0.5})
    first = training([3, 4], name, dtype, lr_scheduler=schedule, **options)
    step(*first)
    second = training(step(*first), name, dtype, **options)
    first[1].save_states(tmp_path / "states")
    second[1].load_states(tmp_path / "states")
    for _ in range(3):
        assert_array_equal(step(*second), step(*first))


def test_a_state_of_ones_own_keeps_its_form():
    class Counting(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return {"steps": [0], "last": weight.copy()}

        def update(self, index, weight, grad, state):
            state["steps"][0] += 1
            weight += state["last"] * state["steps"][0]

    first, second = (mx.optimizer.get_updater(Counting()) for _ in range(2))
    first("w", None, weight := nd.ones(1))
    second.set_states(first.get_states())
    second("w", None, weight)
    assert weight.asscalar() == 4


def test_a_symbols_multipliers_scale_the_rate_and_the_decay():
    graph = mx.sym.FullyConnected(
        mx.sym.var("x"), mx.sym.var("a_weight", lr_mult=2, wd_mult=3), num_hidden=1, name="a"
    )
    optimizer = mx.optimizer.SGD(
        learning_rate=0.5, wd=0.1, sym=graph, param_idx2name={0: "a_weight", 1: "a_bias"}
    )
    mx.optimizer.get_updater(copy.deepcopy(optimizer))(
        [0, 1], [nd.ones(1)] * 2, weights := [nd.ones(1), nd.ones(1)]
    )
    assert_allclose([x.asscalar() for x in weights], [-0.3, 0.5], rtol=1e-6)


def test_langevin_noise_has_the_rate_as_its_variance():
    mx.random.seed(0)
    mx.optimizer.SGLD(learning_rate=0.25).update(0, weight := nd.zeros(10_000), nd.ones(10_000), None)
    assert_allclose([weight.asnumpy().mean(), np.var(weight.asnumpy())], [-0.125, 0.25], atol=0.02)
