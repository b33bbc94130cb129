"""Small programs that run on MXNet and on Treadle alike. Each takes the package and returns arrays.

`python -m tests.compat.mxnet.gluon_programs` with MXNet 1.9.1 records them in gluon_programs.npz.
"""

from functools import partial
from pathlib import Path

import numpy as np

from tests.compat.mxnet import data_programs, training_programs
from tests.compat.mxnet.training_programs import values

RECORDED = Path(__file__).with_suffix(".npz")


def filled(mx, block, *inputs):
    block.initialize()
    block(*inputs)
    for seed, (name, parameter) in enumerate(sorted(block.collect_params().items()), 1):
        value = values(mx, *parameter.shape, seed=seed)
        parameter.set_data(value.abs() if name.endswith("var") else value)
    return block


def layer(source, name, args, options, shape, mx):
    """The names and shapes of the parameters, and a training step's result, gradients and statistics."""
    with (parent := mx.gluon.nn.HybridSequential(prefix="net_")).name_scope():
        parent.add(getattr(getattr(mx.gluon, source), name)(*args, **options))
    x = values(mx, *shape).abs() * 4 if name == "Embedding" else values(mx, *shape)
    filled(mx, parent, x).hybridize()
    x.attach_grad("null" if name == "Embedding" else "write")
    with mx.autograd.record():
        y = parent(x)
    y.backward(values(mx, *y.shape, seed=9))
    parameters = parent.collect_params()
    gradients = [p.grad() for p in parameters.values() if p.grad_req != "null"]
    names = [*parameters.keys(), *parent._collect_params_with_prefix()]
    return [np.array(names, str), y, *gradients, parent(x), *[x.grad] * (name != "Embedding")]


def loss(name, options, mx):
    pred, other, third = (values(mx, 4, 3, seed=seed) for seed in range(3))
    rest = [other, third[:, :1].abs()]
    if name == "SoftmaxCELoss" and options.get("sparse_label", True):
        rest[0] = mx.nd.array([0, 2, 1, 2])
    elif name in ("SigmoidBCELoss", "KLDivLoss"):
        pred, rest[0] = pred.abs(), other.abs()
        rest += [third[:1] + 2] * (name == "SigmoidBCELoss")
    elif name == "TripletLoss":
        rest = [other, third]
    elif name == "CTCLoss":
        pred, rest = values(mx, 2, 4, 3), [mx.nd.array([[0, 1], [1, -1]]), mx.nd.array([4, 3])]
    pred.attach_grad()
    with mx.autograd.record():
        result = getattr(mx.gluon.loss, name)(**options)(pred, *rest)
    result.backward()
    return [result, pred.grad]


def optimizer(name, options, mx):
    weight = mx.gluon.Parameter("weight", shape=(6,), lr_mult=0.5, wd_mult=2)
    weight.initialize()
    weight.set_data(values(mx, 6))
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5)
    common = {"learning_rate": 0.1, "wd": 0.1, "clip_gradient": 0.3, "lr_scheduler": schedule}
    trainer = mx.gluon.Trainer([weight], name, common | options)
    for step in range(5):
        with mx.autograd.record():
            result = weight.data() * values(mx, 6, seed=step + 1)
        result.backward()
        trainer.step(2)
    return [weight.data(), trainer.learning_rate]


def schedules(mx):
    kinds, warm = mx.lr_scheduler, {"base_lr": 1, "warmup_steps": 3, "warmup_begin_lr": 0.1}
    chosen = [
        kinds.FactorScheduler(4, 0.5, 0.2, **warm),
        kinds.MultiFactorScheduler([5, 9], 0.1, warmup_mode="constant", **warm),
        kinds.PolyScheduler(12, pwr=3, final_lr=0.01, **warm),
        kinds.CosineScheduler(12, **warm),
    ]
    return [[schedule(count) for count in range(16)] for schedule in chosen]


def metrics(mx):
    classes = mx.metric.create(["acc", "ce", "loss", mx.metric.TopKAccuracy(2)])
    errors = mx.metric.create(["mae", "mse", "rmse"])
    for rows in (5, 8):
        classes.update([mx.nd.arange(rows) % 4], [values(mx, rows, 4, seed=rows).softmax()])
        errors.update([values(mx, rows)], [values(mx, rows, 1, seed=rows)])
    return [*classes.get(), *errors.get()]


