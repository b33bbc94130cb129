import json
import os

import numpy as np
import pytest

import treadle as tr
from treadle.compat import mxnet as mx


@pytest.fixture
def module():
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, no_bias=True, name="fc")
    made = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    made.bind([("data", (2, 2))])
    return made


def test_a_module_predicts_and_scores_batches(module, tmp_path):
    module.set_params({"fc_weight": mx.nd.eye(2)}, {})
    batches = mx.io.NDArrayIter(np.array([[1, 0], [0, 1], [0, 1]]), np.array([0, 1, 0]), batch_size=2)
    assert module.predict(batches).argmax(axis=1).asnumpy().tolist() == [0, 1, 1]
    assert module.score(batches, "acc") == [("accuracy", 0.75)]
    module.set_params({"fc_weight": -mx.nd.eye(2)}, {})
    module.save_checkpoint(tmp_path / "net", 1)
    loaded = mx.mod.Module.load(tmp_path / "net", 1)
    loaded.bind(batches.provide_data)
    assert loaded.predict(batches).argmax(axis=1).asnumpy().tolist() == [1, 0, 0]


def test_a_module_names_the_weights_and_the_steps_that_it_lacks(module):
    with pytest.raises(mx.MXNetError, match="fc_weight"):
        module.set_params({}, {})
    with pytest.raises(mx.MXNetError, match="call init_params or set_params first"):
        module.predict(mx.nd.ones((2, 2)))
    with pytest.raises(ValueError, match=r"fc_weight needs an array of shape \(2, 2\)"):
        module.set_params({"fc_weight": mx.nd.eye(3)}, {})
    module.set_params({}, {}, allow_missing=True)
    assert module.predict(mx.nd.ones((1, 2))).asnumpy().tolist() == [[0.5, 0.5]]
    with pytest.raises(mx.MXNetError, match="call init_optimizer first"):
        module.update()


def test_a_module_takes_the_arguments_that_scripts_pass(module):
    module.bind([("data", (1, 2))], module._label_shapes, False, False, True, grad_req="null")
    module.init_params(arg_params={"fc_weight": mx.nd.eye(2)}, aux_params={})
    module.forward(mx.io.DataBatch([mx.nd.array([[0, 1]])]))
    module.update_metric(accuracy := mx.metric.Accuracy(), [mx.nd.array([1])])
    assert accuracy.get() == ("accuracy", 1)


def batch(rows=2):
    return mx.io.DataBatch([mx.nd.arange(rows * 2).reshape(rows, 2) / 4], [mx.nd.ones(rows)])


def train(module, steps):
    for _ in range(steps):
        module.forward_backward(batch())
        module.update()
    return module.get_params()[0]["fc_weight"].asnumpy()


def test_training_goes_on_from_a_checkpoint_with_its_momentum(module, tmp_path):
    options = {"optimizer_params": {"learning_rate": 0.1, "momentum": 0.9}}
    module.init_params()
    module.init_optimizer(**options)
    train(module, 2)
    mx.callback.module_checkpoint(module, tmp_path / "net", save_optimizer_states=True)(0)
    loaded = mx.mod.Module.load(tmp_path / "net", 1, load_optimizer_states=True)
    loaded.bind([("data", (2, 2))], [("softmax_label", (2,))])
    loaded.init_optimizer(**options)
    np.testing.assert_array_equal(train(loaded, 2), train(module, 2))


def test_steps_after_the_first_few_call_no_operator_and_build_no_plan(monkeypatch):
    hidden = mx.sym.Dropout(mx.sym.BatchNorm(mx.sym.var("data")), p=0.1)
    module = mx.mod.Module(
        mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=2, name="fc"), name="softmax")
    )
    module.bind([("data", (2, 2))])
    module.init_params()
    module.init_optimizer()
    with tr.settings(compile="always"):
        before, plans = train(module, 3), tr.stats().plans_built
        monkeypatch.delattr(mx.sym._nodes.Node, "apply")
        assert (train(module, 3) != before).any()
        assert tr.stats().plans_built == plans


def test_a_module_for_inference_follows_the_weights_that_it_shares(module):
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1})
    served = mx.mod.Module(module.symbol)
    served.bind([("data", (1, 2))], for_training=False, shared_module=module)
    for rows in (1, 3, 5):
        train(module, 1)
        np.testing.assert_allclose(
            served.predict(batch(rows).data[0]), module.predict(batch(rows).data[0]), 1e-6
        )


def test_states_carry_over_and_follow_the_batch_size():
    module = mx.mod.Module(mx.sym.var("data") + mx.sym.var("total"), label_names=None, state_names=["total"])
    module.bind([("data", (2, 2))], for_training=False)
    module.init_params()
    module.set_states(value=1)
    for _ in range(2):
        module.forward(batch())
        module.set_states(module.get_outputs())
    assert module.get_states()[0].asnumpy().tolist() == [[1, 1.5], [2, 2.5]]
    module.forward(batch(1))
    assert module.get_outputs()[0].asnumpy().tolist() == [[0, 0.25]]


