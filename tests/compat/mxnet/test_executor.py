import numpy as np
import pytest

import treadle as tr
from treadle.compat import mxnet as mx

X = mx.sym.var("x")


def listed(array):
    return array.asnumpy().tolist()


def test_an_executor_reads_and_writes_the_arrays_that_it_was_given():
    x, gradient = mx.nd.ones(2), mx.nd.zeros(2)
    executor = mx.sym.make_loss(X * X).bind(mx.cpu(), [x], [gradient])
    (output,) = executor.outputs
    for value in (1, 2, 3):
        x[1] = value
        executor.forward(is_train=True)
        assert listed(gradient)[1] == 2 * value - 2  # only backward writes it
        executor.backward()
        assert (listed(output), listed(gradient)) == ([1, value**2], [2, 2 * value])


@pytest.mark.parametrize("seeded", [False, True])
def test_backward_uses_the_draws_of_its_forward_pass(seeded):
    executor, masks = mx.sym.Dropout(X).simple_bind(mx.cpu(), x=(64,)), set()
    for _ in range(3):
        (output,) = executor.forward(is_train=True, x=np.ones(64))
        noise = mx.nd.random.uniform()
        executor.backward(mx.nd.ones(64) if seeded else None)
        assert listed(executor.grad_dict["x"]) == listed(output)
        assert mx.nd.random.uniform() != noise
        masks.add(tuple(listed(output)))
    assert len(masks) == 3


def test_a_reshaped_executor_shares_what_fits():
    executor = mx.sym.FullyConnected(X, num_hidden=1, name="fc").simple_bind(mx.cpu(), x=(3, 2))
    smaller = executor.reshape(x=(2, 2))
    executor.copy_params_from({"x": np.arange(6).reshape(3, 2), "fc_weight": np.ones((1, 2))})
    assert listed(smaller.forward()[0]) == [[1], [5]]
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(4, 2))
    with pytest.raises(mx.MXNetError, match="fc_weight would change"):
        executor.reshape(x=(2, 1))


def test_a_shape_that_depends_on_data_is_found_by_each_run():
    executor = mx.sym.contrib.boolean_mask(X, X > 0).simple_bind(mx.cpu(), x=(3,))
    for x, kept in (([1, -1, 2], [1, 2]), ([0, 3, 0], [3]), ([1, 2, 3], [1, 2, 3])):
        assert listed(executor.forward(True, x=np.array(x))[0]) == kept
        executor.backward()
        assert listed(executor.grad_dict["x"]) == [value > 0 for value in x]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda graph: graph.simple_bind(mx.cpu()), "'x' cannot be inferred"),
        (lambda graph: graph.simple_bind(mx.cpu(), x=(2,), y=(3,)), r"\(2,\) and \(3,\) differ"),
        (lambda graph: graph.simple_bind(mx.cpu(), "sum", x=(2,)), "grad_req"),
        (lambda graph: graph.bind(mx.cpu(), {"x": mx.nd.ones(2)}), r"lacks \['y'\]"),
        (lambda graph: graph.bind(mx.cpu(), [mx.nd.ones(2), mx.nd.ones(2, dtype="int32")]), "one dtype"),
        (
            lambda graph: graph.simple_bind(mx.cpu(), x=(2,)).forward(x=mx.nd.ones(3)),
            "needs an array of shape",
        ),
        (lambda graph: graph.simple_bind(mx.cpu(), x=(2,)).backward(mx.nd.ones(3)), "does not fit"),
        (lambda graph: graph.infer_shape(z=(2,)), "no input 'z'"),
        (lambda graph: mx.sym.Custom(graph, op_type="unheard"), "unheard is not registered"),
    ],
)
def test_a_mistake_is_named(call, named):
    with pytest.raises(tr.TreadleError, match=named):
        call(X + mx.sym.var("y"))


def test_full_inference_gives_nothing_where_something_is_open():
    with pytest.warns(UserWarning, match="Cannot decide shape"):
        assert mx.sym.dot(X, mx.sym.var("y")).infer_shape(x=(2, 3)) == (None, None, None)


def test_numpys_shapes_allow_no_axes_and_no_elements():
    with mx.np_shape():
        assert (mx.nd.ones((2, 0)).sum().shape, mx.nd.array(3).shape) == ((), ())
        assert mx.sym.transpose(X).infer_shape_partial(x=(-1, 0))[1] == [(0, -1)]


