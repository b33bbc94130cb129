import json
from pathlib import Path

import pytest
from numpy.testing import assert_equal
from safetensors.numpy import load_file

import treadle as tr
from tests.tensor.files.pytorch_files import CHECKPOINT, FLOATS, archive, named, stream, tensor

GRID = FLOATS.reshape(4, 6)
MODEL = {"weight": GRID, "tied": GRID, "column": GRID[:, 5]}


@pytest.fixture(autouse=True)
def sources(treadle):
    Path("run.pt").write_bytes(stream(CHECKPOINT))
    Path("clash.pt").write_bytes(archive(named(a=named(b=tensor([], [])), **{"a.b": tensor([], [])})))
    Path("1.bin").write_bytes(archive(named(a=tensor([2], [1]))))
    tr.save("2.safetensors", {"b": GRID})
    Path("index.json").write_text(json.dumps({"weight_map": {"a": "1.bin", "b": "2.safetensors"}}))


def test_nested_tensors_get_dotted_names_and_the_rest_is_listed(treadle):
    assert treadle("convert", "run.pt", "-o", "out.safetensors", "--json").json["left_out"] == ["epoch"]
    expected = {f"model.{name}": x for name, x in MODEL.items()} | {"moments.0": GRID[::2, 1:4].T}
    assert_equal(load_file("out.safetensors"), expected)


def test_a_key_chooses_one_entry(treadle):
    assert "3 tensors" in treadle("convert", "run.pt", "--key", "model", "-o", "out.safetensors").out
    assert_equal(load_file("out.safetensors"), MODEL)


def test_shards_become_one_file(treadle):
    assert treadle("convert", "index.json", "-o", "out.safetensors").code == 0
    assert_equal(load_file("out.safetensors"), {"a": FLOATS[:2], "b": GRID})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run.pt -o out.onnx", "must end in .safetensors"),
        ("run.pt -o out.safetensors --static", "--static"),
        ("run.pt 1.bin -o out.safetensors", "takes one file"),
        ("a.json a.params -o out.onnx --key model", "--key"),
        ("run.pt -o out.safetensors --key ema", "it has model, moments, epoch"),
        ("run.pt -o out.safetensors --key epoch", "no tensors"),
        ("clash.pt -o out.safetensors", "both be named 'a.b'"),
        ("index.json -o 2.safetensors", "which is an input"),
    ],
)
def test_a_wrong_request_writes_nothing(treadle, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = treadle("convert", *line.split())
    assert (outcome.code, message in outcome.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
