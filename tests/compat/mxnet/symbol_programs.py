"""Programs of symbols that run on MXNet and on Treadle alike. Each takes the package and returns arrays.

Running this file with MXNet 1.9.1 records their results in symbol_programs.npz.
"""

import json
import random
import zlib
from functools import partial
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_suffix(".npz")
SAVED_FLOW = Path(__file__).parent / "recorded/control_flow-symbol.json"


def values(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype(np.float32)


def by_name(mx):
    class ByName(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = values(name, *array.shape) / 2

    return ByName()


def both_passes(mx, graph, grad_req="write", **shapes):
    """Twice, since the second run is the one with a plan."""
    executor = graph.simple_bind(mx.cpu(), grad_req, **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = values(name, *array.shape)
    for _ in range(2):
        outputs = executor.forward(is_train=True)
        executor.backward([mx.nd.array(values("seed", *x.shape)) for x in outputs])
    gradients = [executor.grad_dict[name] for name in sorted(executor.grad_dict)]
    return [*outputs, *[x for x in gradients if x is not None], *executor.aux_arrays]


def convolutional(mx):
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = mx.sym.LeakyReLU(mx.sym.BatchNorm(net, fix_gamma=False, name="norm"), name="act")
    net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), pool_type="avg")
    with mx.AttrScope(lr_mult="0.5", wd_mult="3"):
        net = mx.sym.FullyConnected(net, num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def images(mx):
    return mx.io.NDArrayIter(values("images", 10, 2, 6, 6), np.arange(10) % 3, batch_size=4)


def weights(module):
    return [part[name] for part in module.get_params() for name in sorted(part)]


def names(mx):
    a, b = mx.sym.var("a", lr_mult=2, shape=(0, 2)), mx.sym.var("b")
    with mx.name.Prefix("p_"):
        made = [
            a + b,
            1 - a,
            a / 2,
            2**a,
            a > b,
            a >= 1,
            -a,
            mx.sym.maximum(a, 1),
            mx.sym.dot(),
            mx.sym.zeros(2),
        ]
        made += [
            mx.sym.RNN(a, mode="lstm", state_size=3, num_layers=1),
            mx.sym.CTCLoss(a, use_label_lengths=True),
        ]
        made += [
            mx.sym.UpSampling(a, scale=2, sample_type="bilinear", num_filter=2),
            convolutional(mx),
            mx.sym.LeakyReLU(a, act_type="prelu"),
        ]
    graph = mx.sym.Group(made)
    return (
        graph.list_arguments(),
        graph.list_outputs(),
        graph.list_auxiliary_states(),
        str(sorted(a.list_attr().items())),
    )


def inference(mx):
    data, state = mx.sym.var("data"), mx.sym.var("state", shape=(0, 7))
    joined = mx.sym.concat(mx.sym.FullyConnected(state, num_hidden=4), mx.sym.zeros((0, 2))) + data
    half = mx.sym.BatchNorm(mx.sym.FullyConnected(data.astype("float16"), num_hidden=2))
    found = [
        joined.infer_shape(data=(5, 6)),
        joined.infer_shape_partial(),
        half.infer_shape_partial(data=(0, 3)),
    ]
    return [*map(str, found), str(half.infer_type(data="float64")), str(half.infer_type_partial())]


def executors(mx):
    a, b = mx.sym.var("a"), mx.sym.var("b")
    graph = mx.sym.Group([mx.sym.BatchNorm(a * b, name="norm"), mx.sym.tanh(a)])
    return both_passes(mx, graph, {"a": "add", "b": "write", "norm_beta": "add"}, a=(4, 3))


def fitting(optimizer, options, mx):
    module, log = mx.mod.Module(convolutional(mx), fixed_param_names=["norm_beta"]), []
    options = dict(options, wd=0.1, lr_scheduler=mx.lr_scheduler.FactorScheduler(2, 0.5))
    module.fit(
        images(mx),
        eval_metric="ce",
        optimizer=optimizer,
        optimizer_params=options,
        initializer=by_name(mx),
        batch_end_callback=lambda x: log.append((x.epoch, x.nbatch, x.eval_metric.get()[1])),
        num_epoch=2,
    )
    return [*weights(module), log, module.predict(images(mx)), module.score(images(mx), "acc")[0][1]]


def chained(mx):
    first = mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="first"))
    last = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="last"), name="softmax"
    )
    module = mx.mod.SequentialModule().add(mx.mod.Module(first, label_names=None))
    module.add(mx.mod.Module(last), take_labels=True, auto_wiring=True)
    module.fit(images(mx), initializer=by_name(mx), optimizer_params={"learning_rate": 0.5}, num_epoch=1)
    return weights(module)


