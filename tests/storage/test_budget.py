import errno
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import treadle as tr
from tests.systems import posix
from treadle import _progress
from treadle._graph.node import Node
from treadle._storage import Buffer, memory

MILLION = 1 << 20


@pytest.fixture
def small_budget(tmp_path):
    with tr.settings(memory_limit="1MB", spill_dir=tmp_path / "spill"):
        yield tmp_path / "spill"


def spilled_by(function):
    before = tr.stats().bytes_spilled
    result = function()
    return result, tr.stats().bytes_spilled - before


def test_a_result_past_the_budget_is_written_once_to_a_file_with_no_name(small_budget):
    array, spilled = spilled_by(lambda: (tr.arange(MILLION) * 2).numpy())
    np.testing.assert_array_equal(array, np.arange(MILLION) * 2)
    if os.name == "nt":  # where the name lasts as long as the bytes
        del array
    assert (spilled, list(small_budget.iterdir())) == (8 * MILLION, [])


def test_memory_that_is_freed_returns_to_the_budget(tmp_path):
    with tr.settings(memory_limit=sum(memory._leased.values()) + 10 * MILLION, spill_dir=tmp_path):
        assert spilled_by(lambda: [tr.full(MILLION, float(n)).numpy()[0] for n in range(8)])[1] == 0
        assert spilled_by(lambda: [tr.full(MILLION, float(n)).numpy() for n in range(8)])[1] >= 24 * MILLION


def test_draws_and_patterns_take_no_storage(small_budget):
    x, steps = tr.random.normal(shape=8 * MILLION), tr.arange(8 * MILLION)
    (mean, top), spilled = spilled_by(lambda: (x.mean().item(), (steps * 3 % 1001).max().item()))
    assert (abs(mean) < 0.01, top, spilled) == (True, 1000, 0)


def test_training_gives_the_same_bits_at_any_limit(tmp_path):
    def gradients():
        draw = tr.random.Generator(0).normal
        weights = [draw(shape=(16, 8, 3, 3)), draw(shape=(16 * 144, 10))]
        x = draw(shape=(20, 8, 12, 12))

        def loss(weights):
            hidden = tr.nn.functional.conv2d(x, weights[0], padding=1).reshape(20, -1)
            return tr.logsumexp(tr.tanh(hidden) @ weights[1], axis=1).mean()

        return [part.numpy().tobytes() for part in tr.grad(loss)(weights)]

    with tr.settings(memory_limit=2000, spill_dir=tmp_path):
        limited, spilled = spilled_by(gradients)
    assert spilled > 0
    assert limited == gradients()


def test_a_model_and_a_data_set_may_exceed_the_budget(small_budget, tmp_path):
    rng = np.random.default_rng(0)
    weight, rows = rng.standard_normal((700, 900), np.float32), rng.standard_normal((1000, 700), np.float32)
    ends = [[helper.make_tensor_value_info(name, 1, ["n", size])] for name, size in (("x", 700), ("y", 900))]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ends, [numpy_helper.from_array(weight, "w")]
    )
    onnx.save(helper.make_model(graph), tmp_path / "model.onnx", save_as_external_data=True)
    np.save(tmp_path / "rows.npy", rows)
    runner = tr.Runner(tmp_path / "model.onnx")
    loader = tr.data.DataLoader(tr.load(tmp_path / "rows.npy"), batch_size=100)
    results, spilled = spilled_by(lambda: [runner.run({"x": np.asarray(x)})["y"] for x in loader])
    np.testing.assert_allclose(np.concatenate(results), rows @ weight, atol=1e-3)
    assert spilled >= weight.nbytes


def test_what_fits_nowhere_is_refused_before_any_work(small_budget):
    calls = []
    scale = tr.host_call(lambda: calls.append(1) or 2.0, shape=(), dtype=tr.float32)
    huge = tr.ones(2**50) * scale
    with pytest.raises(OSError, match=rf"{4 * 2**50:,} bytes.*memory_limit.*spill_dir") as caught:
        huge.numpy()
    assert isinstance(caught.value, MemoryError) and isinstance(caught.value, tr.TreadleError)
    assert (caught.value.errno, calls) == (errno.ENOSPC, [])
    assert huge[-1].item() == 2


