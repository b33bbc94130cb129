"""What a model costs before it is fast: python startup.py MODELS

Times a new process to its first result, takes its peak memory, and times sequence lengths not seen before.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import treadle as tr
from treadle._backends.cpu.executable import NativePlan

PROGRAMS = {
    "onnxruntime": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, feeds)",
    "treadle": "import treadle; treadle.Runner(path).run(feeds)",
}
START = "import os, sys, numpy; path = sys.argv[1]; feeds = dict(numpy.load(path[:-4] + 'npz'))"
END = "print(*[line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line], flush=True)"


def first_result(system: str, model: Path, cache: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    environment = {**os.environ, "TREADLE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", f"{START}; {PROGRAMS[system]}; {END}", str(model)]
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        kilobytes = int(process.stdout.readline())
        return time.perf_counter() - start, kilobytes / 1024


def new_lengths(model: Path) -> list[float]:
    """The seconds of each call that are spent outside kernels, whose own time varies by more than that."""
    runner, feeds = tr.Runner(model), dict(np.load(model.with_suffix(".npz")))
    runner.run(feeds)
    inside, call, extra = [], NativePlan._call, []

    def timed(*arguments: object) -> None:
        start = time.perf_counter()
        call(*arguments)
        inside.append(time.perf_counter() - start)

    with mock.patch.object(NativePlan, "_call", timed):
        for length in range(127, 7, -1):
            shorter = {name: np.ascontiguousarray(value[:, :length]) for name, value in feeds.items()}
            inside.clear()
            start = time.perf_counter()
            runner.run(shorter)
            extra.append(time.perf_counter() - start - sum(inside))
    return extra


def main(folder: Path) -> None:
    for name in "resnet50", "minilm":
        with tempfile.TemporaryDirectory() as cache:
            cold, _ = first_result("treadle", folder / f"{name}.onnx", cache)
            runs = [[first_result(x, folder / f"{name}.onnx", cache) for x in PROGRAMS] for _ in range(5)]
        (theirs, their_memory), (ours, memory) = np.median(runs, axis=0)
        print(
            f"{name}: first result {ours:.2f} s, {ours / theirs:.1f}x onnxruntime's; "
            f"{cold:.1f} s with an empty cache; peak {memory:.0f} MB, {memory / their_memory:.1f}x"
        )
    extra = new_lengths(folder / "minilm.onnx")
    print(
        f"minilm: a new length costs {statistics.median(extra) * 1e3:.2f} ms, at worst {max(extra) * 1e3:.2f}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
