import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

import treadle as tr
from treadle import nn
from treadle.nn import functional

TIME_AND_BATCH = {"x": {0: "time", 1: "batch"}}
LAYERS = {
    "LSTM": nn.LSTM,
    "GRU": nn.GRU,
    "RNN": nn.RNN,
    "RNN with relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", bias=False, **options),
}


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_recurrent_layer_is_the_operator_of_its_name(export, noise, kind, both):
    layer = LAYERS[kind](3, 4, 2, bidirectional=both, dropout=0.5).eval()
    model = export(layer, noise(5, 2, 3), axes=TIME_AND_BATCH)
    assert model.operators.count(kind.split()[0]) == 2
    assert not {"Loop", "Where"} & set(model.operators)
    assert {x.name for x in model.model.graph.initializer} >= set(layer.state_dict())
    for time, batch in (1, 1), (1, 3), (40, 2):
        model.check(noise(time, batch, 3))


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_recurrent_layer_takes_lengths_and_an_initial_state(export, noise, kind, both):
    layer, count = LAYERS[kind](3, 4, 2, bidirectional=both), 4 if both else 2

    def function(x, state, lengths):
        return layer(x, (state, state * 2) if kind == "LSTM" else state, lengths=lengths)

    axes = TIME_AND_BATCH | {"y": {1: "batch"}, "z": {0: "batch"}}
    model = export(function, noise(5, 2, 3), noise(count, 2, 4), np.int64([5, 3]), axes=axes)
    assert "Loop" not in model.operators
    for time, lengths in (7, [7, 2, 0, 1]), (1, [1]), (6, [3, 4]), (2, [0, 0]):
        model.check(noise(time, len(lengths), 3), noise(count, len(lengths), 4), np.int64(lengths))


def test_no_steps_leave_the_state_as_it_was(export, noise):
    layer = nn.LSTM(3, 4)
    model = export(lambda x, h: layer(x, (h, -h)), noise(5, 2, 3), noise(1, 2, 4), axes={"x": [0]})
    for time in 0, 1, 9:
        model.check(noise(time, 2, 3), noise(1, 2, 4))


def test_a_layer_may_be_without_a_batch_and_of_half_floats(export, noise):
    model = export(nn.GRU(3, 4, dtype=tr.float16), noise(5, 3).astype(np.float16), axes={"x": [0]})
    assert "GRU" in model.operators
    model.check(noise(9, 3).astype(np.float16), tolerance=2e-3)


@pytest.mark.parametrize("options", [{"proj_size": 2}, {"dtype": tr.float64}], ids=str)
def test_a_cell_that_runtimes_lack_is_a_loop(export, noise, options):
    layer, dtype = nn.LSTM(3, 4, bidirectional=True, **options), options.get("dtype", tr.float32)
    model = export(layer, noise(5, 2, 3).astype(dtype), axes=TIME_AND_BATCH)
    assert model.operators.count("Loop") == 2
    for time, batch in (0, 2), (1, 1), (30, 3):
        model.check(noise(time, batch, 3).astype(dtype))


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {"direction": "reverse", "activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"direction": "bidirectional", "clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1, "layout": 1}),
        ("LSTM", 4, {"direction": "bidirectional", "input_forget": 1}),
    ],
)
def test_a_loaded_operator_is_written_as_itself(export, noise, operator, gates, attributes):
    ways, first = 1 + (attributes.get("direction") == "bidirectional"), attributes.get("layout", 0)
    weights = {"w": noise(ways, gates * 4, 3), "r": noise(ways, gates * 4, 4), "b": noise(ways, gates * 8)}
    weights |= {"p": noise(ways, 12)} if operator == "LSTM" else {}
    inputs = ["x", "w", "r", "b", "y", *["", "", "p"] * (operator == "LSTM")]
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, ["all", "last"], hidden_size=4, **attributes)],
        "g",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, None, 3]),
            helper.make_tensor_value_info("y", TensorProto.INT32, [None]),
        ],
        [onnx.ValueInfoProto(name=name) for name in ("all", "last")],
        [numpy_helper.from_array(x / 2, name) for name, x in weights.items()],
    )

    def arrays(time, *lengths):
        return noise(time, len(lengths), 3).swapaxes(0, first).copy(), np.int32(lengths)

    loaded = tr.onnx.load(helper.make_model(graph).SerializeToString())
    axes = {"x": {first: "time", 1 - first: "batch"}, "y": {0: "batch"}}
    model = export(loaded, *arrays(5, 5, 2), axes=axes)
    assert operator in model.operators and "Loop" not in model.operators
    model.check(*arrays(9, 9, 0, 4))
    model.check(*arrays(1, 1))