def test_an_unrolled_cell_runs_as_one_loop_and_as_its_saved_steps():
    def run(graph, length):
        executor = graph.simple_bind(mx.cpu(), x=(2, length, 3))
        for array in executor.arg_arrays:
            array[:] = np.cos(np.arange(array.size)).reshape(array.shape)
        steps = tr.explain(lambda: executor.forward()[0]._tensor).steps
        return executor.forward()[0].asnumpy(), len(steps)

    short, long = (mx.rnn.LSTMCell(4).unroll(length, X, merge_outputs=True)[0] for length in (3, 9))
    (looped, steps), (stepped, more) = run(short, 3), run(mx.sym.load_json(short.tojson()), 3)
    np.testing.assert_allclose(looped, stepped, atol=1e-6)
    assert run(long, 9)[1] == steps < more


def test_the_gradient_checks_catch_a_wrong_gradient():
    location, tools = [np.array([1.0, 2.0])], mx.test_utils
    tools.check_numeric_gradient(X * X, location, rtol=1e-2)
    tools.check_symbolic_forward(X * X, location, [np.array([1, 4])])
    tools.check_symbolic_backward(
        X * X, location, [np.ones(2)], [np.array([2, 4])], grad_req="add", atol=1e-5
    )
    with pytest.raises(AssertionError):
        tools.check_numeric_gradient(X * mx.sym.BlockGrad(X), location, rtol=1e-2)
    with pytest.raises(AssertionError):
        tools.check_consistency([X * X, X * mx.sym.BlockGrad(X)], [{"ctx": mx.cpu(), "x": (9,)}] * 2)


@pytest.mark.parametrize(("narrow", "chosen"), [(False, np.float32), (True, np.float16)])
def test_a_multicast_brings_only_floats_to_one_dtype(narrow, chosen):
    graph = mx.sym.amp_multicast(*map(mx.sym.var, "abc"), num_outputs=3, cast_narrow=narrow)
    assert graph.infer_type("float16", "float32", "int32")[1] == [chosen, chosen, np.int32]


def test_backward_is_of_the_values_that_forward_saw():
    executor = (X * X).simple_bind(mx.cpu(), x=(1,))
    for value in (1, 2, 3):
        executor.forward(is_train=True, x=np.array([value]))
        executor.arg_dict["x"][:] = 9
        executor.backward(mx.nd.ones(1))
        assert listed(executor.grad_dict["x"]) == [2 * value]


def test_without_gradients_a_loop_stops_when_its_condition_fails():
    _, last = mx.sym.contrib.while_loop(lambda x: x < 100, lambda x: ([], x * 2), X, 10**12)
    rows, _ = mx.sym.contrib.while_loop(lambda x: x < 4, lambda x: (x, x * 2), X, 3)
    executor = mx.sym.Group([last, rows]).simple_bind(mx.cpu(), x=(1,))
    for start, wanted in ((1, [[128], [[1], [2], [0]]]), (200, [[200], [[0], [0], [0]]])):
        assert list(map(listed, executor.forward(x=np.array([start])))) == wanted


def test_a_loop_over_batch_norm_moves_its_statistics_on_each_turn():
    rows, _ = mx.sym.contrib.foreach(lambda x, _: (mx.sym.BatchNorm(x, momentum=0.5, name="n"), []), X, [])
    executor = rows.simple_bind(mx.cpu(), x=(2, 2, 1))
    for mean in (3, 3.75):
        executor.forward(is_train=True, x=np.full((2, 2, 1), 4))
        assert listed(executor.aux_dict["n_moving_mean"]) == [mean]


def test_a_seed_repeats_an_executors_draws_also_within_a_loop():
    rows, _ = mx.sym.contrib.foreach(lambda x, _: (mx.sym.Dropout(x), []), X, [])
    executor, runs = rows.simple_bind(mx.cpu(), x=(2, 32)), []
    for seed in (1, 2, 1, 2):
        mx.random.seed(seed)
        runs.append(listed(executor.forward(is_train=True, x=np.ones((2, 32)))[0]))
        executor.backward(mx.nd.ones((2, 32)))
        assert listed(executor.grad_dict["x"]) == runs[-1]
    assert runs[:2] == runs[2:] and runs[0] != runs[1] and runs[0][0] != runs[0][1]


def test_a_graph_whose_work_depends_on_values_still_trains():
    scaled = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("weight", shape=(1,), init="ones"))
    graph = mx.sym.make_loss(mx.sym.contrib.ROIAlign(scaled, mx.sym.var("boxes"), (1, 1), 1))
    module = mx.mod.Module(graph, ["data", "boxes"], None)
    batches = mx.io.NDArrayIter({"data": np.ones((3, 1, 4, 4)), "boxes": np.array([[0, 0, 0, 2, 2]] * 3)})
    module.fit(batches, eval_metric="loss", optimizer_params={"learning_rate": 0.125}, num_epoch=1)
    assert listed(module.predict(batches).reshape(-1)) == [0.625] * 3
