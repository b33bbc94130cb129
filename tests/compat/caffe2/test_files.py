"""Databases, checkpoints, logs and exported models. `recorded/files.zip` holds what Caffe2 wrote."""

import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.compat.caffe2.recorded import programs
from treadle.compat.caffe2 import _databases
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import brew, core, model_helper, optimizer, utils, workspace
from treadle.compat.caffe2.python.predictor import predictor_exporter
from treadle.testing import assert_close


@pytest.fixture
def theirs(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "recorded/files.zip") as archive:
        archive.extractall(tmp_path / "theirs")
    return tmp_path / "theirs"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*args, **kwargs):
    workspace.RunOperatorOnce(core.CreateOperator(*args, **kwargs))


def write_examples(kind, count):
    database = core.C.create_db(kind, "examples", core.C.Mode.new)
    transaction = database.new_transaction()
    for n in range(count):
        tensors = [utils.NumpyArrayToCaffe2Tensor(x) for x in (np.float32([n, 1]), np.array(n, np.int32))]
        transaction.put(f"{n:03}", caffe2_pb2.TensorProtos(protos=tensors).SerializeToString())


def test_blobs_load_from_caffe2_and_are_saved_to_the_same_bytes(theirs):
    run("Load", [], [], db="theirs/blobs.minidb", db_type="minidb", load_all=1)
    for name, value in programs.STORED.items():
        assert_array_equal(workspace.blobs[name], value, strict=True)
    run("Save", list(programs.STORED), [], db="ours", db_type="minidb", chunk_size=4)
    ours, wanted = (sorted(_databases.records("minidb", x)) for x in ("ours", theirs / "blobs.minidb"))
    assert ours == wanted  # Caffe2 writes chunks in any order


@pytest.mark.parametrize("writer", ["theirs", "ours"])
def test_an_exported_model_predicts_what_it_did_on_caffe2(writer, theirs, recorded, tmp_path):
    folder, wanted = theirs if writer == "theirs" else tmp_path, recorded("saved")["p"]
    programs.save(tmp_path)
    workspace.ResetWorkspace()
    predictor = workspace.Predictor(*[(folder / f"{x}.pb").read_bytes() for x in ("init", "predict")])
    assert_close(predictor.run([programs.BATCH["x"]])[-1], wanted, rtol=1e-4, atol=1e-5)
    net = predictor_exporter.prepare_prediction_net(folder / "model.minidb", "minidb")
    workspace.FeedBlob("x", programs.BATCH["x"])
    workspace.RunNet(net)
    assert_close(workspace.blobs["p"], wanted, rtol=1e-4, atol=1e-5)


