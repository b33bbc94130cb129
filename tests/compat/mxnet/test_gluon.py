import copy
import gzip
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from tests.tensor.retraces import traces
from treadle.compat import mxnet as mx
from treadle.compat.mxnet import autograd, gluon, nd
from treadle.compat.mxnet.gluon import nn

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def network(*layers, hybrid=True):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize()
    net.hybridize(hybrid)
    return net


def step(net, trainer):
    with autograd.record():
        loss = net(nd.array(X)).square()
    loss.backward()
    trainer.step(4)


class Projection(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(2, 0), allow_deferred_init=True)
        self.offset = self.params.get_constant("offset", [[1, 2]])

    def hybrid_forward(self, F, x, weight, offset):
        return F.broadcast_add(F.FullyConnected(x, weight, num_hidden=2, no_bias=True), offset) * 2


def test_a_block_of_ones_own_infers_its_shapes_and_is_traced_once():
    net = network(block := Projection())
    with pytest.raises(gluon.DeferredInitializationError, match="first input"):
        block.weight.data()
    net(nd.array(X))
    net(nd.array(X))
    traced = traces(net._compiled)
    block.weight.set_data(nd.ones((2, 3)))
    assert_allclose(net(nd.array(X)).asnumpy(), (X.sum(1, keepdims=True) + np.array([1, 2])) * 2, rtol=1e-5)
    assert traces(net._compiled) == traced == 1


def test_a_hybridized_block_follows_the_mode_and_later_changes():
    net = network(nn.Dropout(0.5))
    ones = nd.ones((8, 8))
    with autograd.record():
        first, second = net(ones).asnumpy(), net(ones).asnumpy()
    assert set(first.flat) == {0, 2}
    assert (first != second).any()
    assert_array_equal(net(ones).asnumpy(), 1)
    net.add(nn.HybridLambda(lambda F, x: x + 1))
    assert_array_equal(net(ones).asnumpy(), 2)


def test_parameters_can_be_frozen_cast_and_initialized_again_after_tracing():
    net = network(nn.Dense(2), nn.Dense(2))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    step(net, trainer)
    net[0].collect_params().setattr("grad_req", "null")
    before = [block.weight.data().asnumpy() for block in net]
    step(net, trainer)
    assert [(x.weight.data().asnumpy() == old).all() for x, old in zip(net, before, strict=True)] == [1, 0]
    net.initialize(mx.init.One(), force_reinit=True)
    net[1].bias.set_data([0, 0])
    net.cast("float64")
    got = net(nd.ones((1, 3), dtype="float64"))
    assert_array_equal(got.asnumpy(), np.full((1, 2), 6.0), strict=True)
    assert net[1].weight.grad().dtype == np.float64


@pytest.mark.parametrize("by_initializing", [False, True])
def test_a_hybridized_block_follows_a_parameter_to_another_context(by_initializing):
    net = network(nn.Dense(1, use_bias=False))
    net(nd.array(X))
    if by_initializing:
        net.initialize(ctx=mx.cpu(1), force_reinit=True)
    else:
        net.collect_params().reset_ctx(mx.cpu(1))
    net[0].weight._load_init(nd.ones((1, 3)), mx.cpu(1))
    assert net[0].weight.data().context == mx.cpu(1)
    assert_allclose(net(nd.array(X, mx.cpu(1))).asnumpy(), X.sum(1, keepdims=True), rtol=1e-5)


def test_transforms_fills_and_draws_are_exported(tmp_path):
    def shifted(F, x):
        return F.broadcast_add(x, F.full((1,), 3) + F.random.uniform(2, 2, shape=(1,)))

    kinds, image = gluon.data.vision.transforms, nd.full((2, 1, 3), 255, dtype="uint8")
    net = network(kinds.ToTensor(), kinds.Normalize((0, 1, 2), 0.5), nn.HybridLambda(shifted))
    assert net(image)[:, 0, 0].asnumpy().tolist() == [7, 5, 3]
    net.export(tmp_path / "net", remove_amp_cast=False)
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data")
    assert_array_equal(imported(image).asnumpy(), net(image).asnumpy())


def test_a_deep_copy_has_its_own_parameters():
    net = network(nn.Dense(2))
    before = net(nd.array(X)).asnumpy()
    twin = copy.deepcopy(net)
    step(twin, gluon.Trainer(twin.collect_params(), "sgd", {"learning_rate": 1}))
    assert_array_equal(net(nd.array(X)).asnumpy(), before)
    assert (twin(nd.array(X)).asnumpy() != before).all()


