import numpy as np
import pytest

import treadle as tr
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import core, schema, task, workspace
from treadle.testing import assert_close

X = np.array([[1, -2, 3], [-4, 5, 0.5]], np.float32)


def feed(**blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)


def run_once(net):
    workspace.RunNetOnce(net)


def run_as_plan(net):
    workspace.CreateNet(net)
    workspace.RunNet(net)


either_way = pytest.mark.parametrize("run", [run_once, run_as_plan])


def test_blobs_are_copied_in_and_out():
    x = X.copy()
    feed(x=x, text="words")
    x[0] = workspace.FetchBlob("x")[1] = 0
    assert_close(workspace.blobs["x"], X)
    assert workspace.FetchBlob("text") == b"words"
    assert workspace.Blobs() == ["text", "x"]


def test_workspaces_keep_their_blobs_apart():
    feed(x=X)
    with workspace.WorkspaceGuard("other"):
        assert not workspace.HasBlob("x")
    assert workspace.HasBlob("x")


def test_scopes_name_and_place_new_operators():
    net = core.Net("scoped")
    x = net.AddExternalInput("x")
    with core.NameScope("a"), core.NameScope("b"), core.DeviceScope(core.DeviceOption(0, random_seed=3)):
        y, sizes = x.Concat(["z"], 2, axis=0)
    [op] = net.Proto().op
    assert (op.input, op.output, op.device_option.random_seed) == (["x", "a/b/z"], [y, sizes], 3)
    assert y.GetNameScope().startswith("a/b/") and y != sizes
    assert net.external_inputs == ["x", "a/b/z"]
    assert core.Net("scoped").Name() != net.Name()


def test_cloned_and_appended_nets_run_in_order():
    first = core.Net("first")
    first.Scale("x", "y", scale=2.0)
    feed(x=X)
    run_once(first.AppendNet(first.Clone("second", {"x": "y", "y": "z"})))
    assert_close(workspace.blobs["z"], 4 * X)


def test_a_value_inside_a_plan_is_that_of_the_run_even_after_new_feeds():
    net = core.Net("inner")
    net.Dropout("x", ["dropped", "mask"], is_test=0)[0].Exp([], "inner").Log([], "y")
    feed(x=X)
    run_as_plan(net)
    for scale in (2, 3):
        feed(x=X * 0)
        assert_close(np.log(workspace.blobs["inner"]), workspace.blobs["y"])
        feed(x=X * scale / 3)
        workspace.RunNet(net)
    assert_close(workspace.blobs["y"], 2 * X * workspace.blobs["mask"], atol=1e-5)


def test_a_plan_sees_a_weight_that_another_net_changes():
    net = core.Net("uses")
    net.Mul(["x", "w"], "y")
    feed(x=X)
    for value in (2.0, 3.0, 4.0):
        workspace.RunOperatorOnce(core.CreateOperator("ConstantFill", [], "w", shape=[1], value=value))
        if value == 2:
            workspace.CreateNet(net)
        workspace.RunNet(net)
        assert_close(workspace.blobs["y"], X * value)


def test_a_plan_follows_shapes_that_come_from_data():
    net = core.Net("reshapes")
    net.Reshape(["x", "shape"], ["y", "old"])
    workspace.CreateNet(net, input_blobs=["x", "shape"])
    for shape in ([3, 2], [6, 1], [3, 2]):
        feed(x=X, shape=np.array(shape))
        workspace.RunNet(net.Name())
        assert_close(workspace.blobs["y"], X.reshape(shape))


def test_a_seed_repeats_the_draws_and_each_run_makes_new_ones():
    draws = []
    for _ in range(2):
        net = core.Net("draws")
        net.GaussianFill([], "x", shape=[4], random_seed=5)
        workspace.CreateNet(net)
        for _ in range(2):
            workspace.RunNet(net)
            draws.append(workspace.blobs["x"].tolist())
    assert draws[:2] == draws[2:] and draws[0] != draws[1]


@pytest.mark.parametrize(
    ("kind", "arguments", "mean", "deviation"),
    [
        ("UniformFill", {"min": 1.0, "max": 3.0}, 2, 3**-0.5),
        ("UniformIntFill", {"min": 1, "max": 2}, 1.5, 0.5),
        ("GaussianFill", {"mean": 1.0, "std": 0.5}, 1, 0.5),
        ("XavierFill", {}, 0, 100**-0.5),
        ("MSRAFill", {}, 0, (2 / 400) ** 0.5),
    ],
)
def test_random_fills_have_their_distribution(kind, arguments, mean, deviation):
    workspace.RunOperatorOnce(
        core.CreateOperator(kind, [], "x", shape=[100, 25, 4], random_seed=0, **arguments)
    )
    x = workspace.blobs["x"]
    assert abs(x.mean() - mean) < 0.05 * deviation and abs(x.std() / deviation - 1) < 0.05


