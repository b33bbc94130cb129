"""Build, train, save and serve a LeNet in Caffe2's style. It runs unchanged on Caffe2 and on Treadle:

    python -m treadle.compat examples/caffe2_lenet.py

The data is drawn here: digits of seven segments, moved, slanted and buried in noise.
"""

import argparse
import os
import tempfile

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, utils, workspace
from caffe2.python.predictor import mobile_exporter, predictor_exporter

SIDE, BATCH = 28, 64
SEGMENTS = {
    "a": np.s_[5:7, 9:19], "b": np.s_[5:14, 17:19], "c": np.s_[14:23, 17:19], "d": np.s_[21:23, 9:19],
    "e": np.s_[14:23, 9:11], "f": np.s_[5:14, 9:11], "g": np.s_[13:15, 9:19],
}  # fmt: skip
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def draw(count, seed):
    random = np.random.RandomState(seed)
    labels = random.randint(10, size=count).astype(np.int32)
    images = np.zeros((count, 1, SIDE, SIDE))
    for (image,), label in zip(images, labels):  # noqa: B905 (Caffe2's Python has no `strict`)
        for segment in DIGITS[label]:
            image[SEGMENTS[segment]] = random.uniform(0.4, 1)
        slant, (down, across) = random.uniform(-0.3, 0.3), random.randint(-3, 4, 2)
        rows = [np.roll(row, int(across + slant * (n - SIDE / 2))) for n, row in enumerate(image)]
        image[:] = np.roll(rows, down, axis=0)
    return (255 * np.clip(images + random.normal(0, 0.25, images.shape), 0, 1)).astype(np.uint8), labels


def write_database(path, images, labels):
    database = core.C.create_db("minidb", path, core.C.Mode.new)
    transaction = database.new_transaction()
    for number, image in enumerate(images):
        record = caffe2_pb2.TensorProtos()
        record.protos.extend([utils.NumpyArrayToCaffe2Tensor(x) for x in (image, np.array(labels[number]))])
        transaction.put(f"{number:08d}", record.SerializeToString())
    del transaction  # which commits it
    database.close()


def add_input(model, path):
    pixels, label = brew.db_input(model, ["pixels", "label"], batch_size=BATCH, db=path, db_type="minidb")
    data = model.Cast(pixels, "data", to=core.DataType.FLOAT)
    data = model.Scale(data, data, scale=1 / 256)
    return model.StopGradient(data, data), label


def add_lenet(model, data):
    with brew.arg_scope([brew.max_pool], kernel=2, stride=2):
        conv1 = brew.conv(model, data, "conv1", dim_in=1, dim_out=20, kernel=5)
        pool1 = brew.max_pool(model, conv1, "pool1")
        conv2 = brew.conv(model, pool1, "conv2", dim_in=20, dim_out=50, kernel=5)
        pool2 = brew.max_pool(model, conv2, "pool2")
    fc3 = brew.fc(model, pool2, "fc3", dim_in=50 * 4 * 4, dim_out=500)
    scores = brew.fc(model, brew.relu(model, fc3, fc3), "scores", dim_in=500, dim_out=10)
    return brew.softmax(model, scores, "softmax")


def train(path, steps):
    model = model_helper.ModelHelper("train")
    data, label = add_input(model, path)
    softmax = add_lenet(model, data)
    loss = model.AveragedLoss(model.LabelCrossEntropy([softmax, label], "entropy"), "loss")
    model.AddGradientOperators([loss])
    optimizer.add_weight_decay(model, 1e-4)
    optimizer.build_sgd(model, 0.03, momentum=0.9, policy="step", stepsize=10, gamma=0.9)
    workspace.RunNetOnce(model.param_init_net)
    # The two libraries draw different numbers, so NumPy gives both the same start.
    random = np.random.RandomState(0)
    for weight in model.weights:
        old = workspace.FetchBlob(weight)
        workspace.FeedBlob(
            weight, (random.uniform(-1, 1, old.shape) * (3 / old[0].size) ** 0.5).astype(np.float32)
        )
    workspace.CreateNet(model.net)
    for step in range(steps):
        workspace.RunNet(model.net)
        if step % 50 == 0:
            print(f"step {step}: loss {workspace.FetchBlob(loss):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--examples", type=int, default=6400)
    options = parser.parse_args()
    core.GlobalInit(["caffe2", "--caffe2_log_level=2"])
    images, labels = draw(options.examples // 4, seed=2)
    images = images.astype(np.float32) / 256

    with tempfile.TemporaryDirectory() as folder:
        examples, saved = os.path.join(folder, "train.minidb"), os.path.join(folder, "lenet.minidb")
        write_database(examples, *draw(options.examples, seed=1))
        train(examples, options.steps)

        deploy = model_helper.ModelHelper("deploy", init_params=False)
        add_lenet(deploy, "data")
        nets = mobile_exporter.Export(workspace, deploy.net, deploy.params)
        meta = predictor_exporter.PredictorExportMeta(deploy.net, deploy.params, ["data"], ["softmax"])
        predictor_exporter.save_to_db("minidb", saved, meta)

        workspace.ResetWorkspace()
        net = predictor_exporter.prepare_prediction_net(saved, "minidb")
        workspace.FeedBlob("data", images)
        workspace.RunNet(net)
        print(
            f"accuracy from the database: {np.mean(workspace.FetchBlob('softmax').argmax(1) == labels):.4f}"
        )

        workspace.ResetWorkspace()
        [softmax] = workspace.Predictor(*[net.SerializeToString() for net in nets]).run({"data": images})
        print(f"accuracy from the predictor: {np.mean(softmax.argmax(1) == labels):.4f}")


if __name__ == "__main__":
    main()
