"""Cells, the zoo, optimizers and metrics, as programs that run on MXNet and on Treadle alike.

`python -m tests.compat.mxnet.gluon_programs` records them with the others.
"""

import contextlib
import io
import zlib
from functools import partial

import numpy as np


def values(mx, *shape, seed=0):
    return mx.nd.array(np.random.RandomState(seed).uniform(-1, 1, shape))


def fill(mx, block, scale=lambda shape: 1):
    for seed, (name, parameter) in enumerate(sorted(block.collect_params().items()), 1):
        value = values(mx, *parameter.shape, seed=seed) * scale(parameter.shape)
        parameter.set_data(value.abs() + 0.5 if name.endswith(("var", "gamma")) else value)


def stack(rnn, kind, *cells):
    whole = getattr(rnn, kind)()
    for cell in cells:
        whole.add(cell)
    return whole


CELLS = {
    "rnn": lambda rnn, _: rnn.RNNCell(3, "relu"),
    "lstm": lambda rnn, _: rnn.LSTMCell(3, activation="softsign", recurrent_activation="relu"),
    "gru": lambda rnn, _: rnn.GRUCell(3),
    "projected": lambda _, extra: extra.LSTMPCell(3, 2),
    "residual": lambda rnn, _: rnn.ResidualCell(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.LSTMCell(2))),
    "stack": lambda rnn, extra: stack(
        rnn,
        "HybridSequentialRNNCell",
        rnn.ZoneoutCell(rnn.RNNCell(3), 0.5, 0.5),
        rnn.DropoutCell(0.5),
        extra.VariationalDropoutCell(rnn.GRUCell(2), 0.5, 0.5, 0.5),
    ),
    "plain-stack": lambda rnn, _: stack(rnn, "SequentialRNNCell", rnn.LSTMCell(2), rnn.RNNCell(2)),
}


def cell(name, mx):
    with mx.gluon.nn.Block("net_").name_scope():
        made = CELLS[name](mx.gluon.rnn, mx.gluon.contrib.rnn)
    x = values(mx, 3, 3, 4)
    made.initialize()
    found = [type(made.unroll(3, x)[0]).__name__, repr(made).split(), sorted(made.collect_params())]
    fill(mx, made)
    x.attach_grad()
    with mx.autograd.record(train_mode=False):
        y, states = made.unroll(3, x, layout="TNC", merge_outputs=True, valid_length=mx.nd.array([3, 1, 2]))
    y.backward(train_mode=False)
    made.hybridize()
    steps = made.unroll(3, x, merge_outputs=False)[0]
    return [*found, sorted(made._collect_params_with_prefix()), y, *states, x.grad, *steps]


def convolutional_cells(mx):
    found = []
    for kind, shape in (("1DRNN", (2, 5)), ("2DLSTM", (2, 4, 5)), ("1DGRU", (2, 5))):
        made = getattr(mx.gluon.contrib.rnn, f"Conv{kind}Cell")(shape, 3, 2, 3, h2h_dilate=2, prefix="cell_")
        made.initialize()
        fill(mx, made)
        found += made.unroll(2, values(mx, 2, 2, *shape), merge_outputs=True)[1]
    return found


def recurrent_layers(mx):
    x, found = values(mx, 3, 2, 4), []
    for options in ({"projection_size": 2}, {"bidirectional": True}):
        layer = mx.gluon.rnn.LSTM(3, 2, prefix="layer_", **options)
        layer.initialize()
        layer(x)
        fill(mx, layer)
        y, states = layer(x, layer.begin_state(2, mx.nd.ones))
        found += [repr(layer), [*layer._collect_params_with_prefix()], y, *states]
    return [*found, layer._unfuse().unroll(3, x, layout="TNC", merge_outputs=True)[0]]


def further_layers(mx):
    extra, nn = mx.gluon.contrib.nn, mx.gluon.nn
    found = [
        extra.PixelShuffle1D(3)(values(mx, 1, 6, 2)),
        extra.PixelShuffle2D((2, 3))(values(mx, 1, 12, 2, 2)),
    ]
    found += [extra.PixelShuffle3D((2, 3, 1))(values(mx, 1, 12, 2, 1, 3))]
    net = nn.Sequential()  # the pair is one argument of the next block
    net.add(nn.Lambda(lambda x: [x, x + 1]), nn.Lambda(sum), nn.MaxPool2D(2, 1, 0, "NHWC", True))
    sampler = mx.gluon.contrib.data.IntervalSampler(7, 3)
    shards = [list(mx.gluon.data.SimpleDataset(range(7)).shard(3, n)) for n in range(3)]
    return [*found, net(values(mx, 1, 3, 3, 2)), list(sampler), *shards]