def bucketing(mx):
    random.seed(0)
    np.random.seed(0)
    sentences = [[1 + (start + 2 * n) % 5 for n in range(2 + start % 4)] for start in range(12)]
    batches, cell = mx.rnn.BucketSentenceIter(sentences, 3, [3, 5], 0), mx.rnn.LSTMCell(4)

    def sym_gen(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=6, output_dim=3)
        outputs = cell.unroll(length, words, merge_outputs=True)[0].reshape((-1, 4))
        label = mx.sym.var("softmax_label").reshape((-1,))
        return (
            mx.sym.SoftmaxOutput(mx.sym.FullyConnected(outputs, num_hidden=6), label),
            ["data"],
            ["softmax_label"],
        )

    module, metric = mx.mod.BucketingModule(sym_gen, batches.default_bucket_key), mx.metric.Perplexity(0)
    module.fit(
        batches, eval_metric=metric, initializer=by_name(mx), optimizer_params={"momentum": 0.9}, num_epoch=2
    )
    return [*weights(module), metric.get()[1]]


def stack(mx, *cells):
    made = mx.rnn.SequentialRNNCell()
    for cell in cells:
        made.add(cell)
    return made


CELLS = {
    "stack": lambda mx, rnn: stack(mx, rnn.GRUCell(3), rnn.DropoutCell(0), rnn.ResidualCell(rnn.RNNCell(3))),
    "both_ways": lambda mx, rnn: rnn.BidirectionalCell(rnn.LSTMCell(3, "l_"), rnn.RNNCell(2, "softrelu")),
    "fused": lambda mx, rnn: rnn.FusedRNNCell(3, 2, "gru", bidirectional=True, get_next_state=True),
}


def unrolling(kind, mx):
    cell = CELLS[kind](mx, mx.rnn)
    outputs, states = cell.unroll(3, mx.sym.var("data"), merge_outputs=kind != "both_ways")
    parts = [x for part in (outputs, *states) for x in part]
    graph = mx.sym.Group([x * 1 for x in parts])
    shapes = zip(graph.list_arguments(), graph.infer_shape(data=(2, 3, 4))[0])  # noqa: B905
    unpacked = cell.unpack_weights({name: mx.nd.array(values(name, *shape)) for name, shape in shapes})
    packed = cell.pack_weights(unpacked)
    arrays = [part[name] for part in (unpacked, packed) for name in sorted(part)]
    return [sorted(unpacked), *arrays, *both_passes(mx, graph, data=(2, 3, 4))]


def flows(F, x, state, weight):
    def step(row, states):
        following = F.tanh(row * weight + states[0])
        return following * 2, [following]

    rows, (last,) = F.contrib.foreach(step, x, [state])
    turns, (_, halved) = F.contrib.while_loop(
        lambda count, y: count < 2, lambda count, y: (y * weight, [count + 1, y / 2]), [F.zeros(1), last], 4
    )
    negative = -F.abs(weight)
    chosen = F.contrib.cond(F.sum(negative) > 0, lambda: F.sqrt(negative), lambda: negative * halved)
    return [rows, F.slice_axis(turns, axis=0, begin=0, end=2), chosen]


