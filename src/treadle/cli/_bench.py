"""`treadle bench`."""

import itertools
import json
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle import _settings
from treadle._storage import Array
from treadle._tensor.files.atomic import replacing
from treadle._tensor.files.paths import check_target
from treadle.cli._inputs import complete_inputs
from treadle.cli._output import Report, Table, lines, shape_text, some
from treadle.cli._targets import files_read
from treadle.onnx import Runner
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import load_model

BUDGET_SECONDS = 2.0
FEWEST_RUNS = 5
PROFILE_RUNS = 3

Feeds = Mapping[str, Array]


def prepare(
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str] | None,
    shapes: Sequence[str],
    trace: Path | None,
) -> tuple[Runner, Feeds]:
    model = load_model(path)
    graph = cut(model.graph, outputs)
    check_target("--trace", trace, files_read(path, graph, inputs))
    return Runner._of(model, outputs=outputs), complete_inputs(graph, inputs, shapes)


def latency(runner: Runner, feeds: Feeds, runs: int | None, warmup: int) -> Report:
    def milliseconds() -> float:
        start = time.perf_counter()
        runner.run(feeds)
        return (time.perf_counter() - start) * 1e3

    first, *_ = [milliseconds() for _ in range(1 + warmup)]
    times = [milliseconds() for _ in range(runs or FEWEST_RUNS)]
    deadline = time.perf_counter() + BUDGET_SECONDS - sum(times) / 1e3
    while not runs and time.perf_counter() < deadline:
        times.append(milliseconds())
    percentiles = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    summary = {name: float(np.percentile(times, rank)) for name, rank in percentiles.items()}
    summary["mean"] = statistics.fmean(times)
    chosen = _settings.current()
    data = {
        "inputs": {name: array.shape for name, array in feeds.items()},
        "device": chosen.device,
        "threads": chosen.threads,
        "first_run_ms": first,
        "runs": len(times),
        "latency_ms": summary,
    }
    heading = lines(
        f"Inputs     {', '.join(f'{name} {shape_text(x.shape)}' for name, x in feeds.items()) or 'none'}",
        f"Device     {chosen.device}, threads: {chosen.threads}",
        f"First run  {first:,.1f} ms, with planning and compiling",
    )
    row = [f"{len(times):,}", *(f"{value:,.3f}" for value in summary.values())]
    return Report(data, [heading, Table([">runs", *(f">{name} ms" for name in summary)], [row])])


def profile(runner: Runner, feeds: Feeds, top: int, trace: Path | None) -> Report:
    steps: list[dict[str, Any]] = []
    for repeats in zip(*[runner.profile(feeds) for _ in range(PROFILE_RUNS)], strict=False):
        step, seconds = repeats[0], statistics.median(x.seconds or 0.0 for x in repeats)
        steps.append(
            {
                "step": len(steps),
                "kind": step.kind,
                "shape": step.shape,
                "nodes": step.labels,
                "operations": step.operations,
                "ms": seconds * 1e3,
                "flops": step.flops,
                "gflops_per_second": step.flops / seconds / 1e9 if seconds else 0.0,
                "bytes": step.bytes_read + step.bytes_written,
            }
        )
    ranked = sorted(steps, key=lambda step: step["ms"], reverse=True)
    total = sum(step["ms"] for step in ranked)
    blocks: list[str | Table] = [
        Table(
            [">ms", ">share", ">GFLOP/s", "kind", "shape", "nodes"], [_row(x, total) for x in ranked[:top]]
        ),
        f"{min(top, len(steps))} of {len(steps)} steps, which take {total:,.3f} ms when timed one by one",
    ]
    if trace:
        _write_trace(trace, steps)
        blocks.append(lines(f"Saved the trace to {trace}; open it in Perfetto or chrome://tracing"))
    return Report({"steps": ranked}, blocks)


def _row(step: Mapping[str, Any], total: float) -> list[str]:
    rate = f"{step['gflops_per_second']:.1f}" if step["flops"] else ""
    share = f"{step['ms'] / total:.1%}" if total else ""
    return [f"{step['ms']:.3f}", share, rate, step["kind"], "x".join(map(str, step["shape"])), _title(step)]


def _title(step: Mapping[str, Any]) -> str:
    return some(step["nodes"] or step["operations"] or ["copy"])


def _write_trace(path: Path, steps: Sequence[Mapping[str, Any]]) -> None:
    """Chrome's trace events, which count microseconds, laid end to end in the plan's order."""
    durations = [step["ms"] * 1e3 for step in steps]
    events = [
        {
            "name": _title(step),
            "cat": step["kind"],
            "ph": "X",
            "ts": start,
            "dur": duration,
            "pid": 0,
            "tid": 0,
            "args": step,
        }
        for step, start, duration in zip(
            steps, itertools.accumulate(durations, initial=0), durations, strict=False
        )
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))