def summary(mx):
    nn = mx.gluon.nn
    with (net := nn.HybridSequential(prefix="net_")).name_scope():
        net.add(nn.Embedding(5, 4), mx.gluon.rnn.GRU(4), nn.Conv1D(2, 3, 1, 1, groups=2, use_bias=False))
        net.add(
            nn.BatchNorm(),
            nn.AvgPool1D(1),
            nn.LeakyReLU(0.1),
            nn.Dense(5, "relu", False, False, params=net[0].params),
        )
        net.add(nn.GlobalMaxPool1D(), nn.Flatten())
    net.initialize()
    net(x := mx.nd.ones((3, 2)))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        net.summary(x)
    return [printed.getvalue(), repr(net)]


def further_losses(mx):
    kinds, (a, b) = mx.gluon.loss, (values(mx, 4, 3, seed=seed) for seed in range(2))
    a.attach_grad()
    with mx.autograd.record():
        found = [
            kinds.PoissonNLLLoss(2)(a, b.abs()),
            kinds.CosineEmbeddingLoss(margin=-0.2)(a, b, mx.nd.array([1, -1, -1, 1])),
            kinds.SDMLLoss()(a, b),
        ]
    mx.autograd.backward(found)
    return [*found, a.grad, kinds.PoissonNLLLoss(from_logits=False, compute_full=True)(a.abs(), b.abs() * 4)]


def several_contexts(mx):
    contexts, net = [mx.cpu(0), mx.cpu(1)], mx.gluon.nn.Dense(2, in_units=3, prefix="net_")
    net.initialize(ctx=contexts)
    net.hybridize()
    fill(mx, net)
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}, update_on_kvstore=False)
    for seed in range(3):
        with mx.autograd.record():
            losses = [
                net(x).square() for x in mx.gluon.utils.split_and_load(values(mx, 4, 3, seed=seed), contexts)
            ]
        mx.autograd.backward(losses)
        trainer.step(4)
    return [*net.weight.list_data(), *net.weight.list_grad(), str(losses[1].context)]


def zoo(name, mx):
    """A checksum of the parameters' names and paths, of every value's name and shape, and of the layers."""
    net = mx.gluon.model_zoo.vision.get_model(name, prefix="net_")
    graph, side = net(mx.sym.var("data")), 299 if name == "inceptionv3" else 224
    internals = graph.get_internals()
    shapes = zip(internals.list_outputs(), map(tuple, internals.infer_shape(data=(1, 3, side, side))[1]))  # noqa: B905
    facts = [
        *net.collect_params(),
        *net._collect_params_with_prefix(),
        *sorted(shapes),
        "".join(repr(net).split()),
    ]
    return [zlib.crc32(repr(facts).encode())]


def zoo_outputs(mx):
    vision, found = mx.gluon.model_zoo.vision, []
    for net in (
        vision.ResNetV1(vision.BottleneckV1, [1, 2], [4, 8, 16], 3, prefix="net_"),
        vision.ResNetV2(vision.BasicBlockV2, [2, 1], [4, 4, 8], 3, thumbnail=True, prefix="net_"),
    ):
        net.initialize()
        net.hybridize()
        net(x := values(mx, 2, 3, 16, 16))
        fill(mx, net, lambda shape: np.prod(shape[1:]) ** -0.5)
        found.append(net(x))
    return found


OPTIMIZERS = [
    *[(name, {}) for name in ("ftml", "ftrl", "nadam", "lamb", "signum", "dcasgd", "test", "ccsgd")],
    ("signum", {"momentum": 0}),
    ("signum", {"wd_lh": 0.1}),
    ("lamb", {"upper_bound": 0.5, "bias_correction": False}),
    ("lars", {"momentum": 0.9, "eta": 0.1}),
    ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "warmup_epochs": 1, "updates_per_epoch": 4}),
    ("lbsgd", {"warmup_strategy": "lars"}),
    ("groupadagrad", {"wd": 0}),
    *[(name, {"multi_precision": True, "momentum": 0.5}) for name in ("sgd", "nag")],
    ("adam", {"multi_precision": True}),
]


def updater(name, options, mx):
    """A weight that decays, and a bias that does not. Each has a factor on its rate."""
    common = {"learning_rate": 0.1, "wd": 0.1, "clip_gradient": 0.4, "rescale_grad": 0.5}
    optimizer = mx.optimizer.create(
        name, param_idx2name={0: "fc_weight", 1: "fc_bias"}, **{**common, **options}
    )
    optimizer.set_lr_mult({"fc_bias": 2, 0: 0.5})
    update, dtype = (
        mx.optimizer.get_updater(optimizer),
        "float16" if "multi_precision" in options else "float32",
    )
    weights = [values(mx, 2, 3, seed=seed).astype(dtype) for seed in (8, 9)]
    for step in range(5):
        for index, weight in enumerate(weights):
            update(index, values(mx, 2, 3, seed=step + index).astype(dtype), weight)
    return weights + ([] if name == "lbsgd" else flat(update.states[0]))