@either_way
def test_gradients_add_up_and_pass_through_operators_that_work_in_place(run):
    net = core.Net("in_place")
    net.Mul(["x", "x"], "h").Sigmoid([], "h").Tanh([], "h").Dropout([], ["h", "mask"], is_test=0)
    gradients = net.AddGradientOperators([net.Add(["h", "x"], "y").SumElements([], "loss")])
    feed(x=X / 4)
    run(net)
    mask = workspace.blobs["mask"]
    wanted = tr.grad(lambda x: tr.sum(tr.tanh(tr.sigmoid(x * x)) * mask * 2 + x))(X / 4)
    assert_close(workspace.blobs[gradients["x"]], wanted)
    assert not any("before" in name for name in workspace.Blobs())


@either_way
@pytest.mark.parametrize("also_dense", [False, True])
def test_sparse_gradients_add_up(run, also_dense):
    net = core.Net("sparse")
    losses = [net.Gather(["table", picks]).SumElements() for picks in ("first", "second")]
    gradient = net.AddGradientOperators(losses + ([net.SumElements("table")] if also_dense else []))["table"]
    feed(table=X.T, first=np.array([2, 2]), second=np.array([0]))
    run(net)
    assert isinstance(gradient, core.GradientSlice) != also_dense
    if not also_dense:
        workspace.RunOperatorOnce(core.CreateOperator("SparseToDense", gradient, gradient := "dense"))
    assert_close(workspace.blobs[gradient], np.float32([[1, 1], [0, 0], [2, 2]]) + also_dense)


def test_a_given_gradient_is_not_overwritten_by_a_sum():
    net = core.Net("seeded")
    net.Sqr("x", "y").Sqr([], "z")
    gradients = net.AddGradientOperators({"y": "y_grad", "z": "z_grad"})
    feed(x=np.float32([2]), y_grad=np.float32([1]), z_grad=np.float32([1]))
    workspace.CreateNet(net)
    workspace.RunNet(net.Name().encode(), 2)
    assert workspace.FetchBlob(gradients["x"]).tolist() == [36]


def test_a_workspace_object_runs_its_nets():
    space, net = workspace.C.Workspace(), core.Net("doubling")
    net.Scale("x", "x", scale=2.0)
    space.create_blob("x").feed(X)
    space.create_net(net).run()
    space.nets[net.Name()].run()
    assert_close(space.blobs["x"].fetch(), 4 * X)


def test_a_gradient_is_refused_if_its_input_is_lost():
    net = core.Net("lost")
    loss = net.Sqr("x").SumElements()
    net.ConstantFill([], "x", shape=[1])
    with pytest.raises(RuntimeError, match="'x' that ConstantFill overwrites"):
        net.AddGradientOperators([loss])


def test_a_training_net_learns_and_is_planned_once():
    random = np.random.default_rng(0)
    init, net = core.Net("init"), core.Net("train")
    shapes = {"w1": [4, 1, 3, 3], "b1": [4], "w2": [2, 16], "b2": [2]}
    for seed, (name, shape) in enumerate(shapes.items()):
        init.GaussianFill([], name, shape=shape, std=0.1, random_seed=seed)
    one, count = init.ConstantFill([], shape=[1], value=1.0), init.ConstantFill([], shape=[1], value=0)
    hidden = net.Conv(["x", "w1", "b1"], "h", kernel=3).Relu([], "h").MaxPool([], kernel=2, stride=2)
    scores, loss = hidden.FC(["w2", "b2"]).SoftmaxWithLoss(["labels"], 2)
    gradients = net.AddGradientOperators([loss])
    accuracy = scores.Accuracy(["labels"])
    rate = net.Iter(count, count).LearningRate([], base_lr=-0.3, policy="exp", gamma=0.99)
    for name in shapes:
        net.WeightedSum([name, one, gradients[name], rate], name)
    workspace.RunNetOnce(init)
    workspace.CreateNet(net, input_blobs=["x", "labels"])
    for step in range(40):
        labels = random.integers(2, size=32, dtype=np.int32)
        feed(x=np.float32(random.normal(labels[:, None, None, None], size=(32, 1, 6, 6))), labels=labels)
        workspace.RunNet(net)
        assert np.isfinite(workspace.blobs[loss])
        if step == 2:
            plans = tr.stats().plans_built
    assert tr.stats().plans_built == plans
    assert workspace.blobs[accuracy] > 0.9 and workspace.blobs[count] == 40


def test_a_predictor_keeps_its_state_and_leaves_the_workspace_alone():
    init, net = core.Net("init"), core.Net("accumulates")
    init.ConstantFill([], "total", shape=[2, 3])
    net.AddExternalOutput(net.Add(["x", "total"], "total"))
    predictor = workspace.Predictor(init, net.Proto())
    assert_close([predictor.run([X]), predictor.run({"x": X})], [[X], [2 * X]])
    assert workspace.Blobs() == []