def test_a_training_net_that_caffe2_saved_trains_as_it_did_there(theirs, recorded):
    model = programs.training_model()
    model.param_init_net, model.net = (
        core.Net(caffe2_pb2.NetDef.FromString((theirs / f"{x}.pb").read_bytes()))
        for x in ("train_init", "train")
    )
    programs.start(model, **programs.BATCH)
    workspace.RunNet(model.net, 2)
    wanted = recorded("network")
    assert_close({name: workspace.blobs[name] for name in wanted}, wanted, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("kind", _databases.kinds())
@pytest.mark.parametrize(
    ("shard", "wanted"), [({}, [0, 1, 2, 3, 4, 0]), ({"num_shards": 2, "shard_id": 1}, [1, 3] * 3)]
)
def test_a_reader_goes_round_its_database(kind, shard, wanted, monkeypatch):
    monkeypatch.setattr(_databases, "_AT_A_TIME", 40)
    write_examples(kind, 5)
    run("CreateDB", [], "reader", db="examples", db_type=kind, **shard)
    for batch in wanted[:3], wanted[3:]:
        run("TensorProtosDBInput", "reader", ["x", "label"], batch_size=3)
        assert workspace.blobs["x"][:, 0].tolist() == workspace.blobs["label"].tolist() == batch


def test_a_net_that_reads_logs_and_checkpoints_is_still_one_plan():
    write_examples("minidb", 4)
    model = model_helper.ModelHelper()
    x, label = brew.db_input(model, ["x", "label"], 2, "examples", "minidb")
    model.Print(scores := brew.fc(model, x, "scores", 2, 4), [], to_file=1, limit=1)
    model.AddGradientOperators([model.SoftmaxWithLoss([scores, label], ["p", "loss"])[1]])
    optimizer.build_adam(model, 0.1)
    model.Checkpoint([brew.iter(model, "n"), *model.params], [], db="at%03d", db_type="minidb", every=2)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    plans = tr.stats().plans_built
    workspace.RunNet(model.net, 4)
    assert tr.stats().plans_built == plans + 1
    lines = Path("scores.log").read_text().splitlines()
    assert lines[3:] == [f"Tensor scores of type float. Dims: (2,4,): {workspace.blobs[scores][0, 0]:g}"]
    assert sorted(map(str, Path().glob("at*"))) == ["at002", "at004"]
    run("Load", [], "kept", source_blob_names=["scores_w"], db="at004", db_type="minidb")
    assert_array_equal(workspace.blobs["kept"], workspace.blobs["scores_w"])


def test_an_operator_on_files_sees_the_value_at_its_place_in_the_net():
    net = core.Net("ordered")
    net.Sqr("x", "x").Save([], [], db="early", db_type="minidb")
    net.Sqr("x", "x").Summarize([], "summary", to_file=1)
    net.Load([], [], db="early", db_type="minidb", load_all=1)
    net.Negative("x", "y")
    workspace.FeedBlob("x", np.float32([1, 2]))
    workspace.CreateNet(net)
    workspace.RunNet(net)
    assert workspace.blobs["y"].tolist() == [-1, -4]
    assert Path("x.summary").read_text() == "1 16 8.5 10.6066\n"


def record(key, dims, begin=0):
    tensor = caffe2_pb2.TensorProto(dims=dims, float_data=[1], segment={"begin": begin, "end": begin + 1})
    value = caffe2_pb2.BlobProto(name="x", type="Tensor", tensor=tensor).SerializeToString()
    return struct.pack("<ii", len(key), len(value)) + key + value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (record(b"x", [1])[:-1], "cut off"),
        (record(b"x", [1]) + b"\1", "cut off"),
        (struct.pack("<ii", 1, 2**31 - 1) + b"x", "cut off"),
        (struct.pack("<ii", 1, 1) + b"x\xff", "no BlobProto"),
        (record(b"x", [10**9]), "has 1 values for shape"),
        (record(b"x#%0", [2]) * 2, "overlap"),
        (record(b"x#%0", [2]) + record(b"x#%1", [3], 1), "differ"),
        (record(b"y", [1]), "lacks the blobs x"),
    ],
    ids=range(8),
)
def test_a_damaged_database_is_refused_and_changes_nothing(data, message):
    Path("bad").write_bytes(record(b"good", [1]) + data)
    with pytest.raises(RuntimeError, match=message):
        run("Load", [], ["good", "x"], db="bad", db_type="minidb")
    assert workspace.Blobs() == []


def test_a_missing_file_is_both_kinds_of_error():
    with pytest.raises(RuntimeError, match="cannot read .*absent: No such file") as raised:  # noqa: RUF043
        predictor_exporter.prepare_prediction_net("absent", "minidb")
    assert isinstance(raised.value, OSError)


def test_a_served_model_may_not_write_files():
    net = core.Net("writes")
    net.AddExternalOutput(y := net.ConstantFill([], "y"))
    net.Save(y, [], db="victim", db_type="minidb")
    meta = predictor_exporter.PredictorExportMeta(net, [], [], [y], {y: []})
    predictor_exporter.save_to_db("minidb", "model", meta)
    with pytest.raises(RuntimeError, match="writes a file"):
        workspace.Predictor(net, net)
    with pytest.raises(RuntimeError, match="writes a file"):
        predictor_exporter.prepare_prediction_net("model", "minidb")
    assert not Path("victim").exists()


def test_an_lmdb_checkpoint_keeps_the_place_of_a_reader_and_is_refused_if_cut():
    pytest.importorskip("lmdb")
    write_examples("lmdb", 5)
    run("CreateDB", [], "reader", db="examples", db_type="lmdb")
    run("TensorProtosDBInput", "reader", ["x", "label"], batch_size=3)
    run("Save", "reader", [], db="kept", db_type="lmdb")
    workspace.ResetWorkspace()
    run("Load", [], "reader", db="kept", db_type="lmdb")
    run("TensorProtosDBInput", "reader", ["x", "label"])
    assert workspace.blobs["label"] == 3
    file = Path("examples/data.mdb")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RuntimeError, match="cut off"):
        run("CreateDB", [], "reader", db="examples", db_type="lmdb")