def flat(state):
    return (
        [x for part in state for x in flat(part)]
        if isinstance(state, tuple)
        else [state][: state is not None]
    )


def update_operators(mx):
    found, common = [], {"lr": 0.1, "wd": 0.1, "rescale_grad": 2}
    for name, count, options in [
        ("signsgd_update", 0, {}),
        ("signum_update", 1, {"momentum": 0.5, "wd_lh": 0.1}),
        ("nag_mom_update", 1, {"momentum": 0.5}),
        ("rmsprop_update", 1, {"clip_weights": 0.3}),
        ("rmspropalex_update", 3, {"clip_gradient": 0.5}),
        ("ftrl_update", 2, {}),
        ("ftml_update", 3, {"t": 2, "clip_grad": 0.5}),
        ("mp_sgd_mom_update", 2, {"momentum": 0.5}),
    ]:
        weight, gradient = (
            values(mx, 4, seed=n).astype("float16" if "mp" in name[:2] else "float32") for n in (1, 2)
        )
        states = [values(mx, 4, seed=n).abs() / (n + 1) ** 2 for n in range(count)]
        getattr(mx.nd, name)(weight, gradient, *states, out=weight, **common, **options)
        found += [weight, *states]
    weight, gradient, *states = (values(mx, 4, seed=n).abs() for n in range(4))
    move = mx.nd.lamb_update_phase1(weight, gradient, *states, t=2, wd=0.1)
    found += [
        mx.nd.lamb_update_phase2(weight, move, weight.norm(), move.norm(), lr=0.1, lower_bound=2),
        *states,
    ]
    mx.nd.reset_arrays(weight, num_arrays=1)
    return [*found, mx.nd.multi_sum_sq(weight, move, num_arrays=2)]


def further_metrics(mx):
    kinds = mx.metric
    pooled = [kind(average=average) for kind in (kinds.F1, kinds.MCC) for average in ("macro", "micro")]
    classes = kinds.create([*pooled, "pcc", "nll_loss", kinds.Perplexity(0), kinds.Accuracy().get_config()])
    reals = kinds.create(["pearsonr", kinds.PearsonCorrelation(average="micro"), kinds.np(np.dot, "dot")])
    chosen = kinds.MSE(output_names=["b"], label_names=["c"])
    for rows in (7, 12, 9):
        classes.reset_local() if rows == 12 else None
        a, b = values(mx, rows), values(mx, rows, 2, seed=rows)
        classes.update([a > 0], [b.softmax()])
        reals.update([a + 100], [b[:, 0]])
        chosen.update_dict({"a": a, "c": a * 2}, {"a": a, "b": b})
    return [*classes.get(), *classes.get_global(), *reals.get(), *chosen.get()]


def further_initializers(mx):
    kinds, found = mx.init, []
    fused = kinds.FusedRNN(kinds.Constant(3), 2, 2, "lstm", True, 5)
    mixed = kinds.Mixed(["a", ".*"], [kinds.Load({"arg:a_bias": mx.nd.arange(8)}), kinds.Constant(2)])
    for init, name, size in [
        (kinds.One(), kinds.InitDesc("x", {"__init__": fused.dumps() and kinds.LSTMBias(2).dumps()}), 8),
        (fused, kinds.InitDesc("rnn_weight"), 2 * 8 * (3 + 2 + 2) + 2 * 8 * (4 + 2 + 2)),
        *[(mixed, name, 8) for name in ("a_bias", "b_weight", "b_gamma")],
        (kinds.One(), "stn_loc_bias", 6),
    ]:
        init(name, array := mx.nd.zeros(size))
        found.append(array)
    kinds.Orthogonal(2)(kinds.InitDesc("weight"), array := mx.nd.zeros((2, 3, 2)))
    return [*found, mx.nd.dot(array.flatten(), array.flatten().T)]


ZOO = ["alexnet", "vgg11_bn", "resnet18_v1", "resnet50_v2", "squeezenet1.0", "squeezenet1.1", "mobilenet0.75"]
ZOO += ["mobilenetv2_0.25", "densenet121", "inceptionv3"]

SCRIPTS = [convolutional_cells, recurrent_layers, further_layers, summary, further_losses, several_contexts]
SCRIPTS += [zoo_outputs, update_operators, further_metrics, further_initializers]
PROGRAMS = {program.__name__: program for program in SCRIPTS}
PROGRAMS |= {f"cell-{name}": partial(cell, name) for name in CELLS}
PROGRAMS |= {f"zoo-{name}": partial(zoo, name) for name in ZOO}
PROGRAMS |= {"-".join(["updater", name, *given]): partial(updater, name, given) for name, given in OPTIMIZERS}