def test_the_reference_device_is_chosen_by_a_device_option():
    feed(x=np.ones((7, 11), np.float32))
    option, before = caffe2_pb2.DeviceOption(extra_info=["reference"]), tr.stats().kernels_compiled
    workspace.RunOperatorOnce(core.CreateOperator("Cosh", "x", "y", device_option=option))
    assert tr.stats().kernels_compiled == before
    assert_close(workspace.blobs["y"], np.cosh(workspace.blobs["x"]))


def test_shapes_and_types_are_inferred_without_running():
    net = core.Net("inferred")
    net.FC(["x", net.Const(X, "w"), net.Const([0.0, 1.0])], "y").ArgMax([], "best")
    shapes, types = workspace.InferShapesAndTypes([net], {"x": [5, 3]})
    assert (shapes["w"], shapes["y"], shapes["best"]) == ([2, 3], [5, 2], [5, 1])
    assert (types["y"], types["best"]) == (core.DataType.FLOAT, core.DataType.INT64)
    assert workspace.Blobs() == []


def test_a_net_serves_many_sizes_from_a_few_plans():
    net, random, plans = core.Net("images"), np.random.default_rng(0), 0
    pooled = net.MaxPool(net.Conv(["x", "w"], "a", kernel=3), "b", kernel=2, stride=2)
    larger = net.ResizeNearest(pooled, "c", height_scale=1.5, width_scale=2.0)
    flat, _ = net.Reshape([net.Sum([larger, larger], "d"), net.Shape(larger, "s")], ["e", "old"])
    net.AddExternalOutput(net.AveragePool(flat, "y", global_pooling=True))
    feed(w=random.standard_normal((4, 3, 3, 3), np.float32), x=np.zeros((2, 3, 8, 8), np.float32))
    workspace.CreateNet(net)
    for batch, height, width in random.integers([2, 8, 8], [6, 30, 30], (20, 3)):
        feed(x=random.standard_normal((batch, 3, height, width), np.float32))
        before = tr.stats().plans_built
        workspace.RunNet(net)
        plans += tr.stats().plans_built - before
        got = workspace.FetchBlob("y")
        run_once(net)
        assert_close(got, workspace.FetchBlob("y"))
    assert plans <= 6


@either_way
def test_a_python_operator_has_a_gradient_and_cannot_come_from_a_file(run):
    def forward(inputs, outputs):
        outputs[0].reshape(inputs[0].shape)
        outputs[0].data[...] = inputs[0].data ** 2

    def backward(inputs, outputs):
        outputs[0].feed(2 * inputs[0].data * inputs[2].data)

    net = core.Net("python")
    net.AddGradientOperators([net.Python(forward, backward)(net.Scale("x", scale=3.0), "y").SumElements()])
    feed(x=X)
    run(net)
    assert_close(workspace.FetchBlobs(["y", "x_grad"]), [9 * X * X, 18 * X])
    with pytest.raises(RuntimeError, match="no such function"):
        workspace.RunOperatorOnce(core.CreateOperator("Python", "x", "y", token="print"))


@either_way
def test_a_copy_serves_strings_and_keeps_the_old_value(run):
    net = core.Net("copies")
    net.Copy("words", "same")
    net.Copy("x", "old")
    net.Sqr("x", "x")
    feed(x=X, words=np.array(["a", "b"]))
    run(net)
    assert workspace.blobs["same"].tolist() == [b"a", b"b"]
    assert_close(workspace.FetchBlobs(["old", "x"]), [X, X * X])


def test_part_of_a_net_runs_as_a_task_on_a_record():
    net = core.Net("whole")
    record = net.set_input_record(schema.Struct(("a", schema.Struct(("b", np.float32)))))
    hidden = net.Exp("absent", "hidden")
    part, [y] = net.ClonePartial("part", {hidden: record.a.b()}, [hidden.Sqr([], "y")])
    schema.FeedRecord(record, [X])
    with task.Node("here"):
        work = task.Task(part)
    workspace.RunPlan(work.get_step())
    assert (record.field_names(), work.node, y) == (["a:b"], "here", "part/y")
    assert_close(workspace.blobs[y], X * X)


@either_way
def test_one_operator_may_work_in_place_again_and_again(run):
    net = core.Net("again")
    y = net.Copy("x", "y").Sqr([], "y").Sqr([], "y").Sqr([], "y")
    net.AddGradientOperators([y.SumElements()])
    feed(x=X)
    assert workspace.InferShapesAndTypes([net])[0]["x_grad"] == [2, 3]
    run(net)
    assert_close(workspace.blobs["x_grad"], 8 * X**7)