def initializers(mx):
    """A large draw tells the distribution, to one digit."""
    found = []
    for init in (mx.init.Xavier(), mx.init.Xavier("gaussian", "out", 2), mx.init.MSRAPrelu("in"), "uniform"):
        weight = mx.gluon.Parameter("weight", shape=(300, 100, 3), init=init)
        weight.initialize()
        found.append(float(f"{weight.data().asnumpy().std():.0e}"))
    mx.init.Bilinear()(mx.init.InitDesc("up_weight"), kernel := mx.nd.zeros((2, 1, 4, 4)))
    return [found, kernel]


def transforms(mx):
    kinds, image = mx.gluon.data.vision.transforms, values(mx, 6, 9, 3).abs() * 255
    normalized = kinds.Compose([kinds.Cast("uint8"), kinds.ToTensor(), kinds.Normalize((0.1, 0.2, 0.3), 0.5)])
    chosen = [kinds.Resize((5, 4)), kinds.Resize(4, True), kinds.Resize(12, False, 0), normalized]
    return [transform(image) for transform in [*chosen, kinds.CenterCrop((4, 3)), kinds.CenterCrop(8)]]


def images(mx):
    image, kinds = values(mx, 6, 9, 3).abs() * 255, mx.image
    found = [kinds.imresize(image, 5, 4), kinds.resize_short(image, 8), kinds.resize_short(image, 4, 0)]
    for size in ((4, 3), (5, 7), (12, 4), (20, 9)):
        found += kinds.center_crop(image, size)
    return [*found, kinds.color_normalize(image, values(mx, 3), mx.nd.array([1, 2, 4])), image]


def labels_of_other_dtypes(mx):
    errors, entropy = mx.metric.create(["mae", "rmse"]), mx.metric.CrossEntropy()
    errors.update([mx.nd.array([1.5, 2.25])], [mx.nd.array([1, 2], dtype="int32")])
    entropy.update([mx.nd.array([2049])], [(mx.nd.arange(2050) % 2 / 2).reshape(1, -1).astype("float16")])
    return [errors.get()[1], round(float(entropy.get()[1]), 2)]


def batches(mx):
    rows, data = np.arange(14).reshape(7, 2), mx.gluon.data
    loader = data.DataLoader(data.ArrayDataset(rows, mx.nd.arange(7)), 3, last_batch="rollover")
    found = [x for _ in range(2) for batch in loader for x in (*batch, len(loader))]
    for batch in mx.io.NDArrayIter(rows.astype("float32"), np.arange(7, dtype="float32"), 3):
        found += [*batch.data, *batch.label, batch.pad]
    return found


def datasets(mx):
    pairs = mx.gluon.data.SimpleDataset([(n, 10 * n) for n in range(6)])
    odd = pairs.filter(lambda pair: pair[0] % 2).transform_first(abs).transform(lambda a, b: a + b, False)
    sampled = pairs.sample(mx.gluon.data.SequentialSampler(2, 3))
    return [list(odd), list(pairs.take(2)), list(sampled)]


def methods(mx):
    """The same calls on an array, and on a symbol."""

    def chain(x):
        return (-x).reshape((3, 2)).transpose((1, 0)).expand_dims(0).squeeze(0).astype("float64")

    x, graph = values(mx, 2, 3), chain(mx.sym.var("x"))
    layer = mx.sym.FullyConnected(mx.sym.var("x", lr_mult=2), num_hidden=2, name="fc")
    inputs = layer.get_children()
    facts = [layer.name, *inputs.list_outputs(), inputs[0].attr("__lr_mult__")]
    return [chain(x), *graph.eval(x=x), *abs(x), facts]


def accumulation(mx):
    net, x = mx.gluon.nn.Sequential(), values(mx, 2, 3)
    net.add(mx.gluon.nn.Dense(2), mx.gluon.nn.GELU(), mx.gluon.nn.Lambda("tanh"))
    parameters = filled(mx, net, x).collect_params()
    parameters.setattr("grad_req", "add")
    trainer = mx.gluon.Trainer(parameters, "sgd")
    for rate in (0.5, 0.25):
        parameters.zero_grad()
        for row in x:
            with mx.autograd.record():
                y = net(row.reshape(1, 3))
            y.backward()
        trainer.set_learning_rate(rate)
        trainer.step(2)
    return [*net[0].weight.list_data(), *net[0].weight.list_grad()]


