import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from tests.compat.mxnet.test_gluon import X, network
from treadle.compat import mxnet as mx
from treadle.compat.mxnet import autograd, gluon, nd
from treadle.compat.mxnet.gluon import nn, rnn


def test_a_hook_inside_a_hybridized_block_sees_every_value_until_it_is_detached():
    net, seen = network(nn.Dense(2), nn.Dense(1)), []
    net(x := nd.array(X))
    before = net[0].register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].asnumpy()))
    with net[0].register_forward_hook(lambda block, inputs, output: seen.append(output.asnumpy())):
        net(x * 2)
    before.detach()
    net(x)
    assert len(seen) == 2
    assert_array_equal(seen[0], X * 2)
    assert_array_equal(seen[1], net[0](x * 2).asnumpy())


def test_a_summary_infers_shapes_and_leaves_no_hook(capsys):
    net = network(nn.Dense(2, "relu"), hybrid=False)
    net.summary(nd.array(X))
    rows = [line.split()[0] for line in capsys.readouterr().out.splitlines()[3:6]]
    assert rows == ["Input", "Activation-1", "Dense-2"]
    assert not net._has_hooked_child()
    net.hybridize()
    with pytest.raises(AssertionError, match="hybridized"):
        net.summary(nd.array(X))


@pytest.mark.filterwarnings("error")
def test_a_block_that_unrolls_a_cell_is_compiled_and_exported(tmp_path):
    class Reader(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = rnn.ZoneoutCell(rnn.GRUCell(2), 0.5)

        def hybrid_forward(self, F, x):
            return self.cell.unroll(2, x, merge_outputs=True)[0]

    net, x = network(Reader(), hybrid=False), nd.array(X).reshape(2, 2, 3)
    wanted = net(x).asnumpy()
    net.hybridize()
    for rows in (2, 1, 2):
        assert_allclose(net(x[:rows]).asnumpy(), wanted[:rows], atol=1e-6)
    net.export(tmp_path / "net")
    twin = nn.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
    assert_allclose(twin(x).asnumpy(), wanted, atol=1e-6)


def test_variational_dropout_keeps_its_mask_for_one_sequence():
    mx.random.seed(0)
    cell = gluon.contrib.rnn.VariationalDropoutCell(rnn.DropoutCell(0), 0.5, 0.5)
    cell.hybridize()
    with autograd.train_mode():
        first, second = (
            cell.unroll(3, nd.ones((1, 3, 64)), merge_outputs=True)[0][0].asnumpy() for _ in range(2)
        )
    assert set(first.flat) == {0, 2} and (first == first[0]).all() and (first != second).any()


def test_a_layer_stops_at_each_sequences_length():
    layer = network(rnn.LSTM(2, bidirectional=True, use_sequence_length=True))[0]
    x = nd.array(X).reshape(2, 2, 3)
    short = layer(x[:1], sequence_length=nd.array([1, 1]))
    assert_allclose(
        layer(x, sequence_length=nd.array([1, 2]))[0, 0].asnumpy(), short[0, 0].asnumpy(), atol=1e-7
    )


def test_pretrained_weights_come_from_the_root_folder(tmp_path, monkeypatch):
    make = gluon.model_zoo.vision.squeezenet1_1
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"models.squeezenet1\.1-33ba0f93\.params.*downloads nothing"):
        make(pretrained=True)
    paths = make()._collect_params_with_prefix()
    saved = {path: nd.full([n or 1 for n in x.shape], 3) for path, x in paths.items()}
    nd.save(tmp_path / "squeezenet1.1-33ba0f93.params", saved)
    assert make(pretrained=True, root=tmp_path).output[0].bias.data()[0] == 3


def test_load_finds_children_that_are_held_under_other_names(tmp_path):
    def made(name):
        (net := nn.Block()).register_child(nn.Dense(2, in_units=3), name)
        net.initialize()
        return net, net._children[name].weight

    (source, weight), (target, loaded) = made("first"), made("second")
    source.save(tmp_path / "net")
    target.load(tmp_path / "net")
    assert_array_equal(loaded.data().asnumpy(), weight.data().asnumpy())
    with pytest.raises(tr.FormatError, match="does not describe this Dense"):
        nn.Dense(1).load(tmp_path / "net")


def test_dtypes_follow_the_input_but_for_batch_norms():
    net = network(nn.Dense(2, in_units=3), nn.BatchNorm(in_channels=2))
    net.infer_type(nd.ones((1, 3), dtype="float16"))
    twin = nn.SymbolBlock(net(data := mx.sym.var("data")), data)
    for block in (net, twin):
        assert [np.dtype(x.dtype).itemsize for x in block.collect_params().values()] == [2, 2, 4, 4, 4, 4]
    twin.cast("float64")
    twin.cast("float16")
    assert [np.dtype(x.dtype).itemsize for x in twin.params.values()] == [2, 2, 4, 4, 4, 4]


def test_blocks_that_would_go_untrained_are_warned_of():
    (net := nn.Block()).layers = [nn.Dense(1)]
    with pytest.warns(UserWarning, match="Block.layers"):
        net.collect_params()


def test_patterns_choose_the_initializers_of_a_network():
    net = nn.Dense(1, in_units=2)
    net.initialize(mx.init.Mixed([".*weight"], [mx.init.Constant(2)]))
    assert net(nd.ones((1, 2))).asscalar() == 4