WEIGHT = tr.asarray(np.random.default_rng(1).standard_normal((3, 3)).astype(np.float32) / 2)


def cell(x, reverse=False):
    return tr.scan(lambda h, row: (tr.tanh(h @ WEIGHT + row @ WEIGHT.T), h), x.sum(0), x, reverse=reverse)


def with_sizes_and_outer_values(x):
    scale = x.sum(0)

    def step(h, row):
        places = tr.arange(row.shape[0])[:, None]
        return h * 0.5 + row * scale / x.shape[0] + places, (row.reshape(-1), scale, h > 0)

    return tr.scan(step, tr.zeros(x.shape[1:]), x)


def nested(x):
    def outer(h, matrix):
        return tr.scan(lambda c, row: (tr.sin(c + row * h + matrix.sum(0)), c), h, matrix, reverse=True)

    return tr.scan(outer, tr.ones(3), x)


def counting(x):
    def step(carry, _):
        return (carry[1], carry[0] + carry[2] // 2, carry[2] + 1), (carry[0], carry[0])

    return tr.scan(step, (x.sum(), x.sum() * 2, 0), length=x.shape[0] + x.shape[1])


def until_large(x):
    return tr.while_loop(lambda c: c[1] < x.shape[0], lambda c: (c[0] * 0.9 + x, c[1] + 1), (x, 0))


def while_within_scan(x):
    def step(total, row):
        grown = tr.while_loop(lambda n: n < (row * row).sum(), lambda n: n * 2, 0.01)
        return total + grown, grown

    return tr.scan(step, 0.0, x)


def writing(x):
    def step(table, pair):
        turn, row = pair
        table[turn] = functional.rms_norm(row + table[turn - 1], (3,))
        return table, None

    return tr.scan(step, tr.zeros((20, *x.shape[1:])), (tr.arange(x.shape[0]), x))[0]


LOOPS = {
    "cell": cell,
    "reverse": lambda x: cell(x, reverse=True),
    "gradient": tr.grad(lambda x: tr.sin(cell(x)[1]).sum()),
    **{
        f.__name__: f
        for f in (with_sizes_and_outer_values, nested, counting, until_large, while_within_scan, writing)
    },
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_serves_every_size(export, noise, name):
    model = export(LOOPS[name], noise(5, 2, 3), axes=TIME_AND_BATCH)
    assert "Loop" in model.operators
    runner = tr.Runner(model.path)
    for time, batch in (0, 2), (1, 1), (2, 1), (17, 4):
        model.check(x := noise(time, batch, 3), floor=1)
        for ours, theirs in zip(runner.run({"x": x}).values(), model.run(x), strict=True):
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_exports_at_fixed_sizes(export, noise, name):
    export(LOOPS[name], noise(5, 2, 3)).check(noise(5, 2, 3), floor=1)


def test_a_recurrent_layer_within_a_loop_keeps_its_name(export, noise):
    layer = nn.GRU(3, 3)

    def chunks(x):
        return tr.scan(lambda h, chunk: layer(chunk, h)[::-1], tr.ones((1, 3)), x)

    model = export(chunks, noise(4, 5, 3), axes={"x": [0, 1]})
    (loop,) = [node for node in model.model.graph.node if node.op_type == "Loop"]
    assert "GRU" in [node.op_type for node in loop.attribute[0].g.node]
    model.check(noise(3, 7, 3))


def test_the_gradient_of_a_recurrent_layer_exports(export, noise):
    layer = nn.LSTM(3, 4)
    export(tr.grad(lambda x: layer(x)[0].sum()), noise(5, 2, 3), axes={"x": [0]}).check(noise(8, 2, 3))


def test_a_body_that_branches_on_a_size_is_refused(export, noise):
    def function(x):
        return tr.scan(lambda h, row: (h + row if row.shape[0] > 4 else h - row, None), x[0], x)[0]

    with pytest.raises(NotImplementedError, match="something else"):
        export(function, noise(5, 2, 3), axes={"x": [1]})
