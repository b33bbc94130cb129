"""The files in samples/ were written by Treadle 0.1. Every later release must read them, so none may change.

For a new format or version, add a file and a test.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
import treadle.compat.mxnet as mx
from treadle.compat.caffe2.python.serialized_test import serialized_test_util
from treadle.testing import replay_case
from treadle.training import load_checkpoint

SAMPLES = Path(__file__).with_name("samples")
DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]
ARRAYS = {name: np.arange(6).reshape(2, 3).astype(name) for name in DTYPES}
ARRAYS |= {"layer/0.scalar": np.array(-1.5, np.float32), "пусто": np.zeros((0, 2), np.int64)}
RECORDS = [mx.recordio.IRHeader(0, 3.0, 7, 0), b"\x0a\x23\xd7\xce holds the marker"]


def assert_same(loaded, expected):
    assert list(loaded) == list(expected)
    for name, array in expected.items():
        assert_array_equal(np.asarray(loaded[name]), array, strict=True)


def test_npy():
    assert_array_equal(tr.load(SAMPLES / "array.npy").numpy(), ARRAYS["bfloat16"], strict=True)


@pytest.mark.parametrize(
    ("name", "load"),
    [("arrays.npz", tr.load), ("arrays.safetensors", tr.load), ("arrays.params", mx.nd.load)],
)
def test_named_arrays(name, load):
    assert_same(load(SAMPLES / name), ARRAYS)


def test_checkpoint():
    """tests/training has another, with an optimizer, a schedule and a loader in it."""
    model = tr.nn.Linear(2, 1)
    rest = load_checkpoint(SAMPLES / "checkpoint.safetensors", model=model)
    assert (model.weight.tolist(), model.bias.tolist()) == ([[1, 2]], [3])
    assert_same(rest.pop("arrays"), ARRAYS)
    assert rest == {"plain": {"a": (1, [2.5, None]), (3, 4): True, "big": 2**70, "limit": float("inf")}}
    assert tr.random.get_state() == {"key": 5, "counter": 6}


@pytest.mark.parametrize("name", ["whole.onnx", "external.onnx"])
def test_exported_model(name):
    x = np.ones((3, 256), np.float32)
    assert_same(tr.Runner(SAMPLES / name).run({"x": x}), {"y": x * np.arange(256, dtype=np.float32)})


def test_exported_block():
    block = mx.gluon.SymbolBlock.imports(SAMPLES / "block-symbol.json", "data", SAMPLES / "block-0000.params")
    assert block(mx.nd.array([[1, 2], [-1, -2]])).asnumpy().tolist() == [[3], [0]]


@pytest.mark.parametrize("name", ["trainer.states", "trainer-with-layout.states"])
def test_trainer_states(name):
    weight = mx.gluon.Parameter("weight", shape=(2,), init=mx.init.Zero())
    weight.initialize()
    trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 1, "momentum": 0.5})
    trainer.load_states(SAMPLES / name)
    assert trainer.optimizer.num_update == 1
    with mx.autograd.record():
        loss = weight.data() * 0
    loss.backward()
    trainer.step(1)  # by the saved momentum alone
    assert weight.data().asnumpy().tolist() == [-1, -2]


def test_records():
    with mx.recordio.MXIndexedRecordIO(SAMPLES / "records.idx", SAMPLES / "records.rec", "r") as reader:
        assert reader.keys == [4, 2]
        assert reader.read_idx(2) == b""
        assert list(mx.recordio.unpack(reader.read_idx(4))) == RECORDS


def test_recorded_case():
    def function(x, *, axes, dtype):
        return {"total": tr.sum(x, axis=axes, dtype=dtype)}

    replay_case(SAMPLES / "case.safetensors", function)
    with pytest.raises(AssertionError):
        replay_case(SAMPLES / "case.safetensors", lambda x, **options: function(x + 1, **options))


def test_caffe2_archive():
    op, [x], [y], [gradient] = serialized_test_util._read(SAMPLES / "caffe2.zip")
    assert (op.type, x.tolist(), y.tolist(), gradient.type) == ("Relu", [-1, 2], [0, 2], "ReluGradient")


def test_what_is_written_today_is_what_other_programs_read_then(tmp_path):
    """Old readers, and those of other libraries, depend on the writers as much as we do on the readers."""
    tr.save(tmp_path / "array.npy", ARRAYS["bfloat16"])
    tr.save(tmp_path / "arrays.safetensors", ARRAYS)
    mx.nd.save(tmp_path / "arrays.params", mx.nd.load(SAMPLES / "arrays.params"))
    for path in tmp_path.iterdir():
        assert path.read_bytes() == (SAMPLES / path.name).read_bytes()
    text = (SAMPLES / "block-symbol.json").read_text()
    assert json.loads(mx.sym.load_json(text).tojson()) == json.loads(text)
