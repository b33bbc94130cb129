import numpy as np
import onnx
import pytest

import treadle as tr
from treadle.compat.caffe2._convert import load_function
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import core, workspace

HIP = core.DeviceOption(caffe2_pb2.HIP)
IDENTITY = caffe2_pb2.NetDef(external_input=["x"], external_output=["x"])


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments", "message"),
    [
        ("LSTMUnit", ["x"], {}, "'LSTMUnit' is not implemented"),
        ("Relu", ["x"], {"slope": 1.0}, "'slope' is not implemented"),
        ("Relu", ["nothing"], {}, "'nothing' does not exist"),
        ("Relu", ["text"], {}, "'text' does not hold numbers"),
        ("Relu", ["x"], {"device_option": HIP}, "device_type 6"),
        ("TileGradient", ["x"], {}, "AddGradientOperators"),
        ("Scale", ["x"], {"scale": "1 + 1"}, "'scale' must be a float"),
        ("MaxPool", ["x"], {"kernel": 2, "pads": [1]}, "pad needs 4 values"),
        ("MaxPool", ["x"], {"kernel": 2, "order": "CHWN"}, "'CHWN'"),
        ("Cast", ["x"], {"to": core.DataType.STRING}, "data type 4"),
        ("GivenTensorFill", [], {"shape": [1 << 40], "values": [1.0]}, "but there are 1"),
    ],
)
def test_an_operator_is_refused_by_name(kind, inputs, arguments, message):
    workspace.FeedBlob("x", np.ones((1, 1, 4, 4), np.float32))
    workspace.FeedBlob("text", "words")
    with pytest.raises(RuntimeError, match=message) as raised:
        workspace.RunOperatorOnce(core.CreateOperator(kind, inputs, "y", **arguments))
    assert isinstance(raised.value, tr.TreadleError) and not workspace.HasBlob("y")


def test_tuning_hints_are_accepted():
    workspace.FeedBlob("x", np.float32([-1, 1]))
    hints = {"engine": "CUDNN", "cudnn_exhaustive_search": False, "order": "NCHW"}
    workspace.RunOperatorOnce(core.CreateOperator("Relu", "x", "y", **hints))
    assert workspace.blobs["y"].tolist() == [0, 1]


def test_a_failed_run_changes_no_blob():
    net = core.Net("fails")
    net.Scale("x", "x", scale=2.0).Gather(["picks"], "y")
    workspace.FeedBlob("x", np.float32([1, 2]))
    workspace.FeedBlob("picks", np.array([2]))
    workspace.CreateNet(net)
    assert not workspace.RunNet(net, allow_fail=True)
    with pytest.raises(RuntimeError, match="index 2 is out of range"):
        workspace.RunNetOnce(net)
    assert workspace.blobs["x"].tolist() == [1, 2]


def test_a_net_is_checked_when_it_is_built_and_created():
    net = core.Net("checked")
    with pytest.raises(AttributeError, match="the nearest is 'Relu'"):
        net.Relux("x")
    net.Relu("x")
    with pytest.raises(RuntimeError, match="do not exist: x"):
        workspace.CreateNet(net)
    workspace.CreateNet(net, input_blobs=["x"])
    with pytest.raises(RuntimeError, match="overwrite=True"):
        workspace.CreateNet(net)


def test_cut_off_swapped_and_foreign_files_are_refused(models, tmp_path):
    init, predict = [(models / f"lenet/{x}_net.pb").read_bytes() for x in ("init", "predict")]
    foreign = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [])).SerializeToString()
    pairs = [(init[:1000], predict), (init, predict[:100]), (predict, init), (init, foreign), (init, b"")]
    for pair in [*pairs, (b"\x12\xff\xff\xff\xff\x07", predict)]:
        with pytest.raises(tr.TreadleError, match="cut off"):
            workspace.Predictor(*pair)
    with pytest.raises(FileNotFoundError, match="absent"):
        load_function(tmp_path / "absent.pb", tmp_path / "absent.pb")


def test_an_init_net_that_is_cut_between_operators_is_refused(models):
    init, predict = [(models / f"lenet/{x}_net.pb").read_bytes() for x in ("init", "predict")]
    net = caffe2_pb2.NetDef.FromString(init)
    lost = net.op.pop().output[0]
    with pytest.raises(RuntimeError, match=lost):
        workspace.Predictor(net, predict).run([np.load(models / "lenet/io.npz")["data"]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: core.CreateOperator("Relu", "x", "y", axis=2**70), "'axis' does not fit"),
        (lambda: core.CreateOperator("Relu", "x", "y", device_option="cpu"), "must be a DeviceOption"),
        (lambda: core.Net("empty").GetBlobRef("x"), "does not define blob 'x'"),
        (
            lambda: workspace.Predictor(b"", IDENTITY).run(None),
            "dict or a list",
        ),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()
