"""Every case of docs/performance.md, as its table and chart: python table.py MODELS [CHART.svg]"""

import ctypes
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import compare
import numpy as np
import workloads

import treadle as tr
from treadle._backends.codegen import targets
from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.values import multiply_add
from treadle._backends.cpu import executable, launch

GOALS = {
    "infer": {"resnet18": 1.8, "resnet50": 1.3, "minilm": 1.15, "mobilenetv2": 1.2, "vit": 1.1}
    | {"distilgpt2": 1.1, "whisper_encoder": 1.1, "mlp": 1.0, "minilm_int8": 1.1, "resnet50_int8": 1.1}
    | {"boosted_trees": 1.0, "deep_trees": 1.0},
    "train": {"mlp": 1.5, "cnn": 2.5, "transformer": 1.4},
    "examples": {"mlp": 1.0},
    "array": {"normal": 2.0, "gelu": 1.5, "muladd": 1.3, "softmax": 1.3, "layernorm": 1.3, "sort": 1.2}
    | {"distance": 1.0, "matmul": 1.0, "small": 0.8},
    "embed": {"minilm": 1.1, "minilm_int8": 1.2},
    "generate": {"smollm2": 1.5, "smollm2_int8": 2.0, "smollm2_int4": 1.5},
    "sequence": {"lstm": 1.2, "gru": 1.2, "scan": 1.2},
    "vary": {"transformer": 1.1, "transformer-eager": 0.8, "lstm": 1.3, "lstm-eager": 1.0},
    "eager": {"sample": 0.8, "policy": 0.3},
}
FILES = {"infer": "{}.onnx", "embed": "{}.onnx", "sequence": "{}.onnx", "generate": "{}/model.onnx"}
CHAINS, TURNS = 12, 5_000_000


def emit_multiply_adds(builder: Builder) -> None:
    data, lanes = builder.pointer_parameter(tr.float32), builder.target.vector_bytes // 4
    sums = [Variable((data + n * lanes).load(lanes)) for n in range(CHAINS)]
    factor = data.load(lanes)
    for _ in builder.loop(0, TURNS):
        for total in sums:
            total.value = multiply_add(factor, factor, total.value)
    for n, total in enumerate(sums):
        (data + n * lanes).store(total.value)


def best_seconds(call: workloads.Call) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(15))


def peaks() -> tuple[float, float]:
    """FLOPs a second in registers, and bytes a second from memory, on all cores."""
    target = targets.host()
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(launch.code(emit_multiply_adds, target))
    data = np.zeros((workloads.THREADS, CHAINS * 16), np.float32)
    with ThreadPoolExecutor(workloads.THREADS) as pool:
        seconds = best_seconds(lambda: list(pool.map(kernel, [row.ctypes.data for row in data])))
    x = tr.asarray(np.ones(1 << 26, np.float32))
    flops = workloads.THREADS * CHAINS * TURNS * target.vector_bytes / 2
    return flops / seconds, x.nbytes / best_seconds(lambda: x.sum().item())


def work(kind: str, name: str) -> tuple[int, int]:
    """The FLOPs of one call's products by the direct algorithm, and the bytes that its steps move."""
    steps, run = [], executable.NativePlan.run

    def noting(plan: executable.NativePlan, *arguments: object) -> object:
        steps.extend(plan.report())
        return run(plan, *arguments)

    with mock.patch.object(executable.NativePlan, "run", noting):
        call = workloads.BUILDERS[kind]("treadle", name)
        call()
        steps.clear()
        call()
    return sum(step.flops for step in steps), sum(step.bytes_read + step.bytes_written for step in steps)


def draw(leads: dict[str, float], path: str) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 10), layout="constrained")
    axes.bar_label(axes.barh(list(leads), list(leads.values()), color="#9ec5e8"), fmt="%.2f", padding=4)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("the fastest peer's time over Treadle's")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(folder: str, chart: str | None = None) -> int:
    flops_peak, bandwidth = peaks()
    print(f"Peak: {flops_peak / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s\n")
    print("| Case | Fastest peer | Its ms | Our ms | Lead | Goal | Share of peak |\n" + "| --- " * 7 + "|")
    leads, short = {}, False
    for kind, goals in GOALS.items():
        for label, goal in goals.items():
            name = str(Path(folder, FILES[kind].format(label))) if kind in FILES else label
            peers = compare.peers_of(kind, name)
            times = compare.measure(kind, name, [*peers, "treadle"])
            fastest, lead = compare.lead(times, peers)
            theirs, ours = (statistics.median(times[system]) for system in (fastest, "treadle"))
            flops, size = work(kind, name) if kind in workloads.BUILDERS and "_int" not in label else (0, 0)
            share = (
                f"{flops / ours / flops_peak:.0%} of FMA"
                if flops
                else f"{size / ours / bandwidth:.0%} of memory"
            )
            cells = (
                f"{kind}: {label}",
                fastest,
                f"{theirs * 1e3:.3g}",
                f"{ours * 1e3:.3g}",
                f"{lead:.2f}",
                str(goal),
            )
            print(f"| {' | '.join(cells)} | {share if size else ''} |", flush=True)
            leads[cells[0]], short = lead, short or lead < goal
    if chart:
        draw(leads, chart)
    return short


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