def test_fit_reports_through_its_callbacks_and_its_monitor(module, tmp_path, caplog):
    caplog.set_level("INFO")
    batches = mx.io.NDArrayIter(np.ones((6, 2)), np.ones(6), batch_size=2)
    mx.mod.Module(module.symbol).fit(
        batches,
        batches,
        batch_end_callback=[mx.callback.Speedometer(2, 2), mx.callback.ProgressBar(4, 4)],
        epoch_end_callback=mx.callback.do_checkpoint(tmp_path / "net", 2),
        optimizer_params={"learning_rate": 1},
        monitor=mx.mon.Monitor(4, pattern="fc_output"),
        num_epoch=2,
    )
    assert sorted(x.name for x in tmp_path.iterdir()) == ["net-0002.params", "net-symbol.json"]
    assert caplog.text.count("Batch [0-2]\tSpeed") == caplog.text.count("fc_output") == 2
    assert "[==--] 50%" in caplog.text
    assert "Epoch[1] Validation-accuracy=1.000000" in caplog.text


def test_a_summary_counts_the_weights(module, capsys):
    mx.viz.print_summary(module.symbol, {"data": (1, 7)})
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["fc(FullyConnected)", "2", "14", "data"] in lines
    assert ["Total", "params:", "14"] in lines


def test_the_profiler_writes_the_spans_that_ended_while_it_ran(tmp_path):
    mx.profiler.set_config(profile_all=True, filename=tmp_path / "profile.json")
    for state in ("run", "stop"):
        mx.profiler.set_state(state)
        with mx.profiler.Domain("mine").new_task(state):
            pass
    mx.profiler.dump()
    assert [x["name"] for x in json.loads((tmp_path / "profile.json").read_text())["traceEvents"]] == ["run"]
    assert mx.profiler.dumps(reset=True).startswith("run: Count 1")


@pytest.mark.parametrize(
    "call",
    [
        lambda: mx.kv.create("dist_sync"),
        lambda: mx.sym.var("x", stype="csr"),
        lambda: mx.nd.sparse,
        lambda: mx.np,
        lambda: mx.util.use_np(print)(),
        lambda: mx.contrib.amp.amp.init(),
    ],
)
def test_what_is_absent_says_so(call):
    with pytest.raises(tr.TreadleError, match="not implemented"):
        call()


def test_numpy_arrays_are_refused_by_name(module):
    with pytest.raises(tr.TreadleError, match=r"'fc_weight'.*convert with nd\.array"):
        module.set_params({"fc_weight": np.eye(2)}, {})
    with pytest.raises(tr.TreadleError, match=r"'data'.*convert with nd\.array"):
        module.symbol.eval(data=np.eye(2))


@pytest.mark.parametrize("name", ["AdaDelta", "AdaGrad", "Adam", "Ftrl", "NAG", "RMSProp", "SGD", "Signum"])
def test_the_one_plan_of_fit_follows_the_optimizers_own_update(module, name):
    class Stepwise(getattr(mx.optimizer, name)):
        pass

    def retune(event):
        event.locals["self"]._optimizer.wd += 0.1 * (event.nbatch == 1)

    weights = []
    for kind in (Stepwise, Stepwise.__base__):
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.7, base_lr=0.3)
        trained = mx.mod.Module(module.symbol)
        trained.fit(
            mx.io.NDArrayIter(np.arange(16).reshape(8, 2) / 9, np.arange(8) % 2, batch_size=2),
            optimizer=kind(lr_scheduler=schedule, rescale_grad=0.5, clip_gradient=0.2),
            arg_params={"fc_weight": mx.nd.eye(2)},
            batch_end_callback=retune,
            num_epoch=1,
        )
        weights.append(trained.get_params()[0]["fc_weight"].asnumpy())
    np.testing.assert_allclose(*weights, rtol=1e-5)


def test_the_oldest_interface_fits_arrays_and_reloads(module, tmp_path):
    x, y = np.eye(2).repeat(4, axis=0), np.arange(2).repeat(4)
    model = mx.model.FeedForward.create(module.symbol, x, y, num_epoch=3, learning_rate=1, eval_data=(x, y))
    model.save(tmp_path / "net")
    loaded = mx.model.FeedForward.load(tmp_path / "net", 3, numpy_batch_size=3)
    assert loaded.predict(x).argmax(axis=1).tolist() == y.tolist()
    assert loaded.score(mx.io.NDArrayIter(x, y, 4)) == 1


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_checkpoints_parameters_never_lie_beside_another_symbol(name, tmp_path, monkeypatch):
    prefix, rename, seen = tmp_path / "model", os.replace, set()

    def watched(path, target):
        result = rename(path, target)
        if (tmp_path / "model-symbol.json").exists():
            graph, arguments, _ = mx.model.load_checkpoint(prefix, 0)
            seen.add((graph.name, *[(key, x.asscalar()) for key, x in arguments.items()]))
        else:
            assert name == "new" and len(list(tmp_path.glob("*.old"))) == 1
        return result

    mx.model.save_checkpoint(prefix, 0, mx.sym.var("old"), {"old": mx.nd.zeros(1)}, {})
    monkeypatch.setattr(os, "replace", watched)
    mx.model.save_checkpoint(prefix, 0, mx.sym.var(name), {name: mx.nd.ones(1)}, {})
    assert seen == {("old", ("old", 0)), (name, (name, 1))} and len(list(tmp_path.iterdir())) == 2
