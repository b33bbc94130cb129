"""Small stand-ins for the files that the manual's examples take as given."""

import argparse
import io
import pickle
import shutil
import zipfile

import numpy as np
import onnx.parser
from PIL import Image

from tests.tensor.files import pytorch_files
from treadle.compat import mxnet as mx
from treadle.compat.caffe2.python import core

MODELS = {
    "text.onnx": """(int64[batch, sequence] ids, int64[batch, sequence] mask) => (float[batch, sequence] y)
        <float[2] table = {0.5, 2}> { kept = Mul(ids, mask) y = Gather(table, kept) }""",
    "resnet.onnx": """(float[N, 3, 8, 8] image) => (float[N, 3, 1, 1] y)
        { "/layer1/Relu_output_0" = Relu(image) y = GlobalAveragePool("/layer1/Relu_output_0") }""",
    "contrib.onnx": "(float[2] x) => (float[2] y) { y = com.microsoft.NhwcMaxPool(x) }",
}
SCRIPT = """
import caffe2.python.core, mxnet
assert mxnet.__name__ == "treadle.compat.mxnet"
"""


def write(folder):
    for name, graph in MODELS.items():
        header = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]> graph '
        onnx.save(onnx.parser.parse_model(header + graph), folder / name)
    (folder / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(folder / "weights.pt", "w") as archive:
        archive.writestr("weights/data.pkl", pickle.dumps(argparse.Namespace()))
    (folder / "pytorch_model.bin").write_bytes(pytorch_files.archive(pytorch_files.CHECKPOINT))
    shutil.copy(folder / "resnet.onnx", folder / "model.onnx")
    for name in ("script.py", "train.py"):
        (folder / name).write_text(SCRIPT)
    _write_arrays(folder)
    _write_mxnet(folder)
    _write_caffe2(folder)


def _write_arrays(folder):
    ids, source = np.ones((2, 5), np.int64), np.random.default_rng(0)
    arrays = {"ids": ids, "mask": ids, "image": source.random((1, 3, 8, 8), np.float32)}
    for name, array in {**arrays, "huge": source.random((300, 1000), np.float32)}.items():
        np.save(folder / name, array)
    np.savez(folder / "inputs", ids=ids, mask=ids)
    np.savez(folder / "in", x=source.random((4, 20), np.float32))


def _write_mxnet(folder):
    pooled = mx.sym.Pooling(mx.sym.var("data"), global_pool=True, pool_type="avg", kernel=(1, 1))
    graph = mx.sym.FullyConnected(pooled, num_hidden=4, name="fc1")
    weights = {"fc1_weight": mx.nd.ones((4, 3)), "fc1_bias": mx.nd.zeros(4)}
    for prefix in ("model", "resnet"):
        mx.model.save_checkpoint(str(folder / prefix), 0, graph, weights, {})
    Image.new("RGB", (112, 112), "teal").save(picture := io.BytesIO(), "PNG")
    with mx.recordio.MXIndexedRecordIO(folder / "train.idx", folder / "train.rec", "w") as records:
        records.write_idx(1, mx.recordio.pack((0, 0, 1, 0), picture.getvalue()))


def _write_caffe2(folder):
    init, predict = core.Net("init"), core.Net("predict")
    init.ConstantFill([], "scale", shape=[1], value=2.0)
    predict.AddExternalInputs("data", "scale")
    predict.AddExternalOutput(predict.Mul(["data", "scale"], "y"))
    for name, net in {"init_net.pb": init, "predict_net.pb": predict}.items():
        (folder / name).write_bytes(net.Proto().SerializeToString())
