"""Unmodified libraries give the same results on Treadle as on onnxruntime.

Each case is a program in programs/, run once by `python` and once by `python -m treadle.compat`. Where
onnxruntime is not installed, the results that it gave last time stand in for it.
"""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

PROGRAMS = Path(__file__).parent / "programs"


@dataclass
class Case:
    client: str
    name: str
    work: str
    tolerance: float = 1e-5
    """For the relative error of each result that is a float. All others must be equal."""
    workers: int = 0
    also: str | None = None
    """Another package whose version matters."""

    def __str__(self):
        return f"{self.client}-{self.name}"


CASES = [
    Case("optimum", "features", "MiniLM, four batches", also="optimum-onnx"),
    Case("optimum", "generation", "SmolLM2-135M, 32 tokens", 1e-4),
    Case("optimum", "bound_generation", "The same, with `use_io_binding`", 1e-4),
    Case("optimum", "whisper", "Whisper tiny, merged decoder", 1e-4),
    Case("sentence-transformers", "embeddings", "MiniLM, 256 sentences"),
    Case("fastembed", "embeddings", "MiniLM, 1,024 sentences"),
    Case("fastembed", "workers", "The same, with `parallel=2`", workers=2),
    Case("faster-whisper", "detection", "Finding speech in 5 minutes"),
    Case("faster-whisper", "transcription", "Transcribing with `vad_filter`", 0),
    Case("piper-tts", "speech", "Three sentences, without noise", 1e-3),
    Case("skl2onnx", "columns", "Imputer, scaler, one-hot strings, linear", also="scikit-learn"),
    Case("skl2onnx", "text", "TF-IDF, linear"),
    Case("skl2onnx", "forest", "Random forest, 100 trees"),
    Case("skl2onnx", "boosting", "Gradient boosting, 100 trees"),
    Case("skl2onnx", "svm", "SVC with probabilities", 1e-4),
    Case("onnxmltools", "lightgbm", "LightGBM, 300 trees", also="lightgbm"),
    Case("onnxmltools", "xgboost", "XGBoost, 300 trees", also="xgboost-cpu"),
]


def run(case, folder, runtime):
    """The facts and the results of a case, from its program or, without onnxruntime, from the last run."""
    target = folder / "results" / runtime / f"{case}.npz"
    if runtime == "treadle" or importlib.util.find_spec("onnxruntime"):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        launcher = ["-m", "treadle.compat"] if runtime == "treadle" else []
        program = PROGRAMS / f"with_{case.client.replace('-', '_')}.py"
        command = [sys.executable, *launcher, program, case.name, folder / "models", target]
        subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert target.exists(), "run `make test-clients` first, to save onnxruntime's results"
    with np.load(target) as saved:
        results = dict(saved)
    facts = json.loads(results.pop("facts").item())
    assert facts["runtimes"] == [runtime] or (case.workers and not facts["runtimes"])
    assert facts["workers"] == [[runtime]] * case.workers
    return facts, results


def error_of(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert expected.size
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return 0.0
    return float(np.linalg.norm(np.float64(got) - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_client_cannot_tell_the_runtimes_apart(case, folder, table):
    theirs, expected = run(case, folder, "onnxruntime")
    ours, results = run(case, folder, "treadle")
    assert results.keys() == expected.keys()
    errors = {name: error_of(results[name], expected[name]) for name in expected}
    seconds = [facts[call] for call in ("first", "later") for facts in (ours, theirs)]
    times = [f"{1e3 * x:,.{1 if x < 0.1 else 0}f}" for x in seconds]
    client = ", ".join(f"{x} {importlib.metadata.version(x)}" for x in (case.client, case.also) if x)
    table.append([client, case.work, f"{max(errors.values()):.0e}" if any(errors.values()) else "0", *times])
    assert {name: error for name, error in errors.items() if not error <= case.tolerance} == {}