def flow_graph(mx):
    return mx.sym.Group(flows(mx.sym, *map(mx.sym.var, "012")))


def recorded(mx, function, *shapes, hybrid=False, constants=0):
    class Block(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return function(F, *inputs)

    inputs, block = [mx.nd.array(values(str(n), *shape)) for n, shape in enumerate(shapes)], Block()
    block.hybridize(hybrid)
    variables = inputs[: len(inputs) - constants]
    for x in variables:
        x.attach_grad()
    with mx.autograd.record():
        outputs = block(*inputs)
    mx.autograd.backward(outputs, [mx.nd.array(values("seed", *x.shape)) for x in outputs])
    return [*outputs, *[x.grad for x in variables]]


def array_flow(mx, hybrid=False):
    return recorded(mx, flows, (3, 2), (2,), (2,), hybrid=hybrid)


def custom(mx):
    class Scale(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.factor = in_data[1].asnumpy() + 1
            self.assign(out_data[0], req[0], in_data[0].asnumpy() * self.factor)
            self.assign(out_data[1], req[1], in_data[0].sum() * is_train)
            aux[0][:] += 1

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * mx.nd.array(self.factor) + out_grad[1])
            self.assign(in_grad[1], req[1], out_data[0].sum(axis=0))

    @mx.operator.register("scale")
    class ScaleProp(mx.operator.CustomOpProp):
        def __init__(self, width):
            super().__init__()
            self.width = int(width)

        def list_arguments(self):
            return ["data", "weight"]

        def list_outputs(self):
            return ["scaled", "total"]

        def list_auxiliary_states(self):
            return ["calls"]

        def infer_shape(self, shapes):
            return [shapes[0], [self.width]], [shapes[0], [1]], [[1]]

        def create_operator(self, ctx, shapes, dtypes):
            return Scale()

    graph = mx.sym.Custom(data=mx.sym.var("x") * 2, width=3, op_type="scale", name="own")
    found = [graph.list_arguments(), graph.list_outputs(), *both_passes(mx, graph, x=(2, 3))]
    for hybrid in (False, True):

        def call(F, x, weight, calls):
            return list(F.Custom(x, weight, calls, width=3, op_type="scale"))

        found += recorded(mx, call, (2, 3), (3,), (1,), hybrid=hybrid, constants=1)
    return found


def key_values(mx):
    store, out = mx.kv.create("local"), [mx.nd.zeros(2), mx.nd.zeros(2)]
    store.init(["a", "b"], [mx.nd.ones(2), mx.nd.ones(2)])
    store.push("a", [mx.nd.ones(2), mx.nd.array([1, 2])])
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.1, momentum=0.5))
    for _ in range(2):
        store.push("b", mx.nd.array([1, 2]))
    store.pull(["a", "b"], out)
    return out


def operators(mx):
    """With gradients."""

    def call(F, square, wide, image, sequence):
        linalg, definite = F.linalg, F.linalg.syrk(square) + F.linalg.makediag(F.ones((2, 3)))
        factor, upper = linalg.potrf(definite), linalg.potrf(definite, lower=False)
        found = [
            factor,
            upper,
            linalg.potri(factor),
            linalg.potri(upper, lower=False),
            linalg.inverse(square),
        ]
        found += [linalg.trsm(factor, wide, alpha=2), linalg.trsm(upper, square, True, True, False)]
        found += [*linalg.gelqf(wide), *linalg.syevd(definite), linalg.det(square), linalg.slogdet(square)[1]]
        found += [linalg.extracttrian(square, x) for x in (-1, 0, 1)] + [linalg.makediag(wide, -1)]
        found += [linalg.maketrian(square, 0, False), F.contrib.quadratic(wide, 1, 2, 3)]
        found += [
            F.contrib.round_ste(wide * 3),
            F.contrib.sign_ste(wide),
            wide * (wide * 3).astype("int32").astype("float32"),
        ]
        found += [F.Correlation(image, image * image, 3, 2, 2, 2, 1, x) for x in (True, False)]
        scores = F.contrib.interleaved_matmul_encdec_qk(wide.reshape(2, 3, 4), sequence, heads=2)
        return [*found, F.contrib.interleaved_matmul_encdec_valatt(sequence, scores, heads=2)]

    return recorded(mx, call, (2, 3, 3), (2, 3, 4), (1, 2, 8, 9), (5, 3, 8))