@posix
def test_a_full_disk_loses_nothing(small_budget, tmp_path):
    import resource

    x = tr.arange(MILLION)
    tr.save(tmp_path / "x.npy", x[:3])
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MILLION, limits[1]))
    try:
        for attempt in x.numpy, lambda: tr.save(tmp_path / "x.npy", x):
            with pytest.raises(OSError, match="do not fit"):
                attempt()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (np.load(tmp_path / "x.npy").tolist(), x.numpy()[-1]) == ([0, 1, 2], MILLION - 1)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_write_to_its_parents_spilled_tensor(small_budget):
    x = tr.arange(MILLION)
    tr.eval(x)
    if (child := os.fork()) == 0:
        try:
            x += 1
            os._exit(int(x.numpy()[0]))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert x.numpy()[0] == 0


def test_a_killed_process_leaves_no_spill_file(tmp_path):
    program = """
import os, treadle as tr
x = tr.arange(10**6).numpy()
print(tr.stats(), flush=True)
os.kill(os.getpid(), 9)
"""
    environment = {**os.environ, "TREADLE_MEMORY_LIMIT": "1MB", "TREADLE_SPILL_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "bytes_spilled=8000000" in result.stdout
    assert (result.returncode, list(tmp_path.iterdir())) == (-9 if os.name == "posix" else 9, [])


@pytest.mark.parametrize("suffix", [".npy", ".safetensors"])
def test_a_large_value_is_computed_straight_into_its_file(small_budget, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("treadle._tensor.files.writing.LARGE", MILLION)
    x, path = tr.arange(MILLION) * 3, tmp_path / f"x{suffix}"
    value = x if suffix == ".npy" else {"flag": tr.ones(3, dtype=tr.bool), "x": x, "y": x[::-1]}
    assert spilled_by(lambda: tr.save(path, value))[1] == 0
    loaded = tr.load(path)
    np.testing.assert_array_equal(loaded if suffix == ".npy" else loaded["y"][::-1], np.arange(MILLION) * 3)


@pytest.mark.skipif(threading.current_thread() is not threading.main_thread(), reason="signals")
@pytest.mark.parametrize("jitted", [False, True])
def test_long_work_shows_progress_and_stops_on_ctrl_c(jitted, monkeypatch):
    fractions, show = [], _progress.Progress.show

    def interrupting(self, fraction):
        fractions.append(fraction)
        if len(fractions) == 4:
            signal.raise_signal(signal.SIGINT)
        show(self, fraction)

    monkeypatch.setattr(_progress.Progress, "show", interrupting)
    total = tr.zeros(())

    def accumulate(scale):
        total[...] += tr.sin(tr.arange(10**11) * scale).sum()

    with pytest.raises(KeyboardInterrupt):
        tr.jit(accumulate)(0.5) if jitted else tr.sin(tr.arange(10**11) * 0.5).sum().item()
    assert fractions == sorted(fractions)
    assert 0 < fractions[-1] < 0.5
    assert (total + 1).item() == 1


def test_ctrl_c_waits_for_a_write_in_place(monkeypatch):
    x, settle = tr.asarray(np.zeros(MILLION, np.float32)), Node.settle
    address = x.numpy().ctypes.data
    x += 1

    def interrupted(node, buffer):  # the memory holds the sum by now, but the node does not know
        signal.raise_signal(signal.SIGINT)
        settle(node, buffer)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(Node, "settle", interrupted)
        tr.eval(x)
    assert x.numpy().ctypes.data == address
    assert (x.numpy() == 1).all()


def test_buffers_made_together_are_aligned_and_apart():
    signatures = [
        ((0, 3), tr.int8),
        ((), tr.float64),
        *[((300_001,), tr.float32)] * 4,
        ((5 << 20,), tr.uint8),
    ]
    buffers = Buffer.together(signatures)
    for number, buffer in enumerate(buffers):
        buffer.array[...] = number
    assert [buffer.signature for buffer in buffers] == signatures
    assert all(
        (x.array == number).all() and x.address % 64 == 0 for number, x in enumerate(buffers) if number
    )


def test_spilling_without_a_home_folder_names_the_cause(monkeypatch):
    def homeless(_):
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr("platformdirs.user_cache_path", homeless)
    with tr.settings(memory_limit="1MB"), pytest.raises(OSError, match=r"no home folder.*spill_dir"):
        tr.eval(tr.arange(MILLION) * 2)