def test_shared_parameters_are_one_and_sum_their_gradients():
    first = nn.Dense(1, use_bias=False, weight_initializer=mx.init.Constant(3))
    net = network(first, nn.Dense(1, use_bias=False, params=first.params))
    with autograd.record():
        y = net(nd.ones((1, 1)))
    y.backward()
    assert list(net.collect_params()) == [first.weight.name]
    assert first.weight.grad().asscalar() == 6


def test_recurrent_states_carry_over_between_calls():
    layer = gluon.rnn.LSTM(2)
    layer.initialize(mx.init.Normal(1))
    layer.hybridize()
    x, states, parts = nd.array(X).reshape(2, 2, 3), layer.begin_state(2), []
    for time in range(2):
        y, states = layer(x[time : time + 1], states)
        parts.append(y.asnumpy())
    assert_allclose(np.concatenate(parts), layer(x).asnumpy(), atol=1e-6)


def test_an_export_runs_and_trains_as_a_symbol_block(tmp_path):
    net = network(nn.Dense(4, activation="relu"), nn.BatchNorm(), Projection())
    net(nd.array(X))
    net.export(tmp_path / "net", 3)
    twin = nn.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data"], tmp_path / "net-0003.params")
    twin.collect_params(".*offset").setattr("grad_req", "null")
    for block in (net, twin):
        step(block, gluon.Trainer(block.collect_params(), "sgd"))
    for name, parameter in net.collect_params().items():
        assert_allclose(twin.params[name].data().asnumpy(), parameter.data().asnumpy(), atol=1e-6)


@pytest.mark.parametrize("save", [nn.Block.save_parameters, nn.Block.save_params])
def test_a_file_that_does_not_fit_changes_no_parameter(tmp_path, save):
    def made(units):
        with (net := nn.Sequential()).name_scope():
            net.add(nn.Dense(2, in_units=3), nn.Dense(units, in_units=2))
        net.initialize()
        return net

    source, fitting, wider = made(1), made(1), made(5)
    save(source, path := tmp_path / "net.params")
    before = wider[0].weight.data().asnumpy()
    with pytest.raises(ValueError, match=r"\(5, 2\).*\(1, 2\)"):
        wider.load_parameters(path)
    assert_array_equal(wider[0].weight.data().asnumpy(), before)
    with pytest.raises(ValueError, match="ignore_extra"):
        fitting[:1].load_parameters(path)
    fitting.load_parameters(path)
    assert_array_equal(fitting(nd.array(X)).asnumpy(), source(nd.array(X)).asnumpy())


def test_training_resumes_from_saved_states(tmp_path):
    net, twin = network(nn.Dense(2)), network(nn.Dense(2))
    trainer, resumed = (
        gluon.Trainer(x.collect_params(), "adam", {"learning_rate": 0.1}) for x in (net, twin)
    )
    step(net, trainer)
    net.save_parameters(tmp_path / "net.params")
    trainer.save_states(tmp_path / "net.states")
    twin.load_parameters(tmp_path / "net.params")
    resumed.load_states(tmp_path / "net.states")
    step(net, trainer)
    step(twin, resumed)
    assert_array_equal(twin[0].weight.data().asnumpy(), net[0].weight.data().asnumpy())
    with pytest.raises(ValueError, match="not the state of SGD"):
        gluon.Trainer(net.collect_params(), "sgd").load_states(tmp_path / "net.states")


def test_a_stale_gradient_stops_the_step():
    net = network(nn.Dense(2))
    step(net, trainer := gluon.Trainer(net.collect_params(), "sgd"))
    before = net[0].weight.data().asnumpy()
    with pytest.raises(tr.TreadleError, match="ignore_stale_grad"):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    assert_array_equal(net[0].weight.data().asnumpy(), before)


def test_multi_precision_keeps_steps_that_float16_would_lose():
    weight = gluon.Parameter("weight", shape=1, dtype="float16", init="ones")
    weight.initialize()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 2**-13, "multi_precision": True})
    for _ in range(8):
        with autograd.record():
            y = weight.data() * 1
        y.backward()
        trainer.step(1)
    assert weight.data().asscalar() == 1 - 2**-10


