"""Each way to save is killed after its first call that touches a file, then after its second, and so on."""

import itertools
import json
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle as tr
import treadle.compat.mxnet as mx
from tests.onnx.building import model
from treadle._tensor.files import writing
from treadle.cli import main
from treadle.compat.caffe2.python import core
from treadle.compat.caffe2.python.serialized_test import serialized_test_util
from treadle.onnx._export import files
from treadle.training import save_checkpoint

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")

FILE_CALLS = {
    "open",
    "write",
    "tofile",
    "posix_fallocate",
    "ftruncate",
    "fsync",
    "chmod",
    "replace",
    "unlink",
}
OLD, NEW = 1, 2


def values(version):
    """More than a write buffer holds."""
    return np.full((version, 5000), version, np.float32)


def tensors(version):
    return {"stored": tr.asarray(values(version)), "pending": tr.asarray(values(version)) + 1}


def command(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    assert ending.value.code == 0


def export(version, path):
    """Both the graph and the weights tell the version."""
    weight = tr.full((5000,), float(version)) + tr.arange(5000.0)
    tr.onnx.export(lambda x: x * weight + version, tr.ones(5000), path)


def export_with_external_data(version, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "MOST_INLINE_BYTES", 1000)
        export(version, path)
    assert Path(f"{path}.data").exists()


def save_through_a_mapping(version, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "LARGE", 1000)
        tr.save(path, tensors(version))


def run_command(version, path):
    onnx.save(model("g () => (float[N, M] y) { y = Neg(w) }", w=values(version)), "in.onnx")
    command("run", "in.onnx", "--save", path)


def bench_command(version, path):
    onnx.save(model(f"g (float[2] x) => (float[2] y) {{ [v{version}] y = Neg(x) }}"), "in.onnx")
    command("bench", "in.onnx", "--runs", "1", "--device", "cpu", "--trace", path)


def convert_command(version, path):
    mx.model.save_checkpoint(
        "in",
        0,
        mx.sym.broadcast_mul(mx.sym.var("x"), mx.sym.var("w"), name="y"),
        {"w": mx.nd.array(values(version))},
        {},
    )
    command("convert", "in-symbol.json", "in-0000.params", "--shape", "x=1,5000", "--static", "-o", path)


def dense(version):
    block = mx.gluon.nn.Dense(version, in_units=5000, prefix="dense_")
    block.initialize(mx.init.One())
    block(mx.nd.ones((1, 5000)))
    return block


def trainer_states(version, path):
    block = dense(version)
    trainer = mx.gluon.Trainer(block.collect_params(), "adam")
    with mx.autograd.record():
        loss = block(mx.nd.ones((1, 5000)))
    loss.backward()
    trainer.step(1)
    trainer.save_states(path)


def checkpoint(version, path):
    tr.random.seed(0)
    save_checkpoint(path, state=tensors(version), epoch=version)


def caffe2_archive(version, path):
    serialized_test_util._write(Path(path), core.CreateOperator("Relu", ["x"], ["y"]), [values(version)])


SAVES = {
    "tensor.npy": lambda version, path: tr.save(path, values(version)),
    "tensors.npz": lambda version, path: tr.save(path, tensors(version)),
    "tensors.safetensors": lambda version, path: tr.save(path, tensors(version)),
    "large.safetensors": save_through_a_mapping,
    "checkpoint": checkpoint,
    "whole.onnx": export,
    "external.onnx": export_with_external_data,
    "outputs.npz": run_command,
    "trace.json": bench_command,
    "converted.onnx": convert_command,
    "arrays.params": lambda version, path: mx.nd.save(path, [mx.nd.array(values(version))] * 2),
    "symbol.json": lambda version, path: mx.sym.var(str(version) * 20_000).save(path),
    "block.params": lambda version, path: dense(version).save_parameters(path),
    "block-0000.params": lambda version, path: dense(version).export("block"),
    "block-symbol.json": lambda version, path: dense(version).export("block"),
    "trainer.states": trainer_states,
    "caffe2.zip": caffe2_archive,
}
# Other files are compared byte for byte. These hold times, or name another file.
MEANINGS = {
    "external.onnx": lambda path: tr.Runner(path).run({"x": np.ones(5000, np.float32)})["output"].tobytes(),
    "trace.json": lambda path: [x["name"] for x in json.loads(path.read_text())["traceEvents"]],
    "caffe2.zip": lambda path: serialized_test_util._read(path)[1][0].tobytes(),
}


def save_and_die(name, calls):
    countdown = itertools.count(calls, -1)

    def watch(frame, event, function):
        on_text = isinstance(getattr(function, "__self__", None), str | bytes)
        if event == "c_return" and function.__name__ in FILE_CALLS and not on_text and not next(countdown):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    SAVES[name](NEW, name)


@pytest.fixture(scope="module")
def small_process():
    """Forking takes time in proportion to memory, of which this process has much by now."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("name", SAVES)
def test_a_killed_save_leaves_the_old_file_or_the_new_one(name, tmp_path, small_process):
    small_process.submit(kill_after_each_call, name, tmp_path).result()


def kill_after_each_call(name, tmp_path):
    os.chdir(tmp_path)
    path, meaning, versions, found = Path(name), MEANINGS.get(name, Path.read_bytes), {}, []
    with tr.settings(device="reference", compile="auto"):
        for version in (NEW, OLD):
            SAVES[name](version, name)
            versions[version] = meaning(path)
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        for calls in itertools.count():
            child = multiprocessing.get_context("fork").Process(target=save_and_die, args=(name, calls))
            child.start()
            child.join()
            # MXNet's old symbol steps aside for a moment, so that new parameters never lie beside it.
            [left] = [path] if path.exists() else tmp_path.glob(f"{name}.*.old")
            found += [version for version in versions if versions[version] == meaning(left)] or ["damaged"]
            if child.exitcode != -signal.SIGKILL:
                break
            for file in tmp_path.iterdir():
                file.unlink()
            for file, data in before.items():
                file.write_bytes(data)
    assert child.exitcode == 0
    assert [version for version, _ in itertools.groupby(found)] == [OLD, NEW], found
    assert found.count(OLD) > 2
    assert set(tmp_path.iterdir()) == before.keys()