def symbols(mx):
    with (net := mx.gluon.nn.HybridSequential(prefix="net_")).name_scope():
        nn = mx.gluon.nn
        net.add(nn.Conv2D(4, 3, activation="relu"), nn.BatchNorm(), nn.MaxPool2D(), nn.Flatten(), nn.Dense(6))
    halves = mx.sym.split(net(mx.sym.var("data")), num_outputs=2, name="halves")
    graph = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(halves[1], num_hidden=2, name="fc"), name="softmax")
    names = graph.list_arguments(), graph.list_auxiliary_states(), graph.get_internals().list_outputs()
    return [*names, repr(graph.infer_shape(data=(5, 3, 8, 8)))]


IMAGE = (2, 4, 5, 6)
LAYERS = [
    ("nn", "Dense", [3, "tanh"], {"flatten": False}, (2, 3, 4)),
    ("nn", "Embedding", [5, 3], {}, (2, 3)),
    ("nn", "Conv1D", [3, 2], {"dilation": 2, "use_bias": False}, (2, 4, 6)),
    ("nn", "Conv2D", [6, (3, 2), 2, 1], {"groups": 2, "activation": "relu"}, IMAGE),
    ("nn", "Conv2DTranspose", [6, 3, 2, 1, 1], {"groups": 2, "in_channels": 4}, IMAGE),
    ("nn", "Conv1DTranspose", [3, 2], {}, (2, 4, 6)),
    ("nn", "MaxPool2D", [2], {"ceil_mode": True}, IMAGE),
    ("nn", "AvgPool2D", [3, 2, 1], {"count_include_pad": False}, IMAGE),
    ("nn", "GlobalAvgPool2D", [], {}, IMAGE),
    ("nn", "BatchNorm", [], {"scale": False, "momentum": 0.7}, IMAGE),
    ("nn", "InstanceNorm", [2], {}, IMAGE),
    ("nn", "LayerNorm", [], {}, (3, 5)),
    ("nn", "GroupNorm", [2], {}, IMAGE),
    ("nn", "ReflectionPad2D", [1], {}, (1, 1, 3, 3)),
    ("nn", "PReLU", [], {}, (3, 5)),
    ("nn", "LeakyReLU", [0.1], {}, (3, 5)),
    ("nn", "ELU", [0.5], {}, (3, 5)),
    ("nn", "Swish", [2], {}, (3, 5)),
    ("rnn", "LSTM", [3, 2], {"bidirectional": True, "layout": "NTC"}, (2, 2, 4)),
    ("rnn", "GRU", [3], {}, (2, 2, 4)),
    ("rnn", "RNN", [3], {"activation": "tanh"}, (2, 2, 4)),
]
LOSSES = [
    *[(name, {"weight": 2}) for name in ("L1Loss", "L2Loss", "HingeLoss", "SquaredHingeLoss", "TripletLoss")],
    *[(name, {}) for name in ("SoftmaxCELoss", "SigmoidBCELoss", "KLDivLoss", "LogisticLoss", "CTCLoss")],
    ("HuberLoss", {"rho": 0.5}),
    ("SoftmaxCELoss", {"sparse_label": False, "from_logits": True}),
    ("SigmoidBCELoss", {"from_sigmoid": True}),
    ("KLDivLoss", {"from_logits": False}),
    ("LogisticLoss", {"label_format": "binary", "batch_axis": 1}),
]
OPTIMIZERS = [
    *[(name, {}) for name in ("sgd", "adam", "adamax", "adagrad", "adadelta", "rmsprop")],
    *[(name, {"momentum": 0.9}) for name in ("sgd", "nag")],
    ("rmsprop", {"centered": True, "clip_weights": 0.4}),
]

SCRIPTS = [schedules, metrics, labels_of_other_dtypes, initializers, transforms, images, batches, datasets]
SCRIPTS += [methods, accumulation, symbols]

PROGRAMS = {program.__name__: program for program in SCRIPTS}
PROGRAMS |= {case[1]: partial(layer, *case) for case in LAYERS}
for program, cases in ((loss, LOSSES), (optimizer, OPTIMIZERS)):
    PROGRAMS |= {"-".join([name, *options]): partial(program, name, options) for name, options in cases}
PROGRAMS |= training_programs.PROGRAMS | data_programs.PROGRAMS


def results(mx, name):
    return [x.asnumpy() if isinstance(x, mx.nd.NDArray) else np.array(x) for x in PROGRAMS[name](mx)]


if __name__ == "__main__":
    import mxnet

    arrays = {f"{name}/{n}": x for name in PROGRAMS for n, x in enumerate(results(mxnet, name))}
    np.savez_compressed(RECORDED, **arrays)