def test_an_optimizer_of_ones_own_is_found_by_name():
    @mx.optimizer.register
    class Halving(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            weight[:] = weight / 2

    net = network(nn.Dense(1, weight_initializer="ones"))
    step(net, gluon.Trainer(net.collect_params(), "halving"))
    assert_array_equal(net[0].weight.data().asnumpy(), 0.5)


def test_gradients_are_clipped_by_their_joint_norm():
    arrays = gluon.utils.split_and_load([3, 0, 4], [mx.cpu(), mx.cpu()], even_split=False)
    assert gluon.utils.clip_global_norm(arrays, 1) == 5
    assert_allclose(nd.concatenate(arrays).asnumpy(), [0.6, 0, 0.8], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: nn.Conv2D(1, 1, layout="CHWN"), "CHWN"),
        (lambda: nn.Conv2D(1, (1, 2, 3)), "kernel_size"),
        (lambda: nn.Embedding(2, 2, sparse_grad=True), "sparse_grad"),
        (lambda: nn.Dense(1).hybridize(backend="MKLDNN"), "backend"),
        (lambda: nn.Dense(1)(nd.array(X)), "has not been initialized"),
        (lambda: network(nn.Dense(1))(X), "nd.array"),
        (lambda: network(nn.Conv2D(1, 1))(nd.ones(3)), r"shape \(3,\)"),
        (lambda: gluon.Trainer([], "lion"), "lion"),
        (lambda: gluon.Trainer([], "adam", {"momentum": 0.9}), "momentum"),
        (lambda: gluon.Trainer([], "sgd", kvstore="dist_sync"), "dist_sync"),
        (lambda: gluon.data.DataLoader([1]), "batch_size"),
        (lambda: list(gluon.data.DataLoader([[1], [1, 2]], 2)), "batchify_fn"),
        (lambda: gluon.data.ArrayDataset([1], [1, 2]), r"\[1, 2\]"),
    ],
)
def test_errors_name_the_cause(call, named):
    with pytest.raises(tr.TreadleError, match=named):
        call()


def write_idx(path, array):
    data = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def test_mnist_files_that_are_absent_or_cut_off_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="downloads nothing"):
        gluon.data.vision.MNIST(tmp_path)
    for name in ("train-images-idx3-ubyte", "train-images-idx3-ubyte.gz"):
        write_idx(path := tmp_path / name, np.zeros((2, 4, 4), np.uint8))
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(tr.TreadleError, match=f"{name} is"):
            gluon.data.vision.MNIST(tmp_path)


def test_the_example_learns_untouched(tmp_path):
    labels = np.random.default_rng(0).integers(0, 4, 500, np.uint8)
    images = np.repeat(np.eye(4, dtype=np.uint8)[labels, :, None] * 255, 4, axis=2)
    for part in ("train", "t10k"):
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte", labels)
    script = Path(__file__).parents[3] / "examples/mxnet_gluon.py"
    command = [sys.executable, "-m", "treadle.compat", script, tmp_path, "--epochs=20"]
    assert subprocess.check_output(command, text=True).endswith("test accuracy 100.00%\n")


def test_a_network_prints_its_layers_and_parameters():
    net = network(nn.Conv1D(2, 1), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(4, "relu", in_units=6))
    lines = repr(net).splitlines()
    assert [line.partition("(axis")[0] for line in lines] == [
        "HybridSequential(",
        "  (0): Conv1D(None -> 2, kernel_size=(1,), stride=(1,))",
        "  (1): BatchNorm",
        "  (2): Dropout(p = 0.5, axes=())",
        "  (3): Dense(6 -> 4, Activation(relu))",
        ")",
    ]
    assert "weight (shape=(4, 6), dtype=float32)" in repr(net.collect_params())


def test_a_hybrid_block_serves_many_sizes_from_a_few_traces():
    class Head(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            larger = F.slice_like(F.UpSampling(x, scale=2, sample_type="nearest"), x, axes=(2, 3))
            rows = F.add_n(larger, x).reshape((x.shape[0], 0, -1))
            return rows.sum(axis=2) / x.shape[2]

    layers = nn.Conv2D(4, 3, in_channels=3), nn.BatchNorm(in_channels=4), nn.MaxPool2D(ceil_mode=True), Head()
    hybrid, plans = network(*layers, nn.Dense(2, in_units=4)), 0
    plain = copy.deepcopy(hybrid)
    plain.hybridize(False)
    for batch, height, width in np.random.default_rng(0).integers([2, 8, 8], [6, 30, 30], (20, 3)):
        x = nd.array(np.random.default_rng(height).normal(size=(batch, 3, height, width)))
        before = tr.stats().plans_built
        got = hybrid(x).asnumpy()
        plans += tr.stats().plans_built - before
        assert_allclose(got, plain(x).asnumpy(), atol=1e-5)
    assert plans <= 6
