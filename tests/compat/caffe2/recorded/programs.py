"""Programs that run on both libraries. Run as a script on Caffe2, this records what they give there.

    python programs.py

That writes programs.npz, and into files.zip the databases and nets that Caffe2 saves.
"""

import functools
import os
import tempfile
import zipfile

import numpy as np

if __name__ == "__main__":
    from caffe2.python import brew, core, model_helper, optimizer, workspace
    from caffe2.python.modeling import gradient_clipping, initializers
    from caffe2.python.predictor import mobile_exporter, predictor_exporter
else:
    from treadle.compat.caffe2.python import brew, core, model_helper, optimizer, workspace
    from treadle.compat.caffe2.python.modeling import gradient_clipping, initializers
    from treadle.compat.caffe2.python.predictor import mobile_exporter, predictor_exporter

PROGRAMS = {}


def values(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def start(model, **feeds):
    workspace.RunNetOnce(model.param_init_net)
    for weight in model.weights:
        workspace.FeedBlob(weight, values(*workspace.FetchBlob(weight).shape))
    for name, value in feeds.items():
        workspace.FeedBlob(name, value)
    workspace.CreateNet(model.net)


def trained(builder, sparse, rate, **settings):
    """A parameter and its optimizer's states after four steps. A sparse gradient repeats a row."""
    model = model_helper.ModelHelper("trained")
    table = model.create_param("table", [5, 3], initializers.Initializer("ConstantFill"), "WEIGHT")
    rows = model.net.Gather([table, "picks"], "rows") if sparse else model.net.Scale(table, "rows", scale=2.0)
    gradients = model.AddGradientOperators(
        [model.net.SquaredL2Distance([rows, "y"]).AveragedLoss([], "loss")]
    )
    if "clip" in settings:
        gradient_clipping.GradientClipping(blobs_to_include=["table"], **settings.pop("clip"))(
            model.net, grad_map=gradients
        )
    if "decay_by" in settings:
        settings.pop("decay_by").add_weight_decay(model, 0.1)
    built = getattr(optimizer, f"build_{builder}")(
        model, **{"alpha" if "ftrl" in builder else "base_learning_rate": rate}, **settings
    )
    start(model, picks=np.int32([3, 0, 3, 4, 3]), y=values(3, 5).T.copy() * 2)
    workspace.RunNet(model.net, 4)
    return {str(blob): workspace.FetchBlob(blob) for blob in [table, *built.get_auxiliary_parameters().local]}


BOTH, DENSE, SPARSE = (False, True), (False,), (True,)
for _number, (_builder, _kinds, _settings) in enumerate([
    ("sgd", BOTH, {"policy": "step", "stepsize": 2, "gamma": 0.5, "max_gradient_norm": 0.5}),
    ("sgd", BOTH, {"momentum": 0.9}),
    ("sgd", DENSE, {"momentum": 0.9, "nesterov": False, "lars": 0.5, "decay_by": optimizer}),
    ("sgd", DENSE, {"decay_by": brew, "clip": {"grad_clip_method": "by_norm"}, "allow_lr_injection": True}),
    ("sgd", DENSE, {"clip": {"grad_clip_method": "by_value", "clip_max": 0.1}, "weight_decay": 0.5}),
    ("adam", BOTH, {}),
    ("adam", DENSE, {"use_lr_adaption": True}),
    ("adam", SPARSE, {"enableRAdam": True, "iter_val": 3, "beta2": 0.9}),
    ("adam", SPARSE, {"rowWise": True, "sparse_dedup_aggregator": "mean"}),
    ("adagrad", BOTH, {"weight_decay": 0.1}),
    ("adagrad", SPARSE, {"rowWise": True, "counter_halflife": 2}),
    ("adadelta", BOTH, {}),
    ("rms_prop", DENSE, {"momentum": 0.5}),
    ("wngrad", BOTH, {"moment_init": 1.0}),
    ("storm", BOTH, {}),
    ("ftrl", BOTH, {"engine": None, "lambda1": 0.5, "lambda2": 0.1}),
    ("gftrl", DENSE, {"engine": None, "lambda1": 1.0, "lambda2": 0.1}),
    ("yellowfin", DENSE, {"beta": 0.5, "curv_win_width": 3}),
]):  # fmt: skip
    for _sparse in _kinds:
        PROGRAMS[f"{_builder}-{_number}-{'sparse' if _sparse else 'dense'}"] = functools.partial(
            trained, _builder, _sparse, 0.1, **_settings
        )

WARMUPS = {"constant_warmup_num_iter": 3, "linear_warmup_num_iter": 4}
POLICIES = [
    ("alter", {"active_period": 2, "inactive_period": 3, "active_first": False}),
    ("gate", {"num_iter": 4, "multiplier_1": 0.3}),
    ("hill", {"num_iter": 4, "start_multiplier": 0.1, "gamma": 0.5, "power": 0.7, "end_multiplier": 0.4}),
    ("slope", {"num_iter_1": 2, "num_iter_2": 9, "multiplier_1": 0.9, "multiplier_2": 0.2}),
    ("pieceWarmup", {"n1": 2, "n2": 6, "m1": 0.1, "m3": 0.9}),
    ("cyclical", {"stepsize": 3, "max_lr": 0.9, "decay": 0.5}),
    ("cosine", {"period": 4}),
    ("cosine", {"period": 4, "t_mult": 1.7}),
    ("constantThenLinearWarmup", WARMUPS),
    ("compositeCosine", {**WARMUPS, "cosine_period": 5}),
    ("compositeCyclical", {**WARMUPS, "cyclical_step_size": 2, "cyclical_max_lr": 0.9}),
    ("composite", {"sub_policy_num_iters": [4, 5], "sub_policy_0_policy": "fixed",
                   "sub_policy_0_lr_scale": 2.0, "sub_policy_1_policy": "exp", "sub_policy_1_gamma": 0.9}),
]  # fmt: skip


def rates():
    net, found = core.Net("rates"), []
    blobs = [net.LearningRate("n", base_lr=0.5, policy=policy, **given) for policy, given in POLICIES]
    workspace.CreateNet(net, input_blobs=["n"])
    for n in range(1, 16):
        workspace.FeedBlob("n", np.int64([n]))
        workspace.RunNet(net)
        found.append(workspace.FetchBlobs(blobs))
    return {"rates": np.array(found)}


def layers(test=False):
    model = model_helper.ModelHelper("layers", init_params=not test)
    x = brew.conv(model, "x", "conv", 2, 4, [3, 1], group=2, no_bias=True)
    x = brew.relu(model, brew.spatial_bn(model, x, "norm", 4, is_test=test), "norm")
    x = brew.prelu(model, brew.conv_transpose(model, x, "up", 4, 2, 2, stride=2), "bent", 2)
    pools = [
        pool(model, x, name, kernel=2, stride=2)
        for pool, name in [(brew.max_pool, "a"), (brew.average_pool, "b")]
    ]
    x = brew.lrn(model, brew.concat(model, pools, "both"), "local", size=3, alpha=0.5, beta=0.75)
    x = brew.tanh(
        model, brew.fc(model, brew.spatial_gn(model, x, "groups", 4, group=2), "fc", 4 * 3 * 5, 6), "fc"
    )
    brew.softmax(
        model, brew.elementwise_linear(model, brew.layer_norm(model, x, "layer", 6)[0], "scores", 6), "p"
    )
    return model


def training_model():
    model = layers()
    model.AddGradientOperators(
        [model.AveragedLoss(model.LabelCrossEntropy(["p", "label"], "entropy"), "loss")]
    )
    optimizer.build_sgd(model, 0.01, momentum=0.9)
    return model


BATCH = {"x": values(3, 2, 5, 5), "label": np.int32([0, 5, 2])}


def network():
    start(model := training_model(), **BATCH)
    workspace.RunNet(model.net, 2)
    return {str(blob): workspace.FetchBlob(blob) for blob in [*model.GetAllParams(), "loss"]}


def aliases():
    """Each line of the result is the two blobs after one more write."""
    found = []
    workspace.FeedBlob("x", np.float32([1, 2]))
    for write in [("Alias", "x", "y"), ("Sqr", "x", "x"), [7, 8], ("Negative", "y", "y"), [1, 2, 3], [5, 6]]:
        if isinstance(write, list):
            workspace.FeedBlob("x", np.float32(write))
        else:
            workspace.RunOperatorOnce(core.CreateOperator(*write))
        found.append([workspace.FetchBlob(name)[:2] for name in "xy"])
    net = core.Net("aliases")
    net.Alias("x", "z")
    net.Sqr("x", "x")
    net.Negative("z", "result")
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    return {"writes": np.array(found), "result": workspace.FetchBlob("result")}


def flat_norm():
    net = core.Net("flat_norm")
    net.AddGradientOperators([net.ReduceL2("x", axes=[1]).SumElements()])
    workspace.FeedBlob("x", np.float32([[0, 0], [3, 4]]))
    workspace.RunNetOnce(net)
    return {"gradient": workspace.FetchBlob("x_grad")}


PROGRAMS.update((program.__name__, program) for program in (rates, network, aliases, flat_norm))
STORED = {
    "floats": values(2, 5), "halves": np.float16([1.5, -2]), "bytes": np.uint8([[0, 255]]),
    "one": np.array(7), "flags": np.array([True, False]), "none": np.zeros((0, 2)),
    "texts": np.array([b"a", b"\xff"], object), "text": b"words",
}  # fmt: skip


def save(folder):
    """Gives what the saved model predicts."""
    for name, value in STORED.items():
        workspace.FeedBlob(name, value)
    where = {"db": f"{folder}/blobs.minidb", "db_type": "minidb", "absolute_path": 1}
    workspace.RunOperatorOnce(core.CreateOperator("Save", list(STORED), [], chunk_size=4, **where))
    start(training := training_model(), **BATCH)
    workspace.RunNetOnce((model := layers(test=True)).net)
    meta = predictor_exporter.PredictorExportMeta(model.net, model.GetAllParams(), ["x"], ["p"])
    predictor_exporter.save_to_db("minidb", f"{folder}/model.minidb", meta)
    nets = [
        *mobile_exporter.Export(workspace, model.net, model.GetAllParams()),
        training.InitProto(),
        training.Proto(),
    ]
    for number, name in enumerate(["init", "predict", "train_init", "train"]):
        with open(f"{folder}/{name}.pb", "wb") as file:
            file.write(nets[number].SerializeToString())
    return {"p": workspace.FetchBlob("p")}


if __name__ == "__main__":
    here, results = os.path.dirname(os.path.abspath(__file__)), {}
    with tempfile.TemporaryDirectory() as scratch:
        for title, program in [*PROGRAMS.items(), ("saved", lambda: save(scratch))]:
            workspace.ResetWorkspace()
            results.update((f"{title} {name}", value) for name, value in program().items())
        with zipfile.ZipFile(f"{here}/files.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for entry in sorted(os.listdir(scratch)):
                archive.write(f"{scratch}/{entry}", entry)
    np.savez_compressed(f"{here}/programs.npz", **results)
