import itertools
import json
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest

from treadle.cli import _bench
from treadle.compat import onnxruntime as imitation


def test_latency_is_measured_on_made_up_inputs(treadle, network):
    facts = treadle(
        "bench", "model.onnx", "--shape", "batch=2", "--runs", "7", "--threads", "1", "--json"
    ).json
    assert (facts["inputs"], facts["runs"], facts["threads"]) == ({"x": [2, 4], "shift": [2, 3]}, 7, 1)
    times = [facts["latency_ms"][name] for name in ("min", "p50", "p90", "p99", "max")]
    assert times == sorted(times)
    assert times[0] > 0


def test_made_up_inputs_agree_with_those_given(treadle, network, monkeypatch):
    monkeypatch.setattr(_bench, "BUDGET_SECONDS", 0)
    facts = treadle("bench", "model.onnx", "x=x.npy", "--json").json
    assert (facts["inputs"]["shift"], facts["runs"]) == ([2, 3], _bench.FEWEST_RUNS)


def test_a_profile_names_nodes_and_writes_a_trace(treadle, network):
    arguments = "bench", "model.onnx", "inputs.npz", "--runs", "1"
    steps = treadle(*arguments, "--trace", "trace.json", "--json").json["steps"]
    assert [x["ms"] for x in steps] == sorted((x["ms"] for x in steps), reverse=True)
    [dense] = [x for x in steps if "dense" in x["nodes"]]
    assert dense["gflops_per_second"] == pytest.approx(dense["flops"] / dense["ms"] / 1e6)
    assert dense["flops"] >= 48
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [x["ph"] for x in events] == ["X"] * len(steps)
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in itertools.pairwise(events))
    assert all(word in treadle(*arguments, "--profile").out for word in ("GFLOP/s", "dense", "p99"))


def test_onnxruntime_is_timed_on_the_same_work(treadle, network):
    arguments = "bench", "model.onnx", "--against", "onnxruntime", "--runs", "3"
    facts = treadle(*arguments, "--json").json
    theirs = facts["onnxruntime"]
    assert (theirs["version"], theirs["runs"]) == (onnxruntime.__version__, 3)
    assert facts["speedup"] == theirs["latency_ms"]["p50"] / facts["latency_ms"]["p50"]
    assert facts["outputs"]["y"]["relative_error"] < 1e-6
    shown = treadle(*arguments, "--profile").out
    assert all(words in shown for words in (onnxruntime.__version__, "By the medians", "GFLOP/s"))


@pytest.mark.parametrize("inputs", ["x=x.npy", "inputs.npz"])
def test_onnxruntime_gets_the_same_threads_and_nodes(treadle, network, monkeypatch, inputs):
    sessions, create = [], onnxruntime.InferenceSession

    def recording(model, options, providers):
        sessions.append(
            ([x.name for x in onnx.load_from_string(model).graph.node], options.intra_op_num_threads)
        )
        return create(model, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    options = ["--against", "onnxruntime", "--output", "product", "--threads", "3", "--runs", "1"]
    assert treadle("bench", "model.onnx", inputs, *options).code == 0
    assert sessions == [(["dense"], 3)]


@pytest.mark.parametrize(("module", "message"), [(None, "pip install"), (imitation, "needs the original")])
def test_a_comparison_needs_the_real_onnxruntime(treadle, network, monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "onnxruntime", module)
    outcome = treadle("bench", "model.onnx", "--against", "onnxruntime")
    assert outcome.code == 2
    assert message in outcome.err
