"""Models from `brew`, trained by the optimizers. Values are those that Caffe2 gave for the same programs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from tests.compat.caffe2.recorded import programs
from treadle.compat.caffe2.python import brew, cnn, core, net_drawer, optimizer, visualize, workspace
from treadle.compat.caffe2.python.model_helper import ExtractPredictorNet, ModelHelper
from treadle.compat.caffe2.python.modeling.initializers import PseudoFP16Initializer
from treadle.compat.caffe2.python.modeling.parameter_sharing import ParameterSharing
from treadle.compat.caffe2.python.optimizer_context import UseOptimizer
from treadle.testing import assert_close


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gives_the_blobs_that_it_gave_on_caffe2(name, recorded):
    assert_close(programs.PROGRAMS[name](), recorded(name), rtol=1e-3, atol=2e-5)


def test_the_example_follows_caffe2_and_serves_what_it_learnt():
    script = Path(__file__).parents[3] / "examples/caffe2_lenet.py"
    command = [sys.executable, "-m", "treadle.compat", script, "--steps=51", "--examples=1280"]
    figures = [float(line.split()[-1]) for line in subprocess.check_output(command, text=True).splitlines()]
    assert figures == pytest.approx([2.3648, 0.3185, 0.8344, 0.8344], abs=0.03)


def test_arguments_come_from_the_call_the_scope_and_the_model_in_that_order(request):
    def probe(model, order="none", depth=0):
        return order, depth

    brew.Register(probe)
    request.addfinalizer(lambda: brew.HELPERS.pop("probe"))
    model = ModelHelper(arg_scope={"order": "NHWC", "depth": 1})
    with brew.arg_scope(brew.probe, depth=2), brew.arg_scope([probe], order="inner"):
        assert (brew.probe(model), brew.probe(model, "given", depth=3)) == (("inner", 2), ("given", 3))
    assert brew.probe(model=model) == ("NHWC", 1)


def test_the_older_helper_lays_out_weights_in_its_order():
    model = cnn.CNNModelHelper("NHWC")
    model.PRelu(model.Conv("x", "y", 2, 4, 3, weight_init=model.ConstantInit(-1.0)), "z", 4)
    workspace.FeedBlob("x", np.ones((1, 3, 3, 2), np.float32))
    workspace.RunNetOnce(model.GetCompleteNet())
    assert workspace.blobs["z"].tolist() == [[[[-4.5] * 4]]]


def test_scopes_share_parameters_and_choose_their_optimizer():
    model = ModelHelper()
    with UseOptimizer({"BIAS": optimizer.SgdOptimizer(0)}), ParameterSharing({"b": "a"}):
        for scope in "ab":
            with core.NameScope(scope):
                y = brew.fc(model, core.BlobReference("x"), "y", 1, 1, ("ConstantFill", {}))
    assert model.params == model.GetParams("a") == ["a/y_w", "a/y_b"]
    model.AddGradientOperators([y])
    optimizer.build_sgd(model, 1, allow_lr_injection=True)
    workspace.FeedBlob("x", np.float32([[4]]))
    workspace.RunNetOnce(model.param_init_net)
    optimizer.set_lr_injection(0.5)
    workspace.RunNetOnce(model.net)
    assert [x.item() for x in workspace.FetchBlobs(model.params)] == [-2, 0]


def test_half_parameters_take_steps_too_small_for_them():
    model, ones = ModelHelper(), ("ConstantFill", {"value": 1.0})
    y = brew.fc(model, "x", "y", 1, 1, ones, ones, PseudoFP16Initializer, PseudoFP16Initializer)
    model.AddGradientOperators([model.HalfToFloat(y)])
    optimizer.build_multi_precision_sgd(model, 1e-4)
    workspace.FeedBlob("x", np.float16([[1]]))
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 20)
    assert_close(workspace.blobs["y_w"], np.float16([[0.998]]), rtol=0, atol=0)


def test_a_predictor_net_is_cut_out_of_a_larger_one():
    model = ModelHelper()
    brew.softmax(model, brew.fc(model, model.Scale("raw", "data"), "scores", 3, 2), "p")
    net, parameters = ExtractPredictorNet(model.Proto(), ["data"], ["scores"], renames={"data": "x"})
    assert [list(op.input) for op in net.Proto().op] == [["x", *parameters]] == [["x", *model.params]]


def test_branches_and_loops_write_only_their_external_blobs():
    model, check, body, then = (ModelHelper() for _ in range(4))
    check.LT(["n", "limit"], "go")
    body.Add(["n", body.Copy("n", "private")], "n")
    then.Negative("n", "n")
    brew.loop(model, "go", ["n"], body, check)
    brew.cond(model, model.Not("go"), ["n"], then)
    for name, value in {"n": 1, "limit": 9, "go": True}.items():
        workspace.FeedBlob(name, np.array(value))
    workspace.RunNetOnce(model.net)
    assert workspace.blobs["n"] == -16 and not workspace.HasBlob("private")
    with pytest.raises(RuntimeError, match="If has no gradient"):
        model.AddGradientOperators(["n"])


def test_a_plan_repeats_its_steps_and_stops_when_told():
    init, double, check = core.Net("init"), core.Net("double"), core.Net("check")
    x, limit = init.ConstantFill([], "x", value=1.0), init.ConstantFill([], "limit", value=100.0)
    double.Add([x, x], x)
    inner = [core.execution_step("thrice", double, 3), check]
    plan = core.Plan(core.ExecutionStep("init", init))
    plan.AddStep(core.execution_step("until", inner, should_stop_blob=check.GT([x, limit])))
    workspace.RunPlan(plan)
    assert workspace.blobs[x] == 512


def test_images_are_shown_on_one_sheet():
    pytest.importorskip("matplotlib").use("agg")
    sheet = visualize.NCHW.ShowMultiple(np.arange(3.0).reshape(3, 1, 1, 1), bg_func=np.max)
    assert sheet.tolist() == [[0, 2, 1], [2, 2, 2], [2, 2, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: optimizer.build_sgd(model, 0.1), "AddGradientOperators first"),
        (lambda model: brew.fc("x", "y", 1, 1), "takes a ModelHelper first"),
        (lambda model: [brew.fc(model, "x", "y", size, 1) for size in (1, 2)], "'y_w' has shape"),
        (lambda model: brew.image_input, "brew.image_input is not implemented"),
        (lambda model: optimizer.AdagradOptimizer(swa_options={"step": 1}), "swa_options is not implemented"),
    ],
)
def test_a_mistake_in_a_model_is_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call(ModelHelper())


def test_a_drawing_may_leave_out_the_edges_that_others_imply():
    pytest.importorskip("pydot")
    net = core.Net("drawn")
    net.Relu("x", "a").Sqr([], "b").Add(["a"], "c")
    graphs = [net_drawer.GetPydotGraphMinimal(net, minimal_dependency=x) for x in (True, False)]
    assert [len(graph.get_edges()) for graph in [*graphs, net_drawer.GetPydotGraph(net)]] == [2, 3, 7]