def summaries(mx):
    nd, x = mx.nd, mx.nd.array([[0, 0.5, 1], [2, 3, 4]])
    found = [
        *nd.histogram(x, 4, (0, 3)),
        *nd.histogram(x, nd.array([0.5, 1, 4])),
        nd.contrib.index_array(x, axes=(-1, 0)),
    ]
    found += [
        nd.all_finite(x),
        nd.multi_all_finite(x, 1 / x, num_arrays=2),
        nd.multi_sum_sq(x, x + 1, num_arrays=2),
    ]
    found += [nd.contrib.allclose(x, x + 1e-9).asnumpy().ravel()]
    found += [nd.fill_element_0index(x, nd.array([7, 8]), nd.array([2, 0])), nd.array(3).shape]
    found += [nd.ravel_multi_index(nd.array([[5, -1, 1], [1, 1, 9]]), shape=(3, 4))]
    return [*found, nd.unravel_index(nd.array([12, 17, -1, -6]), shape=(3, 4))]


def odd_gradients(mx):
    """At NaN, and of integers."""
    nd, found = mx.nd, []
    activations = [partial(nd.LeakyReLU, act_type=x) for x in ("leaky", "elu")] + [
        partial(nd.Activation, act_type="relu")
    ]
    cases = [(f, nd.array([np.nan, -1, 0, 1], dtype=x)) for f in activations for x in ("float32", "float64")]
    cases += [
        (f, nd.arange(1, 5, dtype="int32")) for f in (lambda x: (x * x)[1:3].sum(), lambda x: (x + 3) % x)
    ]
    for function, x in cases:
        x.attach_grad()
        with mx.autograd.record():
            y = function(x)
        y.backward()
        found += [y, x.grad]
    return found


def carried_state(mx):
    """What an earlier backward pass went through is a constant."""
    weight = mx.nd.array([2, 3])
    weight.attach_grad()
    state = weight * 1
    for _ in range(3):
        with mx.autograd.record():
            state = (state * weight + state[::-1] + state.reshape(2)) * weight
        state.backward()
    return state, weight.grad


def region_bins(mx):
    image, boxes = mx.nd.array(values("image", 1, 12, 6, 6)), mx.nd.array([[0, 1, 0, 4, 5]])
    return [mx.nd.contrib.ROIAlign(image, boxes, (2, 3), 1, 2, position_sensitive=True)]


SCRIPTS = [operators, summaries, odd_gradients, carried_state, region_bins]
SCRIPTS += [names, inference, executors, chained, bucketing, array_flow, custom, key_values]
PROGRAMS = {program.__name__: program for program in SCRIPTS}
PROGRAMS.update({kind: partial(unrolling, kind) for kind in CELLS})
PROGRAMS.update(sgd=partial(fitting, "sgd", {"learning_rate": 0.1, "momentum": 0.9}))
PROGRAMS.update(adam=partial(fitting, "adam", {"learning_rate": 0.01}))


def results(mx, name):
    with mx.name.NameManager():
        return [x.asnumpy() if isinstance(x, mx.nd.NDArray) else np.array(x) for x in PROGRAMS[name](mx)]


if __name__ == "__main__":
    import mxnet

    arrays = {f"{name}/{n}": x for name in PROGRAMS for n, x in enumerate(results(mxnet, name))}
    np.savez_compressed(RECORDED, **arrays)
    SAVED_FLOW.write_text(json.dumps(json.loads(flow_graph(mxnet).tojson())) + "\n")
